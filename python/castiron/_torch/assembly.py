"""Makes the graph that PyTorch runs, in which each compiled run of nodes is one call."""

import operator
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from .._options import Options
from .division import ENTER_AUTOCAST, EXIT_AUTOCAST, SIZE_QUERIES, Run, base_of, is_formula, written_by
from .launcher import Layout
from .part import Argument, Part

aten = torch.ops.aten


class Subgraph:
    """A run's nodes as a graph of their own, whose inputs and outputs are dense."""

    def __init__(self, run: Run, outputs: list[Node]) -> None:
        self.graph = Graph()
        self.inputs: dict[Node, tuple[str, Layout | None]] = {}
        """The placeholder's name for each node that is read from outside."""
        self._run = run
        self._copies: dict[Node, Node] = {}
        for node in run.nodes:
            self._copies[node] = self.graph.node_copy(node, self._value)
        self.output_layouts = [Layout.of(node.meta["val"]) for node in outputs]
        pairs = zip(outputs, self.output_layouts, strict=True)
        self.graph.output([self._permuted(self._copies[node], layout.order) for node, layout in pairs])

    def _permuted(self, node: Node, order: Collection[int] | None) -> Node:
        if not order:
            return node
        moved = self.graph.call_function(aten.permute.default, (node, list(order)))
        moved.meta["val"] = node.meta["val"].permute(list(order))
        return moved

    def _value(self, node: Node) -> Node:
        if node not in self._copies:
            is_known = is_formula(node) and (
                node.target not in SIZE_QUERIES or node.args[0] in self._run.nodes
            )
            self._copies[node] = self.graph.node_copy(node, self._value) if is_known else self._input(node)
        return self._copies[node]

    def _input(self, node: Node) -> Node:
        value = node.meta["val"]
        layout = Layout.of(value) if isinstance(value, torch.Tensor) else None
        given = self.graph.placeholder(f"in_{node.name}")
        self.inputs[node] = given.name, layout
        if layout:
            given.meta["val"] = value.permute(layout.order) if layout.order else value
            return self._permuted(given, layout.inverse)
        given.meta["val"] = torch.empty((value, 0))
        size = self.graph.call_function(aten.sym_size.int, (given, 0))
        size.meta["val"] = value
        return size


class Assembly:
    def __init__(self, is_weight: Callable[[Node], bool], device: torch.device, options: Options) -> None:
        self._is_weight, self._device, self._options = is_weight, device, options
        self._graph = Graph()
        self._copies: dict[Node, Node] = {}

    def _value(self, node: Node) -> Node:
        """One that has no copy yet is a formula, or a view that a plan does not give."""
        if node not in self._copies:
            base = base_of(node)
            has_run = base and any(written_by(node)) and torch.Tag.inplace_view not in node.target.tags
            self._copies[node] = self._value(base) if has_run else self._graph.node_copy(node, self._value)
        return self._copies[node]

    def _part(self, inner: Subgraph, values: Sequence[Node]) -> Part:
        positions = {node: position for position, node in enumerate(values)}
        arguments = [
            Argument(name, positions[node], layout, self._is_weight(node))
            for node, (name, layout) in inner.inputs.items()
        ]
        return Part(inner.graph, arguments, inner.output_layouts, self._device, self._options)

    def _add_run(self, run: Run) -> None:
        if not (outputs := run.outputs()):
            return
        inner = Subgraph(run, outputs)
        part = self._part(inner, list(inner.inputs))

        # fx takes no method.
        def run_plan(*values: object) -> list[torch.Tensor]:
            return part.run(*values)

        call = self._graph.call_function(run_plan, tuple(map(self._value, inner.inputs)))
        for index, node in enumerate(outputs):
            self._copies[node] = self._graph.call_function(operator.getitem, (call, index))

    def _as_one_plan(self, graph: Graph, steps: list[Run | Node]) -> Part | None:
        """Generated code takes microseconds to pass hundreds of weights on, so a whole graph does without."""
        work = [each for each in steps if isinstance(each, Run) or each.op not in ("placeholder", "output")]
        results, given = list(graph.output_node().args[0]), graph.find_nodes(op="placeholder")
        if len(work) != 1 or not isinstance(work[0], Run) or Counter(results) != Counter(work[0].outputs()):
            return None
        inner = Subgraph(work[0], results)
        return self._part(inner, given) if results and inner.inputs.keys() <= set(given) else None

    def finish(self, module: GraphModule, steps: list[Run | Node]) -> Callable[..., Any]:
        if whole := self._as_one_plan(module.graph, steps):
            return whole.run
        for step in steps:
            if isinstance(step, Run):
                self._add_run(step)
            elif step.target is EXIT_AUTOCAST and self._ends_empty_autocast(step):
                self._graph.erase_node(self._copies[step.args[0]])
            else:
                self._copies[step] = self._graph.node_copy(step, self._value)
        return GraphModule(module, self._graph).forward  # type: ignore[no-any-return]

    def _ends_empty_autocast(self, node: Node) -> bool:
        last = next(iter(reversed(self._graph.nodes)))
        return last.target is ENTER_AUTOCAST and last is self._copies.get(node.args[0])
