"""INT8 from samples and from caches. CASTIRON_DEVICE=cuda runs these on a GPU."""

import struct

import numpy as np
import pytest
from cli_models import DIGITS, save_model
from onnx import TensorProto, helper
from precision_models import WIDTH, build, error_of, layer_precisions, perceptron, result, rows

INT8 = ("--precision", "int8")


@pytest.fixture
def model(tmp_path):
    return perceptron(tmp_path / "m.onnx")


def scales(path):
    lines = [line.rpartition(": ") for line in path.read_text().splitlines()[1:]]
    return {name: struct.unpack(">f", bytes.fromhex(digits))[0] for name, _, digits in lines}


@pytest.mark.parametrize("method", ["mse", "minmax", "entropy", "percentile", "percentile:99.9"])
def test_each_method_gives_an_accurate_plan(castiron, model, tmp_path, method):
    build(castiron, model, *INT8, "--calibrate", rows(tmp_path / "c.npy"), "--calibration-method", method)
    assert layer_precisions(castiron) == ["int8"] * 4
    assert 1e-3 < error_of(castiron, model) < 0.06


def test_the_demo_loses_under_a_point(castiron, tmp_path):
    table = np.loadtxt(DIGITS.with_name("held_out.txt"), dtype=np.float32)
    images = table[:, 1:].reshape(-1, 1, 8, 8)
    np.save(tmp_path / "calibration.npy", images[:60])
    np.save(tmp_path / "rest.npy", images[60:])
    build(castiron, DIGITS, *INT8, "--calibrate", "calibration.npy")
    assert "int8" in layer_precisions(castiron)
    exact, rounded = (
        np.mean(result(castiron, source, "rest.npy", names=("image", "logits")).argmax(1) == table[60:, 0])
        for source in (DIGITS, "m.plan")
    )
    assert rounded > exact - 0.01 > 0.97


@pytest.mark.parametrize("second_pool", [False, True])
def test_padded_max_pooling_keeps_its_other_readers_exact(castiron, tmp_path, second_pool):
    """The other reader finds the maxima's positions, or pools the same padded tensor."""
    window = {"kernel_shape": [3, 3], "pads": [1] * 4}
    nodes = [
        helper.make_node("Conv", ["x", "w"], ["features"]),
        helper.make_node("MaxPool", ["features"], ["pooled"] if second_pool else ["pooled", "z"], **window),
        helper.make_node("Conv", ["pooled", "w"], ["y"]),
    ]
    if second_pool:
        nodes.append(helper.make_node("MaxPool", ["features"], ["coarse"], strides=[2, 2], **window))
        nodes.append(helper.make_node("Neg", ["coarse"], ["z"]))
    outputs = {"y": (TensorProto.FLOAT, None), "z": (TensorProto.UNDEFINED, None)}
    weights = {"w": np.eye(16, dtype=np.float32)[::-1].reshape(16, 16, 1, 1)}
    model = save_model(
        tmp_path / "m.onnx", nodes, {"x": (TensorProto.FLOAT, [1, 16, 3, 3])}, outputs, weights
    )
    # The pixels lie far enough apart for 8 bits to keep their order.
    x = np.random.default_rng(0).permuted(np.tile(np.arange(-4, 5, dtype=np.float32), (16, 1)), axis=1)
    np.save(tmp_path / "x.npy", x.reshape(1, 16, 3, 3))
    build(castiron, model, *INT8, "--calibrate", "x.npy")
    assert layer_precisions(castiron) == ["int8"] * 2
    exact, rounded = (result(castiron, source, "x.npy", names=("x", "z")) for source in (model, "m.plan"))
    np.testing.assert_allclose(rounded, exact, atol=0.1)


def test_a_cache_covers_the_rows_that_the_plan_skips(castiron, tmp_path):
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["hidden"]),
        helper.make_node("MatMul", ["hidden", "w"], ["tokens"]),
        helper.make_node("Gather", ["tokens", "first"], ["y"], axis=1),
    ]
    constants = {"w": np.eye(WIDTH, dtype=np.float32)[::-1].copy(), "first": np.array(0)}
    ends = {"x": (TensorProto.FLOAT, ["batch", 4, WIDTH])}, {"y": (TensorProto.FLOAT, ["batch", WIDTH])}
    model = save_model(tmp_path / "m.onnx", nodes, *ends, constants)
    x = np.load(rows(tmp_path / "c.npy")).reshape(-1, 4, WIDTH) * np.float32([[1], [2], [1], [1]])
    np.save(tmp_path / "c.npy", x)
    flags = ("--calibration-method", "minmax", "--save-calibration", "c.cache", "--dump-graphs", "graphs")
    build(castiron, model, *INT8, "--calibrate", "c.npy", *flags)
    assert list(tmp_path.glob("graphs/*narrow_rows*"))
    assert layer_precisions(castiron) == ["int8"] * 2
    step = float(np.abs(x).max()) / 127
    assert scales(tmp_path / "c.cache")["hidden"] == pytest.approx(step)
    assert result(castiron, "m.plan", "c.npy") == pytest.approx(x[:, 0], abs=step)


