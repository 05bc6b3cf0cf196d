"""One network at one shape, and the program's plans for it."""

import dataclasses
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclasses.dataclass
class Workload:
    folder: Path
    shape: str  # empty if the model fixes it
    feeds: dict[str, NDArray[Any]]
    expected: NDArray[Any]
    output: str = "output"

    @property
    def label(self) -> str:
        return f"{self.folder.name}:{self.shape}" if self.shape else self.folder.name

    @property
    def model(self) -> Path:
        return self.folder / "model.onnx"


def mirror(array: NDArray[Any]) -> NDArray[Any]:
    """Pixels in bytes have their channels last."""
    return np.flip(array, -2 if array.dtype == np.uint8 else -1)


@dataclasses.dataclass
class Runner:
    """Holds one plan at a time in `scratch`."""

    program: Path
    scratch: Path
    device: str
    threads: int
    cache: Path | None = None

    @property
    def plan(self) -> Path:
        return self.scratch / "model.plan"

    def command(self, *words: object) -> list[str]:
        return [str(word) for word in (self.program, *words, "--threads", self.threads)]

    def call(self, *words: object) -> str:
        environment = os.environ | ({"CASTIRON_CACHE": str(self.cache)} if self.cache else {})
        done = subprocess.run(
            self.command(*words), capture_output=True, text=True, check=False, env=environment
        )
        if done.returncode != 0:
            raise SystemExit(f"castiron {words[0]} failed: {done.stderr}")
        return done.stdout

    def build(self, work: Workload, precision: str, *flags: str, shape: str | None = None) -> float:
        """Gives the seconds taken. 8 bits are calibrated on mirrored inputs, not on those that judge them."""
        words = ["--device", self.device, "--precision", precision, *flags]
        shape = work.shape if shape is None else shape
        words += [f"--shape={name}={shape}" for name in work.feeds if shape]
        if precision in ("int8", "fp8"):
            # A model whose shapes are fixed takes only whole batches.
            rows = slice(2 if work.shape else None)
            mirrored: dict[str, Any] = {name: mirror(array[rows]) for name, array in work.feeds.items()}
            np.savez(self.scratch / "calibration.npz", **mirrored)
            words += ["--calibrate", str(self.scratch / "calibration.npz")]
        began = time.monotonic()
        self.call("build", work.model, "-o", self.plan, *words)
        return time.monotonic() - began

    def cold_build(self, work: Workload, precision: str, *flags: str) -> float:
        """The seconds of a build with an empty cache, which later builds then use."""
        self.cache = Path(tempfile.mkdtemp(dir=self.scratch))
        return self.build(work, precision, *flags)

    def refit(self, model: Path) -> None:
        refitted = self.scratch / "refitted.plan"
        subprocess.run(
            [self.program, "refit", self.plan, "--from", model, "-o", refitted],
            check=True,
            capture_output=True,
        )
        refitted.replace(self.plan)

    def feed(self, work: Workload) -> str:
        arrays: dict[str, Any] = work.feeds
        np.savez(self.scratch / "feeds.npz", **arrays)
        return f"--feed={self.scratch / 'feeds.npz'}"

    def result(self, work: Workload) -> NDArray[Any]:
        output = self.scratch / "output.npy"
        self.call("run", self.plan, self.feed(work), "--fetch", f"{work.output}={output}")
        result: NDArray[Any] = np.load(output)
        return result

    def error(self, work: Workload) -> float:
        """The relative L2 error against the expected output."""
        return float(np.linalg.norm(self.result(work) - work.expected) / np.linalg.norm(work.expected))

    def share_of(self, precision: str) -> str:
        """How many of the plan's GEMMs, convolutions and attentions have it."""
        command = [str(self.program), "inspect", str(self.plan), "--json"]
        steps = json.loads(subprocess.check_output(command))["variants"][0]["steps"]
        precisions = [step["precision"] for step in steps if step["kind"] in ("matmul", "conv", "attention")]
        return f"{precisions.count(precision)} of {len(precisions)}"

    def bench(self, work: Workload, *flags: str) -> Any:
        return json.loads(self.call("bench", self.plan, self.feed(work), "--json", "--duration", 1, *flags))

    def milliseconds(self, work: Workload) -> float:
        return float(self.bench(work)["compute_ms"]["median"])
