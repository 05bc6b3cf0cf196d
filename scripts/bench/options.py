"""The tables for a GPU that show what one build option gains or costs."""

import dataclasses
import importlib
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from .suite import Suite
from .tables import header, ms, row, times
from .workload import Runner, Workload

RESNET, BERT = "resnet50:128x3x224x224", "bert_base:32x384"
LARGE_BATCH = 512
# A pixel is the model's value over PIXEL_SCALE, plus PIXEL_MEAN.
PIXEL_MEAN, PIXEL_SCALE = 128, 1 / 32


def chosen(suite: Suite, *labels: str) -> Iterator[Workload]:
    yield from (work for work in suite.zoo() if work.label in labels)
    yield from suite.families(only=labels)


def measured(runner: Runner, work: Workload, precision: str, *flags: str) -> tuple[float, str]:
    """The milliseconds of a new plan, and its error as text."""
    runner.build(work, precision, *flags)
    return runner.milliseconds(work), f"{runner.error(work):.4f}"


def against_fp16(runner: Runner, works: Iterator[Workload], precision: str) -> None:
    name = precision.upper()
    header("Workload", "FP16, ms", f"{name}, ms", "Speed-up", f"{name} error", f"Kernels in {name}")
    for work in works:
        half, _ = measured(runner, work, "fp16")
        byte, error = measured(runner, work, precision)
        row(work.label, ms(half), ms(byte), times(half / byte), error, runner.share_of(precision))


def int8(runner: Runner, suite: Suite) -> None:
    against_fp16(runner, chosen(suite, RESNET, BERT), "int8")


def int8_families(runner: Runner, suite: Suite) -> None:
    against_fp16(runner, suite.families(), "int8")


def fp8(runner: Runner, suite: Suite) -> None:
    against_fp16(runner, chosen(suite, BERT, "llama_prompt"), "fp8")


def throughput(runner: Runner, suite: Suite) -> None:
    """ResNet-50 in INT8 at a large batch, with its input in the model's form and as a decoder's pixels."""
    header("Workload", "Input", "ms", "Images a second", "Error")
    for small in chosen(suite, RESNET):
        rows = np.arange(LARGE_BATCH) % 2
        ((name, images),) = small.feeds.items()
        shape = "x".join(map(str, (LARGE_BATCH, *images.shape[1:])))
        plain = Workload(small.folder, shape, {name: images[rows]}, small.expected[rows])
        pixels = np.rint(images / PIXEL_SCALE + PIXEL_MEAN).clip(0, 255).astype(np.uint8)
        as_pixels = dataclasses.replace(plain, feeds={name: pixels.transpose(0, 2, 3, 1)[rows].copy()})
        flags = (
            f"--io-format={name}=uint8:hwc",
            f"--io-mean={name}={PIXEL_MEAN}",
            f"--io-scale={name}={PIXEL_SCALE}",
        )
        for form, work, own in (("FP32", plain, ()), ("`uint8:hwc`", as_pixels, flags)):
            taken, error = measured(runner, work, "int8", *own)
            row(work.label, form, ms(taken), f"{1000 * LARGE_BATCH / taken:,.0f}", error)


def sparsity(runner: Runner, suite: Suite) -> None:
    header("Workload, pruned", "Precision", "Dense, ms", "Sparse, ms", "Speed-up", "Error")
    for work in chosen(suite, BERT):
        pruned = importlib.import_module(".edits", __package__).pruned(work, runner.scratch / "pruned")
        for precision in ("fp16", "int8"):
            dense, _ = measured(runner, pruned, precision)
            sparse, error = measured(runner, pruned, precision, "--sparsity=enable")
            row(work.label, precision, ms(dense), ms(sparse), times(dense / sparse), error)


def beside(runner: Runner) -> Runner:
    """A runner that holds a second plan."""
    other = dataclasses.replace(runner, scratch=runner.scratch / "other")
    other.scratch.mkdir(exist_ok=True)
    return other


def in_turns(runner: Runner, other: Runner, work: Workload, *flags: str) -> tuple[float, float]:
    """The least of three times of an FP16 plan with the flags in `other`, and of one without in `runner`."""
    runner.build(work, "fp16")
    other.build(work, "fp16", *flags)
    rounds = [(other.milliseconds(work), runner.milliseconds(work)) for _ in range(3)]
    return min(pair[0] for pair in rounds), min(pair[1] for pair in rounds)


def overflow(runner: Runner, suite: Suite) -> None:
    header("Workload", "Unchecked, ms", "Checked, ms", "Cost", "Error")
    short_kernels = ("resnet50:1x3x224x224", "bert_base:1x128", "efficientnet_b0:1x3x224x224", "mobilenet_v3")
    for work in chosen(suite, RESNET, BERT, "efficientnet_b0:32x3x224x224", "llama_prompt", *short_kernels):
        unchecked, checked = in_turns(runner, beside(runner), work, "--no-overflow-check")
        row(
            work.label,
            ms(unchecked),
            ms(checked),
            f"{checked / unchecked - 1:.1%}",
            f"{runner.error(work):.4f}",
        )


def seconds_to_refit(plan: Path, own: Path, other: Path) -> float:
    """The median for a loaded engine, which takes the two models' weights in turn, from memory."""
    engine = importlib.import_module("castiron").load(plan, "cuda")
    names = {weight.name for weight in engine.weights}
    weights_of = importlib.import_module(".edits", __package__).weights_of
    both = [
        {name: array for name, array in weights_of(model).items() if name in names} for model in (other, own)
    ]
    seconds = []
    for turn in range(5):
        began = time.perf_counter()
        engine.refit(both[turn % 2])
        seconds.append(time.perf_counter() - began)
    return float(np.median(seconds))


def refit(runner: Runner, suite: Suite) -> None:
    """The difference is between a refitted plan and a fresh plain one. It needs the Python package."""
    header("Workload", "Plain, ms", "Refittable, ms", "Ratio", "Error", "Refit, s", "Difference")
    other = beside(runner)
    for work in chosen(suite, RESNET, BERT, "diffusion_unet"):
        refittable, plain = in_turns(runner, other, work, "--refittable")
        error = other.error(work)
        tuned = importlib.import_module(".edits", __package__).tuned(work, runner.scratch / "tuned")
        seconds = seconds_to_refit(other.plan, work.model, tuned.model)
        other.refit(tuned.model)
        tuned.expected = other.result(tuned)
        runner.build(tuned, "fp16")
        row(
            work.label,
            ms(plain),
            ms(refittable),
            f"{refittable / plain:.3f}",
            f"{error:.4f}",
            f"{seconds:.2f}",
            f"{runner.error(tuned):.1g}",
        )


TABLES = (int8, throughput, int8_families, fp8, sparsity, overflow, refit)
