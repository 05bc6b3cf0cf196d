"""What the program prints as a warning reaches a Python user who has set nothing up."""

import os
import subprocess
import sys

import onnx
import pytest
from onnx_compare import parse


def test_each_way_to_compile_warns_at_the_users_line(ci, tmp_path):
    model = tmp_path / "m.onnx"
    onnx.save(parse("(float[2] x) => (float[2] y) { y = Relu(x) }", opset=99), model)
    net = ci.Network()
    net.mark_output("y", net.unary("act", "relu", net.input("x", "float32", [2])))
    for build, saying in [
        (lambda: ci.compile(model, device="cpu"), "^the model uses opset 99"),
        (lambda: ci.compile(model, device="cpu", fallback="onnxruntime"), "opset 99"),
        (lambda: ci.InferenceSession(model, providers=["CPUExecutionProvider"]), "opset 99"),
        (lambda: net.build(device="cpu", precision="fp16"), "its plan is FP32"),
    ]:
        with pytest.warns(ci.CastironWarning, match=saying) as caught:
            build()
        assert [each.filename for each in caught] == [__file__]


@pytest.mark.filterwarnings("error")
def test_a_warning_may_be_made_an_error_and_a_clean_build_has_none(ci, dense_model):
    with pytest.raises(ci.CastironWarning):
        ci.compile(dense_model, device="cpu", precision="fp16")
    assert ci.compile(dense_model, device="cpu").device == "cpu"


@pytest.mark.parametrize(
    ("call", "count"),
    [
        ("compile('dense.onnx')", 1),
        ("InferenceSession('dense.onnx', providers=['CUDAExecutionProvider'])", 1),
        ("load('both.plan')", 1),
        ("compile('dense.onnx', device='cpu')", 0),
        ("load('both.plan', device='cpu')", 0),
        ("load('cpu.plan')", 0),
    ],
)
def test_that_no_gpu_is_usable_is_said_once(ci, dense_model, tmp_path, call, count):
    ci.compile(dense_model, device="cuda,cpu", targets=["sm_90"], effort=0).save(tmp_path / "both.plan")
    ci.compile(dense_model, device="cpu", effort=0).save(tmp_path / "cpu.plan")
    said = subprocess.run(
        [sys.executable, "-c", f"import castiron\ncastiron.{call}\ncastiron.{call}"],
        cwd=tmp_path,
        env=os.environ | {"CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
        check=True,
    ).stderr
    assert said.count("NoGpuWarning") == said.count("NVIDIA driver") == said.count('device="cpu"') == count
