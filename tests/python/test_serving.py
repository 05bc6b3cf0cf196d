"""Serving on a local Ray cluster, with Triton's client. It needs the packages of requirements/serve.txt."""

import importlib
import json
import socket
import subprocess
import sys
import threading
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from cli_models import DIGITS, WEIGHTS, lookup
from numpy.testing import assert_array_equal

ray = pytest.importorskip("ray")
triton = pytest.importorskip("tritonclient.http")


@pytest.fixture(scope="module")
def address(ci, tmp_path_factory):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    engine = ci.compile(lookup(tmp_path_factory.mktemp("model") / "m.onnx"), device="cpu", threads=1)
    ray.init(address="local", num_cpus=4, include_dashboard=False, _node_ip_address="127.0.0.1")
    importlib.import_module("castiron.serve").start(
        engine,
        "rows",
        port=port,
        timeout_s=20,
        num_replicas=2,
        max_request_bytes=4096,
        health_check_period_s=1,
    )
    yield f"127.0.0.1:{port}"
    ray.serve.shutdown()
    ray.shutdown()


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
        (b" " * 5000, 413, "4096"),
    ],
    ids=["syntax", "missing", "shape", "fraction", "size"],
)
def test_bad_requests(address, body, status, saying):
    with pytest.raises(urllib.error.HTTPError) as refused:
        urllib.request.urlopen(f"http://{address}/v2/models/rows/infer", body)
    assert refused.value.code == status
    assert saying in json.load(refused.value)["error"]


def test_requests_are_batched_and_a_bad_one_fails_alone(ci, tmp_path):
    engine, sizes = ci.compile(lookup(tmp_path / "m.onnx"), device="cpu"), []
    run = engine.run
    engine.run = lambda inputs: sizes.append(len(inputs["ids"])) or run(inputs)
    requests = [{"ids": np.int64(ids)} for ids in ([0], [1, 2], [3], [9], [2])]
    answers = importlib.import_module("castiron.serve.batching").run_all(engine, requests, 4)
    assert sizes == [4, 2, 1, 1]
    assert isinstance(answers.pop(3), ci.InvalidError)
    assert_array_equal(np.concatenate([each["y"] for each in answers]), WEIGHTS[[0, 1, 2, 3, 2]])


def test_a_replica_is_killed_under_load(address):
    replicas = [each for each in ray.util.list_named_actors(all_namespaces=True) if "REPLICA" in each["name"]]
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


def test_the_ray_data_example(ci):
    done = subprocess.run(
        [sys.executable, DIGITS.parents[1] / "ray_data.py"],
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )
    assert "357 of 360 are right" in done.stdout, done.stderr
