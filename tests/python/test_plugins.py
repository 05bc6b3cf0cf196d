"""Custom operators and placement, with examples/plugin.c."""

import json
import os

import numpy as np
import onnx
import pytest
from conftest import PROGRAM
from onnx import TensorProto, helper

PLUGIN = PROGRAM.parent / "examples" / "libexample_plugin.so"
DEVICE = os.environ.get("CASTIRON_DEVICE", "cpu")
ON_ABSENT_GPU = ("--device", "cuda", "--target", "sm_90", "--effort", "0", "--plugin", PLUGIN)


def chain(path, *steps):
    """Saves x -> steps -> y. A step is an operator's name, or that and its attributes."""
    nodes = []
    for index, step in enumerate(steps):
        op_type, attributes = (step, {}) if isinstance(step, str) else step
        ends = ["x" if index == 0 else f"t{index}", "y" if index == len(steps) - 1 else f"t{index + 1}"]
        domain = "com.example" if op_type in ("Scale", "Differences") else ""
        name = f"{op_type.lower()}{index}"
        nodes.append(helper.make_node(op_type, ends[:1], ends[1:], name, domain=domain, **attributes))
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, ["rows", "length"])
    y = helper.make_tensor_value_info("y", TensorProto.FLOAT, None)
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.example", 1)]
    onnx.save(helper.make_model(helper.make_graph(nodes, "chain", [x], [y]), opset_imports=opsets), path)
    return path


@pytest.fixture
def mixed(tmp_path):
    return chain(tmp_path / "mixed.onnx", "Tanh", ("Scale", {"factor": 2.5}), "Differences", "Abs")


def kernel_devices(castiron, plan):
    steps = json.loads(castiron("inspect", plan, "--json").stdout)["variants"][0]["steps"]
    return [step["kind"] if step["kind"] == "copy" else step["device"] for step in steps]


@pytest.mark.parametrize("shape", [(3, 700), (2, 1), (0, 4)])
def test_custom_operators_run_on_any_shape(castiron, mixed, tmp_path, shape):
    x = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    np.save(tmp_path / "x.npy", x)
    castiron("build", mixed, "-o", "a.plan", "--device", DEVICE, "--plugin", PLUGIN)
    castiron("run", "a.plan", "--plugin", PLUGIN, "--feed", "x=x.npy", "--fetch", "y=y.npy")
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), np.abs(np.diff(np.tanh(x) * 2.5)), atol=1e-5)


def test_a_plan_names_the_operator_that_it_lacks(castiron, mixed):
    castiron("build", mixed, "-o", "a.plan", "--device", "cpu", "--plugin", PLUGIN)
    castiron.refuses("bench", "a.plan", saying=["com.example::Scale", "--plugin"])


def test_a_plugins_own_errors_name_the_node(castiron, mixed, tmp_path):
    model = chain(tmp_path / "bad.onnx", "Scale")
    castiron.refuses("build", model, "-o", "a.plan", "--plugin", PLUGIN, saying=["scale0", "'factor'"])
    np.save(tmp_path / "x.npy", np.zeros((2, 0), np.float32))
    castiron.refuses(
        "run", mixed, "--plugin", PLUGIN, "--feed", "x=x.npy", saying=["differences2", "at least one"]
    )


def test_a_file_that_is_no_plugin_is_refused(castiron, mixed):
    castiron.refuses(
        "build", mixed, "-o", "a.plan", "--plugin", mixed, saying=["mixed.onnx", "shared library"]
    )


def test_a_cpu_node_leaves_its_neighbours_on_the_gpu(castiron, mixed):
    done = castiron("build", mixed, "-o", "a.plan", *ON_ABSENT_GPU)
    assert "3 of 4 kernels on the GPU" in done.stderr
    assert "'differences2': its plugin has no GPU code" in done.stderr
    assert kernel_devices(castiron, "a.plan") == ["cuda", "cuda", "copy", "cpu", "copy", "cuda"]


def test_no_fallback_names_the_nodes(castiron, mixed):
    castiron.refuses("build", mixed, "-o", "a.plan", *ON_ABSENT_GPU, "--no-fallback", saying=["differences2"])


def test_a_tiny_island_joins_the_cpu_segments_around_it(castiron, tmp_path):
    model = chain(tmp_path / "island.onnx", "Tanh", "Differences", "Abs", "Differences", "Exp")
    assert "'abs2': too little work" in castiron("build", model, "-o", "a.plan", *ON_ABSENT_GPU).stderr
    assert kernel_devices(castiron, "a.plan") == ["cuda", "copy", "cpu", "cpu", "cpu", "copy", "cuda"]
    castiron("build", model, "-o", "a.plan", *ON_ABSENT_GPU, "--min-segment-size", "1")
    assert kernel_devices(castiron, "a.plan").count("cuda") == 3


def test_pinning_takes_only_the_named_node(castiron, tmp_path):
    model = chain(tmp_path / "plain.onnx", "Tanh", "Sin", "Exp")
    castiron("build", model, "-o", "a.plan", *ON_ABSENT_GPU, "--pin-to-cpu", "sin*")
    assert kernel_devices(castiron, "a.plan") == ["cuda", "copy", "cpu", "copy", "cuda"]
    castiron.refuses(
        "build", model, "-o", "a.plan", *ON_ABSENT_GPU, "--pin-to-cpu", "cos*", saying=["'cos*'"]
    )
