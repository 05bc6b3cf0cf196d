"""Divides a model into the parts that Castiron compiles and those that its framework runs."""

import dataclasses

from .source import Node, Source


@dataclasses.dataclass
class Part:
    """Nodes that run together. The types of its inputs are known only once there are values."""

    is_foreign: bool
    nodes: list[Node]
    reads: list[str] = dataclasses.field(default_factory=list)
    gives: list[str] = dataclasses.field(default_factory=list)

    def __str__(self) -> str:
        first, last = self.nodes[0].name, self.nodes[-1].name
        return f"node '{first}'" if len(self.nodes) == 1 else f"the nodes from '{first}' to '{last}'"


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
