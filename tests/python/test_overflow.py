"""A value that FP16 cannot hold fails the run. These need a GPU: CASTIRON_DEVICE=cuda."""

import re
import shlex

import numpy as np
import pytest
from cli_models import save_model
from onnx import TensorProto, helper
from precision_models import DEVICE, WIDTH, build, error_of, perceptron, result, rows

pytestmark = pytest.mark.skipif(DEVICE == "cpu", reason="only a GPU computes in FP16")
HALF = ("--precision", "fp16")
# The second layer's results reach a million, and the third's are small again.
GAINS = (100, 3000, 1e-4, 1)
IMAGE = (2, WIDTH, 9, 9)


def run(castiron, feed, **options):
    return castiron("run", "m.plan", "--feed", f"x={feed}", "--fetch", "y=y.npy", **options)


@pytest.mark.parametrize(
    "tactic", ["*", "mma_*", "simt_*", "*_staged", "*_splitk*", "*sparse*", "mma_sparse*"]
)
def test_the_error_names_the_node_and_flags_that_mend_it(castiron, tmp_path, tactic):
    model = perceptron(tmp_path / "m.onnx", GAINS)
    sparsity = ("--sparsity", "force") if "sparse" in tactic else ()
    build(castiron, model, *HALF, *sparsity, "--force-tactic", tactic)
    message = run(castiron, rows(tmp_path / "x.npy"), status=1).stderr
    assert re.search(r"(relu|fc)1.*65504.*--precision bf16", message)
    assert not (tmp_path / "y.npy").exists()
    flags = shlex.split(message[message.index("--layer-precision") :].replace("\\\n", ""))
    build(castiron, model, *HALF, *flags)
    assert error_of(castiron, model) < 5e-3


def test_the_tuners_own_data_may_overflow(castiron, tmp_path):
    model = perceptron(tmp_path / "m.onnx", (1e-4, 4e4, 1e-3))
    castiron("build", model, "-o", "m.plan", *HALF, "--shape", "x=256x64")
    assert error_of(castiron, model) < 5e-3


def test_bf16_mends_it_too(castiron, tmp_path):
    model = perceptron(tmp_path / "m.onnx", GAINS)
    build(castiron, model, "--precision", "bf16")
    assert error_of(castiron, model) < 0.03


def test_without_the_check_the_result_is_not_finite(castiron, tmp_path):
    build(castiron, perceptron(tmp_path / "m.onnx", GAINS), *HALF, "--no-overflow-check")
    assert not np.isfinite(result(castiron, "m.plan", rows(tmp_path / "x.npy"))).all()


def test_an_input_that_is_too_large_is_named(castiron, tmp_path):
    build(castiron, perceptron(tmp_path / "m.onnx"), *HALF)
    x = np.ones((40, WIDTH), np.float32)
    x[33, 5] = 65520
    np.save(tmp_path / "x.npy", x)
    assert "input 'x'" in run(castiron, "x.npy", status=1).stderr


@pytest.mark.parametrize("tactic", ["*", "mma_*", "*sparse*"])
@pytest.mark.parametrize("where", ["x", "residual", "bias"])
def test_an_infinity_that_comes_in_is_no_overflow(castiron, tmp_path, where, tactic):
    random = np.random.default_rng(0)
    arrays = {name: random.normal(size=(40, WIDTH)).astype(np.float32) for name in ("x", "residual")}
    weights = {name: random.normal(size=(WIDTH, WIDTH)).astype(np.float32) for name in ("w", "v")}
    weights["bias"] = np.ones(WIDTH, np.float32)
    (arrays | weights)[where].flat[7] = np.inf
    nodes = [
        helper.make_node("Gemm", ["x", "w", "bias"], ["product"]),
        helper.make_node("Add", ["product", "residual"], ["sum"]),
        helper.make_node("MatMul", ["sum", "v"], ["y"]),
    ]
    kind = (TensorProto.FLOAT, [40, WIDTH])
    model = save_model(tmp_path / "m.onnx", nodes, dict.fromkeys(arrays, kind), {"y": kind}, weights)
    build(castiron, model, *HALF, "--sparsity", "force", "--force-tactic", tactic)
    np.savez(tmp_path / "feeds.npz", **arrays)
    castiron("run", "m.plan", "--feed", "feeds.npz", "--fetch", "y=y.npy")
    is_finite = np.isfinite(np.load(tmp_path / "y.npy")).all(1)
    assert not is_finite[0]
    assert is_finite[1:].all() == (where != "bias")


