"""Weights of four and eight bits: those that a model has, and those that --weights makes."""

import json

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose
from onnx import numpy_helper
from onnx_compare import expected_results, parse

WIDTH = 256
RANDOM = np.random.default_rng(0)
# Like real activations, they mostly lie in a few directions.
SAMPLES = np.float32(
    RANDOM.normal(size=(600, 12)) @ RANDOM.normal(size=(12, WIDTH)) / 4
    + RANDOM.normal(size=(600, WIDTH)) / 10
)


def with_constants(graph, **constants):
    model = parse(graph)
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in constants.items())
    return model


def two_layers():
    first, second = np.random.default_rng(1).normal(size=(2, WIDTH, WIDTH)).astype(np.float32) / 16
    graph = (
        f"(float[n, {WIDTH}] x) => (y) {{ [first] h = MatMul(x, a)  t = Tanh(h)  [second] y = MatMul(t, b) }}"
    )
    return with_constants(graph, a=first, b=second)


def error_of(engine, model, x):
    exact = expected_results(model, {"x": x})[0]
    return np.linalg.norm(engine(x)["y"] - exact) / np.linalg.norm(exact)


def bits_per_weight(castiron, engine, count):
    engine.save(castiron.folder / "m.plan")
    return (
        8 * json.loads(castiron("inspect", "m.plan", "--json").stdout)["variants"][0]["weight_bytes"] / count
    )


@pytest.mark.parametrize(
    ("weights", "bits", "error"), [("int8", 8.3, 0.01), ("fp8", 8.3, 0.04), ("int4", 4.8, 0.12)]
)
def test_any_float_model_is_stored_narrower(ci, castiron, weights, bits, error):
    engine = ci.compile(two_layers(), device="cpu", weights=weights)
    assert bits_per_weight(castiron, engine, 2 * WIDTH**2) < bits
    assert 0 < error_of(engine, two_layers(), SAMPLES) < error
    assert_allclose(engine(SAMPLES[:1])["y"], engine(SAMPLES)["y"][:1], atol=1e-5)


def test_samples_make_the_rounding_better(ci):
    nearest = ci.compile(two_layers(), device="cpu", weights="int4")
    calibrated = ci.compile(two_layers(), device="cpu", weights="int4", calibrate=iter([SAMPLES[:500]]))
    assert (
        error_of(calibrated, two_layers(), SAMPLES[500:]) < error_of(nearest, two_layers(), SAMPLES[500:]) / 2
    )


def test_a_layer_can_stay_wider(ci, castiron):
    engine = ci.compile(two_layers(), device="cpu", weights="int4", layer_weights={"sec*": "float"})
    assert 18 < bits_per_weight(castiron, engine, 2 * WIDTH**2) < 18.5


def test_a_budget_chooses_those_layers(ci):
    engine = ci.compile(two_layers(), device="cpu", weights="int4", max_error=0.01, calibrate=[SAMPLES])
    assert 0.001 < error_of(engine, two_layers(), SAMPLES) < 0.01
    assert "layer-weights" in dict(engine.options)


def test_a_tied_table_is_stored_once(ci, castiron):
    graph = "(int64[n] x) => (y) { h = Gather(table, x)  t = Transpose(table)  y = MatMul(h, t) }"
    model = with_constants(graph, table=SAMPLES)
    engine = ci.compile(model, device="cpu", weights="int8")
    assert bits_per_weight(castiron, engine, SAMPLES.size) < 8.5
    assert error_of(engine, model, np.int64([0, 599, -2])) < 0.01
    with pytest.raises(ci.InvalidError, match="out of range"):
        engine(np.int64([600]))


def mat_mul_n_bits():
    node = f"com.microsoft.MatMulNBits<K = {WIDTH}, N = {WIDTH}, bits = 4, block_size = 64>"
    return with_constants(
        f"(float[n, {WIDTH}] x) => (y) {{ y = {node}(x, codes, scales, zeros) }}",
        codes=RANDOM.integers(0, 256, (WIDTH, 4, 32), np.uint8),
        scales=RANDOM.random(4 * WIDTH, np.float32) / 50,
        zeros=RANDOM.integers(0, 256, 2 * WIDTH, np.uint8),
    )


def dequantized_blocks():
    int4 = onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.INT4)
    node = "DequantizeLinear<axis = 0, block_size = 64>"
    return with_constants(
        f"(float[n, {WIDTH}] x) => (y) {{ w = {node}(codes, scales)  y = MatMul(x, w) }}",
        codes=RANDOM.integers(-8, 8, (WIDTH, WIDTH)).astype(int4),
        scales=RANDOM.random((4, WIDTH), np.float32) / 50,
    )


@pytest.mark.parametrize("make", [mat_mul_n_bits, dequantized_blocks])
def test_a_models_own_blocks_stay_packed(ci, castiron, make):
    model = make()
    engine = ci.compile(model, device="cpu")
    assert bits_per_weight(castiron, engine, WIDTH**2) < 4.7
    for count in (1, 7, 100):
        assert error_of(engine, model, SAMPLES[:count]) < 1e-6


def test_only_exact_weights_of_a_plan_with_state_are_narrowed(ci, castiron):
    graph = """(float[1, 512] x, float[1, 512] h) => (y, hN) {
        s = Add(x, h)  hN = MatMul(s, a)  y = MatMul(hN, b) }"""
    wide = RANDOM.normal(size=(512, 512)).astype(np.float32) / 20
    model = with_constants(graph, a=wide, b=(wide.T.copy().view(np.uint32) & 0xFFFF0000).view(np.float32))
    engine, x = ci.compile(model, device="cpu", states={"hN": "h"}), wide[:1]
    assert 24 <= bits_per_weight(castiron, engine, 2 * 512**2) < 24.1
    assert_allclose(engine.context()(x)["y"], expected_results(model, {"x": x, "h": 0 * x})[0], atol=1e-6)
