"""Whole graphs: the same networks as from ONNX, batches, outputs and the graph's own settings."""

import json

import numpy as np
import onnx
import pytest
from onnx import helper
from onnx_compare import expected_results, node_result
from tvm_graphs import ENCODINGS, OPTIONS, Graph, assert_all_close, check, normal, run


class Twin:
    """Defines a network in both formats. Strings go with Relay's names, and types with Relax's."""

    def __init__(self, encoding, batch, shape):
        self.graph = Graph(encoding, use_implicit_batch=int(batch == "implicit"))
        self.is_relay, self.dynamic = encoding == "strings", (0,) if batch == "dynamic" else ()
        self.nodes, self.initializers = [], []
        self.x = self.graph.input("x", normal(1, *shape), self.dynamic)

    def initializer(self, name, array):
        self.initializers.append(onnx.numpy_helper.from_array(np.asarray(array), name))
        return name

    def constant(self, array):
        value = self.graph.constant(array)
        self.initializer(name_of(value), array)
        return value

    def weights(self, *shape):
        return self.constant(normal(*shape, seed=len(self.graph.nodes)) / 4)

    def add(self, name, operands, attributes, op_type, extra=(), **onnx_attributes):
        result = node_result(op_type, *[each.array for each in operands], *extra, **onnx_attributes)
        value = self.graph.kernel(name, operands, result, self.dynamic, **attributes)
        names = [*map(name_of, operands), *[self.initializer(f"{name_of(value)}_", each) for each in extra]]
        self.nodes.append(helper.make_node(op_type, names, [name_of(value)], **onnx_attributes))
        return value

    def relu(self, x):
        return self.add("nn.relu", [x], {}, "Relu")

    def plus(self, a, b):
        return self.add("add", [a, b], {}, "Add")

    def reshape(self, x, *shape):
        static = {} if self.dynamic else {"arg_shape": [1, *shape]}
        relay = {"newshape": [-1 if self.dynamic else 1, *shape]}
        return self.add("reshape", [x], relay if self.is_relay else static, "Reshape", [[-1, *shape]])

    def transpose(self, x, *axes):
        return self.add("transpose", [x], {"axes": list(axes)}, "Transpose", perm=axes)

    def matmul(self, a, b):
        flags = {"transpose_a": 0, "transpose_b": 0} if self.is_relay else {}
        return self.add("nn.batch_matmul", [a, b], flags, "MatMul")

    def linear(self, x, outputs):
        bias = self.weights(*[1] * (len(x.shape) - 1), outputs)
        return self.plus(self.matmul(x, self.weights(x.shape[-1], outputs)), bias)

    def onnx_model(self, y):
        x = helper.make_tensor_value_info("v0", onnx.TensorProto.FLOAT, ["batch", *self.x.shape[1:]])
        outputs = [helper.make_tensor_value_info(name_of(y), onnx.TensorProto.FLOAT, None)]
        graph = helper.make_graph(self.nodes, "g", [x], outputs, self.initializers)
        return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])


def name_of(value):
    return f"v{value.entry[0]}"


