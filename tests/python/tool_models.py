"""Models with the things that the tools look for."""

import numpy as np
import onnx
from cli_models import save_model
from onnx import TensorProto, helper

SECRET = "acme_secret"


def chain(path, length=24, planted=None):
    """Layers of MatMul and Tanh with telling names. `planted(x, y)` gives a node for the middle."""
    random = np.random.default_rng(0)
    nodes, constants, value = [], {}, f"{SECRET}_in"
    for i in range(length):
        stem = f"{SECRET}_{i}"
        constants[f"{stem}_w"] = random.normal(0, 0.3, (16, 16)).astype(np.float32)
        nodes.append(helper.make_node("MatMul", [value, f"{stem}_w"], [f"{stem}_sum"], f"{stem}_fc", SECRET))
        nodes.append(helper.make_node("Tanh", [f"{stem}_sum"], [f"{stem}_out"], f"{stem}_act"))
        value = f"{stem}_out"
        if planted and i == length // 2:
            nodes.append(planted(value, f"{stem}_planted"))
            value = f"{stem}_planted"
    kind = (TensorProto.FLOAT, [f"{SECRET}_batch", 16])
    save_model(path, nodes, {f"{SECRET}_in": kind}, {value: kind}, constants, ["com.acme"])
    model = onnx.load(path)
    model.producer_name = model.doc_string = model.graph.name = SECRET
    helper.set_model_props(model, {SECRET: SECRET})
    onnx.save(model, path)
    return path


def onnxruntime_outputs(path, feeds):
    import onnxruntime

    return onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"]).run(None, feeds)
