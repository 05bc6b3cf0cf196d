"""Runs the nodes that Castiron lacks in the model's own framework, and compiles the rest."""

import copy
import importlib
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from .._context import by_name
from .._errors import InvalidError
from .._model import Model, path_or_bytes
from .._options import CALLBACKS, PART_OPTIONS, Options, checked_seed
from .part_runner import PartRunner
from .parts import divide
from .source import Arrays, Source

WHOLE_MODEL_OPTIONS = {"inputs", "outputs", "seed", "external_data", *CALLBACKS}


class MixedEngine:
    """Takes and gives NumPy arrays. Each part is compiled on the first call."""

    def __init__(self, source: Source, part_options: Options, seed: int | None) -> None:
        self._made_from = source, part_options, seed
        self._source = source
        seeds = np.random.default_rng(seed)
        self._runners = [
            PartRunner(source, part, part_options, None if seed is None else int(seeds.integers(1 << 63)))
            for part in divide(source)
        ]

    @property
    def fallback_nodes(self) -> list[str]:
        foreign = [each.part for each in self._runners if each.part.is_foreign or each.has_run_in_framework]
        return [node.name for part in foreign for node in part.nodes]

    def __call__(self, /, *arrays: Any, **inputs: Any) -> Arrays:
        return self.run(by_name(list(self._source.inputs), arrays, inputs))

    def run(self, inputs: Mapping[str, Any]) -> Arrays:
        source = self._source
        if inputs.keys() != source.inputs.keys():
            raise InvalidError(f"the inputs are {list(source.inputs)}, but {list(inputs)} were given")
        given = {source.inputs[name]: self._checked(name, value) for name, value in inputs.items()}
        given |= source.constant_outputs
        values = dict(given)
        for runner in self._runners:
            values |= runner.run({name: values[name] for name in runner.part.reads})
        # Every result is the caller's own.
        return {
            shown: copy.deepcopy(given[name]) if name in given else values[name]
            for name, shown in source.outputs.items()
        }

    def _checked(self, name: str, value: Any) -> Any:
        stated = self._source.types.get(self._source.inputs[name])
        if stated and not stated.is_tensor:
            return value
        array = np.asarray(value)
        array = array.astype(array.dtype.newbyteorder("="), copy=False)
        if stated and not stated.takes(array):
            raise InvalidError(
                f"input '{name}' is {array.dtype} {list(array.shape)}, but the model takes {stated}; "
                "give data of that type and shape"
            )
        return array

    def __repr__(self) -> str:
        source = self._source
        return (
            f"MixedEngine(inputs={list(source.inputs)}, outputs={list(source.outputs.values())}, "
            f"fallback_nodes={self.fallback_nodes})"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return MixedEngine, self._made_from


def compile_in_parts(model: Model, framework: str, options: Options) -> MixedEngine:
    if unusable := sorted(options.keys() - PART_OPTIONS - WHOLE_MODEL_OPTIONS):
        raise InvalidError(f"the model needs its fallback, which cannot take '{unusable[0]}'; leave that out")
    part_options: Any = {key: value for key, value in options.items() if key in PART_OPTIONS}
    part_options["plugins"] = [os.path.abspath(each) for each in options.get("plugins", ())]
    source = importlib.import_module(f".{framework}", __package__).read(path_or_bytes(model), options)
    return MixedEngine(source, part_options, checked_seed(options.get("seed")))
