"""Runs the CPU plans of test cases through castiron-run, perhaps under an emulator, and checks the results.

usage: python -m scripts.run_cases --program build/castiron --runner 'wine castiron-run.exe' \\
           --cases FOLDER [--stored ARCHIVE...]

A case is a folder with a model, .npy files and case.json, which has the flags for `castiron build` ("build"),
the files of the inputs and expected outputs ("runs"), and the tolerances ("rtol" and "atol").
"""

import argparse
import json
import os
import re
import shlex
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

MODEL_NAMES = ("model.onnx", "model.pb", "model.pbtxt", "saved_model")
TIME_LIMIT_SECONDS = 600


class Failure(Exception):
    """A plan could not be built or run, or its results are wrong."""


@dataclass(frozen=True)
class Job:
    label: str
    case: Path
    stored_plan: Path | None = None  # With none, the plan is built from the case's model.


def call(*words: object) -> None:
    command = [str(word) for word in words]
    try:
        done = subprocess.run(
            command, capture_output=True, errors="replace", timeout=TIME_LIMIT_SECONDS, check=False
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Failure(str(error)) from None
    if done.returncode != 0:
        raise Failure(f"{shlex.join(command)} exited with {done.returncode}: {done.stderr.strip()}")


def compare(name: str, actual_file: Path, expected_file: Path, rtol: float, atol: float) -> None:
    if not actual_file.exists():
        raise Failure(f"'{name}' was not written")
    actual, expected = np.load(actual_file), np.load(expected_file)
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        raise Failure(f"'{name}' is {actual.dtype}{actual.shape}, not {expected.dtype}{expected.shape}")
    if expected.dtype == np.float16:  # A case's tolerances are for float32; these allow a few roundings.
        rtol, atol = max(rtol, 1e-2), max(atol, 2e-3)
    if expected.dtype.kind == "f":
        agrees = np.isclose(actual.astype(float), expected.astype(float), rtol, atol, equal_nan=True)
    else:
        agrees = actual == expected
    if not np.all(agrees):
        raise Failure(f"'{name}' differs in {expected.size - np.sum(agrees)} of {expected.size} elements")


def build(program: Sequence[str], case: Path, flags: Sequence[str], plan: Path) -> Path:
    model = next(case / name for name in MODEL_NAMES if (case / name).exists())
    effort = [] if "--effort" in flags else ["--effort", "0"]
    call(*program, "build", model, "-o", plan, "--device", "cpu", *effort, *flags)
    return plan


def problem_of(job: Job, options: argparse.Namespace) -> str | None:
    settings: dict[str, Any] = json.loads((job.case / "case.json").read_text(encoding="utf-8"))
    with tempfile.TemporaryDirectory() as scratch:
        try:
            flags = [*options.build_flags, *settings["build"]]
            plan = job.stored_plan or build(options.program, job.case, flags, Path(scratch, "model.plan"))
            for number, run in enumerate(settings["runs"][: options.most_runs]):
                results = {name: Path(scratch, f"{number}-{i}.npy") for i, name in enumerate(run["outputs"])}
                feeds = [f"--feed={name}={job.case / file}" for name, file in run["inputs"].items()]
                fetches = [f"--fetch={name}={file}" for name, file in results.items()]
                call(*options.runner, plan, "--device", "cpu", *feeds, *fetches)
                for name, file in run["outputs"].items():
                    compare(name, results[name], job.case / file, settings["rtol"], settings["atol"])
        except Failure as failure:
            return str(failure)
    return None


def stored_jobs(archive: Path, cases: Sequence[Path], scratch: Path) -> list[Job]:
    folder = scratch / archive.name
    with tarfile.open(archive) as plans:
        plans.extractall(folder, filter="data")
    jobs = [Job(f"{case.name} in {archive.name}", case, folder / f"{case.name}.cpu.plan") for case in cases]
    return [job for job in jobs if job.stored_plan and job.stored_plan.exists()]


def run_all(jobs: Sequence[Job], kind: str, options: argparse.Namespace) -> bool:
    """Prints each failure and a total. Having no job is a failure too."""
    passed = 0
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        for job, problem in zip(jobs, pool.map(lambda job: problem_of(job, options), jobs), strict=True):
            passed += problem is None
            if problem is not None:
                print(f"{job.label}: {problem}", flush=True)
    print(f"{passed} of {len(jobs)} {kind} give the right results", flush=True)
    return 0 < passed == len(jobs)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, usage=argparse.SUPPRESS, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--program", type=shlex.split, help="the command for castiron; with none, build no plan"
    )
    parser.add_argument("--runner", type=shlex.split, required=True, help="the command for castiron-run")
    parser.add_argument("--cases", type=Path, required=True, help="a case, or a folder that holds cases")
    parser.add_argument("--stored", type=Path, nargs="*", default=[], help="archives of CASE.cpu.plan files")
    parser.add_argument("--build-flags", type=shlex.split, default=[], help="more flags for castiron build")
    parser.add_argument("--match", default="", help="take only the cases whose names match this expression")
    parser.add_argument("--most-runs", type=int, help="take only this many runs of each case")
    options = parser.parse_args()
    if not options.program and not options.stored:
        parser.error("there is nothing to run; give --program or --stored")
    return options


def main() -> int:
    options = parse_arguments()
    found = sorted(file.parent for file in options.cases.resolve().rglob("case.json"))
    cases = [case for case in found if re.search(options.match, case.name)]
    verdicts = []
    if options.program:
        verdicts.append(run_all([Job(case.name, case) for case in cases], "new plans", options))
    with tempfile.TemporaryDirectory() as scratch:
        for archive in options.stored:
            jobs = stored_jobs(archive, cases, Path(scratch))
            verdicts.append(run_all(jobs, f"stored plans of {archive.name}", options))
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
