"""Inputs and outputs in the caller's form. CASTIRON_DEVICE=cuda runs the plans on a GPU."""

import json
import os
import shutil
import subprocess

import numpy as np
import onnx
import onnxruntime
import pytest
from cli_models import DIGITS
from conftest import PROGRAM, examples_of

DEVICE = os.environ.get("CASTIRON_DEVICE", "cpu")
MEAN, SCALE = np.float32([123.7, 116.3, 103.5]), 1 / np.float32([58.4, 57.1, 57.4])
PIXELS = np.random.default_rng(0).integers(0, 256, (2, 10, 12, 3), np.uint8)
IMAGE = ((PIXELS - MEAN) * SCALE).transpose(0, 3, 1, 2).copy()
AS_PIXELS = (
    "--io-format=image=uint8:hwc",
    "--io-mean=image=123.7,116.3,103.5",
    "--io-scale=image=1/58.4,1/57.1,1/57.4",
)


def save(path, text, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 20]> {text}')
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(array, name) for name, array in weights.items()
    )
    onnx.save(model, path)
    return path


@pytest.fixture
def model(tmp_path):
    text = """net (float[batch, 3, 10, 12] image) => (float[batch, 5, 10, 12] y) {
        wide = Conv<pads = [1, 1, 1, 1]>(image, first)
        active = Relu(wide)
        y = Conv(active, second)
    }"""
    random = np.random.default_rng(1)
    first, second = (np.float32(random.normal(0, 0.2, shape)) for shape in ((32, 3, 3, 3), (5, 32, 1, 1)))
    np.save(tmp_path / "pixels.npy", PIXELS)
    return save(tmp_path / "m.onnx", text, first=first, second=second)


@pytest.fixture
def expected(model):
    return onnxruntime.InferenceSession(model).run(None, {"image": IMAGE})[0]


@pytest.mark.parametrize(
    "extra", [(), ("--shape=image=1x3x10x12,2x3x10x12,4x3x10x12",), ("--shape=batch=2",)]
)
def test_pixels_go_in_as_they_are(castiron, model, expected, tmp_path, extra):
    castiron("build", model, "-o", "m.plan", "--device", DEVICE, *AS_PIXELS, *extra)
    for source in (("m.plan",), (model, "--device", DEVICE, *AS_PIXELS, *extra)):
        castiron("run", *source, "--feed=image=pixels.npy", "--fetch=y=y.npy")
        np.testing.assert_allclose(np.load(tmp_path / "y.npy"), expected, atol=1e-4)
    castiron("verify", "m.plan", "--model", model)


def test_calibration_takes_the_callers_form_and_keeps_the_models_names(castiron, model, expected, tmp_path):
    np.save(tmp_path / "image.npy", IMAGE)
    words = ("run", model, "--device", DEVICE, "--precision=int8", "--fetch=y=y.npy")
    castiron(*words, "--calibrate=image.npy", "--save-calibration=ranges", "--feed=image=image.npy")
    plain = np.load(tmp_path / "y.npy")
    assert 1e-4 < np.linalg.norm(plain - expected) / np.linalg.norm(expected) < 0.03
    for ranges in ("--calibrate=pixels.npy", "--calibration-cache=ranges"):
        castiron(*words, *AS_PIXELS, ranges, "--feed=image=pixels.npy")
        assert np.linalg.norm(np.load(tmp_path / "y.npy") - plain) / np.linalg.norm(plain) < 0.01


def test_padded_channels_are_ignored_and_given_as_zeros(ci, castiron, model, expected):
    engine = ci.compile(model, device=DEVICE, io_formats={"*": "fp16:hwc8"})
    padded = np.full((2, 10, 12, 8), np.nan, np.float16)
    padded[..., :3] = IMAGE.transpose(0, 2, 3, 1)
    y = engine(padded)["y"]
    assert (y.dtype, y.shape) == (np.float16, (2, 10, 12, 8))
    np.testing.assert_allclose(y[..., :5], expected.transpose(0, 2, 3, 1), atol=5e-3)
    assert not y[..., 5:].any()
    castiron("verify", model, "--device", DEVICE, "--io-format=*=bf16:hwc8")


def test_an_output_of_8_bits_rounds_and_saturates(ci, model, expected):
    forms = {"io_formats": {"y": "uint8"}, "io_means": {"y": 128}, "io_scales": {"y": 1 / 100}}
    y = ci.compile(model, device=DEVICE, **forms)(IMAGE)["y"]
    assert (y.min(), y.max()) == (0, 255)
    assert np.abs(y - np.clip(expected * 100 + 128, 0, 255)).max() < 0.51