def residual_cnn(net):
    def convolve(x, channels, size, stride):
        window = {"strides": [stride] * 2, "padding": [size // 2] * 4, "groups": 1}
        attributes = window | ({"channels": channels} if net.is_relay else {})
        w = net.weights(channels, x.shape[1], size, size)
        y = net.add("nn.conv2d", [x, w], attributes, "Conv", strides=[stride] * 2, pads=[size // 2] * 4)
        statistics = [
            *[net.weights(channels) for _ in range(3)],
            net.constant(np.abs(normal(channels)) + 0.5),
        ]
        return net.add("nn.batch_norm", [y, *statistics], {"axis": 1, "epsilon": 1e-5}, "BatchNormalization")

    x = net.relu(convolve(net.x, 8, 3, 1))
    window = {"pool_size": [3, 3], "strides": [2, 2], "padding": [1, 1]}
    x = net.add("nn.max_pool2d", [x], window, "MaxPool", kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    x = net.relu(net.plus(convolve(net.relu(convolve(x, 8, 3, 1)), 8, 3, 1), x))
    x = net.relu(net.plus(convolve(net.relu(convolve(x, 16, 3, 2)), 16, 3, 1), convolve(x, 16, 1, 2)))
    x = net.add("nn.adaptive_avg_pool2d", [x], {"output_size": [1, 1]}, "GlobalAveragePool")
    return net.linear(net.add("nn.batch_flatten", [x], {}, "Flatten"), 10)


def transformer_block(net):
    def normalize(x):
        attributes = {"epsilon": 1e-5} | ({"axis": -1} if net.is_relay else {"axes": [-1]})
        return net.add(
            "nn.layer_norm", [x, net.weights(32), net.weights(32)], attributes, "LayerNormalization"
        )

    def scaled(x, factor):
        return net.add("multiply", [x, net.constant(np.float32(factor))], {}, "Mul")

    x = net.plus(net.x, net.weights(1, 6, 32))
    normalized = normalize(x)
    q, k, v = (net.reshape(net.linear(normalized, 32), 6, 4, 8) for _ in range(3))
    scores = scaled(net.matmul(net.transpose(q, 0, 2, 1, 3), net.transpose(k, 0, 2, 3, 1)), 8**-0.5)
    mixed = net.matmul(net.add("nn.softmax", [scores], {"axis": -1}, "Softmax"), net.transpose(v, 0, 2, 1, 3))
    x = net.plus(x, net.linear(net.reshape(net.transpose(mixed, 0, 2, 1, 3), 6, 32), 32))
    hidden = net.linear(normalize(x), 64)
    gate = net.plus(net.add("erf", [scaled(hidden, 2**-0.5)], {}, "Erf"), net.constant(np.float32(1)))
    return net.plus(x, net.linear(scaled(net.add("multiply", [hidden, gate], {}, "Mul"), 0.5), 32))


@pytest.mark.parametrize("batch", ["dynamic", "implicit"])
@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize(("define", "shape"), [(residual_cnn, (3, 16, 16)), (transformer_block, (6, 32))])
def test_a_network_matches_the_same_one_from_onnx(castiron, define, shape, encoding, batch):
    net = Twin(encoding, batch, shape)
    y = define(net)
    model = net.onnx_model(y)
    onnx.save(model, castiron.folder / "model.onnx")
    castiron("build", "model.onnx", "-o", "onnx.plan", *OPTIONS)
    shapes = ",".join("x".join(map(str, (n, *shape))) for n in (1, 2, 8))
    ranges = ["--shape", f"x={shapes}"] if batch == "implicit" else []
    castiron("build", net.graph.save(castiron.folder, y), "-o", "tvm.plan", *OPTIONS, *ranges)
    for size in (1, 5):
        x = normal(size, *shape)
        results = run(castiron, "tvm.plan", {"x": x})
        assert_all_close(results, run(castiron, "onnx.plan", {"v0": x}, [name_of(y)]))
        assert_all_close(results, expected_results(model, {"v0": x}))


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_outputs_may_repeat_or_be_inputs_or_constants(castiron, encoding):
    graph, a = Graph(encoding), normal(2, 3)
    x, unused = graph.input("x", a), graph.input("x", a)
    y, c = graph.kernel("negative", [x], -a), graph.constant(np.arange(3, dtype=np.int32))
    file = graph.save(castiron.folder, y, x, y, c, x)
    check(castiron, file, {"x": a, "x_1": unused.array + 1}, [-a, a, -a, c.array, a])


@pytest.mark.parametrize("size", [1, 3])
def test_a_constant_with_a_leading_1_serves_every_item_of_an_implicit_batch(castiron, size):
    def result(x):
        return (np.concatenate([token.repeat(len(x), 0), x], 1) * scale)[:, 0:2]

    graph, token, scale = Graph("strings", use_implicit_batch=1), normal(1, 1, 4), normal(1, 4, 1)
    y = graph.kernel(
        "concatenate", [graph.constant(token), graph.input("x", normal(1, 3, 4))], normal(1, 4, 4), axis=1
    )
    y = graph.kernel("multiply", [y, graph.constant(scale)], y.array)
    y = graph.kernel("strided_slice", [y], normal(1, 2, 4), start=[0, 0], size=[1, 2], strides=[1, 1])
    x = normal(size, 3, 4)
    check(castiron, graph.save(castiron.folder, y), {"x": x}, [result(x)])


@pytest.mark.parametrize(
    ("implicit", "saying"),
    [(0, "fixes axis 0"), (1, "transpose node '1': it does not keep the implicit batch")],
)
def test_the_batch_stays_unless_it_is_implicit_throughout(castiron, implicit, saying):
    graph, a = Graph(use_implicit_batch=implicit), normal(2, 3)
    file = graph.save(castiron.folder, graph.kernel("transpose", [graph.input("x", a)], a.T, axes=[1, 0]))
    check(castiron, file, {"x": a}, [a.T])
    castiron.refuses("inspect", file, "--shape", "x=4x3", saying=[saying])


@pytest.mark.parametrize(("mode", "cuts"), [("sections", [4]), ("indices", [2])])
def test_a_dynamic_axis_is_split_by_the_attributes(castiron, mode, cuts):
    graph, a = Graph(), normal(7, 2)
    parts = np.split(a, cuts)
    y = graph.kernel(
        "split", [graph.input("x", a, [0])], parts, [0], axis=0, indices_or_sections=[2], mode=mode
    )
    castiron("build", graph.save(castiron.folder, *y), "-o", "graph.plan", *OPTIONS)
    check(castiron, "graph.plan", {"x": a}, parts)


def test_the_graph_is_cut_at_the_numbers_of_nodes(castiron):
    graph, a = Graph(), normal(2, 3)
    y = graph.kernel("exp", [graph.input("x", a)], a)
    y = graph.kernel("no_such_operator", [graph.kernel("negative", [y], a)], a)
    results = run(castiron, graph.save(castiron.folder, y), {"1": a}, ["2"], "--input", "1", "--output", "2")
    assert_all_close(results, [-a])


def test_an_input_is_fixed_by_a_constant(castiron):
    graph, a = Graph(), normal(2, 3)
    y = graph.kernel("subtract", [graph.input("x", a), graph.input("offset", a[0])], a)
    check(castiron, graph.save(castiron.folder, y), {"x": a}, [a - 2], "--constant", "offset=2")


def build_product(castiron, encoding, *words, **settings):
    graph = Graph(encoding, **settings)
    y = graph.kernel("nn.dense", [graph.input("x", normal(2, 8)), graph.constant(normal(8, 8))], normal(2, 8))
    file = graph.save(castiron.folder, y)
    castiron("build", file, "-o", "graph.plan", "--effort", "0", *words)


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize(
    ("use_fp16", "words", "expected"),
    [(0, [], "fp32"), (1, [], "fp16"), (1, ["--precision", "fp32"], "fp32")],
)
def test_use_fp16_is_the_default_precision(castiron, encoding, use_fp16, words, expected):
    build_product(castiron, encoding, "--device", "cuda", "--target", "sm_80", *words, use_fp16=use_fp16)
    assert (
        json.loads(castiron("inspect", "graph.plan", "--json").stdout)["variants"][0]["precision"] == expected
    )
