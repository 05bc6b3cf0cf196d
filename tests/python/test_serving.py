"""Serving on a local Ray cluster, with Triton's client. It needs the packages of requirements/serve.txt."""

import importlib
import json
import os
import socket
import subprocess
import sys
import threading
import time
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from cli_models import DIGITS, WEIGHTS, lookup
from numpy.testing import assert_array_equal
from onnx_compare import parse
from serving_models import dynamically_quantized, time_major_lstm

ray = pytest.importorskip("ray")
triton = pytest.importorskip("tritonclient.http")


@pytest.fixture(scope="module")
def serve(ci):
    return importlib.import_module("castiron.serve")


@pytest.fixture(scope="module")
def cluster(ci, tmp_path_factory):
    """A cluster that claims one GPU, and talks to nothing but loopback. Gives its address."""
    home = tmp_path_factory.mktemp("home")
    # Without this file Ray asks the clouds' metadata services where it runs, even with usage stats off.
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(home))
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        # Otherwise Ray replaces 127.0.0.1 by the machine's own address. This process has read the variable.
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        patch.setattr("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False)
        context = ray.init(
            address="local", num_cpus=6, num_gpus=1, include_dashboard=False, _node_ip_address="127.0.0.1"
        )
        try:
            assert context.address_info["gcs_address"].startswith("127.0.0.1:")
            yield context.address_info["gcs_address"]
        finally:
            ray.shutdown()


@pytest.fixture(scope="module")
def address(ci, serve, cluster, tmp_path_factory):
    """Two replicas of a GPU plan, which run on the CPU if the cluster's GPU is not there."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    model = lookup(tmp_path_factory.mktemp("model") / "m.onnx")
    engine = ci.compile(model, device="cuda,cpu", targets=["sm_90"], threads=1, effort=0)
    serve.start(engine, "rows", port=port, timeout_s=20, num_replicas=2, max_request_bytes=4096)
    yield f"127.0.0.1:{port}"
    ray.serve.shutdown()


@pytest.fixture
def deploy(serve, address):
    """Serves a second engine in the same cluster, and gives the URL of its model."""

    def run(engine, **options):
        application = serve.application(engine, "m", graceful_shutdown_timeout_s=1, **options)
        ray.serve.run(application, name="second", route_prefix="/second")
        return f"http://{address}/second/v2/models/m"

    yield run
    ray.serve.delete("second")


def ask(url, **arrays):
    """Gives the status, and the answer's first output if it has one. Without arrays it is a GET."""
    inputs = [
        {"name": name, "datatype": "FP32", "shape": array.shape, "data": array.tolist()}
        for name, array in arrays.items()
    ]
    body = json.dumps({"inputs": inputs}).encode() if arrays else None
    try:
        with urllib.request.urlopen(url, body, timeout=60) as response:
            return response.status, json.load(response).get("outputs", [{}])[0].get("data")
    except urllib.error.HTTPError as error:
        with error:
            return error.code, None


def wait_until(condition):
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def infer(address, ids, binary=True):
    request = triton.InferInput("ids", [len(ids)], "INT64").set_data_from_numpy(np.int64(ids), binary)
    with triton.InferenceServerClient(address) as client:
        return client.infer("rows", [request], outputs=[triton.InferRequestedOutput("y", binary)]).as_numpy(
            "y"
        )


def test_health_metadata_and_both_encodings(address):
    with triton.InferenceServerClient(address) as client:
        assert (client.is_server_ready(), client.is_model_ready("rows"), client.is_model_ready("other")) == (
            True,
            True,
            False,
        )
        assert client.get_model_metadata("rows")["outputs"] == [
            {"name": "y", "datatype": "FP32", "shape": [-1, 3]}
        ]
    for binary in (True, False):
        assert_array_equal(infer(address, [3, 0], binary), WEIGHTS[[3, 0]])


@pytest.mark.parametrize(
    ("body", "status", "saying"),
    [
        (b"{", 400, "v2 protocol"),
        (b'{"inputs": []}', 400, "'ids'"),
        (b'{"inputs": [{"name": "ids", "datatype": "INT64", "shape": [2], "data": [1]}]}', 400, "shape"),
        (
            b'{"inputs": [{"name": "ids", "datatype": "INT64", "shape": [1], "data": [1.5]}]}',
            400,
            "cannot hold",
        ),
        (b'{"inputs": [{"name": "ids", "datatype": "INT64", "shape": [1], "data": [null]}]}', 400, "null"),
        (b" " * 5000, 413, "4096"),
    ],
    ids=["syntax", "missing", "shape", "fraction", "null", "size"],
)
def test_bad_requests(address, body, status, saying):
    with pytest.raises(urllib.error.HTTPError) as refused:
        urllib.request.urlopen(f"http://{address}/v2/models/rows/infer", body)
    assert refused.value.code == status
    assert saying in json.load(refused.value)["error"]


def test_replicas_share_the_clusters_gpu(address):
    wait_until(lambda: ray.available_resources().get("GPU") == pytest.approx(0.98))


@pytest.mark.parametrize("make", [dynamically_quantized, time_major_lstm])
def test_clients_cannot_affect_each_others_answers(ci, deploy, tmp_path, make):
    model, shape = make(tmp_path / "m.onnx")
    engine = ci.compile(model, device="cpu", threads=1, effort=0)
    # The wait is so long that a server which batched this model would join these requests.
    url = deploy(engine, batch_wait_s=1) + "/infer"
    random = np.random.default_rng(0)
    requests = [(random.normal(size=shape) * scale).astype(np.float32) for scale in (1, 1000, 1, 1000)]
    with ThreadPoolExecutor(len(requests)) as pool:
        answers = list(pool.map(lambda x: ask(url, x=x), requests))
    assert answers == [(200, engine(x=x)["y"].ravel().tolist()) for x in requests]


def test_a_replica_whose_gpu_is_broken_is_not_ready_and_is_replaced(ci, deploy, dense_model, tmp_path):
    class Breakable:
        """An engine whose device fails in each process that has "broken" in its file."""

        def __init__(self, engine):
            self.engine = engine

        def __reduce__(self):
            return type(self), (self.engine,)

        def __getattr__(self, name):
            return getattr(self.engine, name)

        def check_device(self):
            (file := tmp_path / f"{os.getpid()}.replica").touch()
            if file.read_text() == "broken":
                raise ci.InternalError("the GPU failed")

    url = deploy(Breakable(ci.compile(dense_model, device="cpu", threads=1, effort=0)))
    assert ask(url + "/ready")[0] == 200
    next(tmp_path.glob("*.replica")).write_text("broken")
    assert [ask(each + "/ready")[0] for each in (url, url.replace("models/m", "health"))] == [400, 400]
    wait_until(lambda: len(list(tmp_path.glob("*.replica"))) == 2)
    wait_until(lambda: ask(url + "/ready")[0] == 200)


def test_a_replica_that_one_request_holds_up_is_replaced(ci, deploy, tmp_path):
    text = """(float[1] x) => (float[1] y) <float[1] zero = {0}> {
      start = Less(x, zero)
      y = Loop("", start, x) <body = body (int64 i, bool go, float[1] a) => (bool still, float[1] b) {
        still = Identity(go)
        b = Sin(a)
      }>
    }"""
    onnx.save(parse(text), tmp_path / "m.onnx")
    url = deploy(
        ci.compile(tmp_path / "m.onnx", device="cpu", threads=1), timeout_s=1, health_check_period_s=0.5
    )
    assert ask(url + "/infer", x=np.float32([-1]))[0] != 200
    wait_until(lambda: ask(url + "/infer", x=np.float32([2])) == (200, [2]))


def test_a_replica_is_killed_under_load(address):
    replicas = [
        each for each in ray.util.list_named_actors(all_namespaces=True) if "REPLICA::default" in each["name"]
    ]
    assert len(replicas) == 2
    under_way = threading.Event()

    def request(number):
        if number == 100:
            under_way.set()
        ids = [number % 4] * (1 + number % 3)
        try:
            assert_array_equal(infer(address, ids), WEIGHTS[ids])
        except triton.InferenceServerException:
            return False
        return True

    with ThreadPoolExecutor(8) as pool:
        answered = pool.map(request, range(600))
        assert under_way.wait(120)
        ray.kill(ray.get_actor(**replicas[0]))
        answered = list(answered)
    assert all(answered[-100:])
    assert answered.count(False) <= 16


def test_the_ray_data_example(cluster):
    done = subprocess.run(
        [sys.executable, DIGITS.parents[1] / "ray_data.py"],
        env=os.environ | {"RAY_ADDRESS": cluster},
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )
    assert "357 of 360 are right" in done.stdout, done.stderr
