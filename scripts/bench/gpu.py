"""The tables for a GPU."""

import dataclasses
import importlib
import itertools
import json
import math
from pathlib import Path

from . import options
from .suite import Suite
from .tables import chart, header, ms, row, summary, times
from .workload import Runner

PEERS = json.loads(Path(__file__).with_name("peers.json").read_text())
WITHOUT_WGMMA = "--force-tactic=mma*"


def summarize(card: str, speedups: dict[str, float]) -> bool:
    """Tells whether there are workloads, and PyTorch's time for each."""
    if any(map(math.isnan, speedups.values())):
        print(f"\nPyTorch's times on the {card} are missing; scripts/bench/torch_peer.py measures them.")
        return False
    if speedups:
        print(f"\n{card}: {summary(speedups)}.")
    return bool(speedups)


def speed(runner: Runner, suite: Suite) -> None:
    header("Workload", "ms", "PyTorch, ms", "Speed-up", "Error", "Roofline, ms", "Share of roofline")
    speedups, card = {}, ""
    for work in suite.zoo():
        runner.build(work, "fp16")
        report = runner.bench(work, "--profile")
        card, ours, floor = report["device"], report["compute_ms"]["median"], report["profile"]["roofline_ms"]
        peer = PEERS.get(card, {}).get(work.label, math.nan)
        speedups[work.label] = peer / ours
        error = f"{runner.error(work):.4f}"
        row(work.label, ms(ours), ms(peer), times(peer / ours), error, ms(floor), f"{floor / ours:.0%}")
    if not summarize(card, speedups):
        return
    path = runner.program.with_name("performance.svg")
    path.write_text(chart(f"Speed-up over torch.compile in a CUDA graph: FP16, {card}", speedups))
    print(f"The chart is {path}.")


def families(runner: Runner, suite: Suite, *flags: str) -> None:
    header("Network", "ms", "PyTorch, ms", "Speed-up", "Error", "Cold build, s")
    speedups, card = {}, ""
    for work in suite.families():
        seconds = runner.cold_build(work, "fp16", *flags)
        report = runner.bench(work)
        card, ours = report["device"], report["compute_ms"]["median"]
        peer = PEERS.get(card, {}).get(work.label, math.nan)
        speedups[work.label] = peer / ours
        row(work.label, ms(ours), ms(peer), times(peer / ours), f"{runner.error(work):.4f}", f"{seconds:.0f}")
    summarize(card, speedups)


def defaults(runner: Runner, suite: Suite) -> None:
    """Each network has one plan for all of its shapes."""
    header("Workload", "Precision", "ms with no shape", "Error")
    for precision, name in itertools.product(("fp32", "fp16"), ("resnet50", "bert_base")):
        for number, work in enumerate(work for work in suite.zoo() if work.folder.name == name):
            if number == 0:
                runner.build(work, precision, shape="")
            row(work.label, precision, ms(runner.milliseconds(work)), f"{runner.error(work):.0e}")


def optimized(runner: Runner, suite: Suite) -> None:
    """Two BERTs before and after ONNX Runtime's optimizer, which fuses the attention only in MiniLM."""
    header("Workload", "Plain, ms", "Optimized, ms", "Ratio", "Error")
    berts = [work for work in suite.zoo() if work.folder.name == "bert_base"]
    for work in (*berts, *suite.pretrained({"minilm.published": [(1, 128), (32, 384)]})):
        fused = dataclasses.replace(work, folder=runner.scratch / work.folder.name)
        if not fused.folder.exists():
            fused.folder.mkdir()
            optimizer = importlib.import_module("onnxruntime.transformers.optimizer")
            optimizer.optimize_model(str(work.model), "bert", opt_level=1).save_model_to_file(
                str(fused.model)
            )
        runner.build(work, "fp16")
        plain = runner.milliseconds(work)
        runner.build(fused, "fp16")
        ours = runner.milliseconds(fused)
        row(work.label, ms(plain), ms(ours), times(ours / plain), f"{runner.error(fused):.4f}")


def portable(runner: Runner, suite: Suite) -> None:
    """The kernels of cards without wgmma."""
    header("Workload", "ms on mma.sync", "Error")
    for work in suite.zoo():
        runner.build(work, "fp16", WITHOUT_WGMMA)
        row(work.label, ms(runner.milliseconds(work)), f"{runner.error(work):.4f}")


def portable_families(runner: Runner, suite: Suite) -> None:
    families(runner, suite, WITHOUT_WGMMA)


def attention(runner: Runner, _: Suite) -> None:
    importlib.import_module(".attention", __package__).print_table(runner)


def libraries(runner: Runner, suite: Suite) -> None:
    header("Workload", "Own kernels, ms", "With libraries, ms", "Library calls", "Error")
    for work in suite.zoo():
        runner.build(work, "fp16")
        alone = runner.milliseconds(work)
        runner.build(work, "fp16", "--tactics", "cublaslt,cudnn")
        report = runner.bench(work, "--profile")
        kernels = report["profile"]["kernels"]
        calls = sum(kernel["tactic"].startswith(("cublaslt", "cudnn")) for kernel in kernels)
        mixed = report["compute_ms"]["median"]
        row(work.label, ms(alone), ms(mixed), f"{calls} of {len(kernels)}", f"{runner.error(work):.4f}")


def dynamic(runner: Runner, suite: Suite) -> None:
    header("Workload", "Fixed plan, ms", "One plan for 1x16 to 32x384, ms", "Ratio", "Error")
    texts = [work for work in suite.zoo() if work.folder.name == "bert_base"]
    fixed = []
    for work in texts:
        runner.build(work, "fp16")
        fixed.append(runner.milliseconds(work))
    for number, work in enumerate(texts):
        if number == 0:
            runner.build(work, "fp16", shape="1x16,10x128,32x384")
        ranged = runner.milliseconds(work)
        row(
            work.label,
            ms(fixed[number]),
            ms(ranged),
            times(ranged / fixed[number]),
            f"{runner.error(work):.4f}",
        )


def builds(runner: Runner, suite: Suite) -> None:
    header("Workload", "Cold build, s", "Warm build, s", "Load to first result, ms")
    for work in suite.zoo():
        if work.label in ("resnet50:1x3x224x224", "bert_base:1x128"):
            cold, warm = runner.cold_build(work, "fp16"), runner.build(work, "fp16")
            row(work.label, f"{cold:.1f}", f"{warm:.1f}", ms(runner.bench(work, "--start")["start_ms"]))


TABLES = {
    table.__name__: table
    for table in (
        speed,
        families,
        attention,
        defaults,
        optimized,
        portable,
        portable_families,
        *options.TABLES,
        dynamic,
        builds,
        libraries,
    )
}
