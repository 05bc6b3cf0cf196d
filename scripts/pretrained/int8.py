"""How well 8-bit plans agree with FP32 on pretrained models, beside ONNX Runtime's static quantization.

python -m scripts.pretrained.int8 [--device cuda] [--precision fp8] [MODEL ...]
"""

import argparse
import itertools
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import skimage.data
import sklearn.datasets
from onnxruntime import quantization
from PIL import Image

from .case import MODEL, Array, Arrays, call
from .catalog import prepare

CROPS = 512
SENTENCE_BUDGET = 0.05
FEATURE_CROPS, MOST_FEATURE_ERROR = 64, 0.1


def crops(photos: list[Array], count: int) -> Array:
    """Seeded squares, as an ImageNet classifier takes them."""
    random = np.random.default_rng(count)
    result = []
    for photo in itertools.islice(itertools.cycle(photos), count):
        side = int(min(photo.shape[:2]) * random.uniform(0.5, 1))
        top, left = (random.integers(extent - side + 1) for extent in photo.shape[:2])
        square = Image.fromarray(photo[top : top + side, left : left + side]).convert("RGB")
        result.append(np.asarray(square.resize((224, 224))) / 255)
    normalised = (np.stack(result) - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return np.ascontiguousarray(normalised.transpose(0, 3, 1, 2), np.float32)


def photographs(name: str) -> tuple[Arrays, Arrays]:
    """Crops to calibrate on, and crops of other photographs."""
    seen = [*sklearn.datasets.load_sample_images().images, skimage.data.camera(), skimage.data.coins()]
    unseen = [getattr(skimage.data, each)() for each in ("chelsea", "coffee", "astronaut", "rocket")]
    return {name: crops(seen, 64)}, {name: crops([*unseen, skimage.data.stereo_motorcycle()[0]], CROPS)}


def sentences() -> tuple[Arrays, Arrays]:
    """Made-up reviews, many with praise and blame together. The two sets share no subject."""
    import transformers

    remarks = [
        "is a delight",
        "drags badly",
        "is warm and funny",
        "never comes alive",
        "is fine, if a little plain",
        "left me cold",
        "is better than it needs to be",
        "is hard to follow",
        "has its moments",
        "is a waste of talent",
    ]
    tokenizer = transformers.AutoTokenizer.from_pretrained(
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    )

    def reviews(subjects: list[str], count: int) -> Arrays:
        clauses = [f"the {subject} {remark}" for subject in subjects for remark in remarks]
        random = np.random.default_rng(count)
        texts = [
            str(random.choice([", but ", ", and ", ", although "])).join(random.choice(clauses, 1 + i % 2))
            + "."
            for i in range(count)
        ]
        batch = tokenizer(texts, padding=True, return_tensors="np")
        return {key: batch[key].astype(np.int64) for key in ("input_ids", "attention_mask")}

    unseen = [
        "film",
        "script",
        "cast",
        "ending",
        "score",
        "dialogue",
        "direction",
        "sequel",
        "plot",
        "premise",
        "opening",
        "story",
    ]
    return reviews(["book", "play", "album", "meal"], 64), reviews(unseen, 400)


def batches(samples: Arrays) -> Iterator[Arrays]:
    for first in range(0, len(next(iter(samples.values()))), 16):
        yield {name: array[first : first + 16] for name, array in samples.items()}


def onnxruntime_classes(model: Path, samples: Arrays) -> Array:
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    return np.concatenate([session.run(["logits"], batch)[0].argmax(1) for batch in batches(samples)])


class Reader(quantization.CalibrationDataReader):
    def __init__(self, samples: Arrays) -> None:
        self.batches = batches(samples)

    def get_next(self) -> Arrays | None:
        return next(self.batches, None)


def onnxruntime_quantized(model: Path, calibration: Arrays, scratch: Path) -> Iterator[tuple[str, Path]]:
    for method in ("MinMax", "Entropy", "Percentile"):
        quantization.quantize_static(
            model,
            scratch / "quantized.onnx",
            Reader(calibration),
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
            calibrate_method=quantization.CalibrationMethod[method],
        )
        yield method, scratch / "quantized.onnx"


def our_output(options: argparse.Namespace, model: Path, scratch: Path, name: str, *flags: object) -> Array:
    plan, output = scratch / "model.plan", scratch / "output.npy"
    flags = ("--device", options.device, "--effort", 0, "--precision", options.precision, *flags)
    call(options.program, "build", model, "-o", plan, "--calibrate", scratch / "calibration.npz", *flags)
    call(options.program, "run", plan, "--feed", scratch / "samples.npz", "--fetch", f"{name}={output}")
    result: Array = np.load(output)
    return result


def our_classes(options: argparse.Namespace, model: Path, scratch: Path, *flags: object) -> Array:
    classes: Array = our_output(options, model, scratch, "logits", *flags).argmax(1)
    return classes


def features_pass(options: argparse.Namespace, model: Path, scratch: Path, samples: Arrays) -> bool:
    """For a model that has no classes."""
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    (exact,) = session.run(None, samples)
    ours = our_output(options, model, scratch, session.get_outputs()[0].name)
    error = float(np.linalg.norm(ours - exact) / np.linalg.norm(exact))
    print(f"{model.parent.stem}: Castiron on {options.device} has an error of {error:.3f}", flush=True)
    return error < MOST_FEATURE_ERROR


def passes(name: str, options: argparse.Namespace, scratch: Path) -> bool:
    prepare(options.cache / f"{name}.dynamo")
    model = options.cache / f"{name}.dynamo" / MODEL
    is_text = name == "distilbert"
    calibration, samples = (
        sentences() if is_text else photographs("image" if name == "resnet18" else "pixel_values")
    )
    if name == "dinov2":
        samples = {key: array[:FEATURE_CROPS] for key, array in samples.items()}
    stored: dict[str, dict[str, Any]] = {"calibration": calibration, "samples": samples}
    for stem, arrays in stored.items():
        np.savez(scratch / stem, **arrays)
    if name == "dinov2":
        return features_pass(options, model, scratch, samples)
    exact = onnxruntime_classes(model, samples)

    def agreement(who: str, classes: Array) -> float:
        percent = 100 * float(np.mean(classes == exact))
        print(f"{name}: {who} agrees with FP32 on {percent:.1f}% of {len(exact)}", flush=True)
        return percent

    ours = agreement(f"Castiron on {options.device}", our_classes(options, model, scratch))
    if is_text:
        budget = ("--max-error", SENTENCE_BUDGET)
        return (
            agreement(
                f"with a budget of {SENTENCE_BUDGET}, it", our_classes(options, model, scratch, *budget)
            )
            >= 98
        )
    theirs = [
        agreement(f"ONNX Runtime by {method}", onnxruntime_classes(quantized, samples))
        for method, quantized in onnxruntime_quantized(model, calibration, scratch)
    ]
    return ours >= max(theirs) - 1


def main() -> int:
    models = ("resnet18", "resnet50", "distilbert", "dinov2")
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="MODEL")
    parser.add_argument("--program", type=Path, default=Path("build/castiron"))
    parser.add_argument("--cache", type=Path, default=Path(".cache/models"))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--precision", choices=("int8", "fp8"), default="int8")
    options = parser.parse_args()
    if unknown := set(options.names) - set(models):
        parser.error(f"there is no model '{unknown.pop()}'; the models are {', '.join(models)}")
    with tempfile.TemporaryDirectory() as scratch:
        verdicts = [passes(name, options, Path(scratch)) for name in options.names or models]
    return int(not all(verdicts))


if __name__ == "__main__":
    sys.exit(main())
