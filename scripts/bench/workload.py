"""One network at one shape, and the program's plans for it."""

import dataclasses
import json
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclasses.dataclass
class Workload:
    folder: Path
    shape: str
    feeds: dict[str, NDArray[Any]]
    expected: NDArray[Any]

    @property
    def label(self) -> str:
        return f"{self.folder.name}:{self.shape}"

    @property
    def model(self) -> Path:
        return self.folder / "model.onnx"


def list_workloads(zoo: Path) -> Iterator[Workload]:
    """Each timed shape, with the two exported rows repeated to fill its batch."""
    for path in sorted(zoo.glob("*/case.json")):
        case, folder = json.loads(path.read_text()), path.parent
        for shape in case["timed"]:
            rows = np.arange(shape[0]) % 2
            for run in case["runs"]:
                feeds = {name: np.load(folder / file)[rows] for name, file in run["inputs"].items()}
                if all(list(array.shape) == shape for array in feeds.values()):
                    expected = np.load(folder / run["outputs"]["output"])[rows]
                    yield Workload(folder, "x".join(map(str, shape)), feeds, expected)


@dataclasses.dataclass
class Runner:
    """Holds one plan at a time in `scratch`."""

    program: Path
    scratch: Path
    device: str
    threads: int

    @property
    def plan(self) -> Path:
        return self.scratch / "model.plan"

    def command(self, *words: object) -> list[str]:
        return [str(word) for word in (self.program, *words, "--threads", self.threads)]

    def call(self, *words: object) -> str:
        done = subprocess.run(self.command(*words), capture_output=True, text=True, check=False)
        if done.returncode != 0:
            raise SystemExit(f"castiron {words[0]} failed: {done.stderr}")
        return done.stdout

    def build(self, work: Workload, precision: str, *flags: str, shape: str = "") -> float:
        """Gives the seconds taken. INT8 is calibrated on mirrored inputs, so not on those it is judged by."""
        words = ["--device", self.device, "--precision", precision, *flags]
        words += [f"--shape={name}={shape or work.shape}" for name in work.feeds]
        if precision == "int8":
            mirrored: dict[str, Any] = {name: np.flip(array[:2], -1) for name, array in work.feeds.items()}
            np.savez(self.scratch / "calibration.npz", **mirrored)
            words += ["--calibrate", str(self.scratch / "calibration.npz")]
        began = time.monotonic()
        self.call("build", work.model, "-o", self.plan, *words)
        return time.monotonic() - began

    def feed(self, work: Workload) -> str:
        arrays: dict[str, Any] = work.feeds
        np.savez(self.scratch / "feeds.npz", **arrays)
        return f"--feed={self.scratch / 'feeds.npz'}"

    def error(self, work: Workload) -> float:
        """The relative L2 error against PyTorch in FP32."""
        output = self.scratch / "output.npy"
        self.call("run", self.plan, self.feed(work), "--fetch", f"output={output}")
        return float(np.linalg.norm(np.load(output) - work.expected) / np.linalg.norm(work.expected))

    def bench(self, work: Workload, *flags: str) -> Any:
        return json.loads(self.call("bench", self.plan, self.feed(work), "--json", "--duration", 1, *flags))

    def milliseconds(self, work: Workload) -> float:
        return float(self.bench(work)["compute_ms"]["median"])
