"""FP8 from samples and from Q/DQ nodes. CASTIRON_DEVICE=cuda runs these on a GPU of sm_89 or later."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from precision_models import DEVICE, WIDTH, build, error_of, layer_precisions, perceptron, result, rows

FP8 = ("--precision", "fp8")
on_gpu = pytest.mark.skipif(DEVICE == "cpu", reason="only a GPU has FP8")


def planned(castiron, model, target, *flags):
    """The notes of a build for that card, and its layers' precisions."""
    notes = castiron("build", model, "-o", "m.plan", "--target", target, "--effort", 0, *flags).stderr
    return notes, layer_precisions(castiron)


def quantized(path):
    """One layer with Q/DQ nodes around its input, and weights in float8 with a scale for each column."""
    random = np.random.default_rng(0)
    float8 = helper.tensor_dtype_to_np_dtype(TensorProto.FLOAT8E4M3FN)
    constants = {
        "w": (100 * random.normal(size=(WIDTH, WIDTH))).clip(-448, 448).astype(float8),
        "scales": random.uniform(1e-3, 2e-3, WIDTH).astype(np.float32),
        "scale": np.array(0.006, np.float32),
        "zero": np.zeros((), float8),
    }
    nodes = [
        helper.make_node("QuantizeLinear", ["x", "scale", "zero"], ["steps"]),
        helper.make_node("DequantizeLinear", ["steps", "scale", "zero"], ["rounded"]),
        helper.make_node("DequantizeLinear", ["w", "scales"], ["weights"], axis=1),
        helper.make_node("MatMul", ["rounded", "weights"], ["y"], name="fc"),
    ]
    ports = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", WIDTH])] for name in "xy"]
    graph = helper.make_graph(
        nodes, "test", *ports, [numpy_helper.from_array(array, name) for name, array in constants.items()]
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)]), path)
    return path


@pytest.mark.parametrize("target", ["sm_89", "sm_90"])
def test_cards_with_fp8_use_it(castiron, tmp_path, target):
    flags = (*FP8, "--calibrate", rows(tmp_path / "c.npy"), "--layer-precision", "fc2=fp16")
    notes, layers = planned(castiron, perceptron(tmp_path / "m.onnx"), target, *flags)
    assert layers == ["fp8", "fp8", "fp16", "fp8"]
    assert "warning" not in notes
    assert planned(castiron, quantized(tmp_path / "q.onnx"), target)[1] == ["fp8"]


def test_other_devices_take_a_wider_type_and_say_so(castiron, tmp_path):
    model, flags = perceptron(tmp_path / "m.onnx"), (*FP8, "--calibrate", rows(tmp_path / "c.npy"))
    notes, layers = planned(castiron, model, "sm_86", *flags)
    assert layers == ["fp16"] * 4
    assert "computes FP8 layers in fp16" in notes
    assert (
        "computes FP8 layers in fp32"
        in castiron("build", model, "-o", "m.plan", "--device", "cpu", *flags).stderr
    )
    assert error_of(castiron, model) < 1e-5


def test_a_file_with_its_own_scales_gives_its_own_results(castiron, tmp_path):
    """Some inputs saturate."""
    model, feed = quantized(tmp_path / "m.onnx"), rows(tmp_path / "x.npy")
    build(castiron, model)
    (expected,) = ReferenceEvaluator(str(model)).run(None, {"x": np.load(feed)})
    assert np.linalg.norm(result(castiron, "m.plan", feed) - expected) < 2e-4 * np.linalg.norm(expected)


def test_it_needs_ranges_and_excludes_int8(castiron, tmp_path):
    words = ("build", perceptron(tmp_path / "m.onnx"), "-o", "m.plan", *FP8)
    castiron.refuses(*words, saying=["FP8 needs the ranges", "--calibrate"])
    castiron.refuses(*words, "--layer-precision", "fc1=int8", saying=["both int8 and fp8"])


@on_gpu
def test_a_calibrated_plan_has_the_error_of_four_bits(castiron, tmp_path):
    model = perceptron(tmp_path / "m.onnx")
    build(castiron, model, *FP8, "--calibrate", rows(tmp_path / "c.npy"))
    assert 0.02 < error_of(castiron, model) < 0.1


@on_gpu
def test_a_budget_raises_layers(castiron, tmp_path):
    model = perceptron(tmp_path / "m.onnx")
    build(castiron, model, *FP8, "--calibrate", rows(tmp_path / "c.npy"), "--max-error", 0.06)
    assert {"fp8", "fp16"} == set(layer_precisions(castiron))
    assert error_of(castiron, model) < 0.07


def test_verify_allows_for_its_error(castiron, tmp_path):
    flags = (*FP8, "--calibrate", rows(tmp_path / "c.npy"), "--device", DEVICE, "--effort", 0)
    assert "0.3" in castiron("verify", perceptron(tmp_path / "m.onnx"), *flags).stdout