@pytest.mark.parametrize(
    ("element", "wanted", "fits", "beyond"),
    [
        ("int64", "int16", [-16384, 16383], 16384),
        ("int32", "uint8", [0, 127], -1),
        ("float", "fp16", [np.inf, 32752], 32760),
    ],
)
def test_an_output_that_its_type_cannot_hold_fails_the_run(ci, tmp_path, element, wanted, fits, beyond):
    model = save(tmp_path / "m.onnx", f"net ({element}[2] x) => ({element}[2] y) {{ y = Add(x, x) }}")
    engine = ci.compile(model, device=DEVICE, io_formats={"y": wanted})
    x = np.array(fits, engine.inputs[0].dtype)
    assert engine(x)["y"].tolist() == (2 * x).tolist()
    x[1] = beyond
    with pytest.raises(ci.InvalidError, match="'y'"):
        engine(x)


def test_a_pattern_passes_over_integers_and_state(ci, tmp_path):
    text = """net (int64[n] ids, float[2] past) => (float[n, 2] y, float[2] present) {
        rows = Gather(table, ids)
        y = Add(rows, past)
        present = Add(past, step)
    }"""
    model = save(tmp_path / "m.onnx", text, table=np.eye(2, dtype=np.float32), step=np.ones(2, np.float32))
    engine = ci.compile(
        model, device=DEVICE, states={"present": "past"}, io_formats={"*": "fp16", "ids": "int32"}
    )
    assert [port.dtype for port in (*engine.inputs, *engine.outputs, *engine.states)] == [
        "int32",
        "float16",
        "float32",
    ]
    context = engine.context()
    assert [context(np.int32([1]))["y"].tolist() for _ in range(2)] == [[[0, 1]], [[1, 2]]]


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_the_conversions_cost_no_kernel(castiron, model, precision):
    def kernels(*flags):
        ranges = (f"--calibration-range={name}=3" for name in ("image", "active") if precision == "int8")
        words = ("build", model, "-o", "m.plan", "--target=sm_90", "--shape=batch=2", "--json", *ranges)
        return len(
            json.loads(castiron(*words, "--precision", precision, *flags).stdout)["variants"][0]["steps"]
        )

    assert kernels(*AS_PIXELS, "--io-format=y=fp16:hwc") <= kernels()


@pytest.mark.parametrize(
    ("flag", "status", "saying"),
    [
        ("--io-format=image=int32", 1, ["'image'", "int32"]),
        ("--io-format=imgae=fp16", 1, ["'imgae'", "'image', 'y'"]),
        ("--io-format=image=nhwc", 2, ["nhwc", "hwc8"]),
        ("--io-mean=image=1,2", 1, ["'image'", "2 values"]),
        ("--io-scale=y=0", 1, ["'y'", "scale of 0"]),
    ],
)
def test_a_wrong_form_is_refused(castiron, model, flag, status, saying):
    castiron.refuses("build", model, "-o", "m.plan", "--device=cpu", flag, saying=saying, status=status)


def test_trtexecs_formats(ci, castiron, model, expected, tmp_path):
    formats = ("--inputIOFormats=fp16:chw4+hwc8", "--outputIOFormats=fp32:hwc")
    quick = ("--shapes=image:2x3x10x12", "--duration=0", "--warmUp=0", "--noTF32")
    for source in ((f"--onnx={model}", "--saveEngine=m.plan"), ("--loadEngine=m.plan",)):
        assert "2x10x12x8" in castiron("exec", *source, *formats, *quick).stdout
    padded = np.pad(IMAGE.transpose(0, 2, 3, 1), [(0, 0)] * 3 + [(0, 5)]).astype(np.float16)
    np.testing.assert_allclose(
        ci.load(tmp_path / "m.plan")(padded)["y"], expected.transpose(0, 2, 3, 1), atol=5e-3
    )


def test_the_pages_example(ci, tmp_path):
    shutil.copy(DIGITS, tmp_path)
    environment = os.environ | {"PATH": f"{PROGRAM.parent}:{os.environ['PATH']}"}
    subprocess.run(
        ["sh", "-ec", examples_of("io-formats.md", "sh")[0]], cwd=tmp_path, env=environment, check=True
    )
    table = np.loadtxt(DIGITS.with_name("held_out.txt"), np.float32)
    pixels = np.uint8(np.rint(table[:, 1:] * 255 / 16)).reshape(-1, 8, 8, 1)
    assert np.sum(ci.load(tmp_path / "digits.plan")(pixels)["logits"].argmax(1) == table[:, 0]) == 357
