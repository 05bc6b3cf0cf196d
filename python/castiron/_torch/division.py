"""Divides a graph of ATen operators into runs that Castiron compiles, and nodes that PyTorch runs.

Nodes keep their order. PyTorch's tensors may share memory, and a plan's outputs never do. So a run writes in
place only to tensors that it has made, and PyTorch makes the views whose sharing could be seen.
"""

import collections
import dataclasses
import operator
from collections.abc import Iterator
from typing import Any

import torch
from torch.fx import Graph, Node

aten = torch.ops.aten

NUMBERS = (torch.SymInt, torch.SymFloat, torch.SymBool, int, float)
ENTER_AUTOCAST, EXIT_AUTOCAST = (
    torch.amp.autocast_mode._enter_autocast,
    torch.amp.autocast_mode._exit_autocast,
)
# They change how PyTorch runs later nodes. The types that a plan needs are in the nodes' values.
MODE_SWITCHES = (ENTER_AUTOCAST, EXIT_AUTOCAST, torch._C._set_grad_enabled)
# Marks a tensor that a graph for the GPU computes on the host, from no input.
HOST_CONSTANT = "castiron_host_constant"
SIZE_QUERIES = (
    aten.sym_size.int,
    aten.sym_numel.default,
    aten.sym_stride.int,
    aten.sym_storage_offset.default,
)


def tensors_of(node: Node) -> list[torch.Tensor]:
    return [
        each
        for each in torch.utils._pytree.tree_leaves(node.meta.get("val"))
        if isinstance(each, torch.Tensor)
    ]


def memory_of(node: Node) -> int | None:
    """Equal for the nodes whose results share memory."""
    tensors = tensors_of(node)
    if not tensors or tensors[0].layout != torch.strided:
        return None
    if node.target is not operator.getitem and len({each.untyped_storage()._cdata for each in tensors}) > 1:
        return None
    return int(tensors[0].untyped_storage()._cdata)


def arguments_of(node: Node) -> dict[str, Any]:
    """By their names in the operator's schema."""
    if not isinstance(node.target, torch._ops.OpOverload):
        return {}
    names = [each.name for each in node.target._schema.arguments]
    return dict(zip(names, node.args, strict=False)) | dict(node.kwargs)


def written_by(node: Node) -> Iterator[Node]:
    if not isinstance(node.target, torch._ops.OpOverload) or node.target is aten.detach_.default:
        return
    given = arguments_of(node)
    for each in node.target._schema.arguments:
        if each.alias_info and each.alias_info.is_write:
            leaves = torch.utils._pytree.tree_leaves(given.get(each.name))
            yield from (leaf for leaf in leaves if isinstance(leaf, Node))


def is_formula(node: Node) -> bool:
    """Whether it follows from sizes and constants. Such a node is copied to wherever it is needed."""
    if node.meta.get(HOST_CONSTANT):
        return True
    if node.op != "call_function" or not isinstance(node.meta.get("val"), NUMBERS):
        return False
    return node.target in SIZE_QUERIES or not any(tensors_of(each) for each in node.all_input_nodes)


def base_of(node: Node) -> Node | None:
    """The operand whose memory the result shares."""
    memory = memory_of(node)
    return next((each for each in node.all_input_nodes if memory and memory_of(each) == memory), None)


@dataclasses.dataclass(eq=False)
class Run:
    nodes: dict[Node, None] = dataclasses.field(default_factory=dict)
    own_memory: set[int | None] = dataclasses.field(default_factory=set)

    def is_read_outside(self, node: Node) -> bool:
        return any(
            self.is_read_outside(user) if is_formula(user) else user not in self.nodes for user in node.users
        )

    def outputs(self) -> list[Node]:
        """Any other node that is read outside is a view, of one of these or of an input."""
        wanted = [node for node in self.nodes if tensors_of(node) and self.is_read_outside(node)]
        sharers = collections.Counter(map(memory_of, wanted))
        found: dict[Node, None] = {}
        for node in wanted:
            if sharers[memory_of(node)] > 1 or memory_of(node) not in self.own_memory:
                while node in self.nodes and (base := base_of(node)):
                    node = base
            if node in self.nodes:
                found[node] = None
        return list(found)


def divide(graph: Graph, reasons: dict[Node, str]) -> list[Run | Node]:
    """In the order in which they run. `reasons` has the nodes that are left to PyTorch, and gains more."""
    steps: list[Run | Node] = []
    run = Run()
    for node in graph.nodes:
        if is_formula(node):
            continue
        if node.op in ("placeholder", "get_attr") or node.target in MODE_SWITCHES:
            steps.append(node)
            continue
        if any(memory_of(each) not in run.own_memory for each in written_by(node)):
            reasons.setdefault(node, "it writes in place to an input of the compiled part")
        if node.target is operator.getitem:
            owner = next(
                (each for each in (run, *steps) if isinstance(each, Run) and node.args[0] in each.nodes), None
            )
        else:
            owner = None if node.op == "output" or node in reasons else run
        if owner:
            owner.nodes[node] = None
            if not base_of(node):
                owner.own_memory.add(memory_of(node))
        else:
            steps += [run, node] if run.nodes else [node]
            run = Run()
    return steps
