"""The tables for a CPU."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterable

from .suite import DEPLOYED, Suite
from .tables import header, ms, row, summary, times
from .workload import Runner, Workload

LARGEST_BATCH = 10
LARGEST_FAMILIES = ("diffusion_decoder", "sam_encoder", "llama_prompt")
TURNS = 3
# A child starts with its parent's peak memory, so a small process in between reports it.
MEASURED = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, capture_output=True); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def peer_command(peer: str, runner: Runner, work: Workload, seconds: int) -> list[str]:
    feeds = runner.feed(work).partition("=")[2]
    words = (peer, work.model, feeds, runner.threads, seconds)
    return [sys.executable, "-m", f"{__package__}.cpu_peers", *map(str, words)]


def take_turns(runner: Runner, work: Workload, peers: Iterable[str], count: int) -> list[list[float]]:
    """For each turn, our median time and each peer's."""
    return [
        [runner.milliseconds(work)]
        + [float(subprocess.check_output(peer_command(peer, runner, work, 1))) for peer in peers]
        for _ in range(count)
    ]


def race(runner: Runner, work: Workload, *peers: str) -> list[float]:
    """The best of several turns."""
    return [min(each) for each in zip(*take_turns(runner, work, peers, TURNS), strict=True)]


def middle_turn(runner: Runner, work: Workload, peer: str) -> list[float]:
    """The turn with the median ratio, which varies less on a busy host than the best times do."""
    turns = sorted(take_turns(runner, work, [peer], 3 * TURNS), key=lambda pair: pair[0] / pair[1])
    return turns[len(turns) // 2]


def speed(runner: Runner, suite: Suite) -> None:
    header("Workload", "ms", "ONNX Runtime, ms", "Speed-up", "OpenVINO, ms", "Error")
    speedups = {}
    for work in suite.zoo():
        if len(work.expected) <= LARGEST_BATCH:
            runner.build(work, "fp32")
            ours, first, second = race(runner, work, "onnxruntime", "openvino")
            speedups[work.label] = first / ours
            row(work.label, ms(ours), ms(first), times(first / ours), ms(second), f"{runner.error(work):.0e}")
    print(f"\n{runner.threads} threads, against ONNX Runtime: {summary(speedups)}.")


def against_onnxruntime(
    runner: Runner, workloads: Iterable[Workload], measure: Callable[[Runner, Workload, str], list[float]]
) -> None:
    header("Network", "ms", "ONNX Runtime, ms", "Speed-up", "Error")
    speedups = {}
    for work in workloads:
        runner.build(work, "fp32")
        ours, theirs = measure(runner, work, "onnxruntime")
        speedups[work.label] = theirs / ours
        row(work.label, ms(ours), ms(theirs), times(theirs / ours), f"{runner.error(work):.0e}")
    print(f"\n{runner.threads} threads, against ONNX Runtime: {summary(speedups)}.")


def families(runner: Runner, suite: Suite) -> None:
    against_onnxruntime(runner, suite.families(without=LARGEST_FAMILIES), race)


def deployed(runner: Runner, suite: Suite) -> None:
    against_onnxruntime(runner, suite.pretrained(DEPLOYED), middle_turn)


def int8(runner: Runner, suite: Suite) -> None:
    header("Workload", "INT8, ms", "ONNX Runtime FP32, ms", "Speed-up", "INT8 error")
    for work in suite.zoo():
        if work.folder.name == "resnet50" and len(work.expected) <= LARGEST_BATCH:
            runner.build(work, "int8")
            ours, theirs = race(runner, work, "onnxruntime")
            row(work.label, ms(ours), ms(theirs), times(theirs / ours), f"{runner.error(work):.4f}")


def whole_process(command: list[str]) -> tuple[float, float]:
    """Its milliseconds and its peak resident megabytes."""
    spans = []
    for _ in range(TURNS):
        began = time.perf_counter()
        subprocess.check_output(command)
        spans.append(time.perf_counter() - began)
    return 1000 * min(spans), int(subprocess.check_output([sys.executable, "-c", MEASURED, *command])) / 1000


def start(runner: Runner, suite: Suite) -> None:
    header("Process", "To the first result, ms", "Peak memory, MB")
    for work in suite.zoo():
        if work.label == "resnet50:1x3x224x224":
            runner.build(work, "fp32")
            for name, command in {
                "castiron run": runner.command("run", runner.plan, runner.feed(work)),
                "ONNX Runtime in Python": peer_command("onnxruntime", runner, work, 0),
                "Python, importing it alone": [sys.executable, "-c", "import numpy, onnxruntime"],
            }.items():
                row(name, *map(ms, whole_process(command)))


TABLES = {table.__name__: table for table in (speed, families, deployed, int8, start)}
