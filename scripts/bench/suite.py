"""The workloads that a run measures. Networks are exported on first use, which alone needs PyTorch."""

import dataclasses
import importlib
import json
import multiprocessing
import re
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from ..pretrained import catalog
from .workload import Workload

# Those of families/networks.py, which is slow to import.
FAMILIES = [
    "yolo",
    "rt_detr",
    "mobilenet_v3",
    "convnext",
    "swin",
    "sam_encoder",
    "depth_anything",
    "upscaler",
    "unet_3d",
    "diffusion_unet",
    "diffusion_decoder",
    "whisper_encoder",
    "vocoder",
    "text_reader",
    "modern_bert",
    "llama_prompt",
]

TOKENS: list[tuple[int, ...]] = [(1, 9), (8, 50), (1, 256)]
# The files that ONNX Runtime's tools made, with the shapes of their inputs.
DEPLOYED = {"minilm_optimized.fp32": TOKENS, "minilm_dynamic.int8": TOKENS} | {
    f"{network}_static.{variant}": [(1, 3, 224, 224)]
    for network in ("resnet18", "resnet50")
    for variant in catalog.STATIC
}


def timed_shapes(folder: Path) -> Iterator[Workload]:
    """Each timed shape, with the two exported rows repeated to fill its batch."""
    case = json.loads((folder / "case.json").read_text())
    for shape in case["timed"]:
        rows = np.arange(shape[0]) % 2
        for run in case["runs"]:
            feeds = {name: np.load(folder / file)[rows] for name, file in run["inputs"].items()}
            if all(list(array.shape) == shape for array in feeds.values()):
                expected = np.load(folder / run["outputs"]["output"])[rows]
                yield Workload(folder, "x".join(map(str, shape)), feeds, expected)


@dataclasses.dataclass
class Suite:
    zoo_folder: Path
    families_folder: Path
    models_folder: Path
    match: str

    def wants(self, label: str) -> bool:
        return re.search(self.match, label) is not None

    def zoo(self) -> list[Workload]:
        """Five networks with dynamic axes, each at several shapes."""
        if not self.zoo_folder.exists():
            # An interrupted export leaves no folder that looks complete.
            unfinished = self.zoo_folder.with_name(self.zoo_folder.name + ".partial")
            importlib.import_module(".zoo", __package__).export_all(unfinished)
            unfinished.rename(self.zoo_folder)
        cases = sorted(self.zoo_folder.glob("*/case.json"))
        return [work for case in cases for work in timed_shapes(case.parent) if self.wants(work.label)]

    def families(self, without: Iterable[str] = (), only: Iterable[str] = FAMILIES) -> Iterator[Workload]:
        """One network of each family, at one shape."""
        folders = [
            self.families_folder / name
            for name in FAMILIES
            if self.wants(name) and name in only and name not in without
        ]
        if missing := [folder for folder in folders if not (folder / "output.npy").exists()]:
            export = importlib.import_module(".families.export", __package__).export
            with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
                list(pool.map(export, [folder.name for folder in missing], missing))
        for folder in folders:
            yield Workload(folder, "", dict(np.load(folder / "feeds.npz")), np.load(folder / "output.npy"))

    def pretrained(self, shapes: Mapping[str, Iterable[tuple[int, ...]]]) -> Iterator[Workload]:
        """Models of `make check-models`, with their first sample repeated to fill each shape."""
        for name in filter(self.wants, shapes):
            folder = self.models_folder / name
            catalog.prepare(folder)
            files = json.loads((folder / "case.json").read_text())["runs"][0]["inputs"]
            sample = {key: np.load(folder / file)[0] for key, file in files.items()}
            answer = importlib.import_module("..pretrained.export", __package__).onnxruntime_of(
                folder / "model.onnx"
            )
            for shape in shapes[name]:
                feeds, outputs = answer({key: np.resize(array, shape) for key, array in sample.items()})
                ((output, expected),) = outputs.items()
                yield Workload(folder, "x".join(map(str, shape)), feeds, expected, output)
