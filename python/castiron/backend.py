"""ONNX's backend interface. This module needs the onnx package."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
import onnx.backend.base

from ._engine import Engine, compile_whole
from ._errors import Error


class Prepared(onnx.backend.base.BackendRep):
    def __init__(self, engine: Engine, outputs: list[str]) -> None:
        self.engine = engine
        self.outputs = outputs

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        if not isinstance(inputs, Mapping):
            arrays = [inputs] if isinstance(inputs, np.ndarray) else inputs
            inputs = {port.name: array for port, array in zip(self.engine.inputs, arrays, strict=True)}
        results = self.engine.run(inputs)
        return tuple(results[name] for name in self.outputs)


def prepare(model: onnx.ModelProto, device: str = "CPU", **options: Any) -> Prepared:
    """`options` are those of castiron.compile()."""
    for test_runners_own in ("rtol", "atol"):
        options.pop(test_runners_own, None)
    settings: Any = {"device": device.lower(), **options}
    return Prepared(compile_whole(model, settings), [each.name for each in model.graph.output])


def run_model(model: onnx.ModelProto, inputs: Any, device: str = "CPU", **options: Any) -> tuple[Any, ...]:
    return prepare(model, device, **options).run(inputs)


def run_node(
    node: onnx.NodeProto, inputs: Any, device: str = "CPU", opset_version: int | None = None, **options: Any
) -> tuple[Any, ...]:
    feeds = dict(zip(filter(None, node.input), map(np.asarray, inputs), strict=True))
    declared = [
        onnx.helper.make_tensor_value_info(
            name, onnx.helper.np_dtype_to_tensor_dtype(array.dtype), array.shape
        )
        for name, array in feeds.items()
    ]
    graph = onnx.helper.make_graph(
        [node], "node", declared, [onnx.ValueInfoProto(name=name) for name in node.output if name]
    )
    opsets = [onnx.helper.make_opsetid("", opset_version or onnx.defs.onnx_opset_version())]
    return run_model(onnx.helper.make_model(graph, opset_imports=opsets), feeds, device, **options)


def supports_device(device: str) -> bool:
    try:
        run_node(onnx.helper.make_node("Neg", ["x"], ["y"]), [np.float32(1)], device, effort=0)
    except Error:
        return False
    return True
