"""Small models and arrays, written into a test's folder."""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

DIGITS = Path(__file__).parents[2] / "examples/digits/digits.onnx"
WEIGHTS = np.arange(12, dtype=np.float32).reshape(4, 3) - 5
X = np.array([[1, 2, 3, 4], [4, 0, -1, 1]], np.float32)
Y = np.maximum(X @ WEIGHTS, 0)


def save_model(path, nodes, inputs, outputs, constants=None, domains=()):
    """`inputs` and `outputs` map names to (element type, shape)."""
    graph = helper.make_graph(
        nodes,
        "test",
        [helper.make_tensor_value_info(name, *kind) for name, kind in inputs.items()],
        [helper.make_tensor_value_info(name, *kind) for name, kind in outputs.items()],
        [numpy_helper.from_array(array, name) for name, array in (constants or {}).items()],
    )
    opsets = [helper.make_opsetid("", 17), *(helper.make_opsetid(domain, 1) for domain in domains)]
    onnx.save(helper.make_model(graph, ir_version=10, opset_imports=opsets), path, format="protobuf")
    return path


def dense(path, x="x", y="y"):
    """y = relu(x @ WEIGHTS), for any number of rows."""
    nodes = [
        helper.make_node("MatMul", [x, "w"], ["product"], name="layer/matmul"),
        helper.make_node("Relu", ["product"], [y], name="layer/relu"),
    ]
    inputs, outputs = {x: (TensorProto.FLOAT, ["batch", 4])}, {y: (TensorProto.FLOAT, ["batch", 3])}
    return save_model(path, nodes, inputs, outputs, {"w": WEIGHTS})


def identity(path, dtype, shape):
    kind = (helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)
    return save_model(path, [helper.make_node("Identity", ["x"], ["y"])], {"x": kind}, {"y": kind})


def noisy(path):
    """dense()'s product, with uniform noise that dwarfs it."""
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["product"]),
        helper.make_node("RandomUniformLike", ["product"], ["noise"], high=1000.0),
        helper.make_node("Add", ["product", "noise"], ["y"]),
    ]
    inputs, outputs = {"x": (TensorProto.FLOAT, [2, 4])}, {"y": (TensorProto.FLOAT, [2, 3])}
    return save_model(path, nodes, inputs, outputs, {"w": WEIGHTS})


def lookup(path):
    """The rows `ids` of WEIGHTS."""
    inputs, outputs = {"ids": (TensorProto.INT64, ["count"])}, {"y": (TensorProto.FLOAT, ["count", 3])}
    return save_model(
        path, [helper.make_node("Gather", ["w", "ids"], ["y"])], inputs, outputs, {"w": WEIGHTS}
    )


def feed(path, array, name="x"):
    """Saves the array, and gives the words that feed it."""
    np.save(path, array)
    return "--feed", f"{name}={path}"
