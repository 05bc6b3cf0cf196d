import pathlib
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf import text_format
from tensorflow.python.framework import op_def_registry
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from .._errors import UnsupportedError
from .._options import Options
from .source import Arrays, Extents, Node, Source, StatedType, mark_foreign, needed_in_order


def short(tensor: str) -> str:
    return tensor.removesuffix(":0")


def frozen(model: str | bytes) -> tuple[Any, dict[str, str], dict[str, str]]:
    """The GraphDef, and for a SavedModel the names of its signature."""
    graph = tf.compat.v1.GraphDef()
    if isinstance(model, bytes):
        return graph.FromString(model), {}, {}
    path = pathlib.Path(model)
    if path.suffix == ".pbtxt":
        return text_format.Parse(path.read_text(), graph), {}, {}
    if not path.is_dir():
        return graph.FromString(path.read_bytes()), {}, {}
    with tf.device("/CPU:0"):
        saved = tf.saved_model.load(str(path))
    signature = saved.signatures["serving_default"]
    try:
        function = convert_variables_to_constants_v2(signature, lower_control_flow=False)
    except ValueError as error:
        raise UnsupportedError(
            "the model needs its fallback, which keeps no state, but its variables cannot be frozen; export "
            f"those that it updates as inputs and outputs. TensorFlow says: {error}"
        ) from error
    inputs = dict(
        zip(
            sorted(signature.structured_input_signature[1]),
            (short(each.name) for each in function.inputs),
            strict=True,
        )
    )
    outputs = dict(
        zip(
            (short(each.name) for each in function.outputs), sorted(signature.structured_outputs), strict=True
        )
    )
    return function.graph.as_graph_def(), inputs, outputs


def stated_type(placeholder: Any) -> StatedType:
    shape = tf.TensorShape(placeholder.attr["shape"].shape if "shape" in placeholder.attr else None)
    # Old graphs write the shape of a scalar for one that is unknown.
    extents = tuple(shape.as_list()) if shape.rank else None
    return StatedType(np.dtype(tf.as_dtype(placeholder.attr["dtype"].type).as_numpy_dtype), extents)


def seed_random_nodes(graph: Any, seeds: np.random.Generator) -> None:
    """TensorFlow takes a node whose two seeds are 0 to have none."""
    for node in [*graph.node, *(node for function in graph.library.function for node in function.node_def)]:
        definition = op_def_registry.get(node.op)
        is_random = definition and {"seed", "seed2"} <= {attribute.name for attribute in definition.attr}
        if is_random and node.attr["seed"].i == 0 and node.attr["seed2"].i == 0:
            node.attr["seed"].i, node.attr["seed2"].i = seeds.integers(1, 1 << 31, 2).tolist()


class TensorFlowSource(Source):
    framework = "TensorFlow"

    def __init__(self, model: str | bytes, options: Options) -> None:
        graph, self.inputs, self.outputs = frozen(model)
        self.versions, self.library = graph.versions, graph.library
        self.types = {node.name: stated_type(node) for node in graph.node if node.op == "Placeholder"}
        self.constant_outputs = {}
        if any(node.op == "Switch" for node in graph.node):
            raise UnsupportedError(
                "a graph with Switch nodes cannot be divided; export it with TensorFlow 2's control flow"
            )
        cuts = [short(name) for name in options.get("inputs", ())]
        read = {short(name) for node in graph.node for name in node.input}
        producers = {name.lstrip("^").partition(":")[0] for name in read}
        sinks = [
            node.name
            for node in graph.node
            if node.name not in producers and node.op not in ("NoOp", "Const", "Placeholder")
        ]
        if options.get("outputs") or not self.outputs:
            self.outputs = {short(name): short(name) for name in options.get("outputs") or sinks}
        self.constants = {
            node.name: node
            for node in graph.node
            if node.op == "Const" and node.name not in [*cuts, *self.outputs]
        }
        gives: dict[str, list[str]] = {}
        for name in sorted(read | self.outputs.keys()):
            gives.setdefault(name.partition(":")[0], []).append(name)
        nodes = [
            Node(
                node.name,
                [short(name) for name in node.input if name[0] != "^" and short(name) not in self.constants],
                gives.get(node.name, []),
                node,
            )
            for node in graph.node
            if node.op != "Placeholder"
        ]
        self.nodes = needed_in_order(nodes, self.outputs, cuts)
        unmade = {name for node in self.nodes for name in node.reads} | self.outputs.keys()
        unmade -= {name for node in self.nodes for name in node.gives}
        if cuts or not self.inputs:
            self.inputs = {name: name for name in sorted(unmade.union(cuts))}
        mark_foreign(self.nodes, graph.SerializeToString(), {**options, "outputs": list(self.outputs)})

    def part(
        self, nodes: list[Node], feeds: Arrays, extents: dict[str, Extents], gives: list[str]
    ) -> tuple[bytes, list[str], list[str]]:
        graph = tf.compat.v1.GraphDef(versions=self.versions, library=self.library)
        stand_ins = {name: name.replace(":", "/output_") for name in feeds}
        for name, array in feeds.items():
            placeholder = graph.node.add(name=stand_ins[name], op="Placeholder")
            placeholder.attr["dtype"].type = tf.as_dtype(array.dtype).as_datatype_enum
            shape = tf.TensorShape(extents.get(name, [None] * array.ndim))
            placeholder.attr["shape"].shape.CopyFrom(shape.as_proto())
        read = dict.fromkeys(short(name) for node in nodes for name in node.message.input)
        for message in [self.constants[name] for name in read if name in self.constants] + [
            node.message for node in nodes
        ]:
            graph.node.append(message)
            graph.node[-1].input[:] = [
                stand_ins.get(short(name), name) for name in message.input if name[0] != "^"
            ]
        return graph.SerializeToString(), list(stand_ins.values()), gives

    def runner(self, model: bytes, outputs: list[str], seed: int | None) -> Callable[[Arrays], Arrays]:
        definition = tf.compat.v1.GraphDef.FromString(model)
        if seed is not None:
            seed_random_nodes(definition, np.random.default_rng(seed))
        with tf.Graph().as_default() as graph:
            tf.import_graph_def(definition, name="")
        on_host = tf.compat.v1.ConfigProto(device_count={"GPU": 0}, allow_soft_placement=True)
        session = tf.compat.v1.Session(graph=graph, config=on_host)
        fetches = {name: name if ":" in name else f"{name}:0" for name in outputs}

        def run(feeds: Arrays) -> Arrays:
            results = session.run(fetches, {f"{name}:0": array for name, array in feeds.items()})
            # A string of rank 0 comes as bytes.
            return {
                name: np.asarray(value, object if isinstance(value, bytes) else None)
                for name, value in results.items()
            }

        return run


read = TensorFlowSource
