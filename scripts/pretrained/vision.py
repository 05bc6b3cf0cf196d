"""Pretrained image models, on scikit-image's photographs."""

from pathlib import Path

import numpy as np
import skimage.data
import timm
import transformers
from PIL import Image

from .case import Array, Criteria, save
from .export import Positional, by_keyword, export, onnxruntime_answers, pytorch_answers

BATCH = {0: "batch"}
IMAGES = {0: "batch", 2: "height", 3: "width"}


def photographs() -> list[Image.Image]:
    names = ("chelsea", "coffee", "astronaut", "rocket")
    return [Image.fromarray(getattr(skimage.data, name)()) for name in names]


def resnet18(folder: Path, exporter: str) -> None:
    model = timm.create_model("hf-hub:timm/resnet18.a1_in1k", pretrained=True)
    settings = timm.data.resolve_model_data_config(model)

    def batch(side: int, photos: list[Image.Image]) -> dict[str, Array]:
        transform = timm.data.create_transform(**(settings | {"input_size": (3, side, side)}))
        return {"image": np.stack([transform(photo).numpy() for photo in photos])}

    samples = [batch(224, photographs()), batch(288, photographs()[:1])]
    module = Positional(model, lambda model, image: (model(image),))
    export(module, folder, exporter, samples[0], {"image": IMAGES}, ["logits"])
    save(folder, pytorch_answers(module, samples, ["logits"]), Criteria(top=5, also_fp16=True))


def classifier(name: str, axes: dict[int, str], folder: Path, exporter: str) -> None:
    model = transformers.AutoModelForImageClassification.from_pretrained(name)
    pixels = transformers.AutoImageProcessor.from_pretrained(name)(photographs(), return_tensors="pt")
    samples = [{"pixel_values": batch.numpy()} for batch in pixels["pixel_values"].split(3)]
    module = by_keyword(model, ["pixel_values"], ["logits"])
    export(module, folder, exporter, samples[0], {"pixel_values": axes}, ["logits"])
    save(folder, onnxruntime_answers(folder, samples), Criteria(top=5, also_fp16=True))


def resnet50(folder: Path, exporter: str) -> None:
    classifier("microsoft/resnet-50", IMAGES, folder, exporter)


def vit(folder: Path, exporter: str) -> None:
    classifier("google/vit-base-patch16-224", BATCH, folder, exporter)


def dinov2(folder: Path, exporter: str) -> None:
    name, outputs = "facebook/dinov2-small", ["last_hidden_state"]
    pixels = transformers.AutoImageProcessor.from_pretrained(name)(photographs(), return_tensors="pt")
    samples = [{"pixel_values": batch.numpy()} for batch in pixels["pixel_values"].split(3)]
    module = by_keyword(transformers.AutoModel.from_pretrained(name), ["pixel_values"], outputs)
    export(module, folder, exporter, samples[0], {"pixel_values": BATCH}, outputs)
    save(folder, onnxruntime_answers(folder, samples), Criteria(also_fp16=True))


def detr(folder: Path, exporter: str) -> None:
    name, outputs = "facebook/detr-resnet-50", ["logits", "pred_boxes"]
    model = transformers.AutoModelForObjectDetection.from_pretrained(name)
    processor = transformers.AutoImageProcessor.from_pretrained(name)
    samples = []
    for photos, edge in ((photographs()[1:3], 320), (photographs()[:1], 480)):
        batch = processor(photos, size={"shortest_edge": edge, "longest_edge": 800}, return_tensors="pt")
        samples.append({key: batch[key].numpy() for key in ("pixel_values", "pixel_mask")})
    axes = {"pixel_values": IMAGES, "pixel_mask": {0: "batch", 1: "height", 2: "width"}}
    export(by_keyword(model, list(axes), outputs), folder, exporter, samples[0], axes, outputs)
    save(folder, onnxruntime_answers(folder, samples), Criteria(top=1))
