"""Times networks in FP16 inside PyTorch and ONNX Runtime, beside their own plans, on a GPU.

python -m scripts.bench.hosts [--match REGEX] [--effort N]

It needs the Python package. Each workload has a process, and they take turns with the GPU.
"""

import argparse
import copy
import importlib
import json
import multiprocessing.connection
import re
import subprocess
import sys
import tempfile
import time
import traceback
import warnings
from collections.abc import Callable
from multiprocessing.synchronize import Barrier, Lock
from pathlib import Path
from typing import Any

import castiron
import numpy as np
import onnxruntime
import torch

from . import tables, zoo
from .families import export
from .families.networks import NETWORKS, Network

PROVIDER = "CastironExecutionProvider"
THROUGH_PROVIDER = ("resnet50", "bert_base")
# The best one counts, since a call that the host limits varies threefold on a shared machine.
ROUNDS = 5
Run = Callable[[], object]


def network(workload: str) -> Network:
    name, _, shape = workload.partition(":")
    if name in NETWORKS:
        return export.network(name)
    return zoo.network(name), zoo.inputs(name, tuple(map(int, shape.split("x"))))


def mean_ms(run: Run, count: int) -> float:
    """Of calls that are made as fast as the host can, until the GPU has finished the last."""
    torch.cuda.synchronize()
    began = time.perf_counter()
    for _ in range(count):
        run()
    torch.cuda.synchronize()
    return (time.perf_counter() - began) * 1000 / count


def call_ms(run: Run) -> float:
    """The warm-up brings a large workload to the card's power limit, as that of `castiron bench` does."""
    began, count = time.monotonic(), 0
    while time.monotonic() < began + 0.3:
        mean_ms(run, 10)
        count += 2
    return min(mean_ms(run, max(count, 20)) for _ in range(ROUNDS))


def error_of(actual: torch.Tensor, expected: torch.Tensor) -> float:
    return float((actual.float() - expected).norm() / expected.norm())


class Workload:
    def __init__(self, name: str, folder: Path, effort: int, turn: Lock) -> None:
        model, inputs = network(name)
        self.folder, self.feeds = (
            folder,
            {f"x{number}": each.contiguous() for number, each in enumerate(inputs)},
        )
        with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
            torch.onnx.export(
                model, inputs, folder / "model.onnx", input_names=list(self.feeds), verbose=False
            )
        inputs = tuple(each.cuda() for each in inputs)
        self.expected = export.first_output(model.cuda()(*inputs))
        # As when transformers loads a model in FP16, the rotary frequencies keep FP32.
        kept = [(each, each.inv_freq) for each in model.modules() if hasattr(each, "inv_freq")]
        self.model = model.half()
        for module, frequencies in kept:
            module.inv_freq = frequencies
        self.inputs = tuple(each.half() if each.is_floating_point() else each for each in inputs)
        self.runs: dict[str, Run] = {"dynamo": self._without_work()}
        torch.cuda.synchronize()
        has_turn: list[bool] = []

        # Tracing needs no turn. A build asks this as soon as it begins.
        def take_turn() -> bool:
            if not has_turn:
                has_turn.append(not effort or turn.acquire())
            return False

        options = {"effort": effort, "allow_fallback": False, "should_cancel": take_turn}
        compiled = torch.compile(self.model, backend="castiron", options=options)
        try:
            self.error = error_of(export.first_output(compiled(*self.inputs)), self.expected)
            if breaks := torch._dynamo.utils.counters["graph_break"]:
                raise RuntimeError(f"Dynamo left code to PyTorch: {list(breaks)}")
            castiron.compile(folder / "model.onnx", device="cuda", precision="fp16", effort=effort).save(
                folder / "plan"
            )
            if name.startswith(THROUGH_PROVIDER):
                self._add_provider(effort)
        finally:
            if has_turn and effort:
                turn.release()
        self.runs["compile"] = lambda: compiled(*self.inputs)
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph):
            self.captured = compiled(*self.inputs)
        self.runs["graph"] = self.graph.replay

    def _without_work(self) -> Run:
        """What torch.compile itself takes for a call, with a backend that only gives stored results."""

        def backend(module: torch.fx.GraphModule, examples: list[torch.Tensor]) -> Callable[..., Any]:
            results = module(*examples)
            return lambda *_: results

        model = copy.deepcopy(self.model)
        idle = torch.compile(model, backend=backend)
        idle(*self.inputs)
        return lambda: idle(*self.inputs)

    def _add_provider(self, effort: int) -> None:
        onnxruntime.register_execution_provider_library(PROVIDER, castiron.onnxruntime_provider())
        providers = [(PROVIDER, {"precision": "fp16", "effort": str(effort)})]
        session = onnxruntime.InferenceSession(
            self.folder / "model.onnx", providers=providers, enable_fallback=False
        )
        binding, unawaited = session.io_binding(), onnxruntime.RunOptions()
        unawaited.add_run_config_entry("disable_synchronize_execution_providers", "1")
        for name, tensor in self.feeds.items():
            binding.bind_ortvalue_input(
                name, onnxruntime.OrtValue.ortvalue_from_numpy(tensor.numpy(), "cuda", 0)
            )
        binding.bind_output(session.get_outputs()[0].name, "cuda")
        session.run_with_iobinding(binding)
        self.provider_error = error_of(
            torch.from_numpy(binding.copy_outputs_to_cpu()[0]).cuda(), self.expected
        )
        self.runs["awaited"] = lambda: session.run_with_iobinding(binding)
        self.runs["queued"] = lambda: session.run_with_iobinding(binding, unawaited)

    def measure(self) -> dict[str, float]:
        command = [
            sys.executable,
            "-m",
            "castiron",
            "bench",
            str(self.folder / "plan"),
            "--json",
            "--duration=0.4",
        ]
        for name, tensor in self.feeds.items():
            np.save(self.folder / name, tensor.numpy())
            command.append(f"--feed={name}={self.folder / name}.npy")
        report = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
        found = {name: call_ms(run) for name, run in self.runs.items()}
        errors = {"error": self.error, "provider_error": getattr(self, "provider_error", 0.0)}
        return found | errors | {"plan": report["compute_ms"]["median"]}


