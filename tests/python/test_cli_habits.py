"""What a new user tries on the command line."""

import json
import re

import numpy as np
import onnx
import pytest
from cli_models import identity
from onnx_compare import parse
from PIL import Image
from precision_models import perceptron, rows

QUICK = ("--device", "cpu", "--effort", 0)
BRIEFLY = ("--duration", 0, "--warm-up", 0)


@pytest.fixture
def model(tmp_path):
    graph = (
        "(float[batch, n] past_a, float[batch, n] past_b) => (float[batch, n] y) { y = Sub(past_a, past_b) }"
    )
    onnx.save(parse(graph), tmp_path / "m.onnx")
    return "m.onnx"


@pytest.mark.parametrize(
    "shapes",
    [
        ("batch=1,8,32", "n=4"),
        ("past_*=1x4,8x4,32x4",),
        ("*=2x2", "past_?=1x4,8x4,32x4"),
        ("b*=1,8,32", "n=4"),
    ],
)
def test_a_shape_goes_by_axis_or_by_wildcard(castiron, model, shapes):
    castiron("build", model, "-o", "m.plan", *QUICK, *(f"--shape={each}" for each in shapes))
    text = castiron("inspect", "m.plan").stdout
    assert text.count("tuned for 8x4") == 2
    assert "32" in text


def test_an_unknown_name_lists_inputs_and_axes(castiron, model):
    words = ("build", model, "-o", "m.plan", *QUICK)
    castiron.refuses(*words, "--shape", "bacth=8", saying=["'bacth'", "'past_a'", "axes 'batch', 'n'"])
    castiron.refuses(*words, "--shape", "batch=8x2", saying=["'batch' is an axis"])


def test_a_shape_chooses_what_bench_runs_of_a_plan(castiron, dense_plan):
    for shape in ("batch=5", "x=5x4"):
        assert "x: 5x4" in castiron("bench", dense_plan, "--shape", shape, *BRIEFLY).stdout
    castiron.refuses("bench", dense_plan, "--shape", "batch=9", *BRIEFLY, saying=["9", "1 to 8"])


def test_a_shape_chooses_what_verify_runs_of_a_plan(castiron, dense_plan, dense_model):
    for shape in ("batch=5", "x=1x4,2x4,8x4"):
        assert "right  'y'" in castiron("verify", dense_plan, "--model", dense_model, "--shape", shape).stdout


def test_a_picture_is_fed_as_it_is(castiron, tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)
    Image.fromarray(pixels).save(tmp_path / "cat.png")
    model = identity(tmp_path / "m.onnx", np.float32, ["batch", 3, 4, 6])
    castiron("run", model, "--feed", "x=cat.png", "--image-scale", "1/255", "--fetch", "y=y.npy", *QUICK)
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), pixels.transpose(2, 0, 1)[None] / 255, rtol=1e-6)


def test_a_mistyped_word_gets_a_suggestion(castiron, model):
    castiron.refuses("biuld", model, status=2, saying=["'biuld'", "'build'"])
    castiron.refuses("build", model, "-o", "m.plan", "--precison", "fp16", status=2, saying=["--precision"])


def test_verify_needs_no_flag_of_the_build(castiron, tmp_path):
    model = perceptron(tmp_path / "m.onnx", gains=[1] * 7, outlier_in=3)
    flags = ("--precision", "int8", "--calibrate", rows(tmp_path / "c.npy"), "--output", "act5", *QUICK)
    castiron("build", model, "-o", "m.plan", *flags)
    report = json.loads(
        castiron("verify", "m.plan", "--model", model, "--feed", "x=c.npy", "--json", status=1).stdout
    )
    assert report["first_divergence"]["node"] == "fc3"


def test_a_plan_records_its_options_but_no_path(castiron, tmp_path):
    model = perceptron(tmp_path / "m.onnx")
    flags = ("--precision", "int8", "--calibrate", rows(tmp_path / "secret.npy"), "--dump-graphs", "secret")
    castiron("build", model, "-o", "m.plan", *flags, *QUICK)
    assert "--precision int8" in castiron("inspect", "m.plan").stdout
    assert b"secret" not in (tmp_path / "m.plan").read_bytes()


def test_a_waveform_is_tuned_for_many_frames_of_its_shortest_length(castiron, tmp_path):
    graph = """(float[batch, 1, samples] x) => (float[batch, 1, frames] y) <int64[3] s = {1, 1, 200}> {
      w = ConstantOfShape(s)
      frames_of_x = Conv<strides = [5]>(x, w)
      y = Conv(frames_of_x, w)
    }"""
    onnx.save(parse(graph), tmp_path / "m.onnx")
    castiron("build", "m.onnx", "-o", "m.plan", *QUICK)
    samples = int(re.search(r"tuned for 1x1x(\d+)", castiron("inspect", "m.plan").stdout)[1])
    assert samples > 100 * (200 + 5 * 199)


@pytest.mark.parametrize(("depth", "is_slow"), [(511, True), (512, False)])
def test_a_layer_on_a_slow_path_is_named_with_the_reason(castiron, tmp_path, depth, is_slow):
    graph = f"""(float16[512, {depth}] a, float16[512, {depth}] b) => (float16[512, 512] y) {{
      t = Transpose(b)
      [scores] y = MatMul(a, t)
    }}"""
    onnx.save(parse(graph), tmp_path / "m.onnx")
    built = castiron("build", "m.onnx", "-o", "m.plan", "--device", "cuda", "--target", "sm_90")
    note = re.search(r"slow path for 'scores'.*multiples of \d+ elements", built.stdout + built.stderr)
    assert bool(note) == is_slow
