import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import onnx
import onnxruntime

from .._errors import InvalidError, UnsupportedError
from .._options import Options
from .source import Arrays, Extents, Node, Source, StatedType, mark_foreign, needed_in_order

IR_WITH_OVERLOADED_FUNCTIONS = 10
RANDOM_OPERATORS = {
    "Bernoulli",
    "Dropout",
    "Multinomial",
    "RandomNormal",
    "RandomNormalLike",
    "RandomUniform",
    "RandomUniformLike",
}


def names_read(node: onnx.NodeProto) -> Iterator[str]:
    """With those that its subgraphs take from outside."""
    yield from filter(None, node.input)
    for graph in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
        own = {each.name for each in graph.input} | {each.name for each in graph.initializer}
        own.update(name for inner in graph.node for name in inner.output)
        read = [name for inner in graph.node for name in names_read(inner)] + [
            each.name for each in graph.output
        ]
        yield from (name for name in read if name not in own)


def stated_type(message: onnx.TypeProto) -> StatedType:
    if not message.HasField("tensor_type"):
        return StatedType(is_tensor=message.WhichOneof("value") is None)
    tensor = message.tensor_type
    extents = tuple(dim.dim_value if dim.dim_value > 0 else None for dim in tensor.shape.dim)
    return StatedType(
        onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type) if tensor.elem_type else None,
        extents if tensor.HasField("shape") else None,
    )


def seed_random_nodes(nodes: Iterable[onnx.NodeProto], seeds: np.random.Generator, opset: int) -> None:
    """ONNX Runtime seeds such a node by its place in the graph, so those of two parts could draw alike."""
    for node in nodes:
        for attribute in node.attribute:
            seed_random_nodes(attribute.g.node, seeds, opset)
        if node.domain not in ("", "ai.onnx") or node.op_type not in RANDOM_OPERATORS:
            continue
        schema = onnx.defs.get_schema(node.op_type, opset)
        if "seed" in schema.attributes and all(each.name != "seed" for each in node.attribute):
            seed = int(seeds.integers(1 << 24))  # A float32 holds it exactly.
            node.attribute.append(
                onnx.helper.make_attribute("seed", seed if node.op_type == "Dropout" else float(seed))
            )


def dense_tensor(sparse: onnx.SparseTensorProto) -> onnx.TensorProto:
    values, indices = onnx.numpy_helper.to_array(sparse.values), onnx.numpy_helper.to_array(sparse.indices)
    array = np.zeros(sparse.dims, values.dtype)
    array.flat[indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), array.shape)] = values
    return onnx.numpy_helper.from_array(array, sparse.values.name)


def with_weights(given: str | bytes, options: Options) -> onnx.ModelProto:
    if isinstance(given, bytes):
        model, folder = onnx.load_from_string(given), None
    else:
        model, folder = onnx.load(given, load_external_data=False), os.path.dirname(os.path.abspath(given))
    weights = options.get("external_data") or folder
    try:
        # Left to itself, ONNX Runtime would look for a model's files in the current folder.
        onnx.load_external_data_for_model(model, os.fspath(weights or os.devnull))
    except onnx.checker.ValidationError as error:
        cause = str(error) if weights else "they are in other files"
        raise InvalidError(
            f"the model's weights cannot be read: {cause}; give their folder as external_data="
        ) from None
    return model


class OnnxSource(Source):
    framework = "ONNX Runtime"

    def __init__(self, given: str | bytes, options: Options) -> None:
        model = onnx.shape_inference.infer_shapes(with_weights(given, options))
        graph = model.graph
        self.opsets, self.functions = list(model.opset_import), list(model.functions)
        cuts = list(options.get("inputs", ()))
        self.outputs = {name: name for name in options.get("outputs") or [each.name for each in graph.output]}
        weights = [*graph.initializer, *map(dense_tensor, graph.sparse_initializer)]
        self.weights = {each.name: each for each in weights if each.name not in cuts}
        self.constant_outputs = {
            name: onnx.numpy_helper.to_array(self.weights[name])
            for name in self.outputs
            if name in self.weights
        }
        messages = {each.name: each.type for each in [*graph.value_info, *graph.output, *graph.input]}
        self.types = {name: stated_type(message) for name, message in messages.items()}
        self.non_tensors = {
            name: message for name, message in messages.items() if not self.types[name].is_tensor
        }
        self.constants = {
            node.output[0]: node
            for node in graph.node
            if node.op_type == "Constant" and node.output[0] not in [*cuts, *self.outputs]
        }
        nodes = [
            Node(
                node.name or node.output[0],
                [
                    name
                    for name in names_read(node)
                    if name not in self.weights and name not in self.constants
                ],
                list(filter(None, node.output)),
                node,
            )
            for node in graph.node
        ]
        self.nodes = needed_in_order(nodes, self.outputs, cuts)
        read = {name for node in self.nodes for name in node.reads} | self.outputs.keys()
        is_cut = bool(cuts or options.get("outputs"))
        declared = [
            each.name
            for each in graph.input
            if each.name not in self.weights and (each.name in read or not is_cut)
        ]
        self.inputs = {name: name for name in declared + cuts}
        mark_foreign(self.nodes, model.SerializeToString(), options)

    def declare(self, name: str, value: Any, extents: Extents | None) -> onnx.ValueInfoProto:
        if name in self.non_tensors:
            return onnx.helper.make_value_info(name, self.non_tensors[name])
        if isinstance(value, np.ndarray):
            element = onnx.helper.np_dtype_to_tensor_dtype(value.dtype)
            return onnx.helper.make_tensor_value_info(name, element, extents or [None] * value.ndim)
        if isinstance(value, list) and value and isinstance(value[0], np.ndarray):
            element = onnx.helper.np_dtype_to_tensor_dtype(value[0].dtype)
            return onnx.helper.make_tensor_sequence_value_info(name, element, None)
        raise UnsupportedError(f"the type of '{name}' is unknown; state it in the model's value_info")

    def part(
        self, nodes: list[Node], feeds: Arrays, extents: dict[str, Extents], gives: list[str]
    ) -> tuple[bytes, list[str], list[str]]:
        read = dict.fromkeys(name for node in nodes for name in names_read(node.message))
        graph = onnx.helper.make_graph(
            [self.constants[name] for name in read if name in self.constants]
            + [node.message for node in nodes],
            "part",
            [self.declare(name, value, extents.get(name)) for name, value in feeds.items()],
            [onnx.ValueInfoProto(name=name) for name in gives],
            [self.weights[name] for name in read if name in self.weights],
        )
        # onnx stamps files with its own newest IR version, which ONNX Runtime may not know yet.
        needed = onnx.helper.find_min_ir_version_for(self.opsets, ignore_unknown=True)
        model = onnx.helper.make_model(
            graph,
            opset_imports=self.opsets,
            functions=self.functions,
            ir_version=max(needed, IR_WITH_OVERLOADED_FUNCTIONS),
        )
        return model.SerializeToString(), list(feeds), gives

    def runner(self, model: bytes, outputs: list[str], seed: int | None) -> Callable[[Arrays], Arrays]:
        seeded = onnx.load_from_string(model)
        opset = next((each.version for each in self.opsets if each.domain in ("", "ai.onnx")), 1)
        nodes = [*seeded.graph.node, *(node for function in seeded.functions for node in function.node)]
        seed_random_nodes(nodes, np.random.default_rng(seed), opset)
        session = onnxruntime.InferenceSession(seeded.SerializeToString(), providers=["CPUExecutionProvider"])
        return lambda feeds: dict(zip(outputs, session.run(outputs, feeds), strict=True))


read = OnnxSource
