"""The Python package. CASTIRON_DEVICE=cuda runs the engines on a GPU."""

import importlib
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from cli_models import WEIGHTS, X, Y, identity, lookup
from numpy.testing import assert_allclose, assert_array_equal
from onnx_compare import parse
from precision_models import DEVICE, WIDTH, perceptron


@pytest.fixture
def engine(ci, dense_model):
    return ci.compile(dense_model, device=DEVICE, shapes={"x": ((1, 4), (2, 4), (64, 4))}, effort=0)


def test_compile_save_load_and_pickle(ci, engine, tmp_path):
    engine.save(tmp_path / "m.plan")
    for each in (engine, ci.load(tmp_path / "m.plan"), pickle.loads(pickle.dumps(engine))):
        assert_array_equal(each(x=X)["y"], Y)
    (port,) = engine.inputs
    assert (port.name, port.dtype, [axis.max for axis in port.axes]) == ("x", "float32", [64, 4])


def test_the_program_is_in_the_package(ci):
    version = subprocess.check_output([sys.executable, "-m", "castiron", "--version"], text=True)
    assert version == f"castiron {ci.__version__}\n"


@pytest.mark.parametrize(
    "x",
    [
        np.asfortranarray(X),
        X[::-1, ::-1].copy()[::-1, ::-1],
        X.astype(">f4"),
        np.frombuffer(X.tobytes(), "f4").reshape(2, 4),
    ],
)
def test_any_strides_and_byte_order(engine, x):
    assert_array_equal(engine(x=x)["y"], Y)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int16", "uint32", "int64", "float16", "float64"])
@pytest.mark.parametrize("shape", [(), (0, 2), (3,)])
def test_types_scalars_and_empty_arrays(ci, tmp_path, dtype, shape):
    x = np.ones(shape, dtype)
    y = ci.compile(identity(tmp_path / "m.onnx", dtype, shape), device=DEVICE)(x=x[()])["y"]
    assert_array_equal(y, x, strict=True)


def test_results_are_the_callers_own(ci, engine):
    first, out = engine(x=X)["y"], np.zeros((2, 3), np.float32)
    assert engine.run({"x": 2 * X}, {"y": out})["y"] is out
    engine(x=3 * X)
    assert_array_equal([first, out], [Y, 2 * Y])
    with pytest.raises(ci.InvalidError, match="'y' is float32 2x3"):
        engine.run({"x": X}, {"y": np.zeros((3, 2), np.float32)})


def test_errors_leave_the_engine_usable(ci, tmp_path):
    engine = ci.compile(lookup(tmp_path / "m.onnx"), device=DEVICE)
    for feeds, saying in [
        ({"ids": np.int64([9])}, "out of range"),
        ({}, "'ids'"),
        ({"ids": X}, "int64"),
        ({"ids": "text"}, "no array"),
    ]:
        with pytest.raises(ci.InvalidError, match=saying):
            engine(**feeds)
        assert_array_equal(engine(ids=np.int64([2]))["y"], WEIGHTS[2:3])


def test_running_out_of_memory_leaves_the_engine_usable(ci, tmp_path):
    text = "(int64[2] shape) => (y) { ones = ConstantOfShape<value = float[1] {1}>(shape) y = Neg(ones) }"
    onnx.save(parse(text), tmp_path / "m.onnx")
    engine = ci.compile(tmp_path / "m.onnx", device=DEVICE)
    for rows in (2, 3):
        with pytest.raises(ci.Error, match="memory"):
            engine(shape=np.int64([1 << 25, 1 << 25]))
        assert_array_equal(engine(shape=np.int64([rows, 2]))["y"], -np.ones((rows, 2)))


def test_wrong_options_are_named(ci, dense_model):
    with pytest.raises(TypeError, match="no option 'precison'"):
        ci.compile(dense_model, precison="fp16")
    with pytest.raises(TypeError, match="'outputs' takes"):
        ci.compile(dense_model, outputs="y")
    with pytest.raises(ci.InvalidError, match="fp8"):
        ci.compile(dense_model, precision="fp8")


def test_threads_share_an_engine(engine):
    batches = [np.tile(X, (1 + i % 7, 1)) * i for i in range(200)]
    with ThreadPoolExecutor(8) as pool:
        for x, result in zip(batches, pool.map(lambda x: engine(x=x), batches), strict=True):
            assert_array_equal(result["y"], np.maximum(x @ WEIGHTS, 0))


