"""A prepared model: a folder with model.onnx, inputs, expected outputs and case.json.

Checking one needs only NumPy, so the folder can be copied to a machine that has no network.
"""

import dataclasses
import json
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Arrays = dict[str, Array]
Run = tuple[Arrays, Arrays]

MODEL = "model.onnx"
INDEX = "case.json"
FP16_TOLERANCE = 2e-2


class MismatchError(Exception):
    """The program refused a model or gave another answer."""


@dataclasses.dataclass
class Criteria:
    """How outputs are judged. Types, shapes and integers must always be equal."""

    tolerance: float = 1e-4
    """The largest relative L2 error of a float output."""
    rounding_tolerance: float = 0
    """For a model that quantizes its activations: the error allowed in under half of the runs, in which one
    of them may round the other way."""
    top: int = 0
    """How many of the highest `logits` must agree, in order."""
    carried: dict[str, str] = dataclasses.field(default_factory=dict)
    """Inputs that take the program's own output of the run before, and the names of those outputs."""
    also_fp16: bool = False
    """Whether a GPU also runs it in FP16, where the highest logit must agree."""
    is_cut: bool = False
    """Whether the runs name inner tensors, so that the build needs them as --input and --output."""


def save(folder: Path, runs: Sequence[Run], criteria: Criteria) -> None:
    """Completes a folder that already holds the model."""

    def store(prefix: str, arrays: Arrays) -> dict[str, str]:
        files = {name: f"{prefix}{index}.npy" for index, name in enumerate(arrays)}
        for name, file in files.items():
            np.save(folder / file, arrays[name])
        return files

    listed = [
        {"inputs": store(f"run{number}-in", inputs), "outputs": store(f"run{number}-out", outputs)}
        for number, (inputs, outputs) in enumerate(runs)
    ]
    (folder / INDEX).write_text(
        json.dumps({"criteria": dataclasses.asdict(criteria), "runs": listed}, indent=1)
    )


def call(*command: object) -> None:
    done = subprocess.run([str(word) for word in command], capture_output=True, errors="replace", check=False)
    if done.returncode != 0:
        raise MismatchError(f"{command[1]} exited with {done.returncode}: {done.stderr.strip()}")


def bindings(flag: str, files: Mapping[str, Path]) -> list[str]:
    return [f"{flag}={name}={path}" for name, path in files.items()]


def error_of(name: str, actual: Array, expected: Array, criteria: Criteria) -> float:
    """The relative L2 error of an output that meets the criteria."""
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        raise MismatchError(f"{name} is {actual.dtype}{actual.shape}, not {expected.dtype}{expected.shape}")
    if np.array_equal(actual, expected):
        return 0.0
    if expected.dtype.kind != "f":
        raise MismatchError(f"{name} differs in {np.sum(actual != expected)} of {expected.size} elements")
    error = float(np.linalg.norm(actual.astype(float) - expected) / np.linalg.norm(expected))
    limit = max(criteria.tolerance, criteria.rounding_tolerance)
    if not error <= limit:
        raise MismatchError(f"{name} has a relative error of {error:.1e}, over {limit:.0e}")
    if name == "logits" and criteria.top:
        ours, theirs = (np.argsort(-logits)[..., : criteria.top] for logits in (actual, expected))
        if not np.array_equal(ours, theirs):
            raise MismatchError(f"the top {criteria.top} are {ours.tolist()}, not {theirs.tolist()}")
    return error


def precisions(folder: Path, device: str) -> list[str]:
    criteria = Criteria(**json.loads((folder / INDEX).read_text())["criteria"])
    return ["fp32", "fp16"] if criteria.also_fp16 and device != "cpu" else ["fp32"]


def check(program: Path, folder: Path, precision: str, flags: Sequence[str]) -> float:
    """Builds one plan, runs it on every input, and gives the largest error."""
    index = json.loads((folder / INDEX).read_text())
    criteria = Criteria(**index["criteria"])
    if precision == "fp16":
        criteria = dataclasses.replace(criteria, tolerance=FP16_TOLERANCE, top=1)
    errors = []
    with tempfile.TemporaryDirectory() as scratch:
        plan = Path(scratch, "model.plan")
        if criteria.is_cut:
            first = index["runs"][0]
            flags = [
                *flags,
                *(f"--{side}={name}" for side in ("input", "output") for name in first[side + "s"]),
            ]
        call(program, "build", folder / MODEL, "-o", plan, "--precision", precision, *flags)
        carried: dict[str, Path] = {}
        for number, run in enumerate(index["runs"]):
            feeds = {name: folder / file for name, file in run["inputs"].items()} | carried
            fetches = {name: Path(scratch, file) for name, file in run["outputs"].items()}
            call(program, "run", plan, *bindings("--feed", feeds), *bindings("--fetch", fetches))
            for name, file in run["outputs"].items():
                try:
                    errors.append(error_of(name, np.load(fetches[name]), np.load(folder / file), criteria))
                except MismatchError as mismatch:
                    raise MismatchError(f"run {number}: {mismatch}") from None
            carried = {name: fetches[output] for name, output in criteria.carried.items()}
    inexact = sum(error > criteria.tolerance for error in errors)
    if 2 * inexact >= len(errors):
        raise MismatchError(f"{inexact} of {len(errors)} outputs are off by over {criteria.tolerance:.0e}")
    return max(errors)
