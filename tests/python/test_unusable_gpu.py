"""A GPU that is there, but cannot run the plan. A stand-in for the driver plays it."""

import os

import numpy as np
import pytest
from cli_models import X, Y, feed
from conftest import PROGRAM


def with_driver(mode):
    return os.environ | {
        "LD_LIBRARY_PATH": str(PROGRAM.parent / "tests/fake_driver"),
        "FAKE_DRIVER": mode,
        "FAKE_DRIVER_CUDA": "13000",
    }


@pytest.mark.parametrize(
    ("mode", "reason"), [("busy", "another process holds it"), ("old", "update the driver")]
)
def test_the_next_part_of_the_plan_runs(castiron, dense_model, tmp_path, mode, reason):
    castiron("build", dense_model, "-o", "m.plan", "--device", "cuda,cpu", "--target", "compute_80")
    words = ("run", "m.plan", *feed(tmp_path / "x.npy", X), "--fetch", "y=y.npy")
    said = castiron(*words, env=with_driver(mode)).stderr
    assert "runs on cpu; that for compute_80 does not" in said
    assert reason in said
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), Y)
    castiron.refuses(*words, "--device", "cuda", env=with_driver(mode), saying=[reason])


def test_a_build_for_any_device_passes_over_a_busy_gpu(castiron, dense_model):
    said = castiron("build", dense_model, "-o", "m.plan", env=with_driver("busy")).stderr
    assert "building for the CPU" in said
    assert "another process holds it" in said
