"""The execution provider inside ONNX Runtime. CASTIRON_DEVICE=cuda runs it on a GPU."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
from conftest import PROGRAM
from numpy.testing import assert_allclose

NAME = "CastironExecutionProvider"
DEVICE = {"cuda": "cuda:0"}.get(os.environ.get("CASTIRON_DEVICE"), "cpu")
X = np.arange(8, dtype=np.float32).reshape(2, 4) - 3

DENSE = """
dense (float[batch, 4] x) => (float[batch, 2] y) <float[4, 2] w = {1, 2, 3, 4, 5, 6, 7, 8}> {
    product = MatMul(x, w)
    y = Relu(product)
}"""
# Castiron has no strings. The last node needs both of its neighbours, so it cannot join the first.
MIXED = """
mixed (float[batch, 4] x) => (float[batch, 4] y, int64[2, n] found) {
    a = Neg(x)
    text = Cast<to = 8>(a)
    b = Cast<to = 1>(text)
    y = Mul(a, b)
    found = NonZero(y)
}"""
LOOP = """
loop (float[batch, 4] x, int64 count) => (float[batch, 4] y) <float two = {2}> {
    y = Loop(count, "", x) <body = body (int64 i, bool go, float[batch, 4] v)
                                => (bool again, float[batch, 4] next) {
        again = Identity(go)
        scaled = Mul(v, two)
        next = Add(scaled, x)
    }>
}"""
LOOKUP = "lookup (float[batch, 4] x, int64[1] row) => (float[1, 4] y) { y = Gather(x, row) }"


def model(text):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 20]> {text}').SerializeToString()


@pytest.fixture(scope="module")
def device(ci):
    onnxruntime.register_execution_provider_library(NAME, ci.onnxruntime_provider())
    offered = [each for each in onnxruntime.get_ep_devices() if each.ep_name == NAME]
    yield next(each for each in offered if each.ep_metadata["device"] == DEVICE)
    onnxruntime.unregister_execution_provider_library(NAME)


@pytest.fixture
def open_session(device, tmp_path):
    def make(source, entries=(), **options):
        settings = onnxruntime.SessionOptions()
        settings.enable_profiling, settings.profile_file_prefix = True, str(tmp_path / "profile")
        for key, value in dict(entries).items():
            settings.add_session_config_entry(key, str(value))
        settings.add_provider_for_devices([device], {"effort": "0", **options})
        return onnxruntime.InferenceSession(source, settings, enable_fallback=False)

    return make


def providers_of_runs(session):
    with open(session.end_profiling()) as file:
        events = [each["args"] for each in json.load(file) if each["name"].endswith("_kernel_time")]
    return [each["provider"] for each in events if not each["op_name"].startswith("Memcpy")]


def assert_as_alone(session, text, feeds):
    expected = onnxruntime.InferenceSession(model(text), providers=["CPUExecutionProvider"]).run(None, feeds)
    for actual, wanted in zip(session.run(None, feeds), expected, strict=True):
        assert_allclose(actual, wanted, rtol=1e-5, strict=True)


@pytest.mark.parametrize(
    ("text", "feeds", "providers"),
    [
        (DENSE, {"x": X}, [NAME]),
        (LOOP, {"x": X, "count": np.array(3)}, [NAME]),
        (MIXED, {"x": X}, [NAME, "CPUExecutionProvider", "CPUExecutionProvider", NAME]),
    ],
)
def test_it_takes_what_it_supports(open_session, text, feeds, providers):
    session = open_session(model(text))
    assert_as_alone(session, text, feeds)
    assert providers_of_runs(session) == providers


def test_threads_share_a_session_with_their_own_shapes(open_session):
    session = open_session(model(DENSE))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda rows: assert_as_alone(session, DENSE, {"x": np.tile(X, (rows, 1))}), range(24)))


def test_a_bad_run_fails_alone(open_session):
    session = open_session(model(LOOKUP))
    with pytest.raises(Exception, match="out of range"):
        session.run(None, {"x": X, "row": np.array([2])})
    assert_as_alone(session, LOOKUP, {"x": X, "row": np.array([1])})


def test_options_are_the_flags_of_build(open_session):
    session = open_session(model(DENSE), shape="x=1x4,2x4,3x4", threads="1")
    with pytest.raises(Exception, match="feed shapes that fit"):
        session.run(None, {"x": np.tile(X, (2, 1))})
    for options, complaint in (
        ({"precison": "fp16"}, "precison"),
        ({"state": "y=x"}, "cannot take the option 'state'"),
    ):
        with pytest.raises(Exception, match=complaint):
            open_session(model(DENSE), **options)


def test_tensors_stay_on_the_device_under_io_binding(open_session):
    session, kind = open_session(model(DENSE)), DEVICE.partition(":")[0]
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", onnxruntime.OrtValue.ortvalue_from_numpy(X, kind, 0))
    binding.bind_output("y", kind)
    session.run_with_iobinding(binding)
    (result,) = binding.get_outputs()
    assert result.device_name() == kind
    assert_allclose(result.numpy(), session.run(None, {"x": X})[0])


@pytest.mark.parametrize("embeds", [0, 1])
def test_a_context_model_starts_without_compiling(open_session, tmp_path, embeds):
    (tmp_path / "mixed.onnx").write_bytes(model(MIXED))
    open_session(tmp_path / "mixed.onnx", {"ep.context_enable": 1, "ep.context_embed_mode": embeds})
    moved = tmp_path / "moved"
    moved.mkdir()
    for file in tmp_path.glob("mixed_ctx*"):
        file.rename(moved / file.name)
    assert len(list(moved.glob("*.plan"))) == (0 if embeds else 2)
    assert [each.op_type for each in onnx.load(moved / "mixed_ctx.onnx").graph.node].count("EPContext") == 2
    # A build would refuse this option.
    session = open_session(
        moved / "mixed_ctx.onnx", **{"force-tactic": "none such", "effort": "3", "precision": "int8"}
    )
    assert_as_alone(session, MIXED, {"x": X})


def test_a_context_model_cannot_name_a_plan_elsewhere(open_session, tmp_path):
    (tmp_path / "dense.onnx").write_bytes(model(DENSE))
    open_session(tmp_path / "dense.onnx", {"ep.context_enable": 1})
    cached = onnx.load(tmp_path / "dense_ctx.onnx")
    (place,) = [each for each in cached.graph.node[0].attribute if each.name == "ep_cache_context"]
    place.s = b"../" + place.s
    (tmp_path / "inner").mkdir()
    onnx.save(cached, tmp_path / "inner/dense_ctx.onnx")
    with pytest.raises(Exception, match="outside the model's folder"):
        open_session(tmp_path / "inner/dense_ctx.onnx")


ON_A_CARD = f"""
import sys, castiron, numpy, onnxruntime
onnxruntime.register_execution_provider_library("{NAME}", castiron.onnxruntime_provider())
providers = [("{NAME}", {{"effort": "0"}})]
session = onnxruntime.InferenceSession(sys.argv[1], providers=providers, enable_fallback=False)
binding = session.io_binding()
for _ in range(5):
    fed = onnxruntime.OrtValue.ortvalue_from_numpy(numpy.ones((2, 4), "f"), "cuda", 0)
    binding.bind_ortvalue_input("x", fed)
    binding.bind_output("y", "cuda")
    session.run_with_iobinding(binding)
