"""Prepares one part of a model for the values that reach it, and runs it."""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from .._engine import compile_whole
from .._errors import Error, InvalidError, UnsupportedError
from .._locks import ProcessLock
from .._options import Options
from .._warnings import warn
from .parts import Part
from .source import Arrays, Extents, Source

Run = Callable[[Arrays], Arrays]


def type_of(value: Any) -> Hashable:
    """What a model of the part is specific to. ONNX Runtime's sequences are lists."""
    if isinstance(value, np.ndarray):
        return value.dtype.name, value.ndim
    return tuple(type_of(each) for each in value[:1]) if isinstance(value, list) else None


def widened(extents: Extents, shape: tuple[int, ...]) -> Extents:
    """Leaves open each axis on which `shape` differs."""
    return tuple(extent if extent == own else None for extent, own in zip(extents, shape, strict=True))


class PartRunner:
    """All that it prepares is kept by the types that it is for, so that a bad call spoils no later one."""

    def __init__(self, source: Source, part: Part, options: Options, seed: int | None) -> None:
        self.source, self.part, self.options = source, part, options
        self.has_run_in_framework = False
        self._seeds = None if seed is None else np.random.default_rng(seed)
        self._compiled: dict[Hashable, tuple[dict[str, Extents], Run | Error]] = {}
        self._sessions: dict[Hashable, Run] = {}
        self._lock = ProcessLock()

    def run(self, feeds: Arrays) -> Arrays:
        types = tuple(map(type_of, feeds.values()))
        refusal = None
        if not self.part.is_foreign:
            try:
                return self._engine(types, feeds)(feeds)
            except (InvalidError, UnsupportedError) as error:
                # Only the types and shapes that reach a part show some of what Castiron cannot do.
                refusal = error
        try:
            results = self._session(types, feeds)(feeds)
        except Exception as error:
            if isinstance(refusal, InvalidError):
                raise refusal from None
            raise InvalidError(f"{self.source.framework} cannot run {self.part}: {error}") from error
        if refusal and not self.has_run_in_framework:
            warn(f"{self.source.framework} also runs {self.part}, because {refusal}")
        self.has_run_in_framework = True
        return results

    def _next_seed(self) -> int | None:
        return None if self._seeds is None else int(self._seeds.integers(1 << 63))

    def _first_extents(self, name: str, shape: tuple[int, ...]) -> Extents:
        """Some operators need fixed extents, so those that are likely to stay are fixed until they change."""
        if self.source.has_fixed_inputs:
            return shape
        stated = self.source.types[name].extents if name in self.source.types else None
        return widened(stated, shape) if stated and len(stated) == len(shape) else (None,) * len(shape)

    def _engine(self, types: Hashable, feeds: Arrays) -> Run:
        if others := [name for name, value in feeds.items() if not isinstance(value, np.ndarray)]:
            raise UnsupportedError(f"'{others[0]}' is no tensor")
        with self._lock:
            old, run = self._compiled.get(types, ({}, None))
            extents = {
                name: widened(old[name], array.shape) if old else self._first_extents(name, array.shape)
                for name, array in feeds.items()
            }
            if run is None or extents != old:
                run = self._compile(feeds, extents)
                self._compiled[types] = extents, run
        if isinstance(run, Error):
            raise type(run)(*run.args)
        return run

    def _compile(self, feeds: Arrays, extents: dict[str, Extents]) -> Run | Error:
        model, inputs, outputs = self.source.part(self.part.nodes, feeds, extents, self.part.gives)
        try:
            engine = compile_whole(model, self.options | {"outputs": outputs, "seed": self._next_seed()})
        except (InvalidError, UnsupportedError) as error:
            return error
        return self._renamed(engine.run, inputs, outputs)

    def _session(self, types: Hashable, feeds: Arrays) -> Run:
        with self._lock:
            if types not in self._sessions:
                model, inputs, outputs = self.source.part(self.part.nodes, feeds, {}, self.part.gives)
                run = self.source.runner(model, outputs, self._next_seed())
                self._sessions[types] = self._renamed(run, inputs, outputs)
            return self._sessions[types]

    def _renamed(self, run: Run, inputs: list[str], outputs: list[str]) -> Run:
        """Goes between the whole model's names and the part's own."""
        gives = self.part.gives

        def renamed(feeds: Arrays) -> Arrays:
            results = run(dict(zip(inputs, feeds.values(), strict=True)))
            return {name: results[own] for name, own in zip(gives, outputs, strict=True)}

        return renamed
