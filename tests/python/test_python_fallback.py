"""Nodes that Castiron lacks, in the model's own framework."""

import pickle

import numpy as np
import onnx
import pytest
from cli_models import WEIGHTS, X, save_model
from numpy.testing import assert_allclose
from onnx import TensorProto, helper
from tool_models import onnxruntime_outputs


def test_onnxruntime_runs_only_what_is_lacking(ci, tmp_path):
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["a"], "first"),
        helper.make_node("Binarizer", ["a"], ["b"], "lacking", domain="ai.onnx.ml", threshold=3.0),
        helper.make_node("Tanh", ["a"], ["c"], "beside"),
        helper.make_node("Add", ["b", "c"], ["d"], "join"),
        helper.make_node(
            "Scaler", ["d"], ["y"], "lacking too", domain="ai.onnx.ml", offset=[1.0], scale=[2.0]
        ),
    ]
    ends = {"x": (TensorProto.FLOAT, ["n", 4])}, {"y": (TensorProto.FLOAT, ["n", 3])}
    model = save_model(tmp_path / "m.onnx", nodes, *ends, {"w": WEIGHTS}, ["ai.onnx.ml"])
    with pytest.raises(ci.UnsupportedError, match="Binarizer"):
        ci.compile(model)
    engine = ci.compile(model, fallback="onnxruntime")
    for each, x in ((engine, X), (engine, np.tile(X, (3, 1))), (pickle.loads(pickle.dumps(engine)), X)):
        assert_allclose(each(x=x)["y"], onnxruntime_outputs(model, {"x": x})[0], atol=1e-6)
    assert engine.fallback_nodes == ["lacking", "lacking too"]


def test_the_file_may_be_newer_than_onnxruntime(ci, tmp_path):
    node = helper.make_node("Binarizer", ["x"], ["y"], domain="ai.onnx.ml", threshold=3.0)
    ends = {"x": (TensorProto.FLOAT, ["n", 4])}, {"y": (TensorProto.FLOAT, ["n", 4])}
    model = onnx.load(save_model(tmp_path / "m.onnx", [node], *ends, {}, ["ai.onnx.ml"]))
    model.ir_version = 99
    onnx.save(model, tmp_path / "m.onnx")
    assert_allclose(ci.compile(tmp_path / "m.onnx", fallback="onnxruntime")(x=X)["y"], X > 3)


def test_a_model_that_needs_no_fallback_is_one_plan(ci, dense_model):
    assert isinstance(ci.compile(dense_model, fallback="onnxruntime"), ci.Engine)


def test_tensorflow_runs_only_what_is_lacking(ci, tmp_path):
    tf = pytest.importorskip("tensorflow")
    module = tf.Module()
    module.w = tf.Variable(WEIGHTS)

    def function(x):
        product = tf.tanh(x @ module.w / 20)
        q, r = tf.linalg.qr(product, name="lacking")
        return {"y": tf.abs(r), "z": q @ r + product}

    module.serve = tf.function(function, input_signature=[tf.TensorSpec([None, 4])])
    tf.saved_model.save(module, str(tmp_path / "saved"), module.serve)
    engine = ci.compile(tmp_path / "saved", fallback="tensorflow")
    for x in (X, np.vstack([X, X * X])):
        for name, expected in function(x).items():
            assert_allclose(engine(x=x)[name], expected, atol=1e-5)
    assert [name.rpartition("/")[2] for name in engine.fallback_nodes] == ["lacking"]
