"""What the fallback needs to know of a model, in either format."""

import dataclasses
import graphlib
import tempfile
from collections.abc import Callable, Iterable
from typing import Any, Protocol

from numpy.typing import NDArray

from .._module import _native
from .._options import Options, native_options

Arrays = dict[str, NDArray[Any]]


@dataclasses.dataclass
class Node:
    name: str
    reads: list[str]
    """Without constants, which go into every part that reads them."""
    gives: list[str]
    message: Any
    is_foreign: bool = False


class Source(Protocol):
    nodes: list[Node]
    inputs: dict[str, str]
    """The tensor for each of the user's names."""
    outputs: dict[str, str]
    """The user's name for each tensor."""

    def part(self, nodes: list[Node], feeds: Arrays, gives: list[str]) -> tuple[bytes, list[str], list[str]]:
        """A model of these nodes, with its own names for the feeds and the results."""

    def runner(self, model: bytes, outputs: list[str]) -> Callable[[Arrays], Arrays]:
        """Runs such a model in the framework."""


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
    with tempfile.NamedTemporaryFile(prefix="model-") as file:
        file.write(model)
        file.flush()
        names = set(_native.unsupported_nodes(file.name, native_options(options)))
    for node in nodes:
        node.is_foreign = node.name in names
