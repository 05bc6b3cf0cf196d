"""Seeded random graphs of ONNX operators on dynamic shapes, compared with ONNX Runtime."""

import numpy as np
import onnx
import pytest
from onnx_compare import check, parse

RANK = 4
NODES = 14


class RandomGraph:
    """Every value is a float tensor of rank 4 with no empty axis, so any step can follow any other."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.model = parse("(float[n,3,h,w] x) => () { }")
        self.values = ["x"]
        steps = [method for name, method in vars(RandomGraph).items() if name.startswith("step_")]
        for _ in range(NODES):
            self.values.append(self.pick(steps)(self, self.pick(self.values[-3:])))
        outputs = dict.fromkeys([self.pick(self.values[1:]), *self.values[-2:]])
        self.model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def axis(self):
        return self.pick(range(-RANK, RANK))

    def add(self, op_type, *inputs, **attributes):
        names = [self.constant(value) if not isinstance(value, str) else value for value in inputs]
        output = f"v{len(self.model.graph.node)}"
        self.model.graph.node.append(onnx.helper.make_node(op_type, names, [output], **attributes))
        return output

    def constant(self, value):
        array = np.asarray(value)
        name = f"c{len(self.model.graph.initializer)}"
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        self.model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
        return name

    def step_activation(self, x):
        return self.add(
            self.pick(["Relu", "Tanh", "Sigmoid", "Softplus", "Elu", "HardSwish", "Gelu", "Abs"]), x
        )

    def step_binary(self, x):
        other = self.pick([self.step_activation, self.step_reduce, self.step_softmax, lambda _: 0.75])(x)
        return self.add(self.pick(["Add", "Sub", "Max", "Min"]), *self.pick([(x, other), (other, x)]))

    def step_reduce(self, x):
        return self.add(
            self.pick(["ReduceMean", "ReduceMax", "ReduceL2", "ReduceLogSumExp"]), x, [self.axis()]
        )

    def step_softmax(self, x):
        return self.add(self.pick(["Softmax", "LogSoftmax"]), x, axis=self.axis())

    def step_transpose(self, x):
        return self.add("Transpose", x, perm=self.rng.permutation(RANK))

    def step_reshape(self, x):
        extent = self.add("Gather", self.add("Shape", x), [self.axis()])
        parts = self.pick([([1], extent, [-1], [1]), ([-1], [1], [1], extent)])
        return self.add("Reshape", x, self.add("Concat", *parts, axis=0))

    def step_slice(self, x):
        start, end, step = self.pick(
            [(0, 3, 1), (-2, 2**62, 1), (0, 2**62, 2), (-1, -(2**62), -1), (4, -9, -2)]
        )
        return self.add("Slice", x, [start], [end], [self.axis()], [step])

    def step_pad(self, x):
        return self.add(
            "Pad", x, self.rng.integers(0, 3, 2), "", [self.axis()], mode=self.pick(["constant", "edge"])
        )

    def step_concat(self, x):
        return self.add("Concat", x, self.step_activation(x), axis=self.axis())

    def step_gather(self, x):
        return self.add("Gather", x, [0, -1, 0], axis=self.axis())

    def step_cumulative_sum(self, x):
        flags = {"exclusive": self.pick([0, 1]), "reverse": self.pick([0, 1])}
        return self.add("CumSum", self.add("Tanh", x), self.axis(), **flags)

    def step_pool(self, x):
        windows = {"kernel_shape": [3, 2], "strides": self.rng.integers(1, 3, 2), "pads": [1, 1, 1, 0]}
        return self.add(self.pick(["MaxPool", "AveragePool"]), x, **windows)

    def step_convolution(self, x):
        windows = {"strides": self.rng.integers(1, 3, 2), "pads": [1, 1, 1, 1]}
        weights = self.rng.normal(size=(2, 2, 3, 3)) / 4
        return self.add(
            self.pick(["Conv", "ConvTranspose"]), self.add("Gather", x, [0, -1], axis=1), weights, **windows
        )

    def step_product(self, x):
        weights = self.add(
            "Softmax", self.add("MatMul", self.add("Tanh", x), self.add("Transpose", x, perm=[0, 1, 3, 2]))
        )
        return self.add("MatMul", weights, x)

    def step_resize(self, x):
        return self.add("Resize", x, "", [1, 1, self.pick([1.0, 1.5]), 2], mode="linear")


@pytest.mark.parametrize("seed", range(60))
def test_random_graph(castiron, seed):
    check(castiron, RandomGraph(seed).model, {"n": 2, "h": 5, "w": 4}, {"n": 1, "h": 1, "w": 7})