def test_a_decoder_is_calibrated_with_an_empty_cache(castiron, tmp_path):
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["keys"]),
        helper.make_node("Concat", ["past", "keys"], ["y"], axis=1),
    ]
    inputs = {
        name: (TensorProto.FLOAT, ["batch", axis, WIDTH]) for name, axis in (("x", "new"), ("past", "old"))
    }
    outputs = {"y": (TensorProto.FLOAT, ["batch", "all", WIDTH])}
    model = save_model(
        tmp_path / "m.onnx", nodes, inputs, outputs, {"w": np.eye(WIDTH, dtype=np.float32)[::-1].copy()}
    )
    x = np.load(rows(tmp_path / "c.npy")).reshape(-1, 4, WIDTH)
    np.savez(tmp_path / "c.npz", x=x, past=x[:, :0])
    build(castiron, model, *INT8, "--calibrate", "c.npz", "--calibration-method", "minmax")
    assert layer_precisions(castiron) == ["int8"]
    castiron("run", "m.plan", "--feed", "c.npz", "--fetch", "y=y.npy")
    assert np.load(tmp_path / "y.npy") == pytest.approx(x[..., ::-1], abs=float(np.abs(x).max()) / 127)


def test_a_folder_of_batches_is_one_stream(castiron, model, tmp_path):
    whole = np.load(rows(tmp_path / "c.npy"))
    (tmp_path / "parts").mkdir()
    np.save(tmp_path / "parts/0.npy", whole[:100].astype(np.float64))
    np.save(tmp_path / "parts/1.npy", whole[100])
    np.savez_compressed(tmp_path / "parts/2.npz", x=whole[101:])
    for source in ("c.npy", "parts"):
        flags = ("--calibration-method", "minmax", "--save-calibration", f"{source}.cache")
        build(castiron, model, *INT8, "--calibrate", source, *flags)
    assert scales(tmp_path / "parts.cache") == pytest.approx(scales(tmp_path / "c.npy.cache"))
    assert scales(tmp_path / "parts.cache")["x"] == pytest.approx(np.abs(whole).max() / 127)


def test_pictures_are_resized_and_normalised(castiron, tmp_path):
    nodes = [helper.make_node("Conv", ["x", "w"], ["y"])]
    ends = [{name: (TensorProto.FLOAT, [1, channels, 8, 8])} for name, channels in (("x", 3), ("y", 16))]
    model = save_model(
        tmp_path / "m.onnx", nodes, *ends, {"w": np.arange(48, dtype=np.float32).reshape(16, 3, 1, 1)}
    )
    (tmp_path / "photos").mkdir()
    (tmp_path / "photos/red.ppm").write_bytes(b"P6 20 30 255\n" + bytes([200, 20, 10]) * 600)
    flags = ("--image-mean", "100,0,0", "--image-scale", "1/50", "--image-resize", "crop")
    build(castiron, model, *INT8, "--calibrate", "photos", *flags, "--save-calibration", "c.cache")
    assert scales(tmp_path / "c.cache")["x"] == pytest.approx(2 / 127, rel=0.01)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_cache_gives_the_same_plan_as_windows_saves_it(castiron, model, tmp_path, encoding):
    build(castiron, model, *INT8, "--calibrate", rows(tmp_path / "c.npy"), "--save-calibration", "c.cache")
    text = (tmp_path / "c.cache").read_text()
    assert text.startswith("TRT-")
    (tmp_path / "saved.cache").write_bytes((text + "\n").replace("\n", "\r\n").encode(encoding))
    build(castiron, model, *INT8, "--calibration-cache", "saved.cache", plan="again.plan")
    assert (tmp_path / "again.plan").read_bytes() == (tmp_path / "m.plan").read_bytes()


def test_scales_are_never_made_up(castiron, model):
    castiron.refuses("build", model, "-o", "m.plan", *INT8, saying=["--calibrate", "Q/DQ"])


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (np.zeros((0, WIDTH), np.float32), "empty"),
        (np.full((2, WIDTH), np.nan, np.float32), "NaN"),
        (np.ones((2, WIDTH + 1), np.float32), f"2x{WIDTH + 1}"),
    ],
)
def test_bad_samples_name_the_file_and_the_tensor(castiron, model, tmp_path, data, cause):
    np.save(tmp_path / "bad.npy", data)
    words = ("build", model, "-o", "m.plan", *INT8, "--calibrate", "bad.npy")
    castiron.refuses(*words, saying=["bad.npy", "'x'", cause])
    assert not (tmp_path / "m.plan").exists()


@pytest.mark.parametrize(
    ("content", "saying"),
    [
        (b"TRT-8601-EntropyCalibration2\nx: 3c010a14\nconv1: 3c010a14\n", ["another model", "'conv1'"]),
        (b"TRT-8601-EntropyCalibration2\nx: 3c01\n", ["line 2", "'x'", "hexadecimal"]),
        (b"TRT-8601-EntropyCalibration2\nx: bc010a14\n", ["line 2", "'x'", "negative"]),
        (b"x = 0.5\n", ["not a calibration cache"]),
        (b"\xff\xfeT\x00\x00\xd8x\x00", ["UTF-8"]),
        (b"", ["empty"]),
    ],
)
def test_bad_caches_are_refused(castiron, model, tmp_path, content, saying):
    (tmp_path / "bad.cache").write_bytes(content)
    words = ("build", model, "-o", "m.plan", *INT8, "--calibration-cache", "bad.cache")
    castiron.refuses(*words, saying=["bad.cache", *saying])
