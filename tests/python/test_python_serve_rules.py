"""What the server batches, takes and asks of Ray. These need the ray package, but no cluster."""

import importlib
import json
import types

import numpy as np
import onnx
import pytest
from cli_models import DIGITS, WEIGHTS, lookup
from numpy.testing import assert_array_equal
from onnx_compare import parse
from serving_models import dynamically_quantized, time_major_lstm
from test_state import SUMMING

ray = pytest.importorskip("ray")


@pytest.fixture(scope="module")
def serve(ci):
    return importlib.import_module("castiron.serve")


def record_sizes(engine):
    """Gives a list that gets the number of rows in each run."""
    sizes, run = [], engine.run
    engine.run = lambda inputs: sizes.append(len(next(iter(inputs.values())))) or run(inputs)
    return sizes


def test_requests_are_batched_and_a_bad_one_fails_alone(ci, serve, tmp_path):
    engine = ci.compile(lookup(tmp_path / "m.onnx"), device="cpu")
    sizes = record_sizes(engine)
    requests = [{"ids": np.int64(ids)} for ids in ([0], [1, 2], [3], [9], [2])]
    answers = serve.batching.run_all(engine, requests, 4)
    assert sizes == [4, 2, 1, 1]
    assert isinstance(answers.pop(3), ci.InvalidError)
    assert_array_equal(np.concatenate([each["y"] for each in answers]), WEIGHTS[[0, 1, 2, 3, 2]])


def test_state_is_served_only_to_independent_requests(ci, serve):
    engine = ci.compile(parse(SUMMING), device="cpu", states={"TotalN": "Total"})
    with pytest.raises(ci.InvalidError, match=r"keeps state.*independent_requests"):
        serve.application(engine)
    assert serve.application(engine, independent_requests=True) is not None
    requests = [{"x": np.float32([[1, 2]])}] * 3
    answers = serve.batching.run_all(engine, requests, serve.batching.most_rows(engine, 8))
    assert [each["y"].tolist() for each in answers] == [[[-1, -2]]] * 3


def test_a_batch_keeps_to_the_plans_range(ci, serve, tmp_path):
    engine = ci.compile(lookup(tmp_path / "m.onnx"), device="cpu", shapes={"ids": ([2], [2], [4])})
    sizes = record_sizes(engine)
    requests = [{"ids": np.int64(ids)} for ids in ([0], [1, 2], [3, 3], [2, 0])]
    answers = serve.batching.run_all(engine, requests, serve.batching.most_rows(engine, None))
    assert sizes == [1, 4, 2]
    assert isinstance(answers[0], ci.InvalidError)


@pytest.mark.parametrize("make", [dynamically_quantized, time_major_lstm])
def test_rows_that_affect_each_other_are_batched_only_on_request(ci, serve, tmp_path, make):
    model, shape = make(tmp_path / "m.onnx")
    engine = ci.compile(model, device="cpu", effort=0)
    assert [serve.batching.most_rows(engine, asked) for asked in (None, 8)] == [1, 8]
    requests = [{"x": np.random.default_rng(0).normal(size=shape).astype("f4") * scale} for scale in (99, 1)]
    alone, together = (serve.batching.run_all(engine, requests, limit)[1]["y"] for limit in (1, 8))
    assert np.abs(alone - together).max() > 0.01


@pytest.mark.parametrize("options", [{}, {"precision": "int8", "calibrate": [np.ones((1, 1, 8, 8))]}])
def test_a_cnn_is_batched_by_default(ci, serve, tmp_path, options):
    ci.compile(DIGITS, device="cpu", effort=0, **options).save(tmp_path / "m.plan")
    engine = ci.load(tmp_path / "m.plan")
    assert [serve.batching.most_rows(engine, asked) for asked in (None, 1, 64)] == [32, 1, 64]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("batch_first", [True, False])
def test_pytorchs_transformers_and_lstms_are_proved_if_batch_first(ci, tmp_path, batch_first):
    torch = pytest.importorskip("torch")
    for layer in (
        torch.nn.TransformerEncoderLayer(16, 2, 32, batch_first=batch_first),
        torch.nn.LSTM(16, 8, bidirectional=True, batch_first=batch_first),
    ):
        torch.onnx.export(
            torch.nn.Sequential(layer).eval(),
            (torch.ones(3, 5, 16),),
            tmp_path / "m.onnx",
            input_names=["x"],
            output_names=["y"],
            dynamic_axes={"x": {0: "n"}},
            dynamo=False,
        )
        engine = ci.compile(tmp_path / "m.onnx", device="cpu", effort=0, outputs=["y"])
        assert engine.rows_are_independent == batch_first


def read(serve, dtype, shape, data=None, binary=b"", **parameters):
    """Reads a request for a model that takes one tensor. `data` is JSON text."""
    port = types.SimpleNamespace(name="x", dtype=dtype)
    entry = {
        "name": "x",
        "datatype": serve.protocol.datatype_of(dtype),
        "shape": shape,
        "parameters": parameters,
    }
    text = json.dumps(entry) if data is None else f'{json.dumps(entry)[:-1]}, "data": {data}}}'
    header = f'{{"inputs": [{text}]}}'.encode()
    return serve.protocol.read_request(header + binary, str(len(header)), [port], []).inputs["x"]


