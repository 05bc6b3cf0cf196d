"""The pretrained models by name, and their preparation."""

import importlib
import sys
from pathlib import Path

from . import case

BOTH = ("dynamo", "torchscript")
STATIC = ("qdq", "per_channel", "qoperator")
# For each model: the module whose function of that name prepares it, and how its ONNX files are made.
CATALOG = {
    "resnet18": ("vision", BOTH),
    "resnet50": ("vision", BOTH),
    "vit": ("vision", BOTH),
    "dinov2": ("vision", ("dynamo",)),
    "detr": ("vision", BOTH),
    "minilm": ("text", ("published",)),
    "minilm_int8": ("text", ("published",)),
    "minilm_optimized": ("deployed", ("fp32", "fp16")),
    "minilm_dynamic": ("deployed", ("int8",)),
    "resnet18_static": ("deployed", STATIC),
    "resnet50_static": ("deployed", STATIC),
    "kokoro": ("deployed", ("int8",)),
    "smollm2": ("deployed", ("fp32", "int4")),
    "distilbert": ("text", BOTH),
    "distilgpt2": ("text", BOTH),
    "t5": ("text", BOTH),
    "piper": ("speech", ("published",)),
    "whisper": ("speech", BOTH),
    "deeplab": ("seeded", BOTH),
    "faster_rcnn": ("seeded", ("torchscript",)),
}
NAMES = [f"{model}.{exporter}" for model, (_, exporters) in CATALOG.items() for exporter in exporters]


def prepare(folder: Path) -> None:
    if (folder / case.INDEX).exists():
        return
    print(f"preparing {folder}", file=sys.stderr)
    model, _, exporter = folder.name.partition(".")
    folder.mkdir(parents=True, exist_ok=True)
    # Each module needs heavy packages of its own, and a prepared model needs none of them.
    module = importlib.import_module(f".{CATALOG[model][0]}", __package__)
    getattr(module, model)(folder, exporter)
