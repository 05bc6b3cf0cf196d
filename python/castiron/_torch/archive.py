"""Writes a graph of ATen operators as a .pt2 archive in memory, with the fields that the importer reads."""

import io
import json
import math
import operator
import zipfile
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import sympy
import torch
from torch.fx import Graph, Node

Json: TypeAlias = dict[str, Any]

# By their numbers in the schema.
SCALAR_TYPES = {
    torch.uint8: 1,
    torch.int8: 2,
    torch.int16: 3,
    torch.int32: 4,
    torch.int64: 5,
    torch.float16: 6,
    torch.float32: 7,
    torch.float64: 8,
    torch.complex64: 10,
    torch.complex128: 11,
    torch.bool: 12,
    torch.bfloat16: 13,
    torch.uint16: 28,
    torch.float8_e4m3fn: 29,
    torch.float8_e5m2: 30,
    torch.uint32: 34,
    torch.uint64: 35,
}
STRIDED = 7
NUMBER_TABLES = {
    "sym_bool_values": (bool, torch.SymBool),
    "sym_int_values": (int, torch.SymInt),
    "sym_float_values": (float, torch.SymFloat),
}


def content_of(tensor: torch.Tensor) -> memoryview:
    """Its elements in row-major order. They are copied, as NumPy's view would pin the tensor's own memory."""
    copy = torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu").copy_(tensor.detach())
    return memoryview(copy.view(-1).view(torch.uint8).numpy())


def operator_name(target: Any) -> str:
    """As in "aten.add.Tensor" and "_operator.mul"."""
    if isinstance(target, torch._ops.OpOverload):
        return str(target)
    if isinstance(target, torch._ops.HigherOrderOperator):
        return f"higher_order.{target.name()}"
    return f"{getattr(target, '__module__', '')}.{getattr(target, '__name__', target)}"


def name_of(node: Node) -> str:
    """The results of a node that has several are numbered."""
    is_result = node.target is operator.getitem and isinstance(node.args[0], Node)
    return f"{name_of(node.args[0])}.{node.args[1]}" if is_result else str(node.name)


def argument(value: Any) -> Json:
    match value:
        case Node():
            return {"as_name": name_of(value)}
        case None:
            return {"as_none": True}
        case bool():
            return {"as_bool": value}
        case int():
            return {"as_int": value}
        case float():
            return {"as_float": value if math.isfinite(value) else json.dumps(value)}
        case list() | tuple():
            return {"as_optional_tensors": [argument(each) for each in value]}
        case _:
            return {"as_string": str(value)}


class GraphWriter:
    def __init__(self) -> None:
        self.tables: Json = {name: {} for name in ("tensor_values", *NUMBER_TABLES)}
        self.ranges: Json = {}

    def size(self, value: int | torch.SymInt) -> Json:
        if isinstance(value, int) or value.node.expr.is_number:
            return {"as_int": int(value)}
        for symbol in value.node.expr.free_symbols:
            bounds = value.node.shape_env.var_to_range[symbol]
            least, most = (int(each) if each.is_Integer else None for each in (bounds.lower, bounds.upper))
            self.ranges[symbol.name] = {"min_val": least, "max_val": most}
        hint = None if value.node.hint is None else {"as_int": int(value.node.hint)}
        return {"as_expr": {"expr_str": sympy.srepr(value.node.expr), "hint": hint}}

    def tensor(self, value: torch.Tensor) -> Json:
        is_strided = value.layout == torch.strided
        return {
            "dtype": SCALAR_TYPES.get(value.dtype, 0),
            "layout": STRIDED if is_strided else 0,
            "sizes": [self.size(each) for each in value.shape],
            "strides": [self.size(each) for each in (value.stride() if is_strided else ())],
            "storage_offset": self.size(value.storage_offset() if is_strided else 0),
        }

    def results(self, name: str, value: Any) -> Iterator[Json]:
        """Notes the type of each."""
        if isinstance(value, list | tuple):
            for number, each in enumerate(value):
                yield from self.results(f"{name}.{number}", each)
        elif isinstance(value, torch.Tensor):
            self.tables["tensor_values"][name] = self.tensor(value)
            yield {"as_name": name}
        elif table := next((key for key, kinds in NUMBER_TABLES.items() if isinstance(value, kinds)), None):
            self.tables[table][name] = self.size(value) if table == "sym_int_values" else {}
            yield {"as_name": name}

    def node(self, node: Node) -> Json:
        is_aten = isinstance(node.target, torch._ops.OpOverload)
        names = [each.name for each in node.target._schema.arguments] if is_aten else [""] * len(node.args)
        given = [*zip(names, node.args, strict=False), *node.kwargs.items()]
        return {
            "name": node.name,
            "target": ("torch.ops." if is_aten else "") + operator_name(node.target),
            "inputs": [{"name": name, "arg": argument(value)} for name, value in given],
            "outputs": list(self.results(node.name, node.meta.get("val"))),
            "metadata": {},
        }

    def program(self, graph: Graph, weights: Mapping[str, torch.Tensor]) -> Json:
        given = [node for node in graph.nodes if node.op in ("placeholder", "get_attr")]
        inputs = [each for node in given for each in self.results(node.name, node.meta.get("val"))]
        roles: list[Json] = [
            {"parameter": {"parameter_name": name}} if name in weights else {"user_input": {}}
            for name in (each["as_name"] for each in inputs)
        ]
        calls = [node for node in graph.nodes if node.op == "call_function"]
        nodes = [self.node(node) for node in calls if node.target is not operator.getitem]
        outputs = [argument(each) for each in graph.output_node().args[0]]
        return {
            "schema_version": {"major": 8},
            "graph_module": {
                "graph": {"inputs": inputs, "nodes": nodes, "outputs": outputs, **self.tables},
                "signature": {"input_specs": roles, "output_specs": [{"user_output": {}}] * len(outputs)},
                "module_call_graph": [],
            },
            "range_constraints": self.ranges,
        }


def write_archive(graph: Graph, weights: Mapping[str, torch.Tensor]) -> bytes:
    """The graph's nodes have their fake values. The placeholders named in `weights` become constants."""
    writer, content = GraphWriter(), io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr("archive_format", "pt2")
        archive.writestr("models/model.json", json.dumps(writer.program(graph, weights)))
        payloads = {}
        for name, weight in weights.items():
            dense = writer.tensor(torch.empty(weight.shape, dtype=weight.dtype, device="meta"))
            payloads[name] = {"path_name": name, "use_pickle": False, "tensor_meta": dense}
            archive.writestr(f"data/weights/{name}", content_of(weight))
        archive.writestr("data/weights/model_weights_config.json", json.dumps({"config": payloads}))
    return content.getvalue()