def test_a_layer_whose_weights_are_too_large_keeps_fp32(castiron, tmp_path):
    model = perceptron(tmp_path / "m.onnx", (1e-3, 1e6, 1e-3))
    assert "'fc1'" in build(castiron, model, *HALF)
    assert error_of(castiron, model) < 5e-3


def depthwise(path, gain, bias=1.0):
    """A depthwise convolution with a bias and a residual, and a dense one behind it."""
    weights = {
        "w": np.full((WIDTH, 1, 3, 3), gain, np.float32),
        "bias": np.full(WIDTH, bias, np.float32),
        "v": np.full((WIDTH, WIDTH, 1, 1), 1e-3, np.float32),
    }
    nodes = [
        helper.make_node("Conv", ["x", "w", "bias"], ["spread"], name="spread", group=WIDTH, pads=[1] * 4),
        helper.make_node("Add", ["spread", "residual"], ["sum"], name="add"),
        helper.make_node("Conv", ["sum", "v"], ["y"]),
    ]
    kind = (TensorProto.FLOAT, IMAGE)
    return save_model(path, nodes, {"x": kind, "residual": kind}, {"y": kind}, weights)


@pytest.mark.parametrize("tactic", ["depthwise_1x1*", "depthwise_2x7*", "depthwise_4x2*"])
@pytest.mark.parametrize("pixel", [(0, 0), (4, 5), (8, 8)])
@pytest.mark.parametrize("cause", ["overflow", "x", "residual", "bias"])
def test_a_depthwise_layer_tells_an_overflow_from_an_infinity(castiron, tmp_path, cause, pixel, tactic):
    model = depthwise(tmp_path / "m.onnx", gain=100, bias=np.inf if cause == "bias" else 1)
    # In this form the kernel fetches the residual as a vector, and defers its check.
    build(castiron, model, *HALF, "--io-format", "residual=fp16:hwc", "--force-tactic", tactic)
    arrays = {name: np.ones(IMAGE, np.float32) for name in ("x", "residual")}
    if cause != "bias":
        arrays["residual" if cause == "residual" else "x"][(1, 7, *pixel)] = (
            -1000 if cause == "overflow" else np.inf
        )
    residual = arrays["residual"].transpose(0, 2, 3, 1).astype(np.float16, "C")
    np.savez(tmp_path / "feeds.npz", x=arrays["x"], residual=residual)
    words = ("run", "m.plan", "--feed", "feeds.npz", "--fetch", "y=y.npy")
    if cause == "overflow":
        castiron.refuses(*words, saying=["'add'", "65504"])
    else:
        castiron(*words)
        assert np.isinf(np.load(tmp_path / "y.npy")[(1, 0, *pixel)])


@pytest.mark.parametrize("gate", ["Sigmoid", "Relu"])
def test_a_squeeze_and_excite_overflows_only_by_a_gate_beyond_one(castiron, tmp_path, gate):
    shapes = {"first": (WIDTH, WIDTH), "reduce": (8, WIDTH), "expand": (WIDTH, 8), "last": (WIDTH, WIDTH)}
    weights = {name: np.full((*shape, 1, 1), 1 / shape[1], np.float32) for name, shape in shapes.items()}
    nodes = [
        helper.make_node("Conv", ["x", "first"], ["image"]),
        helper.make_node("GlobalAveragePool", ["image"], ["mean"]),
        helper.make_node("Conv", ["mean", "reduce"], ["hidden"]),
        helper.make_node("Relu", ["hidden"], ["active"]),
        helper.make_node("Conv", ["active", "expand"], ["logit"]),
        helper.make_node(gate, ["logit"], ["gate"]),
        helper.make_node("Mul", ["image", "gate"], ["scaled"], name="scale"),
        helper.make_node("Conv", ["scaled", "last"], ["y"]),
    ]
    kind = (TensorProto.FLOAT, IMAGE)
    model = save_model(tmp_path / "m.onnx", nodes, {"x": kind}, {"y": kind}, weights)
    build(castiron, model, *HALF, "--force-tactic", "squeeze_excite*")
    assert "squeeze_excite" in castiron("inspect", "m.plan", "--list").stdout
    np.save(tmp_path / "x.npy", np.full(IMAGE, 65504, np.float32))
    if gate == "Relu":
        assert "'scale'" in run(castiron, "x.npy", status=1).stderr
    else:
        assert np.allclose(result(castiron, "m.plan", "x.npy"), 65504)
