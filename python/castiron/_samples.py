"""Hands the batches of `calibrate=` to the compiler, which asks for them by number."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ._errors import InvalidError
from ._module import _native


class Samples:
    """Gives each pass over the samples a new iterator."""

    def __init__(self, batches: Iterable[Any]) -> None:
        self.batches = batches
        self.iterator: Iterator[Any] = iter(())

    def __call__(self, index: int, names: list[str]) -> dict[str, Any] | None:
        if index == 0:
            self.iterator = iter(self.batches)
        return next_batch(self.iterator, names)


class KeptSamples:
    """Passes over an iterator more than once. It keeps copies, since the iterator may refill one buffer."""

    def __init__(self, batches: Iterable[Any]) -> None:
        self.iterator = iter(batches)
        self.kept: list[dict[str, Any]] = []

    def __call__(self, index: int, names: list[str]) -> dict[str, Any] | None:
        if index == len(self.kept):
            if (batch := next_batch(self.iterator, names)) is None:
                return None
            self.kept.append({name: _native.copy_of(array, name) for name, array in batch.items()})
        return self.kept[index]


def next_batch(batches: Iterator[Any], names: list[str]) -> dict[str, Any] | None:
    for batch in batches:
        if isinstance(batch, Mapping):
            return dict(batch)
        if len(names) != 1:
            raise InvalidError(
                f"the model's inputs are {names}; calibrate with dicts that have an array for each"
            )
        return {names[0]: batch}
    return None
