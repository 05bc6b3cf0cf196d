import pathlib
from collections.abc import Callable
from typing import Any

import tensorflow as tf
from google.protobuf import text_format
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from .._errors import UnsupportedError
from .._options import Options, Path
from .source import Arrays, Node, mark_foreign, needed_in_order


def short(tensor: str) -> str:
    return tensor.removesuffix(":0")


def frozen(path: pathlib.Path) -> tuple[Any, dict[str, str], dict[str, str]]:
    """The GraphDef, and for a SavedModel the names of its signature."""
    graph = tf.compat.v1.GraphDef()
    if path.suffix == ".pbtxt":
        return text_format.Parse(path.read_text(), graph), {}, {}
    if not path.is_dir():
        return graph.FromString(path.read_bytes()), {}, {}
    saved = tf.saved_model.load(str(path))
    signature = saved.signatures["serving_default"]
    function = convert_variables_to_constants_v2(signature, lower_control_flow=False)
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


class TensorFlowSource:
    def __init__(self, path: Path, options: Options) -> None:
        self.graph, self.inputs, self.outputs = frozen(pathlib.Path(path))
        if any(node.op == "Switch" for node in self.graph.node):
            raise UnsupportedError(
                "a graph with Switch nodes cannot be divided; export it with TensorFlow 2's control flow"
            )
        self.constants = {node.name: node for node in self.graph.node if node.op == "Const"}
        read = {short(name) for node in self.graph.node for name in node.input}
        producers = {name.lstrip("^").partition(":")[0] for name in read}
        sinks = [
            node.name
            for node in self.graph.node
            if node.name not in producers and node.op not in ("NoOp", "Const", "Placeholder")
        ]
        if options.get("outputs") or not self.outputs:
            self.outputs = {short(name): short(name) for name in options.get("outputs") or sinks}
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
            for node in self.graph.node
            if node.op != "Placeholder"
        ]
        cuts = [short(name) for name in options.get("inputs", ())]
        self.nodes = needed_in_order(nodes, self.outputs, cuts)
        unmade = {name for node in self.nodes for name in node.reads} - {
            name for node in self.nodes for name in node.gives
        }
        if cuts or not self.inputs:
            self.inputs = {name: name for name in sorted(unmade.union(cuts))}
        mark_foreign(self.nodes, self.graph.SerializeToString(), {**options, "outputs": list(self.outputs)})

    def part(self, nodes: list[Node], feeds: Arrays, gives: list[str]) -> tuple[bytes, list[str], list[str]]:
        graph = tf.compat.v1.GraphDef(versions=self.graph.versions, library=self.graph.library)
        stand_ins = {name: name.replace(":", "/output_") for name in feeds}
        for name, array in feeds.items():
            placeholder = graph.node.add(name=stand_ins[name], op="Placeholder")
            placeholder.attr["dtype"].type = tf.as_dtype(array.dtype).as_datatype_enum
            placeholder.attr["shape"].shape.CopyFrom(tf.TensorShape([None] * array.ndim).as_proto())
        read = dict.fromkeys(short(name) for node in nodes for name in node.message.input)
        for message in [self.constants[name] for name in read if name in self.constants] + [
            node.message for node in nodes
        ]:
            graph.node.append(message)
            graph.node[-1].input[:] = [
                stand_ins.get(short(name), name) for name in message.input if name[0] != "^"
            ]
        return graph.SerializeToString(), list(stand_ins.values()), gives

    def runner(self, model: bytes, outputs: list[str]) -> Callable[[Arrays], Arrays]:
        with tf.Graph().as_default() as graph:
            tf.import_graph_def(tf.compat.v1.GraphDef.FromString(model), name="")
        session = tf.compat.v1.Session(graph=graph)
        fetches = {name: name if ":" in name else f"{name}:0" for name in outputs}
        return lambda feeds: dict(session.run(fetches, {f"{name}:0": array for name, array in feeds.items()}))


read = TensorFlowSource