print(binding.get_outputs()[0].device_name())
"""


FROM_A_CONTEXT = f"""
import re, sys, castiron, numpy, onnxruntime
onnxruntime.register_execution_provider_library("{NAME}", castiron.onnxruntime_provider())
session = onnxruntime.InferenceSession(sys.argv[1], providers=["{NAME}"], enable_fallback=False)
print(session.run(None, {{"x": numpy.ones((2, 4), "f")}})[0].sum())
print(*set(re.findall(r"/(lib(?:cu|nv)[\\w-]*)", open("/proc/self/maps").read())))
"""


def test_a_context_model_needs_only_the_driver(open_session, tmp_path):
    if DEVICE == "cpu":
        pytest.skip("needs a GPU")
    (tmp_path / "dense.onnx").write_bytes(model(DENSE))
    open_session(tmp_path / "dense.onnx", {"ep.context_enable": 1})
    command = [sys.executable, "-c", FROM_A_CONTEXT, tmp_path / "dense_ctx.onnx"]
    total, *libraries = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert total == "72.0"
    assert [each for each in libraries if not each.startswith("libnvidia-")] == ["libcuda"]


def test_a_card_is_offered_first_and_its_graph_follows_new_addresses(ci, tmp_path):
    if DEVICE != "cpu":
        pytest.skip("it uses the stand-in for the driver")
    (tmp_path / "dense.onnx").write_bytes(model(DENSE))
    environment = os.environ | {"LD_LIBRARY_PATH": str(PROGRAM.parent / "tests/fake_driver")}
    command = [sys.executable, "-c", ON_A_CARD, tmp_path / "dense.onnx"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert done.stdout == "cuda\n", done.stderr
    calls = done.stderr.split()
    assert (calls.count("captured"), calls.count("replayed")) == (1, 4)
    assert "patched" in calls
