"""Runs the nodes that Castiron lacks in the model's own framework, and compiles the rest."""

import dataclasses
import importlib
import threading
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from .._errors import InvalidError, UnsupportedError
from .._options import Options, Path
from .._session import compile_bytes
from .source import Arrays, Node, Source

PART_OPTIONS = {"device", "targets", "precision", "threads", "effort", "workspace", "plugins", "tactics"}


@dataclasses.dataclass
class Part:
    """Nodes that run together. The types of its inputs are known only once there are values."""

    is_foreign: bool
    nodes: list[Node]
    reads: list[str] = dataclasses.field(default_factory=list)
    gives: list[str] = dataclasses.field(default_factory=list)
    run: Callable[[Arrays], Arrays] | None = None


def divide(source: Source) -> list[Part]:
    """Each node goes into the first part that can hold it. Compiled parts and foreign ones take turns."""
    parts: dict[int, Part] = {}
    levels: dict[str, int] = {}
    for node in source.nodes:
        level = max((levels.get(name, 0) for name in node.reads), default=0)
        level += (level % 2 == 1) != node.is_foreign
        parts.setdefault(level, Part(level % 2 == 1, [])).nodes.append(node)
        levels |= dict.fromkeys(node.gives, level)
    wanted = set(source.outputs)
    for _, part in sorted(parts.items(), reverse=True):
        given = {name for node in part.nodes for name in node.gives}
        part.gives = sorted(given & wanted)
        part.reads = sorted({name for node in part.nodes for name in node.reads} - given)
        wanted.update(part.reads)
    return [part for _, part in sorted(parts.items()) if part.gives]


class MixedEngine:
    """Takes and gives NumPy arrays. Each part is compiled on the first call, for any extents."""

    def __init__(self, model: Path, framework: str, options: Options) -> None:
        if unusable := sorted(options.keys() - PART_OPTIONS - {"inputs", "outputs"}):
            raise InvalidError(
                f"the model needs its fallback, which cannot take '{unusable[0]}'; leave that out"
            )
        self._made_from = model, framework, options
        self._source: Source = importlib.import_module(f".{framework}", __package__).read(model, options)
        self._options: Any = {key: value for key, value in options.items() if key in PART_OPTIONS}
        self._parts = divide(self._source)
        self._lock = threading.Lock()

    @property
    def fallback_nodes(self) -> list[str]:
        return [node.name for part in self._parts if part.is_foreign for node in part.nodes]

    def __call__(self, /, **inputs: Any) -> Arrays:
        return self.run(inputs)

    def run(self, inputs: Mapping[str, Any]) -> Arrays:
        if inputs.keys() != self._source.inputs.keys():
            raise InvalidError(f"the inputs are {list(self._source.inputs)}, but {list(inputs)} were given")
        values = {self._source.inputs[name]: np.asarray(array) for name, array in inputs.items()}
        for part in self._parts:
            feeds = {name: values[name] for name in part.reads}
            with self._lock:
                part.run = part.run or self._prepare(part, feeds)
            values |= part.run(feeds)
        return {shown: values[name] for name, shown in self._source.outputs.items()}

    def _prepare(self, part: Part, feeds: Arrays) -> Callable[[Arrays], Arrays]:
        model, inputs, outputs = self._source.part(part.nodes, feeds, part.gives)
        if not part.is_foreign:
            try:
                engine = compile_bytes(model, self._options | {"outputs": outputs})
            except UnsupportedError:
                # Only the types that reach a part show some of what it cannot do.
                part.is_foreign = True
        run = self._source.runner(model, outputs) if part.is_foreign else engine.run

        def renamed(arrays: Arrays) -> Arrays:
            results = run(dict(zip(inputs, arrays.values(), strict=True)))
            return {name: results[own] for name, own in zip(part.gives, outputs, strict=True)}

        return renamed

    def __reduce__(self) -> tuple[Any, ...]:
        return MixedEngine, self._made_from
