"""Where the Python package takes tensors to be, and which GPU it asks for. None of it needs a GPU."""

import ctypes
import importlib
import pickle
import sys
import types
from unittest import mock

import numpy as np
import onnx
import pytest
from cli_models import X, Y
from numpy.testing import assert_array_equal
from onnx_compare import parse

CUDA, PINNED, MANAGED = 2, 3, 13


class Elsewhere:
    """An array whose DLPack capsule says that it is on another device."""

    def __init__(self, array, device_type, ordinal=0):
        self.array, self.place, self.streams = array, (device_type, ordinal), []

    def __dlpack_device__(self):
        return self.place

    def __dlpack__(self, stream=None):
        self.streams.append(stream)
        capsule = self.array.__dlpack__()
        signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        tensor = signature(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
        # A DLTensor starts with the address of its data, and then its device.
        (ctypes.c_int32 * 2).from_address(tensor + ctypes.sizeof(ctypes.c_void_p))[:] = self.place
        return capsule


@pytest.fixture
def engine(ci, dense_model):
    return ci.compile(dense_model, device="cpu", effort=0)


def test_pinned_memory_is_the_hosts(engine):
    x, y = Elsewhere(X, PINNED), Elsewhere(np.zeros_like(Y), PINNED)
    engine.run({"x": x}, {"y": y})
    assert_array_equal(y.array, Y)
    assert x.streams == y.streams == [None]


@pytest.mark.parametrize(
    ("place", "saying", "stream"),
    [
        ((CUDA, 1), "is on cuda:1, but the engine runs on the CPU", 1),
        ((MANAGED, 0), "is in CUDA managed memory, but the engine runs on the CPU", 1),
        ((8, 0), "is in Metal memory", None),
        ((10, 0), "is in ROCm memory", None),
        ((99, 0), "DLPack device type 99", None),
    ],
)
def test_other_memory_is_never_read_as_the_hosts(ci, engine, place, saying, stream):
    for x in (Elsewhere(X, *place), Elsewhere(np.asfortranarray(X), *place)):
        with pytest.raises(ci.InvalidError, match=f"'x' .*({saying}|dense tensor)"):
            engine(x=x)
        assert x.streams == [stream]
    with pytest.raises(ci.InvalidError, match=f"'y' .*{saying}"):
        engine.run({"x": X}, {"y": Elsewhere(np.zeros_like(Y), *place)})
    with pytest.raises(ci.InvalidError, match=r"on a GPU|cannot use"):
        ci.Network().constant(Elsewhere(X, *place))


def test_a_bare_capsule_of_gpu_memory_cannot_be_waited_for(ci, engine):
    assert_array_equal(engine(x=X.__dlpack__())["y"], Y)
    with pytest.raises(ci.InvalidError, match="does not tell when the work on it is done"):
        engine(x=Elsewhere(X, MANAGED).__dlpack__())


def test_a_tensor_is_exported_while_its_own_gpu_is_current(ci, engine, monkeypatch):
    x = Elsewhere(X, CUDA, 1)
    x.device = mock.MagicMock()
    x.device.__enter__.side_effect = lambda: x.streams.append("enter")
    x.device.__exit__.side_effect = lambda *error: x.streams.append("exit")
    monkeypatch.setitem(sys.modules, "cupy", types.SimpleNamespace(ndarray=Elsewhere))
    with pytest.raises(ci.InvalidError, match="on cuda:1"):
        engine(x=x)
    assert x.streams == ["enter", 1, "exit"]


@pytest.fixture
def asked(ci, monkeypatch):
    """The devices that reach the compiler and the runtime, on a machine that seems to have every GPU."""
    native, devices = importlib.import_module("castiron._module._native"), []

    def on_the_cpu(options, stage):
        def set_option(self, key, value):
            if key == "device":
                devices.append((stage, value.decode()))
            options.set(self, key, b"cpu" if key == "device" else value)

        return type("OnTheCpu", (options,), {"set": set_option})

    monkeypatch.setattr(native, "CompileOptions", on_the_cpu(native.CompileOptions, "build"))
    monkeypatch.setattr(native, "OpenOptions", on_the_cpu(native.OpenOptions, "run"))
    monkeypatch.setattr(native, "why_no_gpu", lambda ordinal: "")
    return devices


@pytest.mark.parametrize("device", ["cuda:1", "cuda:1,cpu"])
def test_an_engine_and_its_pickle_run_on_the_gpu_that_was_named(ci, asked, dense_model, tmp_path, device):
    engine = ci.compile(dense_model, device=device, effort=0)
    engine.save(tmp_path / "m.plan")
    for each in (engine, pickle.loads(pickle.dumps(engine)), ci.load(tmp_path / "m.plan", device)):
        assert_array_equal(each(x=X)["y"], Y)
    assert asked == [("build", device)] + 3 * [("run", "cuda:1")]


def test_so_do_the_parts_of_a_fallback_engine(ci, asked, tmp_path):
    model = parse("(float[2] x) => (float[2] y) { a = com.microsoft.SampleOp(x) y = Neg(a) }")
    model.opset_import.add(domain="com.microsoft", version=1)
    onnx.save(model, tmp_path / "m.onnx")
    engine = ci.compile(tmp_path / "m.onnx", device="cuda:1,cpu", fallback="onnxruntime")
    asked.clear()
    assert_array_equal(pickle.loads(pickle.dumps(engine))(x=np.float32([-3, 3]))["y"], [3, -3])
    assert asked == [("build", "cuda:1,cpu"), ("run", "cuda:1")]


@pytest.mark.parametrize(
    ("arguments", "device"),
    [
        ([[("CUDAExecutionProvider", {"device_id": 1}), "CPUExecutionProvider"]], "cuda:1"),
        ([["TensorrtExecutionProvider", "CPUExecutionProvider"], [{"device_id": "2"}, {}]], "cuda:2"),
        ([["CUDAExecutionProvider"]], "auto"),
        ([["CPUExecutionProvider"]], "cpu"),
    ],
)
def test_a_sessions_device_id(ci, asked, dense_model, arguments, device):
    assert_array_equal(ci.InferenceSession(dense_model, None, *arguments).run(None, {"x": X})[0], Y)
    assert asked == [("build", device), ("run", device)]


def test_a_gpu_that_is_not_there_is_never_replaced_by_another(ci, dense_model):
    with pytest.raises(ci.InvalidError, match="cannot build for a GPU"):
        ci.compile(dense_model, device="cuda:99")
    with pytest.warns(ci.NoGpuWarning, match="not on cuda:99"):
        engine = ci.compile(dense_model, device="cuda:99,cpu", targets=["sm_90"], effort=0)
        assert engine.device == "cpu"
    assert_array_equal(engine(x=X)["y"], Y)
    providers = [("CUDAExecutionProvider", {"device_id": 99})]
    assert ci.InferenceSession(dense_model, providers=providers).get_providers() == ["CPUExecutionProvider"]