def work(name: str, effort: int, ready: Barrier, turn: Lock, results: Any) -> None:
    warnings.simplefilter("ignore")
    importlib.import_module("castiron.torch")
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    torch.backends.cudnn.allow_tf32 = False
    with tempfile.TemporaryDirectory() as folder:
        workload = None
        try:
            workload = Workload(name, Path(folder), effort, turn)
            print(f"built {name}", file=sys.stderr)
        except Exception:
            print(f"{name}: {traceback.format_exc()}", file=sys.stderr)
        ready.wait()
        with turn:
            if workload:
                results[name] = workload.measure()
                print(f"timed {name}: {results[name]}", file=sys.stderr)
        ready.wait()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--match", default="", help="searched for in NETWORK:SHAPE")
    parser.add_argument("--effort", type=int, default=2)
    options = parser.parse_args()
    names = [
        f"{name}:{'x'.join(map(str, shape))}" for name, shapes in zoo.WORKLOADS.items() for shape in shapes
    ]
    names = [name for name in (*names, *NETWORKS) if re.search(options.match, name)]
    spawn = multiprocessing.get_context("spawn")
    with spawn.Manager() as manager:
        results, shared = manager.dict(), (options.effort, spawn.Barrier(len(names)), spawn.Lock())
        workers = [spawn.Process(target=work, args=(name, *shared, results)) for name in names]
        for worker in workers:
            worker.start()
        # None ends before all are timed, unless it has died. The others would then wait for it forever.
        multiprocessing.connection.wait([worker.sentinel for worker in workers])
        for worker in workers:
            worker.join(timeout=5)
            worker.kill()
        rows = {name: results[name] for name in names if name in results}
    tables.header(
        "Workload", "ONNX plan, ms", "torch.compile, ms", "Dynamo alone, ms", "In a CUDA graph, ms", "Error"
    )
    for name, row in rows.items():
        tables.row(
            name,
            *(tables.ms(row[key]) for key in ("plan", "compile", "dynamo", "graph")),
            f"{row['error']:.4f}",
        )
    tables.header("Workload", "Plan, ms", "Provider, awaited, ms", "Provider, queued, ms", "Error")
    for name, row in rows.items():
        if "queued" in row:
            tables.row(
                name,
                *(tables.ms(row[key]) for key in ("plan", "awaited", "queued")),
                f"{row['provider_error']:.4f}",
            )
    if missing := [name for name in names if name not in rows]:
        sys.exit(f"not timed: {', '.join(missing)}")


if __name__ == "__main__":
    main()
