"""The Python package. CASTIRON_DEVICE=cuda runs the engines on a GPU."""

import importlib
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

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
        np.frombuffer(b"odd" + X.tobytes(), "f4", offset=3).reshape(2, 4),
        memoryview(X),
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


def compile_text(ci, folder, text, **options):
    onnx.save(parse(text), folder / "m.onnx")
    return ci.compile(folder / "m.onnx", device=DEVICE, effort=0, **options)


THREE_OUTPUTS = """(float[n, n] x) => (flipped, twice, places) {
  flipped = Transpose(x)
  twice = Concat<axis = 0>(x, x)
  places = NonZero(x)
}"""


@pytest.mark.parametrize("with_places", [False, True])
@pytest.mark.parametrize("order", ["C", "F"])
def test_out_may_overlap_an_input(ci, tmp_path, order, with_places):
    engine, memory = compile_text(ci, tmp_path, THREE_OUTPUTS), np.arange(1, 3 * 4096 + 1, dtype=np.float32)
    x = memory[2048:6144].reshape(64, 64, order=order)
    expected = {"flipped": x.T.copy(), "twice": np.vstack([x, x]), "places": np.array(x.nonzero())}
    out = {"flipped": memory[:4096].reshape(64, 64), "twice": memory[4096:].reshape(128, 64)}
    out |= {"places": np.zeros((2, 4096), np.int64)} if with_places else {}
    for name, result in engine.run({"x": x}, out).items():
        assert result is out.get(name, result)
        assert_array_equal(result, expected[name])


@pytest.mark.parametrize(
    ("name", "make", "saying"),
    [
        ("twice", lambda _: np.zeros((2, 4), "f4"), "'twice' is float32 4x2, but its buffer is float32 2x4"),
        ("twice", lambda _: np.zeros((5, 2), "f4"), "its buffer is float32 5x2"),
        ("twice", lambda _: np.zeros((4, 2), "i4"), "its buffer is int32 4x2"),
        ("places", lambda _: np.zeros((2, 4), "i8"), "'places' is int64 2x3, but its buffer is int64 2x4"),
        ("twice", lambda memory: memory[1:], "'flipped' and 'twice' overlap"),
        ("twice", lambda _: np.zeros((4, 2), "f4", order="F"), "not a dense array"),
        ("twice", lambda _: np.zeros((4, 2), ">f4"), "not a dense array"),
        ("twice", lambda _: np.frombuffer(bytes(32), "f4").reshape(4, 2), "that can be written"),
        ("thrice", lambda _: np.zeros((4, 2), "f4"), "no output 'thrice'"),
    ],
)
def test_a_wrong_out_is_refused_before_any_is_written(ci, tmp_path, name, make, saying):
    memory = np.zeros((5, 2), np.float32)
    out = {"flipped": memory[:2], name: make(memory)}
    with pytest.raises(ci.InvalidError, match=saying):
        compile_text(ci, tmp_path, THREE_OUTPUTS).run({"x": np.float32([[1, 2], [0, 4]])}, out)
    assert not any(each.any() for each in out.values())


def test_a_seed_repeats_the_sequence_of_random_numbers(ci, tmp_path):
    def draws(engine):
        return [engine(x=X)["y"].tobytes() for _ in range(3)]

    engine = compile_text(ci, tmp_path, "(float[2, 4] x) => (y) { y = RandomNormalLike(x) }", seed=5)
    engine.save(plan := tmp_path / "m.plan")
    first = draws(engine)
    assert draws(pickle.loads(pickle.dumps(engine))) == draws(ci.load(plan, seed=5)) == first
    assert len({*first, *draws(ci.load(plan, seed=6)), *draws(ci.load(plan)), *draws(ci.load(plan))}) == 12
    for seed in (-1, 1 << 64, 0.5):
        with pytest.raises(ci.InvalidError, match="the seed is"):
            ci.load(plan, seed=seed)


def test_a_plan_is_mapped_only_on_request(ci, engine, tmp_path):
    engine.save(plan := tmp_path / "m.plan")
    for is_mapped in (False, True):
        loaded = ci.load(plan, map=is_mapped)
        assert (str(plan) in Path("/proc/self/maps").read_text()) == is_mapped
        assert_array_equal(loaded(x=X)["y"], Y)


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
    engine = compile_text(ci, tmp_path, text)
    for rows in (2, 3):
        with pytest.raises(ci.Error, match="memory"):
            engine(shape=np.int64([1 << 25, 1 << 25]))
        assert_array_equal(engine(shape=np.int64([rows, 2]))["y"], -np.ones((rows, 2)))


def test_wrong_options_are_named(ci, dense_model):
    with pytest.raises(TypeError, match="no option 'precison'"):
        ci.compile(dense_model, precison="fp16")
    with pytest.raises(TypeError, match="'outputs' takes"):
        ci.compile(dense_model, outputs="y")
    with pytest.raises(ci.InvalidError, match="fp4"):
        ci.compile(dense_model, precision="fp4")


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


@pytest.mark.parametrize("budget", [{}, {"max_error": 0.05}])
def test_an_iterator_may_refill_one_buffer(ci, tmp_path, budget):
    model = perceptron(tmp_path / "m.onnx")
    batches = np.random.default_rng(0).normal(size=(8, 16, WIDTH)).astype(np.float32)
    batches[-1] /= 100

    def refilled():
        buffer = np.empty_like(batches[0])
        for buffer[:] in batches:
            yield {"x": buffer}

    plain, reused = (
        ci.compile(model, device=DEVICE, precision="int8", calibrate=samples, effort=0, **budget)(
            x=batches[0]
        )
        for samples in (batches, refilled())
    )
    assert_array_equal(reused["y"], plain["y"])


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
    assert_allclose(
        net.build(device=DEVICE, seed=1)(x=np.full((3, 1, 4, 4), 9, np.float32))["y"], np.full((3, 4), 6)
    )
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
