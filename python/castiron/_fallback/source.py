"""What the fallback needs to know of a model, in either format."""

import abc
import dataclasses
import graphlib
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._module import _native
from .._options import Options, compile_options

Arrays = dict[str, NDArray[Any]]
Extents = tuple[int | None, ...]
"""None stands for any extent."""


@dataclasses.dataclass
class StatedType:
    """What a model says of a value."""

    dtype: np.dtype[Any] | None = None
    extents: Extents | None = None
    is_tensor: bool = True

    @property
    def is_fixed(self) -> bool:
        return self.extents is not None and None not in self.extents

    def takes(self, array: NDArray[Any]) -> bool:
        is_text = self.dtype == np.dtype(object) and array.dtype.kind in "SU"
        if self.dtype is not None and array.dtype != self.dtype and not is_text:
            return False
        return self.extents is None or (
            len(self.extents) == array.ndim
            and all(extent in (None, own) for extent, own in zip(self.extents, array.shape, strict=True))
        )

    def __str__(self) -> str:
        extents = ", ".join("?" if extent is None else str(extent) for extent in self.extents or ())
        return str(self.dtype) if self.extents is None else f"{self.dtype} [{extents}]"


@dataclasses.dataclass
class Node:
    name: str
    reads: list[str]
    """Without constants, which go into every part that reads them."""
    gives: list[str]
    message: Any
    is_foreign: bool = False


class Source(abc.ABC):
    """It holds all of the model that it needs, so neither it nor its pickle depends on the file."""

    framework: str
    nodes: list[Node]
    inputs: dict[str, str]
    """The tensor for each of the user's names."""
    outputs: dict[str, str]
    """The user's name for each tensor."""
    constant_outputs: Arrays
    """The outputs that no node gives."""
    types: dict[str, StatedType]

    @property
    def has_fixed_inputs(self) -> bool:
        return all(self.types.get(name, StatedType()).is_fixed for name in self.inputs.values())

    @abc.abstractmethod
    def part(
        self, nodes: list[Node], feeds: Arrays, extents: dict[str, Extents], gives: list[str]
    ) -> tuple[bytes, list[str], list[str]]:
        """A model of these nodes, with its own names for the feeds and the results.

        Its inputs have the types and ranks of `feeds`, and any extents unless they are in `extents`.
        """

    @abc.abstractmethod
    def runner(self, model: bytes, outputs: list[str], seed: int | None) -> Callable[[Arrays], Arrays]:
        """Runs such a model in the framework. Each random node without a seed gets one from `seed`."""


def needed_in_order(nodes: list[Node], wanted: Iterable[str], given: Iterable[str]) -> list[Node]:
    producers = {name: number for number, node in enumerate(nodes) for name in node.gives}
    for name in given:
        producers.pop(name, None)
    needs: dict[int, set[int]] = {}
    pending = [producers[name] for name in wanted if name in producers]
    while pending:
        if (number := pending.pop()) not in needs:
            needs[number] = {producers[name] for name in nodes[number].reads if name in producers}
            pending += needs[number]
    return [nodes[number] for number in graphlib.TopologicalSorter(needs).static_order()]


def mark_foreign(nodes: list[Node], model: bytes, options: Options) -> None:
    names = _native.unsupported_nodes(model, compile_options(options))
    for node in nodes:
        node.is_foreign = node.name in names
