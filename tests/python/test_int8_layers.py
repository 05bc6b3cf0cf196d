"""Which layers go to INT8, and with which scales. CASTIRON_DEVICE=cuda runs these on a GPU."""

import json

import numpy as np
import pytest
from cli_models import save_model
from onnx import TensorProto, helper
from precision_models import DEVICE, WIDTH, build, error_of, layer_precisions, perceptron, result, rows

INT8 = ("--precision", "int8")


def normalized(path):
    """A norm with a few huge channels, as in trained transformers, and a layer that weighs those little."""
    gains = np.where(np.arange(WIDTH) % 32 == 3, 100, 1).astype(np.float32)
    weights = (np.random.default_rng(0).normal(size=(WIDTH, WIDTH)) / gains[:, None]).astype(np.float32)
    nodes = [
        helper.make_node("LayerNormalization", ["x", "gains"], ["normal"]),
        helper.make_node("MatMul", ["normal", "w"], ["y"], name="fc"),
    ]
    kind = (TensorProto.FLOAT, ["batch", WIDTH])
    return save_model(path, nodes, {"x": kind}, {"y": kind}, {"gains": gains, "w": weights})


def test_large_channels_are_smoothed(castiron, tmp_path):
    model = normalized(tmp_path / "m.onnx")
    build(castiron, model, *INT8, "--calibrate", rows(tmp_path / "c.npy"), "--save-calibration", "ranges")
    assert layer_precisions(castiron) == ["int8"]
    error = error_of(castiron, model)
    assert error < 0.02
    build(castiron, model, *INT8, "--calibration-cache", "ranges")
    assert error_of(castiron, model) == error
    build(castiron, model, *INT8, "--calibration-range", "normal=400")
    assert error_of(castiron, model) > 0.2


def test_a_norm_finds_the_scales_of_its_rows_itself(castiron, tmp_path):
    build(castiron, normalized(tmp_path / "m.onnx"), *INT8, "--calibrate", rows(tmp_path / "c.npy"))
    steps = json.loads(castiron("inspect", "m.plan", "--json").stdout)["variants"][0]["steps"]
    assert [step["kind"] for step in steps] == ["loop", "matmul"]


def test_each_token_keeps_its_accuracy_beside_huge_ones(castiron, tmp_path):
    model = perceptron(tmp_path / "m.onnx", (1,))
    x = np.load(rows(tmp_path / "x.npy"))
    x[::50] *= 300
    x[1] = 0
    np.save(tmp_path / "x.npy", x)
    build(castiron, model, *INT8, "--calibrate", "x.npy")
    exact = result(castiron, model, "x.npy", "--device", "cpu")
    errors = np.linalg.norm(result(castiron, "m.plan", "x.npy") - exact, axis=1)
    assert (errors <= 0.03 * np.linalg.norm(exact, axis=1)).all()


def separable(path, gains):
    """A pointwise, a depthwise and a pointwise convolution. The second undoes the first's `gains`."""
    random = np.random.default_rng(0)
    column = np.reshape(gains, (-1, 1, 1, 1))
    weights = {
        "expand": random.normal(size=(32, 16, 1, 1)) * column,
        "filter": random.normal(size=(32, 1, 3, 3)) / column,
        "project": random.normal(size=(16, 32, 1, 1)),
    }
    nodes = [
        helper.make_node("Conv", ["x", "expand"], ["wide"]),
        helper.make_node("Relu", ["wide"], ["active"]),
        helper.make_node("Conv", ["active", "filter"], ["filtered"], group=32, pads=[1] * 4),
        helper.make_node("Conv", ["filtered", "project"], ["y"]),
    ]
    kind = (TensorProto.FLOAT, [4, 16, 12, 12])
    np.save(path.with_name("x.npy"), random.normal(size=kind[1]).astype(np.float32))
    return save_model(
        path,
        nodes,
        {"x": kind},
        {"y": kind},
        {name: array.astype(np.float32) for name, array in weights.items()},
    )


@pytest.mark.parametrize(
    ("gains", "depthwise"),
    [([1], "int8"), (np.geomspace(1, 300, 32), "fp16"), ([0.01] * 4 + [1] * 28, "fp16")],
)
def test_a_depthwise_layer_takes_int8_if_its_channels_are_alike(castiron, tmp_path, gains, depthwise):
    model, flags = separable(tmp_path / "m.onnx", gains), (*INT8, "--calibrate", "x.npy")
    castiron("build", model, "-o", "m.plan", "--target", "sm_80", "--effort", 0, *flags)
    assert layer_precisions(castiron) == ["int8", depthwise, "int8"]
    build(castiron, model, *flags)
    exact = result(castiron, model, "x.npy", "--device", "cpu")
    assert np.linalg.norm(result(castiron, "m.plan", "x.npy") - exact) < 0.04 * np.linalg.norm(exact)


@pytest.mark.skipif(DEVICE == "cpu", reason="only a GPU times its layers in both precisions")
def test_the_note_names_the_layers_that_were_timed_and_left_in_fp16(castiron, tmp_path):
    """Which those are depends on the card."""
    model = perceptron(tmp_path / "m.onnx")
    words = (
        "build",
        model,
        "-o",
        "m.plan",
        *INT8,
        "--calibrate",
        rows(tmp_path / "c.npy"),
        "--shape",
        "x=256x64",
        "--layer-precision",
        "fc3=int8",
    )
    notes = castiron(*words).stderr
    assert layer_precisions(castiron)[-1] == "int8"
    steps = json.loads(castiron("inspect", "m.plan", "--json").stdout)["variants"][0]["steps"]
    in_int8 = {name for step in steps if step.get("precision") == "int8" for name in step["sources"]}
    for name in ("fc0", "fc1", "fc2"):
        assert (f"'{name}'" in notes) == (name not in in_int8)
    first = (tmp_path / "m.plan").read_bytes()
    castiron(*words)
    assert (tmp_path / "m.plan").read_bytes() == first
    assert error_of(castiron, model) < 0.06
