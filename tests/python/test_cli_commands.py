"""build, run and inspect, used rightly."""

import contextlib
import json
import os
import pty
import re

import numpy as np
import pytest
from cli_models import DIGITS, WEIGHTS, X, Y, dense, feed, identity


def test_a_plan_runs_without_its_model(castiron, dense_model, dense_plan, tmp_path):
    dense_model.unlink()
    for rows in (1, 2):
        done = castiron("run", dense_plan, *feed(tmp_path / "x.npy", X[:rows]), "--fetch", "y=y.npy")
        np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), Y[:rows], strict=True)
        assert done.stdout == ""


def test_run_takes_a_model_and_summarises_its_outputs(castiron, dense_model, tmp_path):
    done = castiron("run", *feed(tmp_path / "x.npy", X), dense_model)
    assert done.stdout == "y: float32 2x3\n  [10, 20, 30, 0, 0, 0]\n"


def test_the_summary_of_a_long_output_has_its_range_and_counts_nans(castiron, tmp_path):
    values = np.array([1, np.nan, 9, -2, 0, 0, 0, 0, 1, 0], np.float32)
    done = castiron("run", identity(tmp_path / "m.onnx", np.float32, [10]), *feed(tmp_path / "x.npy", values))
    assert done.stdout.splitlines() == [
        "y: float32 10, min -2, mean 1, max 9 at 2, 1 NaN",
        "  [1, nan, 9, -2, 0, 0, 0, 0, ...]",
    ]


def test_the_graph_can_be_cut(castiron, dense_model, tmp_path):
    castiron(
        "run", dense_model, "--output", "product", *feed(tmp_path / "x.npy", X), "--fetch", "product=p.npy"
    )
    np.testing.assert_array_equal(np.load(tmp_path / "p.npy"), X @ WEIGHTS)
    castiron("run", dense_model, "--input", "product", "--feed", "product=p.npy", "--fetch", "y=y.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), Y)


@pytest.mark.parametrize(
    "name", ["a/b:0", "two words", "k=v", "入力", "[a,b]", "-x", "{} %s \\ \"q\" 'r' */"]
)
def test_odd_names_of_tensors(castiron, tmp_path, name):
    model = dense(tmp_path / "m.onnx", x=name, y=f"{name}{name}")
    castiron("build", model, "-o", "m.plan", "--shape", f"{name}=2x4", "--output", f"{name}{name}")
    castiron("run", "m.plan", *feed(tmp_path / "x.npy", X, name), "--fetch", f"{name}{name}=y.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), Y)
    assert (
        json.loads(castiron("inspect", "m.plan", "--json").stdout)["variants"][0]["inputs"][0]["name"] == name
    )


def test_odd_names_of_files(castiron, tmp_path):
    model = dense(tmp_path / "my módel {0} $HOME")
    castiron("build", model, "-o", "a plan; {}")
    castiron("run", "a plan; {}", *feed(tmp_path / "the input.npy", X), "--fetch", "y=the output")
    np.testing.assert_array_equal(np.load(tmp_path / "the output"), Y)


def test_build_says_which_device_it_took_and_draws_nothing_into_a_pipe(castiron, dense_model):
    done = castiron("build", dense_model, "-o", "m.plan", env=os.environ | {"CUDA_VISIBLE_DEVICES": ""})
    assert done.stdout == ""
    assert "CPU" in done.stderr
    assert "wrote m.plan" in done.stderr
    assert "\x1b" not in done.stderr


def test_build_shows_progress_on_a_terminal(castiron, tmp_path):
    screen, terminal = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "CASTIRON_CACHE": str(tmp_path)}
    castiron("build", DIGITS, "-o", "m.plan", "--device", "cpu", stderr=terminal, env=environment)
    os.close(terminal)
    shown = b""
    with contextlib.suppress(OSError), open(screen, "rb", buffering=0) as reader:
        while part := reader.read(4096):
            shown += part
    assert re.search(rb"\[[# ]{30}\] \d+/\d+", shown)
    assert shown.rpartition(b"\r\x1b[K")[2].startswith(b"wrote m.plan")


def test_a_plan_for_an_absent_gpu_and_the_cpu(castiron, dense_model, tmp_path):
    flags = ("--device", "cuda,cpu", "--target", "sm_86", "--precision", "fp16")
    castiron("build", dense_model, "-o", "m.plan", *flags)
    gpu, cpu = json.loads(castiron("inspect", "m.plan", "--json").stdout)["variants"]
    assert (gpu["architecture"], gpu["precision"]) == ("sm_86", "fp16")
    assert (cpu["device"], cpu["precision"]) == ("cpu", "fp32")
    castiron("run", "m.plan", "--device", "cpu", *feed(tmp_path / "x.npy", X), "--fetch", "y=y.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), Y)


def test_a_pinned_node_runs_on_the_cpu_unless_fallback_is_forbidden(castiron):
    build = ("build", DIGITS, "-o", "m.plan", "--target", "sm_86", "--pin-to-cpu", "*Gemm")
    castiron.refuses(*build, "--no-fallback", saying=["/9/Gemm", "--no-fallback"])
    castiron(*build)
    (variant,) = json.loads(castiron("inspect", "m.plan", "--json").stdout)["variants"]
    devices = {source: step["device"] for step in variant["steps"] for source in step["sources"]}
    assert (devices["/3/Conv"], devices["/9/Gemm"]) == ("cuda", "cpu")


def test_inspect_describes_a_model(castiron, dense_model):
    text = castiron("inspect", dense_model, "--graph").stdout
    assert "input    x: float32[batch, 4]\noutput   y: float32[batch, 3]\n" in text
    assert "# layer/matmul" in text
    report = json.loads(castiron("inspect", dense_model, "--json", "--shape", "x=5x4").stdout)
    assert report["outputs"] == [{"name": "y", "dtype": "float32", "shape": [5, 3]}]
    assert report["primitives"]["matmul"] == 1


def test_inspect_describes_a_plan(castiron, dense_plan):
    text = castiron("inspect", dense_plan, "--list").stdout
    assert "x: float32[batch=1..8, 4], tuned for 2x4" in text
    assert "layer/matmul" in text
    report = json.loads(castiron("inspect", dense_plan, "--json").stdout)
    assert report["file_bytes"] == dense_plan.stat().st_size
    (variant,) = report["variants"]
    assert variant["inputs"][0]["shape"] == [{"name": "batch", "min": 1, "opt": 2, "max": 8}, 4]
    assert {step["device"] for step in variant["steps"]} == {"cpu"}


def test_help_and_version(castiron):
    assert "inspect" in castiron("--help").stdout
    assert "--no-fallback" in castiron("build", "--help").stdout
    assert castiron("--version").stdout.startswith("castiron 0.")
