"""The stand-in for ONNX Runtime's Python interface. CASTIRON_DEVICE=cuda runs it on a GPU."""

import os
import subprocess
import sys

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
from numpy.testing import assert_array_equal

DEVICE = os.environ.get("CASTIRON_DEVICE", "cpu")
PROVIDERS = ["CPUExecutionProvider"] if DEVICE == "cpu" else ["CUDAExecutionProvider", "CPUExecutionProvider"]
X = np.float32([[1, -2], [3, 4]])


@pytest.fixture
def path(tmp_path):
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 20], producer_name: "me", domain: "org.example", model_version: 7,
         doc_string: "It scales.", metadata_props: ["character": "a b", "empty": ""]>
        scaling (float[batch, 2] x, float[2] gain = {2, 3}) => (float[batch, 2] y, float[batch, 2] z) {
            y = Mul(x, gain)
            z = Relu(y)
        }""")
    onnx.save(model, tmp_path / "scaling.onnx")
    return tmp_path / "scaling.onnx"


def described(session):
    lists = session.get_inputs(), session.get_outputs(), session.get_overridable_initializers()
    fields = ["producer_name", "graph_name", "domain", "description", "version", "custom_metadata_map"]
    return [[(each.name, each.type, each.shape) for each in ports] for ports in lists], [
        getattr(session.get_modelmeta(), each) for each in fields
    ]


def test_it_describes_a_model_or_its_plan_as_onnx_runtime_does(ci, path):
    expected = described(onnxruntime.InferenceSession(path))
    session = ci.InferenceSession(path, providers=PROVIDERS)
    session.engine.save(path.with_suffix(".plan"))
    for source in (path.read_bytes(), path.with_suffix(".plan"), session.engine.to_bytes()):
        opened = ci.InferenceSession(source, providers=PROVIDERS)
        assert described(opened) == expected
        assert (opened.get_providers(), list(opened.get_provider_options())) == (PROVIDERS, PROVIDERS)
        assert_array_equal(opened.run(["z"], {"x": X}), [[[2, 0], [6, 12]]])
    with pytest.raises(ci.InvalidError, match="cannot take 'precision'"):
        ci.InferenceSession(path.with_suffix(".plan"), precision="fp16")


def test_feeds_may_be_lists_values_and_initializers(ci, path):
    session = ci.InferenceSession(path, providers=PROVIDERS)
    value = ci.OrtValue.ortvalue_from_numpy(X, DEVICE)
    for feed in (X.tolist(), list(X), value):
        (y,) = session.run(["y"], {"x": feed, "gain": [1, -1]}, ci.RunOptions())
        assert_array_equal(y, X * np.float32([1, -1]), strict=True)
    assert session.run_with_ort_values(None, {"x": value})[1].device_name() == DEVICE
    with pytest.raises(ci.InvalidError, match="input 'x' is no array of float32"):
        session.run(None, {"x": [[1, 2], [3]]})


def test_io_binding_reads_and_writes_the_callers_buffers(ci, path):
    session = ci.InferenceSession(path, providers=PROVIDERS)
    fed = ci.OrtValue.ortvalue_from_numpy(X.copy(), DEVICE)
    written = ci.OrtValue.ortvalue_from_shape_and_type([2, 2], np.float32, DEVICE)
    binding = session.io_binding()
    binding.bind_input("x", DEVICE, 0, np.float32, fed.shape(), fed.data_ptr())
    binding.bind_output("z", "cpu")
    binding.bind_output("y", DEVICE, 0, onnx.TensorProto.FLOAT, [2, 2], written.data_ptr())
    fed.update_inplace(-X)
    session.run_with_iobinding(binding)
    assert [each.device_name() for each in binding.get_outputs()] == ["cpu", DEVICE]
    assert_array_equal(written.numpy(), [[-2, 6], [-6, -12]])
    assert_array_equal(binding.copy_outputs_to_cpu()[0], [[0, 6], [0, 0]])


@pytest.mark.filterwarnings("ignore")
def test_the_options_of_providers_and_sessions_reach_the_build(ci, path):
    profile = {
        f"trt_profile_{bound}_shapes": f"x:{rows}x2" for bound, rows in (("min", 1), ("opt", 2), ("max", 4))
    }
    session = ci.InferenceSession(
        path, providers=[("TensorrtExecutionProvider", {"trt_fp16_enable": True, **profile})]
    )
    assert dict(session.engine.options).items() >= {"precision": "fp16", "shape": "x=1x2,2x2,4x2"}.items()
    session.set_providers(["CastironExecutionProvider"], [{"effort": 1}])
    assert ("effort", "1") in session.engine.options
    settings = ci.SessionOptions()
    settings.add_free_dimension_override_by_name("batch", 5)
    assert ci.InferenceSession(path, settings, PROVIDERS).get_inputs()[0].shape == [5, 2]


@pytest.mark.usefixtures("ci")
def test_the_package_can_take_the_place_of_onnxruntime(path):
    code = """
import sys, castiron
sys.modules["onnxruntime"] = castiron
from onnxruntime import GraphOptimizationLevel, InferenceSession, SessionOptions, get_available_providers
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
options = SessionOptions()
options.graph_optimization_level = GraphOptimizationLevel.ORT_ENABLE_ALL
try:
    InferenceSession(sys.argv[1], options, get_available_providers()).run(None, {})
except InvalidArgument as error:
    print(error)
"""
    done = subprocess.run([sys.executable, "-c", code, path], capture_output=True, text=True, check=False)
    assert "no value was given for input 'x'" in done.stdout, done.stderr
