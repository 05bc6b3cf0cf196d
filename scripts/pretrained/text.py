"""Pretrained language models, on English sentences."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import huggingface_hub
import numpy as np
import torch
import transformers

from .case import MODEL, Array, Arrays, Criteria, Run, save
from .export import Positional, by_keyword, export, onnxruntime_answers, onnxruntime_of

SENTENCES = [
    "The bridge was cast in 1779, and it still carries people across the gorge.",
    "What a dull, shapeless film.",
    "I loved every minute of it!",
    "Melt the butter in a heavy pan, add the onions, and stir them until they are soft and golden.",
]
TOKENS = {0: "batch", 1: "sequence"}
MINILM = "Xenova/all-MiniLM-L6-v2"
MINILM_INPUTS = ["input_ids", "attention_mask", "token_type_ids"]


def tokenized(name: str, keys: Sequence[str], prefix: str = "") -> list[Arrays]:
    """A padded batch of three sentences, and one sentence alone."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    texts = [prefix + sentence for sentence in SENTENCES]
    batches = [tokenizer(part, padding=True, return_tensors="np") for part in (texts[:3], texts[3:])]
    return [{key: batch[key].astype(np.int64) for key in keys} for batch in batches]


def minilm_file(name: str = "model.onnx") -> str:
    return str(huggingface_hub.hf_hub_download(MINILM, f"onnx/{name}"))


def minilm(folder: Path, _exporter: str) -> None:
    shutil.copyfile(minilm_file(), folder / MODEL)
    save(folder, onnxruntime_answers(folder, tokenized(MINILM, MINILM_INPUTS)), Criteria())


def save_quantized_minilm(folder: Path) -> None:
    """Completes a folder that holds the model after ONNX Runtime's dynamic quantizer.

    If the last bit of one activation makes it round to another step, the output moves by 10% to 15%. ONNX
    Runtime's own results differ as much between its optimization levels. Short inputs seldom meet that.
    """
    samples = tokenized(MINILM, MINILM_INPUTS)
    three = samples[0]
    samples += [
        {key: three[key][rows, :length] for key in MINILM_INPUTS}
        for rows in ([0], [1], [2], [1, 2])
        for length in (3, 6, 10)
    ]
    save(folder, onnxruntime_answers(folder, samples), Criteria(rounding_tolerance=0.2))


def minilm_int8(folder: Path, _exporter: str) -> None:
    shutil.copyfile(minilm_file("model_quantized.onnx"), folder / MODEL)
    save_quantized_minilm(folder)


def distilbert(folder: Path, exporter: str) -> None:
    name, keys = "distilbert/distilbert-base-uncased-finetuned-sst-2-english", ["input_ids", "attention_mask"]
    model = transformers.AutoModelForSequenceClassification.from_pretrained(name)
    samples = tokenized(name, keys)
    module = by_keyword(model, keys, ["logits"])
    export(module, folder, exporter, samples[0], dict.fromkeys(keys, TOKENS), ["logits"])
    save(folder, onnxruntime_answers(folder, samples), Criteria(top=1, also_fp16=True))


def export_translator(
    model: Any, folder: Path, exporter: str, samples: list[Arrays], axes: dict[str, dict[int, str]]
) -> None:
    """Exports an encoder with its decoder, which is fed the model's own answer to each sample."""
    for sample in samples:
        tensors = {key: torch.from_numpy(array) for key, array in sample.items()}
        answer = model.generate(**tensors, max_new_tokens=16, return_dict_in_generate=True)
        sample["decoder_input_ids"] = answer["sequences"].numpy()
        sample["decoder_attention_mask"] = np.ones_like(sample["decoder_input_ids"])
    axes = axes | {key: {0: "batch", 1: "decoded"} for key in ("decoder_input_ids", "decoder_attention_mask")}
    module = by_keyword(model, list(axes), ["logits"], use_cache=False)
    export(module, folder, exporter, samples[0], axes, ["logits"])
    save(folder, onnxruntime_answers(folder, samples), Criteria(top=1))


def t5(folder: Path, exporter: str) -> None:
    name, keys = "google-t5/t5-small", ["input_ids", "attention_mask"]
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(name)
    samples = tokenized(name, keys, "translate English to German: ")
    export_translator(model, folder, exporter, samples, dict.fromkeys(keys, TOKENS))


def decode_step(model: Any, ids: torch.Tensor, mask: torch.Tensor, *past: torch.Tensor) -> tuple[Any, ...]:
    """Gives the logits of the next token, and the grown keys and values of each layer."""
    cache = transformers.DynamicCache()
    for index, (keys, values) in enumerate(zip(past[::2], past[1::2], strict=True)):
        # An update of an empty layer would put a rank-1 placeholder into the graph.
        cache.update(keys.detach()[:0], values.detach()[:0], index)
        cache.layers[index].keys, cache.layers[index].values = keys, values
    logits = model(input_ids=ids, attention_mask=mask, past_key_values=cache, use_cache=True).logits
    return logits[:, -1], *(tensor for layer in cache.layers for tensor in (layer.keys, layer.values))


def decode_greedily(
    model: Path | bytes, ids: Array, cache: Arrays, carried: dict[str, str], count: int
) -> list[Run]:
    """ONNX Runtime's runs for the next `count` tokens. `carried` has the output for each cache input."""
    answer = onnxruntime_of(model)
    runs: list[Run] = []
    for length in range(ids.shape[1], ids.shape[1] + count):
        runs.append(answer({"input_ids": ids, "attention_mask": np.ones((1, length), np.int64)} | cache))
        outputs = runs[-1][1]
        ids = outputs["logits"].argmax(-1).reshape(1, -1)[:, -1:]
        cache = {key: outputs[output] for key, output in carried.items()}
    return runs


def distilgpt2(folder: Path, exporter: str) -> None:
    """Twenty greedy tokens from an empty cache. The program is fed its own cache."""
    name = "distilbert/distilgpt2"
    model = transformers.AutoModelForCausalLM.from_pretrained(name)
    layers, heads = model.config.n_layer, model.config.n_head
    carried = {f"past.{i}.{part}": f"present.{i}.{part}" for i in range(layers) for part in ("key", "value")}

    def cache_of(rows: int, length: int) -> Arrays:
        return {
            key: np.zeros((rows, heads, length, model.config.n_embd // heads), np.float32) for key in carried
        }

    axes = {"input_ids": TOKENS, "attention_mask": {0: "batch", 1: "total"}}
    axes |= {key: {0: "batch", 2: "past"} for key in carried}
    sample = {"input_ids": np.ones((2, 3), np.int64), "attention_mask": np.ones((2, 8), np.int64)} | cache_of(
        2, 5
    )
    export(Positional(model, decode_step), folder, exporter, sample, axes, ["logits", *carried.values()])

    prompt = transformers.AutoTokenizer.from_pretrained(name)(
        "The iron bridge over the river", return_tensors="np"
    )
    runs = decode_greedily(folder / MODEL, prompt["input_ids"].astype(np.int64), cache_of(1, 0), carried, 20)
    save(folder, runs, Criteria(top=1, carried=carried))
