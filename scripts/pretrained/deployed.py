"""Pretrained models after ONNX Runtime's optimizer, its quantizers and the genai builder."""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import huggingface_hub
import numpy as np
import onnx
import timm
import transformers
from onnxruntime import quantization
from onnxruntime.transformers import optimizer

from . import int8, speech, text
from .case import MODEL, Array, Arrays, Criteria, save
from .export import Positional, export, onnxruntime_answers, onnxruntime_of

GREEDY_TOKENS = 40


def minilm_optimized(folder: Path, variant: str) -> None:
    model = optimizer.optimize_model(text.minilm_file(), "bert", num_heads=12, hidden_size=384, opt_level=1)
    if variant == "fp16":
        model.convert_float_to_float16()
    model.save_model_to_file(str(folder / MODEL))
    criteria = Criteria(tolerance=5e-3) if variant == "fp16" else Criteria()
    save(folder, onnxruntime_answers(folder, text.tokenized(text.MINILM, text.MINILM_INPUTS)), criteria)


def minilm_dynamic(folder: Path, _variant: str) -> None:
    quantization.quantize_dynamic(text.minilm_file(), folder / MODEL)
    text.save_quantized_minilm(folder)


def statically_quantized(name: str, folder: Path, variant: str) -> None:
    """`qdq` has all of the quantizer's defaults."""
    calibration, samples = int8.photographs("image")
    settings = {
        "qdq": {},
        "per_channel": {"per_channel": True, "activation_type": quantization.QuantType.QUInt8},
        "qoperator": {
            "quant_format": quantization.QuantFormat.QOperator,
            "activation_type": quantization.QuantType.QUInt8,
        },
    }[variant]
    runs = [{"image": samples["image"][first : first + count]} for first, count in ((0, 4), (4, 1))]
    module = Positional(timm.create_model(name, pretrained=True), lambda model, image: (model(image),))
    with tempfile.TemporaryDirectory() as scratch:
        export(module, Path(scratch), "torchscript", runs[0], {"image": {0: "batch"}}, ["logits"])
        quantization.quantize_static(
            Path(scratch, MODEL), folder / MODEL, int8.Reader(calibration), **settings
        )
    save(folder, onnxruntime_answers(folder, runs), Criteria(tolerance=0.05))


def resnet18_static(folder: Path, variant: str) -> None:
    statically_quantized("hf-hub:timm/resnet18.a1_in1k", folder, variant)


def resnet50_static(folder: Path, variant: str) -> None:
    statically_quantized("hf-hub:timm/resnet50.a1_in1k", folder, variant)


def relative_error(actual: Array, expected: Array) -> float:
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))


def with_nudged_scales(model: onnx.ModelProto) -> bytes:
    """The steps of each DynamicQuantizeLinear become an input, and its scale grows by one bit."""
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.array(1 + 2**-23, np.float32), "nudge"))
    for node in [node for node in model.graph.node if node.op_type == "DynamicQuantizeLinear"]:
        steps, scale, _ = node.output
        node.output[0] += "/unread"
        node.output[1] += "/exact"
        model.graph.input.append(onnx.helper.make_tensor_value_info(steps, onnx.TensorProto.UINT8, None))
        model.graph.node.append(onnx.helper.make_node("Mul", [node.output[1], "nudge"], [scale]))
    return bytes(model.SerializeToString())


def kokoro(folder: Path, _variant: str) -> None:
    """The model stage by stage, each from the steps that ONNX Runtime's quantizers gave.

    A whole run differs from itself within its first layers, once an activation rounds the other way.
    Stages that change when the last bits of the scales do, such as a spectrum's phases, are left out.
    """
    name = "onnx-community/Kokoro-82M-v1.0-ONNX"
    shutil.copyfile(huggingface_hub.hf_hub_download(name, "onnx/model_quantized.onnx"), folder / MODEL)
    vocabulary = json.loads(Path(huggingface_hub.hf_hub_download(name, "tokenizer.json")).read_bytes())
    ids = [0, *(vocabulary["model"]["vocab"][symbol] for symbol in speech.PHONEMES[1]), 0]
    style = np.random.default_rng(0).normal(0, 0.1, (1, 256)).astype(np.float32)
    inputs: Arrays = {"input_ids": np.array([ids], np.int64), "style": style, "speed": np.ones(1, np.float32)}

    model = onnx.load(folder / MODEL)
    quantizers = [node for node in model.graph.node if node.op_type == "DynamicQuantizeLinear"]
    cuts = [node.output[0] for node in quantizers]
    stages = [model.graph.output[0].name, *sorted({node.input[0] for node in quantizers} - set(inputs))]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in stages[1:] + cuts)
    _, whole = onnxruntime_of(model.SerializeToString())(inputs)
    inputs |= {name: whole[name] for name in cuts}

    _, nudged = onnxruntime_of(with_nudged_scales(model))(inputs)
    criteria = Criteria(is_cut=True)
    steady = [name for name in stages if relative_error(nudged[name], whole[name]) < criteria.tolerance / 10]
    print(f"ONNX Runtime agrees with itself in {len(steady)} of {len(stages)} stages", file=sys.stderr)
    save(folder, [(inputs, {name: whole[name] for name in steady})], criteria)


def in_full_precision(path: Path) -> bytes:
    """The model without the hint that lets ONNX Runtime round the activations of MatMulNBits to 8 bits."""
    model = onnx.load(path)
    for node in model.graph.node:
        for attribute in node.attribute:
            if attribute.name == "accuracy_level":
                attribute.i = 0
    return bytes(model.SerializeToString())


def smollm2(folder: Path, variant: str) -> None:
    """Greedy tokens from an empty cache. The program is fed its own cache."""
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    source = huggingface_hub.snapshot_download(name, allow_patterns=["*.json", "*.txt", "model.safetensors"])
    with tempfile.TemporaryDirectory() as scratch:
        words = ["-i", source, "-o", str(folder), "-p", variant, "-e", "cpu", "-c", scratch]
        subprocess.run(
            [sys.executable, "-m", "onnxruntime_genai.models.builder", *words],
            check=True,
            capture_output=True,
        )
    config = transformers.AutoConfig.from_pretrained(name)
    carried = {
        f"past_key_values.{layer}.{part}": f"present.{layer}.{part}"
        for layer in range(config.num_hidden_layers)
        for part in ("key", "value")
    }
    question = [{"role": "user", "content": "Describe an old iron bridge."}]
    prompt = transformers.AutoTokenizer.from_pretrained(name).apply_chat_template(
        question, add_generation_prompt=True, return_tensors="np"
    )
    empty = np.zeros((1, config.num_key_value_heads, 0, config.head_dim), np.float32)
    ids, cache = prompt["input_ids"].astype(np.int64), dict.fromkeys(carried, empty)
    runs = text.decode_greedily(in_full_precision(folder / MODEL), ids, cache, carried, GREEDY_TOKENS)
    save(folder, runs, Criteria(top=1, carried=carried))
