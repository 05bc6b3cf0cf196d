"""What inspect says of a model, also of one that does not build; and pass control."""

import json

import numpy as np
import pytest
from cli_models import DIGITS, save_model
from onnx import TensorProto, helper
from tensorflow_graphs import Graph


def test_nodes_opsets_and_counts(castiron):
    text = castiron("inspect", DIGITS, "--list").stdout
    assert "format   ONNX, ai.onnx " in text
    assert "      2  Conv\n" in text
    assert "kernel_shape=[3, 3]" in text
    report = json.loads(castiron("inspect", DIGITS, "--json").stdout)
    assert (report["builds"], report["unsupported"], report["operators"]["Conv"]) == (True, [], 2)
    assert report["nodes"][0]["attributes"]["group"] == "1"


def test_every_unsupported_node_is_listed(castiron, tmp_path):
    nodes = [
        helper.make_node("Warp", ["x"], ["a"], name="twin", domain="com.acme"),
        helper.make_node("Warp", ["a"], ["b"], name="twin", domain="com.acme"),
        helper.make_node("Softmax", ["x"], ["c"], name="far axis", axis=7),
        helper.make_node("Add", ["b", "c"], ["y"], name="innocent"),
    ]
    kind = (TensorProto.FLOAT, ["n"])
    model = save_model(tmp_path / "m.onnx", nodes, {"x": kind}, {"y": kind}, domains=["com.acme"])
    text = castiron("inspect", model).stdout
    assert "input    x: float32[n]" in text
    assert "'twin' names 2 nodes" in text
    assert text.count("there is no such operator") == 1
    assert "Warp (node 'twin' and 1 more): there is no such operator" in text
    report = json.loads(castiron("inspect", model, "--json").stdout)
    assert not report["builds"]
    assert [node["name"] for node in report["unsupported"]] == ["twin", "twin", "far axis"]
    assert "7" in report["unsupported"][2]["reason"]


def test_a_tensorflow_graph_that_does_not_build(castiron):
    graph = Graph()
    graph.add("Svd", graph.add("Cholesky", graph.placeholder("x", 3, 3), name="first"), name="second")
    report = json.loads(castiron("inspect", graph.save(castiron.folder), "--json").stdout)
    assert {node["name"] for node in report["unsupported"]} == {"first", "second"}
    assert report["inputs"] == [{"name": "x", "type": "float32[3, 3]"}]


def test_json_from_build_and_run(castiron, dense_model, tmp_path):
    assert json.loads(castiron("build", dense_model, "-o", "m.plan", "--json").stdout)["kind"] == "plan"
    np.save(tmp_path / "x.npy", np.float32([[0, 0, 0, 1]]))
    (output,) = json.loads(castiron("run", "m.plan", "--feed", "x=x.npy", "--json").stdout)["outputs"]
    assert output == {"name": "y", "dtype": "float32", "shape": [1, 3], "values": [4, 5, 6]}


def test_each_pass_can_be_left_out(castiron):
    names = json.loads(castiron("passes", "--json").stdout)["passes"]
    assert names == castiron("passes").stdout.split()
    for name in [*names, "all"]:
        assert "right" in castiron("verify", DIGITS, "--effort", 0, "--disable-pass", name).stdout
    castiron.refuses("bench", DIGITS, "--disable-pass", "fold", saying=["'fold'", "fold_affine"])


@pytest.mark.parametrize(("flags", "folds"), [((), True), (("--disable-pass", "fold_affine"), False)])
def test_graphs_are_dumped_after_each_pass(castiron, tmp_path, flags, folds):
    nodes = [helper.make_node("MatMul", ["x", "w"], ["p"]), helper.make_node("Mul", ["p", "s"], ["y"])]
    constants = {"w": np.float32([[1, 2], [3, 4]]), "s": np.float32([5, 6])}
    kind = (TensorProto.FLOAT, [3, 2])
    model = save_model(tmp_path / "m.onnx", nodes, {"x": kind}, {"y": kind}, constants)
    castiron("build", model, "-o", "m.plan", "--dump-graphs", "graphs", *flags)
    assert "matmul" in (tmp_path / "graphs/00-import.txt").read_text()
    assert bool(list(tmp_path.glob("graphs/*-fold_affine.txt"))) == folds
