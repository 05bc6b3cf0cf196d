"""bench: what it counts and reports, never how fast."""

import json

import numpy as np
import pytest
from cli_models import DIGITS, feed, lookup, save_model
from onnx import TensorProto, helper

QUICK = ("--duration", "0.01", "--warm-up", "0")


def test_bench_reports_json_for_the_shape_tuned_for(castiron, dense_plan):
    report = json.loads(castiron("bench", dense_plan, "--json", "--threads", "1", *QUICK).stdout)
    assert (report["device"], report["inputs"]) == ("cpu", {"x": [2, 4]})
    assert report["iterations"] >= 3
    times = [report["compute_ms"][key] for key in ("min", "median", "p90", "p95", "p99", "max")]
    assert times == sorted(times)
    assert times[0] > 0


def test_start_is_timed_for_plans_alone(castiron, dense_plan, dense_model):
    assert json.loads(castiron("bench", dense_plan, "--json", "--start", *QUICK).stdout)["start_ms"] > 0
    castiron.refuses("bench", dense_model, "--start", saying=["dense.onnx", "build it first"])


def test_unknown_tactic_libraries_are_refused(castiron, dense_model):
    castiron.refuses("bench", dense_model, "--tactics", "cudnn,mkl", saying=["'mkl'", "cublaslt"])


def test_bench_uses_its_feeds(castiron, dense_plan, tmp_path):
    done = castiron("bench", dense_plan, *feed(tmp_path / "x.npy", np.ones((5, 4), np.float32)), *QUICK)
    assert "x: 5x4" in done.stdout
    assert "ms (median of" in done.stdout


def test_bench_generates_valid_indices(castiron, tmp_path):
    done = castiron("bench", lookup(tmp_path / "m.onnx"), "--shape", "ids=1000", "--json", *QUICK)
    assert json.loads(done.stdout)["inputs"] == {"ids": [1000]}


def test_bench_on_a_gpu(castiron, dense_model):
    built = castiron("build", dense_model, "-o", "m.plan", "--device", "cuda", "--no-fallback", status=None)
    if built.returncode == 1 and "--device cpu" in built.stderr:
        pytest.skip("no usable GPU")
    report = json.loads(
        castiron("bench", "m.plan", "--json", "--profile", "--streams", 2, "--transfers", *QUICK).stdout
    )
    assert report["device"].startswith("NVIDIA")
    assert report["compute_ms"]["min"] > 0
    assert [(load["streams"], load["transfers"]) for load in report["loads"]] == [(2, False), (2, True)]
    assert report["loads"][1]["upload_ms"]["min"] > 0
    assert all(kernel["ms"] > kernel["roofline_ms"] > 0 for kernel in report["profile"]["kernels"])


def profile(castiron, *words):
    return json.loads(castiron("bench", *words, "--device", "cpu", "--profile", "--json", *QUICK).stdout)[
        "profile"
    ]


def test_several_streams(castiron, dense_plan):
    done = castiron("bench", dense_plan, "--streams", 3, "--transfers", "--json", *QUICK)
    (load,) = json.loads(done.stdout)["loads"]
    assert (load["streams"], load["transfers"]) == (3, False)
    assert load["iterations"] >= 9
    assert load["latency_ms"] == load["compute_ms"]
    assert "no transfers" in done.stderr


def test_a_profile_counts_the_work_of_the_shapes_that_ran(castiron, dense_plan, tmp_path):
    report = profile(castiron, dense_plan, *feed(tmp_path / "x.npy", np.ones((5, 4), np.float32)))
    (kernel,) = report["kernels"]
    assert set(kernel["sources"]) == {"layer/matmul", "layer/relu"}
    assert (kernel["operations"], kernel["bytes"]) == (2 * 5 * 4 * 3, 4 * (5 * 4 + 4 * 3 + 5 * 3))
    assert kernel["size"] == "m=5 n=3 k=4"
    peaks = report["peaks"]["cpu"]
    seconds = max(120 / peaks["operations_per_second"]["fp32"], 188 / peaks["bytes_per_second"])
    assert report["roofline_ms"] == kernel["roofline_ms"] == pytest.approx(1000 * seconds)


def test_a_lookup_counts_only_the_rows_that_it_reads(castiron, tmp_path):
    (kernel,) = profile(castiron, lookup(tmp_path / "m.onnx"), "--shape", "ids=2")["kernels"]
    assert kernel["bytes"] == 2 * 8 + 2 * (2 * 3 * 4)


def test_a_profile_sums_the_rounds_of_a_loop(castiron, tmp_path):
    info = helper.make_tensor_value_info
    ends = [info("go", TensorProto.BOOL, []), info("h", TensorProto.FLOAT, [8, 8])]
    nodes = [helper.make_node("MatMul", ["h", "h"], ["next"], name="square")]
    results = [ends[0], info("next", TensorProto.FLOAT, [8, 8])]
    body = helper.make_graph(nodes, "body", [info("i", TensorProto.INT64, []), *ends], results)
    loop = helper.make_node("Loop", ["n", "", "x"], ["y"], body=body)
    kind = (TensorProto.FLOAT, [8, 8])
    model = save_model(tmp_path / "m.onnx", [loop], {"x": kind}, {"y": kind}, {"n": np.array(100)})
    products = [kernel for kernel in profile(castiron, model)["kernels"] if kernel["kind"] == "matmul"]
    assert sum(kernel["calls"] for kernel in products) == 100
    assert sum(kernel["operations"] for kernel in products) == 100 * 2 * 8**3


def test_the_profile_as_text(castiron):
    text = castiron("bench", DIGITS, "--device", "cpu", "--profile", *QUICK).stdout
    assert "/3/Conv" in text
    assert "roofline" in text
