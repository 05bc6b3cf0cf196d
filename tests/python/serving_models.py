"""Models whose inputs and outputs all start with one dynamic axis, but whose rows affect each other."""

import numpy as np
from cli_models import save_model
from onnx import TensorProto, helper


def dynamically_quantized(path):
    """One scale serves the whole input. Gives the path, and the shape of a request."""
    nodes = [
        helper.make_node("DynamicQuantizeLinear", ["x"], ["bytes", "scale", "zero"]),
        helper.make_node("MatMulInteger", ["bytes", "w", "zero"], ["sums"]),
        helper.make_node("Cast", ["sums"], ["floats"], to=TensorProto.FLOAT),
        helper.make_node("Mul", ["floats", "scale"], ["y"]),
    ]
    weights = {"w": np.random.default_rng(0).integers(-100, 100, (8, 8), np.int8)}
    kind = TensorProto.FLOAT, ["batch", 8]
    return save_model(path, nodes, {"x": kind}, {"y": kind}, weights), (1, 8)


def time_major_lstm(path):
    """The first axis is time, so a request would start from the state that the one before it left."""
    random = np.random.default_rng(0)
    weights = {name: random.normal(size=(1, 16, 4)).astype(np.float32) for name in "wr"}
    nodes = [helper.make_node("LSTM", ["x", "w", "r"], ["y"], hidden_size=4)]
    inputs, outputs = {"x": (TensorProto.FLOAT, ["n", 1, 4])}, {"y": (TensorProto.FLOAT, ["n", 1, 1, 4])}
    return save_model(path, nodes, inputs, outputs, weights), (3, 1, 4)
