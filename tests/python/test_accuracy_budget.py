"""--layer-precision and --max-error. CASTIRON_DEVICE=cuda runs these on a GPU."""

import json
import shlex

import numpy as np
import pytest
from precision_models import DEVICE, build, error_of, layer_precisions, perceptron, result, rows

FLOATS = "fp32" if DEVICE == "cpu" else "fp16"


@pytest.fixture
def int8(tmp_path):
    return "--precision", "int8", "--calibrate", rows(tmp_path / "c.npy")


def test_the_last_matching_override_wins(castiron, tmp_path, int8):
    overrides = ("--layer-precision", "fc*=fp32", "--layer-precision", "fc2=int8")
    build(castiron, perceptron(tmp_path / "m.onnx"), *int8, *overrides)
    assert layer_precisions(castiron) == ["fp32", "fp32", "int8", "fp32"]


def test_an_override_must_match_a_node(castiron, tmp_path):
    words = ("build", perceptron(tmp_path / "m.onnx"), "-o", "m.plan", "--layer-precision", "conv*=fp32")
    castiron.refuses(*words, saying=["'conv*'", "'fc0'"])


def test_the_budget_raises_the_one_layer_that_costs(castiron, tmp_path, int8):
    model = perceptron(tmp_path / "m.onnx", outlier_in=2)
    build(castiron, model, *int8)
    assert error_of(castiron, model) > 0.5
    notes = build(castiron, model, *int8, "--max-error", 0.05)
    assert layer_precisions(castiron) == ["int8", "int8", FLOATS, "int8"]
    assert error_of(castiron, model) < 0.05

    flags = shlex.split(next(line for line in notes.splitlines() if "--layer-precision" in line))
    build(castiron, model, *int8, *flags, plan="again.plan")
    first, again = (
        json.loads(castiron("inspect", plan, "--json").stdout) for plan in ("m.plan", "again.plan")
    )
    assert again["variants"] == first["variants"]
    feed = rows(tmp_path / "feed.npy", seed=2)
    assert np.array_equal(result(castiron, "again.plan", feed), result(castiron, "m.plan", feed))


def test_a_budget_that_holds_raises_nothing(castiron, tmp_path, int8):
    assert "no layer raised" in build(castiron, perceptron(tmp_path / "m.onnx"), *int8, "--max-error", 0.1)
    assert layer_precisions(castiron) == ["int8"] * 4


def test_a_budget_that_cannot_hold_is_refused(castiron, tmp_path, int8):
    words = ("build", perceptron(tmp_path / "m.onnx"), "-o", "m.plan", "--device", DEVICE, *int8)
    flags = ("--layer-precision", "fc1=int8", "--max-error", 1e-4)
    castiron.refuses(*words, *flags, saying=["cannot be met", "'y'", "--layer-precision"])
    assert not (tmp_path / "m.plan").exists()


@pytest.mark.skipif(DEVICE == "cpu", reason="the CPU does not compute in FP16")
def test_an_overflow_in_the_middle_is_repaired(castiron, tmp_path):
    model = perceptron(tmp_path / "m.onnx", gains=(1, 1, 1000, 1000, 1e-3, 1e-3, 1))
    build(castiron, model, "--precision", "fp16", "--no-overflow-check")
    assert not np.isfinite(error_of(castiron, model))
    build(
        castiron, model, "--precision", "fp16", "--calibrate", rows(tmp_path / "c.npy"), "--max-error", 0.005
    )
    assert error_of(castiron, model) < 0.005
    assert layer_precisions(castiron) == ["fp16"] * 4 + ["fp32"] + ["fp16"] * 2
