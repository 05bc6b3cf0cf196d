"""Times PyTorch's fastest FP16 path on the benchmark's workloads, on a GPU.

    python -m scripts.bench.torch_peer MODE [NAME[:SHAPE] ...]     e.g. compile resnet50:8x3x224x224 yolo

MODE is `graph` (eager kernels), `compile` (torch.compile with frozen weights) or
`autotune` (the same with max-autotune). Each is replayed as one CUDA graph, with
channels-last images already on the device. Workloads are prepared side by side and
then timed one at a time; each prints a JSON line with the median of 200 replays.
"""

import json
import multiprocessing
import os
import statistics
import sys
import time
from collections.abc import Iterator
from multiprocessing.synchronize import Barrier, Lock

import torch

from . import zoo
from .families import export
from .suite import FAMILIES

CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


def on_gpu(tensor: torch.Tensor) -> torch.Tensor:
    if not tensor.is_floating_point():
        return tensor.cuda()
    return (
        tensor.cuda()
        .half()
        .contiguous(memory_format=CHANNELS_LAST.get(tensor.dim(), torch.contiguous_format))
    )


def median_ms(graph: torch.cuda.CUDAGraph) -> float:
    deadline = time.monotonic() + 0.2
    while time.monotonic() < deadline:
        graph.replay()
        torch.cuda.synchronize()
    spans = [(torch.cuda.Event(True), torch.cuda.Event(True)) for _ in range(200)]
    for start, end in spans:
        start.record()
        graph.replay()
        end.record()
    torch.cuda.synchronize()
    return float(statistics.median(start.elapsed_time(end) for start, end in spans))


def measure(mode: str, name: str, shape: tuple[int, ...], ready: Barrier, turn: Lock) -> None:
    try:
        torch.set_num_threads(2)
        torch.backends.cudnn.benchmark = True
        model, sample = (zoo.network(name), zoo.inputs(name, shape)) if shape else export.network(name)
        torch.backends.cudnn.allow_tf32 = False
        exact = export.first_output(model.cuda()(*(tensor.cuda() for tensor in sample)))
        for parameter in model.half().parameters():
            parameter.data = on_gpu(parameter.data)
        sample = tuple(on_gpu(tensor) for tensor in sample)
        began = time.monotonic()
        if mode != "graph":
            model = torch.compile(model, mode="max-autotune-no-cudagraphs" if mode == "autotune" else None)
        for _ in range(3):
            model(*sample)
        prepared = time.monotonic() - began
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            output = export.first_output(model(*sample))
    finally:
        ready.wait()
    with turn:
        ms = median_ms(graph)
        error = (output.float() - exact).norm() / exact.norm()
        print(
            json.dumps(
                {
                    "gpu": torch.cuda.get_device_name(),
                    "mode": mode,
                    "name": name,
                    "shape": "x".join(map(str, shape)),
                    "ms": round(ms, 4),
                    "error": round(error.item(), 5),
                    "prepare_s": round(prepared),
                }
            ),
            flush=True,
        )


def workloads(words: list[str]) -> Iterator[tuple[str, tuple[int, ...]]]:
    for word in words or [*zoo.WORKLOADS, *FAMILIES]:
        name, _, shape = word.partition(":")
        for each in [tuple(map(int, shape.split("x")))] if shape else zoo.WORKLOADS.get(name, [()]):
            yield name, each


if __name__ == "__main__":
    jobs, spawn = list(workloads(sys.argv[2:])), multiprocessing.get_context("spawn")
    os.environ["TORCHINDUCTOR_FREEZING"] = "1"
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = str(max(1, len(os.sched_getaffinity(0)) // len(jobs)))
    ready, turn = spawn.Barrier(len(jobs)), spawn.Lock()
    workers = [spawn.Process(target=measure, args=(sys.argv[1], *job, ready, turn)) for job in jobs]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    sys.exit(any(worker.exitcode for worker in workers))
