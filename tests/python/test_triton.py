"""The backend in a real Triton server, on loopback. CASTIRON_DEVICE=cuda serves from a GPU."""

import os
import re
import shutil
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest
from conftest import PROGRAM, Program, examples_of
from numpy.testing import assert_allclose

triton = pytest.importorskip("tritonclient.http")

ROOT = Path(__file__).parents[2]
SERVER = Path(os.environ.get("TRITON_SERVER", ROOT / ".cache/triton/pytriton/tritonserver/bin/tritonserver"))
BACKENDS = os.environ.get("TRITON_BACKENDS", PROGRAM.parent / "backends")
DEVICE = os.environ.get("CASTIRON_DEVICE", "cpu")
TABLE = np.arange(8, dtype=np.float32).reshape(4, 2)

LOOKUP = """
lookup (int64[batch, n] ids, float[batch] scale) => (float[batch, n, 2] y, float[batch] twice)
    <float[4, 2] table = {0, 1, 2, 3, 4, 5, 6, 7}, int64[2] axes = {1, 2}> {
    rows = Gather(table, ids)
    factor = Unsqueeze(scale, axes)
    y = Mul(rows, factor)
    twice = Add(scale, scale)
}"""
# Its rows depend on each other.
SHARES = "shares (float[batch, 2] x) => (float[batch, 2] y) { y = Softmax<axis = 0>(x) }"
SLOW_BATCHER = "dynamic_batching { max_queue_delay_microseconds: 20000 }"
MODELS = {
    "lookup": (LOOKUP, f"{SLOW_BATCHER} instance_group {{ count: 2 }}"),
    "shares": (SHARES, ""),
    "forced": (SHARES, f"max_batch_size: 8 {SLOW_BATCHER}"),
    "misnamed": (SHARES, 'input { name: "z" data_type: TYPE_FP32 dims: [-1, 2] }'),
    "mistyped": (SHARES, 'input { name: "x" data_type: TYPE_FP16 dims: [-1, 2] }'),
}


def add_model(repository, name, text, config):
    folder = repository / name
    (folder / "1").mkdir(parents=True)
    source = repository.parent / f"{name}.onnx"
    onnx.save(onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 20]> {text}'), source)
    Program(folder)("build", source, "-o", "1/model.plan", "--device", DEVICE, "--effort=0")
    (folder / "config.pbtxt").write_text(f'backend: "castiron" {config}')


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture(scope="module")
def address(tmp_path_factory, pytestconfig):
    if not SERVER.exists() and not pytestconfig.getoption("--needs-packages"):
        pytest.skip("needs a Triton server: scripts/setup triton")
    folder = tmp_path_factory.mktemp("triton")
    for name, (text, config) in MODELS.items():
        add_model(folder / "models", name, text, config)
    shutil.copy(ROOT / "examples/digits/digits.onnx", folder)
    environment = os.environ | {"PATH": f"{PROGRAM.parent}:{os.environ['PATH']}"}
    subprocess.run(["sh", "-ec", examples_of("triton.md", "sh")[0]], cwd=folder, env=environment, check=True)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    flags = {
        "model-repository": folder / "models",
        "backend-directory": BACKENDS,
        "http-address": "127.0.0.1",
    }
    flags |= {
        "http-port": port,
        "allow-grpc": 0,
        "allow-metrics": 0,
        "exit-on-error": 0,
        "exit-timeout-secs": 3,
    }
    log = folder / "log.txt"
    with (
        log.open("w") as file,
        subprocess.Popen(
            [SERVER, *(f"--{key}={value}" for key, value in flags.items())], stderr=file, stdout=file
        ) as server,
    ):
        try:
            # The server logs that it has started before it listens.
            while "Started HTTPService" not in log.read_text() or not is_listening(port):
                assert server.poll() is None, log.read_text()
                time.sleep(0.1)
            yield f"127.0.0.1:{port}"
        finally:
            server.terminate()
    assert server.returncode == 0, log.read_text()


def infer(address, model, **feeds):
    inputs = [
        triton.InferInput(
            name, array.shape, {"f": "FP32", "i": "INT64"}[array.dtype.kind]
        ).set_data_from_numpy(array)
        for name, array in feeds.items()
    ]
    with triton.InferenceServerClient(address) as client:
        return client.infer(model, inputs)


def runs_and_rows(address, model):
    (found,) = triton.InferenceServerClient(address).get_inference_statistics(model)["model_stats"]
    return found["execution_count"], found["inference_count"]


def test_the_configuration_is_completed_from_the_plan(address):
    client = triton.InferenceServerClient(address)
    lookup, shares = client.get_model_config("lookup"), client.get_model_config("shares")
    assert (lookup["max_batch_size"], shares["max_batch_size"]) == (32, 0)
    assert [
        (each["name"], each["data_type"], each["dims"]) for each in lookup["input"] + shares["output"]
    ] == [
        ("ids", "TYPE_INT64", [-1]),
        ("scale", "TYPE_FP32", [1]),
        ("y", "TYPE_FP32", [-1, 2]),
    ]
    assert "dynamic_batching" in client.get_model_config("digits")


def test_a_configuration_that_the_plan_cannot_serve_is_refused(address):
    reasons = {
        each["name"]: each.get("reason")
        for each in triton.InferenceServerClient(address).get_model_repository_index()
    }
    assert "has the input 'z', but the plan's are 'x'" in reasons["misnamed"]
    assert re.search("'x' as TYPE_FP16 .* but the plan as TYPE_FP32", reasons["mistyped"])


def test_eight_clients_are_batched_and_a_bad_request_fails_alone(address):
    def ask(client):
        random = np.random.default_rng(client)
        for _ in range(15):
            rows = random.integers(1, 4)
            ids, scale = random.integers(0, 4, (rows, 3)), random.random((rows, 1), np.float32)
            if client == 0:
                with pytest.raises(triton.InferenceServerException, match="out of range"):
                    infer(address, "lookup", ids=ids + 4, scale=scale)
                continue
            answer = infer(address, "lookup", ids=ids, scale=scale)
            assert_allclose(answer.as_numpy("y"), TABLE[ids] * scale[..., None], strict=True)
            assert_allclose(answer.as_numpy("twice"), scale * 2, strict=True)

    for clients in (range(8), range(1, 9)):
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(ask, clients))
    assert runs_and_rows(address, "lookup")[0] < 15 * 15


def test_rows_that_depend_on_each_other_are_never_joined(address):
    def ask(client):
        x = np.full((2, 2), client, np.float32)
        assert_allclose(infer(address, "forced", x=x).as_numpy("y"), np.full((2, 2), 0.5))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(ask, range(16)))
    assert runs_and_rows(address, "forced") == (16, 32)


def test_the_page_s_client_works(address):
    (code,) = examples_of("triton.md", "python")
    done = subprocess.run(
        [sys.executable, "-c", code.replace("localhost:8000", address)],
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.stdout == "(2, 10)\n", done.stderr
