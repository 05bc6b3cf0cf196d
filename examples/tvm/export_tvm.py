"""Writes the TensorRT partitions of a Relax module as JSON graphs and params files that Castiron compiles.

    module = relax.transform.BindParams("main", weights)(module)
    paths = export(partition_for_tensorrt(module), "exported")

TVM's wheels leave out its own writer of this format, so this file walks the partitions. It needs TVM 0.27.
"""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import tvm
from tvm import relax

Entries = list[list[int]]


def export(module: tvm.IRModule, folder: str | Path, **settings: int) -> dict[str, Path]:
    """Writes graphN.json and graphN.params for each partition, and gives the JSON's path by its name.

    `settings` go on every kernel: use_fp16, max_workspace_size or use_implicit_batch.
    """
    partitions = {
        name.name_hint: function
        for name, function in module.functions_items()
        if function.attrs.get("Codegen") == "tensorrt"
    }
    if not partitions:
        raise ValueError("the module has no TensorRT partition; pass it through partition_for_tensorrt first")
    Path(folder).mkdir(parents=True, exist_ok=True)
    paths = {}
    for number, (symbol, function) in enumerate(sorted(partitions.items())):
        writer = _Writer(settings)
        text = json.dumps(writer.graph(function))
        path = paths[symbol] = Path(folder) / f"graph{number}.json"
        path.write_text(text, encoding="utf-8")
        tvm.runtime.save_param_dict_to_file(writer.constants, str(path.with_suffix(".params")))
    return paths


class _Writer:
    def __init__(self, settings: Mapping[str, int]) -> None:
        self.settings = {name: int(value) for name, value in settings.items()}
        self.nodes: list[dict[str, Any]] = []
        self.constants: dict[str, Any] = {}
        self.entries: dict[Any, Entries] = {}
        self.composites: dict[Any, Any] = {}

    def graph(self, function: Any) -> dict[str, Any]:
        for parameter in function.params:
            if _tensor_types(parameter.ty):
                self.entries[parameter] = self.add("input", parameter.name, parameter.ty)
        heads = self.visit(function.body)
        rows = [0]
        for node in self.nodes:
            rows.append(rows[-1] + len(node["attrs"]["dtype"]))
        leaves = [index for index, node in enumerate(self.nodes) if node["op"] != "kernel"]
        return {"nodes": self.nodes, "arg_nodes": leaves, "heads": heads, "node_row_ptr": rows}

    def add(self, kind: str, name: str, result: Any, **attributes: Any) -> Entries:
        types = _tensor_types(result)
        attributes["shape"] = [[_extent(extent) for extent in each.shape.values] for each in types]
        attributes["dtype"] = [str(each.dtype.dtype) for each in types]
        self.nodes.append({"op": kind, "name": name, "attrs": attributes})
        return [[len(self.nodes) - 1, index, 0] for index in range(len(types))]

    def visit(self, expression: Any) -> Entries:
        """The tensors in an expression. Shapes and numbers have none."""
        if isinstance(expression, relax.SeqExpr):
            for binding in _bindings(expression):
                if isinstance(binding.value, relax.Function):
                    self.composites[binding.var] = binding.value
                else:
                    self.entries[binding.var] = self.visit(binding.value)
            return self.visit(expression.body)
        if not _tensor_types(expression.ty):
            return []
        if isinstance(expression, relax.Tuple):
            return [entry for field in expression.fields for entry in self.visit(field)]
        if isinstance(expression, relax.TupleGetItem):
            return [self.visit(expression.tuple_value)[expression.index]]
        if isinstance(expression, relax.Call):
            return self.kernel(expression)
        if isinstance(expression, tvm.ir.Constant) and expression not in self.entries:
            name = f"const_{len(self.constants)}"
            self.constants[name] = expression.value
            self.entries[expression] = self.add("const", name, expression.ty)
        return self.entries[expression]

    def kernel(self, call: Any) -> Entries:
        composite = self.composites[call.op]
        for parameter, argument in zip(composite.params, call.args, strict=True):
            self.entries[parameter] = self.visit(argument)
        (inner,) = (each.value for each in _bindings(composite.body) if isinstance(each.value, relax.Call))
        for binding in _bindings(composite.body):
            if not binding.value.same_as(inner):
                self.entries[binding.var] = self.visit(binding.value)
        inputs = [entry for argument in inner.args for entry in self.visit(argument)]
        attributes = {**_attributes(inner), **self.settings, "num_inputs": len(inputs)}
        results = self.add("kernel", str(composite.attrs["Composite"]), call.ty, **attributes)
        self.nodes[-1]["attrs"]["num_outputs"] = len(results)
        self.nodes[-1]["inputs"] = inputs
        return results


def _bindings(sequence: Any) -> Iterator[Any]:
    return (binding for block in sequence.blocks for binding in block.bindings)


def _tensor_types(result: Any) -> list[Any]:
    if isinstance(result, relax.TupleType):
        return [each for field in result.fields for each in _tensor_types(field)]
    return [result] if isinstance(result, relax.TensorType) else []


def _extent(extent: Any) -> int:
    return int(extent) if isinstance(extent, tvm.tirx.IntImm) else -1


def _plain(value: Any) -> Any:
    if isinstance(value, tvm.tirx.IntImm | tvm.tirx.FloatImm):
        return value.value
    if isinstance(value, relax.Tuple | relax.ShapeExpr | tvm.ir.Array):
        return [_plain(item) for item in (value.fields if isinstance(value, relax.Tuple) else value)]
    if value is None or isinstance(value, str | tvm.DataType):
        return str(value or "")
    if isinstance(value, int | float):
        return int(value) if isinstance(value, bool) else value
    raise ValueError(f"'{value}' is not a constant, which the JSON graph needs; bind it before partitioning")


def _attributes(call: Any) -> dict[str, Any]:
    operator = call.op.name.removeprefix("relax.")
    if operator == "layout_transform":
        before, after = call.attrs.index_map.initial_indices, call.attrs.index_map.final_indices
        axes = [axis for index in after for axis, each in enumerate(before) if each.same_as(index)]
        return {"arg_axes": axes} if len(axes) == len(after) == len(before) else {}
    if operator == "reshape":
        # Relay's 0 copies an extent, so that several dynamic ones can be told apart.
        old, new = call.args[0].ty.shape.values, call.ty.shape.values
        kept = {axis for axis, (a, b) in enumerate(zip(old, new, strict=False)) if a.same_as(b)}
        shape = [0 if axis in kept and _extent(each) < 0 else _extent(each) for axis, each in enumerate(new)]
        return {"newshape": shape} if min(map(_extent, new), default=0) < 0 else {"arg_shape": shape}
    fields = type(call.attrs).__tvm_ffi_type_info__.fields if call.attrs is not None else []
    attributes = {field.name: _plain(getattr(call.attrs, field.name)) for field in fields}
    if operator == "split":
        attributes["mode"] = "indices" if isinstance(attributes["indices_or_sections"], list) else "sections"
    names = {"clip": "min max", "image.resize2d": "size", "strided_slice": "axes begin end strides"}
    arguments = zip(names.get(operator, "").split(), call.args[1:], strict=False)
    return attributes | {f"arg_{name}": _plain(argument) for name, argument in arguments}