def test_the_gil_is_released(ci):
    net = ci.Network()
    x = net.input("x", "float32", [512, 512])
    net.mark_output("y", net.matmul("square", x, x))
    engine, feed, go, ticks = (
        net.build(device="cpu", threads=1),
        np.ones((512, 512), np.float32),
        threading.Event(),
        [],
    )
    other = threading.Thread(target=lambda: ticks.append(go.wait()))
    other.start()
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        go.set()
        assert any(engine(x=feed) and ticks for _ in range(1000))
    finally:
        sys.setswitchinterval(interval)


@pytest.mark.parametrize("budget", [{}, {"max_error": 0.05}])
def test_calibration_from_an_iterator(ci, tmp_path, budget):
    model, random = perceptron(tmp_path / "m.onnx", outlier_in=2), np.random.default_rng(0)
    samples = (random.normal(size=(32, WIDTH)) for _ in range(8))
    x = random.normal(size=(64, WIDTH)).astype(np.float32)
    exact = ci.compile(model, device="cpu")(x=x)["y"]
    rounded = ci.compile(model, device=DEVICE, precision="int8", calibrate=samples, effort=0, **budget)(x=x)[
        "y"
    ]
    assert (np.linalg.norm(rounded - exact) < 0.05 * np.linalg.norm(exact)) == bool(budget)


def test_an_iterators_own_error_comes_through(ci, tmp_path):
    with pytest.raises(ZeroDivisionError):
        ci.compile(perceptron(tmp_path / "m.onnx"), precision="int8", calibrate=(1 / 0 for _ in "a"))


def test_a_network_by_hand(ci):
    net = ci.Network()
    x = net.input("x", "float32", ["batch", 1, 4, 4])
    sums = net.convolution(
        "sum", x, net.constant(np.ones((1, 1, 2, 2), np.float32)), ci.Window(strides=[2, 2])
    )
    net.mark_output("y", net.reshape("flat", net.unary("root", "sqrt", sums), [(x, 0), -1]))
    assert_allclose(net.build(device=DEVICE)(x=np.full((3, 1, 4, 4), 9, np.float32))["y"], np.full((3, 4), 6))
    with pytest.raises(ci.InvalidError, match="relu"):
        net.unary("typo", "rleu", x)


def test_inference_session(ci, dense_model):
    session = ci.InferenceSession(dense_model.read_bytes(), providers=["CPUExecutionProvider"])
    (x,) = session.get_inputs()
    assert (x.name, x.type, x.shape, session.get_providers()) == (
        "x",
        "tensor(float)",
        ["batch", 4],
        ["CPUExecutionProvider"],
    )
    assert_array_equal([session.run(None, {"x": X}), session.run(["y"], {"x": X})], [[Y], [Y]])


def test_onnx_backend(ci, dense_model):
    backend = importlib.import_module("castiron.backend")
    assert backend.supports_device("CPU")
    assert_array_equal(backend.prepare(onnx.load(dense_model), DEVICE.upper()).run([X])[0], Y)
    assert_array_equal(backend.run_node(onnx.helper.make_node("Neg", ["a"], ["b"]), [X])[0], -X)


@pytest.mark.parametrize("name", ["torch", "cupy"])
def test_tensors_of_other_frameworks(engine, name):
    if name == "cupy" and DEVICE == "cpu":
        pytest.skip("CuPy needs a GPU")
    framework = pytest.importorskip(name)
    x = framework.asarray(X.T.copy(), **({"device": DEVICE} if name == "torch" else {})).T
    y = engine(x=x)["y"]
    assert (type(y), y.device, y.tolist()) == (type(x), x.device, Y.tolist())
    assert engine.run({"x": 2 * x}, {"y": y})["y"] is y
    assert y.tolist() == (2 * Y).tolist()


@pytest.mark.skipif(DEVICE == "cpu", reason="streams need a GPU")
def test_work_queued_on_a_side_stream_is_waited_for(engine):
    torch = pytest.importorskip("torch")
    ready, x = torch.asarray(X, device="cuda"), torch.zeros(2, 4, device="cuda")
    engine(x=x)
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)
        assert engine(x=x.copy_(ready))["y"].tolist() == Y.tolist()
