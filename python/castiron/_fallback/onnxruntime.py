from collections.abc import Callable, Iterator

import onnx
import onnxruntime

from .._options import Options, Path
from .source import Arrays, Node, mark_foreign, needed_in_order

IR_WITH_OVERLOADED_FUNCTIONS = 10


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


class OnnxSource:
    def __init__(self, path: Path, options: Options) -> None:
        self.model = onnx.load(path)
        graph = self.model.graph
        cuts = list(options.get("inputs", ()))
        self.outputs = {name: name for name in options.get("outputs") or [each.name for each in graph.output]}
        self.weights = {each.name: each for each in graph.initializer if each.name not in cuts}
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
        read = {name for node in self.nodes for name in node.reads}
        is_cut = bool(cuts or options.get("outputs"))
        declared = [
            each.name
            for each in graph.input
            if each.name not in self.weights and (each.name in read or not is_cut)
        ]
        self.inputs = {name: name for name in declared + cuts}
        mark_foreign(self.nodes, onnx.shape_inference.infer_shapes(self.model).SerializeToString(), options)

    def part(self, nodes: list[Node], feeds: Arrays, gives: list[str]) -> tuple[bytes, list[str], list[str]]:
        read = dict.fromkeys(name for node in nodes for name in names_read(node.message))
        graph = onnx.helper.make_graph(
            [self.constants[name] for name in read if name in self.constants]
            + [node.message for node in nodes],
            "part",
            [
                onnx.helper.make_tensor_value_info(
                    name, onnx.helper.np_dtype_to_tensor_dtype(array.dtype), [None] * array.ndim
                )
                for name, array in feeds.items()
            ],
            [onnx.ValueInfoProto(name=name) for name in gives],
            [self.weights[name] for name in read if name in self.weights],
        )
        # onnx stamps files with its own newest IR version, which ONNX Runtime may not know yet.
        needed = onnx.helper.find_min_ir_version_for(self.model.opset_import, ignore_unknown=True)
        model = onnx.helper.make_model(
            graph,
            opset_imports=self.model.opset_import,
            functions=self.model.functions,
            ir_version=max(needed, IR_WITH_OVERLOADED_FUNCTIONS),
        )
        return model.SerializeToString(), list(feeds), gives

    def runner(self, model: bytes, outputs: list[str]) -> Callable[[Arrays], Arrays]:
        session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
        return lambda feeds: dict(zip(outputs, session.run(outputs, feeds), strict=True))


read = OnnxSource
