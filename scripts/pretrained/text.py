"""Pretrained language models, on English sentences."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import huggingface_hub
import numpy as np
import torch
import transformers

from .case import MODEL, Arrays, Criteria, save
from .export import Positional, by_keyword, export, onnxruntime_answers, onnxruntime_of

SENTENCES = [
    "The bridge was cast in 1779, and it still carries people across the gorge.",
    "What a dull, shapeless film.",
    "I loved every minute of it!",
    "Melt the butter in a heavy pan, add the onions, and stir them until they are soft and golden.",
]
TOKENS = {0: "batch", 1: "sequence"}


def tokenized(name: str, keys: Sequence[str], prefix: str = "") -> list[Arrays]:
    """A padded batch of three sentences, and one sentence alone."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    texts = [prefix + sentence for sentence in SENTENCES]
    batches = [tokenizer(part, padding=True, return_tensors="np") for part in (texts[:3], texts[3:])]
    return [{key: batch[key].astype(np.int64) for key in keys} for batch in batches]


def minilm(folder: Path, _exporter: str) -> None:
    name = "Xenova/all-MiniLM-L6-v2"
    shutil.copyfile(huggingface_hub.hf_hub_download(name, "onnx/model.onnx"), folder / MODEL)
    samples = tokenized(name, ["input_ids", "attention_mask", "token_type_ids"])
    save(folder, onnxruntime_answers(folder, samples), Criteria())


def minilm_int8(folder: Path, _exporter: str) -> None:
    """The same model after ONNX Runtime's dynamic quantizer.

    If the last bit of one activation makes it round to another step, the output moves by 10% to 15%. ONNX
    Runtime's own results differ as much between its optimization levels. Short inputs seldom meet that.
    """
    name, keys = "Xenova/all-MiniLM-L6-v2", ["input_ids", "attention_mask", "token_type_ids"]
    shutil.copyfile(huggingface_hub.hf_hub_download(name, "onnx/model_quantized.onnx"), folder / MODEL)
    samples = tokenized(name, keys)
    three = samples[0]
    samples += [
        {key: three[key][rows, :length] for key in keys}
        for rows in ([0], [1], [2], [1, 2])
        for length in (3, 6, 10)
    ]
    save(folder, onnxruntime_answers(folder, samples), Criteria(rounding_tolerance=0.2))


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


def distilgpt2(folder: Path, exporter: str) -> None:
    """Twenty greedy tokens from an empty cache. The program is fed its own cache."""
    name = "distilbert/distilgpt2"
    model = transformers.AutoModelForCausalLM.from_pretrained(name)
    layers, heads = model.config.n_layer, model.config.n_head
    carried = {f"past.{i}.{part}": f"present.{i}.{part}" for i in range(layers) for part in ("key", "value")}

    def step_inputs(ids: Any, length: int) -> Arrays:
        cache = np.zeros((len(ids), heads, length, model.config.n_embd // heads), np.float32)
        mask = np.ones((len(ids), length + ids.shape[1]), np.int64)
        return {"input_ids": ids, "attention_mask": mask} | {key: cache.copy() for key in carried}

    axes = {"input_ids": TOKENS, "attention_mask": {0: "batch", 1: "total"}}
    axes |= {key: {0: "batch", 2: "past"} for key in carried}
    sample = step_inputs(np.ones((2, 3), np.int64), 5)
    export(Positional(model, decode_step), folder, exporter, sample, axes, ["logits", *carried.values()])

    answer = onnxruntime_of(folder / MODEL)
    prompt = transformers.AutoTokenizer.from_pretrained(name)(
        "The iron bridge over the river", return_tensors="np"
    )
    runs = [answer(step_inputs(prompt["input_ids"].astype(np.int64), 0))]
    while len(runs) < 20:
        inputs, outputs = runs[-1]
        following = step_inputs(
            outputs["logits"].argmax(-1, keepdims=True), inputs["attention_mask"].shape[1]
        )
        runs.append(answer(following | {key: outputs[output] for key, output in carried.items()}))
    save(folder, runs, Criteria(top=1, carried=carried))
