"""What a call from Python costs, and the process's memory over many runs. It needs the installed package.

python -m scripts.bench.calls [--device cuda]
"""

import argparse
import json
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import castiron
import numpy as np

from .tables import header, row

WIDTH = 8
LONGEST = 100
CHECKPOINTS = (10_000, 50_000, 100_000)


def small_engine(device: str) -> castiron.Engine:
    net = castiron.Network()
    x = net.input("x", "float32", ["batch", "length", WIDTH])
    product = net.matmul("dense", x, net.constant(np.eye(WIDTH, dtype=np.float32)))
    net.mark_output(
        "y",
        net.matmul("again", net.unary("act", "tanh", product), net.constant(np.ones((WIDTH, 2), np.float32))),
    )
    return net.build(device=device, threads=1, effort=0)


def overhead() -> None:
    """The C++ time is that of a run alone, with its inputs and outputs already bound."""
    engine, x = small_engine("cpu"), np.ones((1, 1, WIDTH), np.float32)
    spans = []
    for _ in range(100_000):
        began = time.perf_counter()
        engine(x=x)
        spans.append(time.perf_counter() - began)
    with tempfile.TemporaryDirectory() as folder:
        engine.save(Path(folder, "plan"))
        np.save(Path(folder, "x.npy"), x)
        words = ["bench", "plan", "--feed=x=x.npy", "--threads=1", "--duration=1", "--json"]
        native = json.loads(subprocess.check_output([sys.executable, "-m", "castiron", *words], cwd=folder))
    header("Caller", "Median, us")
    row("C++", f"{1e3 * native['compute_ms']['median']:.1f}")
    row("Python", f"{1e6 * statistics.median(spans):.1f}")


def resident_mb() -> float:
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return pages * resource.getpagesize() / 1e6


def memory(device: str) -> None:
    engine, random = small_engine(device), np.random.default_rng(0)
    values = np.ones(LONGEST * LONGEST * WIDTH, np.float32)
    header("Runs", "Resident, MB")
    for run in range(1, CHECKPOINTS[-1] + 1):
        batch, length = random.integers(1, LONGEST + 1, 2)
        engine(x=values[: batch * length * WIDTH].reshape(batch, length, WIDTH))
        if run in CHECKPOINTS:
            row(f"{run:,}", f"{resident_mb():.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cpu", help="for the table of memory")
    options = parser.parse_args()
    memory(options.device)
    overhead()


if __name__ == "__main__":
    main()
