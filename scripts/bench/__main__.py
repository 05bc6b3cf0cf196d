"""Prints the tables of docs/performance.md."""

import argparse
import os
import tempfile
from pathlib import Path

from . import cpu, gpu
from .suite import Suite
from .workload import Runner


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m scripts.bench", description=__doc__)
    offered = f"for cuda: {' '.join(gpu.TABLES)}; for cpu: {' '.join(cpu.TABLES)}"
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=offered)
    parser.add_argument("--program", type=Path, default=Path("build/castiron"))
    parser.add_argument("--zoo", type=Path, default=Path(".cache/zoo"), help="holds the five networks")
    parser.add_argument("--families", type=Path, default=Path(".cache/families"), help="holds the others")
    parser.add_argument(
        "--models", type=Path, default=Path(".cache/models"), help="holds the pretrained ones"
    )
    parser.add_argument("--device", choices=("auto", "cuda", "cpu"), default="auto")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--match", default="", help="searched for in NETWORK:SHAPE")
    options = parser.parse_args()
    if options.device == "auto":
        options.device = "cuda" if Path("/dev/nvidiactl").exists() else "cpu"
    tables = gpu.TABLES if options.device == "cuda" else cpu.TABLES
    if unknown := set(options.tables) - set(tables):
        parser.error(f"there is no table '{unknown.pop()}' for {options.device}; {offered}")
    suite = Suite(options.zoo, options.families, options.models, options.match)
    with tempfile.TemporaryDirectory() as scratch:
        runner = Runner(options.program.resolve(), Path(scratch), options.device, options.threads)
        for name in options.tables or tables:
            tables[name](runner, suite)


if __name__ == "__main__":
    main()