@pytest.mark.parametrize(
    ("dtype", "data", "expected"),
    [
        ("float32", "[1, 0.1, -Infinity, NaN]", [1, 0.1, -np.inf, np.nan]),
        ("float16", "[[65504, 1e-30], [0, -1]]", [[65504, 0], [0, -1]]),
        ("uint64", "[18446744073709551615, 0]", [2**64 - 1, 0]),
        ("int64", "[9007199254740993]", [2**53 + 1]),
        ("bool", "[true, false]", [True, False]),
        ("int8", "[-128]", -128),
        ("int8", "[[], []]", [[], []]),
    ],
)
def test_json_values_arrive_as_written(serve, dtype, data, expected):
    expected = np.array(expected, dtype)
    assert_array_equal(read(serve, dtype, expected.shape, data), expected, strict=True)


@pytest.mark.parametrize(
    ("dtype", "shape", "data", "saying"),
    [
        ("float32", [2], "[1, null]", "null, which FP32 cannot hold"),
        ("float32", [], "null", "null"),
        ("float32", [1], '["1.5"]', '"1.5", which FP32'),
        ("float32", [1], "[true]", "true, which FP32"),
        ("float32", [1], "[1e39]", "numbers within"),
        ("float64", [1], "[1e999]", "numbers within"),
        ("float16", [1], "[70000]", "70000, which FP16"),
        ("int32", [1], "[2.0]", "2.0, which INT32"),
        ("int32", [1], "[NaN]", "NaN, which INT32"),
        ("int32", [1], "[false]", "false, which INT32"),
        ("int32", [1], "[2147483648]", "from -2147483648 to 2147483647"),
        ("uint8", [2], "[3, -1]", "-1, which UINT8"),
        ("bool", [1], "[2]", "give true or false"),
        ("bool", [1], '["false"]', "give true or false"),
        ("int32", [2, 2], "[[1, 2, 3], [4]]", "nested lists"),
        ("int32", [3, 2], "[[1, 2, 3], [4, 5, 6]]", "nested lists"),
        ("int32", [2], "[1, [2]]", r"\[2\], which INT32"),
        ("int32", [-1], "[1]", "whole numbers"),
        ("int32", [True], "[1]", "whole numbers"),
        ("bfloat16", [1], "[1]", "BF16"),
    ],
)
def test_json_values_are_never_changed_to_fit(ci, serve, dtype, shape, data, saying):
    with pytest.raises(ci.InvalidError, match=f"'x' .*{saying}"):
        read(serve, dtype, shape, data)


@pytest.mark.parametrize(
    ("arguments", "saying"),
    [
        ({"binary": b"\1\0\0", "binary_data_size": -1}, "takes 2"),
        ({"binary": b"\1", "binary_data_size": 2}, "ends 1 bytes before"),
        ({"binary": b"\1\0\0", "binary_data_size": 2}, "belong to no input"),
        ({"binary": b"\1\2", "binary_data_size": 2}, "BOOL cannot hold"),
        ({"binary": b"\1\0", "binary_data_size": 2, "data": "[true, true]"}, "both"),
        ({"data": "[true, true]", "shared_memory_region": "r"}, "this server lacks"),
    ],
)
def test_binary_data_must_be_exactly_what_is_stated(ci, serve, arguments, saying):
    with pytest.raises(ci.InvalidError, match=saying):
        read(serve, "bool", [2], **arguments)


@pytest.fixture
def ask_ray(ci, serve, tmp_path, monkeypatch):
    """Gives the replicas' device and their share of a GPU, in a cluster that has `gpus`."""
    onnx.save(parse("(float[2] x) => (y) { y = Neg(x) }"), tmp_path / "m.onnx")

    def ask(device, gpus, **deployment):
        monkeypatch.setattr(ray, "is_initialized", lambda: True)
        monkeypatch.setattr(ray, "cluster_resources", lambda: {"GPU": gpus} if gpus else {})
        engine = ci.compile(tmp_path / "m.onnx", device=device, targets=[] if device == "cpu" else ["sm_90"])
        engine, options = serve.gpus.with_gpus(engine, deployment)
        return engine._placement.device, options["ray_actor_options"]["num_gpus"]

    return ask


@pytest.mark.parametrize(("gpus", "replicas"), [(1, 1), (1, 3), (1, 500), (4, 1), (4, 4), (4, 6), (2, 9)])
def test_replicas_fit_the_gpus_and_spread_over_them(ask_ray, gpus, replicas):
    for options in ({"num_replicas": replicas}, {"autoscaling_config": {"max_replicas": replicas}}):
        _, share = ask_ray("cuda", gpus, **options)
        fit_on_one = 10_000 // round(share * 10_000)
        assert fit_on_one * gpus >= replicas
        assert min(gpus, replicas) == 1 or fit_on_one == -(-replicas // gpus)


def test_a_gpu_is_asked_for_only_if_it_would_be_used_and_can_be_had(ci, ask_ray):
    assert ask_ray("cpu", 1) == ("cpu", 0)
    assert ask_ray("cuda", 1, ray_actor_options={"num_gpus": 1}) == ("cuda", 1)
    with pytest.warns(ci.NoGpuWarning, match="Ray has no GPU"):
        assert ask_ray("cuda,cpu", 0) == ("auto", 0)
    with pytest.raises(ci.InvalidError, match="the Ray cluster has none"):
        ask_ray("cuda", 0)
    with pytest.warns(ci.CastironWarning, match="CUDA_VISIBLE_DEVICES=1"):
        assert ask_ray("cuda:1,cpu", 2) == ("cuda,cpu", 0.01)
