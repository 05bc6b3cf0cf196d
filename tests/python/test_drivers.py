"""Which of a plan's code a card and its driver get. A stand-in for the driver plays them."""

import json
import os

import pytest
from cli_models import X, feed
from conftest import PROGRAM


def machine(card=90, cuda=12000):
    return os.environ | {
        "LD_LIBRARY_PATH": str(PROGRAM.parent / "tests/fake_driver"),
        "FAKE_DRIVER_CARD": str(card),
        "FAKE_DRIVER_CUDA": str(cuda),
    }


@pytest.fixture(autouse=True)
def both_nvrtcs(request):
    if request.config.getoption("--needs-packages"):
        return
    if not (PROGRAM.parent / "cuda-wheels").exists():
        pytest.skip("needs NVRTC 12 and 13; configure with -DCASTIRON_CUDA_WHEELS=ON")


@pytest.fixture
def run(castiron, tmp_path):
    words = ("run", "m.plan", *feed(tmp_path / "x.npy", X), "--fetch", "y=y.npy")
    return lambda **options: castiron(*words, **options).stderr


@pytest.fixture
def build(castiron, dense_model):
    def least_cuda(*flags, **options):
        castiron("build", dense_model, "-o", "m.plan", "--device", "cuda", "--effort", "0", *flags, **options)
        variants = json.loads(castiron("inspect", "m.plan", "--json").stdout)["variants"]
        return [variant["least_cuda"] for variant in variants]

    return least_cuda


@pytest.mark.parametrize("card", [70, 75, 86, 90])
def test_a_cuda_12_driver_gets_a_plan_that_it_launches(build, run, card):
    assert build(env=machine(card)) == ["12.0"]
    assert "launched " in run(env=machine(card))


def test_a_plan_for_a_later_driver_is_refused_with_the_remedy(build, run):
    assert build(env=machine(cuda=13000)) == ["13.0"]
    said = run(env=machine(cuda=12040), status=1)
    assert "needs a driver for CUDA 13.0 and this one supports 12.4" in said
    assert "update the driver, or build for sm_90 with NVRTC 12" in said
    assert "launched" not in said


def test_a_named_target_gets_the_oldest_nvrtc_that_knows_it(build):
    targets = ("sm_70", "sm_103", "sm_110", "sm_121", "compute_75")
    assert build(*(f"--target={name}" for name in targets)) == ["12.0", "12.0", "13.0", "12.0", "12.9"]


def test_volta_gets_nvrtc_12_on_any_driver(build):
    assert build(env=machine(70, 13000)) == ["12.0"]


def test_a_driver_before_cuda_12_gets_the_remedy(castiron, dense_model):
    said = castiron("build", dense_model, "-o", "m.plan", env=machine(cuda=11080)).stderr
    assert "building for the CPU" in said
    assert "supports CUDA 11.8" in said
    assert "release 525" in said


def test_a_missing_nvrtc_is_named_for_the_driver(castiron, dense_model, tmp_path):
    words = ("build", dense_model, "-o", "m.plan", "--device", "cuda")
    castiron.refuses(
        *words,
        env=machine(86) | {"CASTIRON_NVRTC": str(tmp_path)},
        saying=["libnvrtc.so.12", "nvidia-cuda-nvrtc-cu12", "driver for CUDA 12.0"],
    )


def test_the_closest_code_wins(build, run):
    targets = ("compute_75", "compute_86", "sm_80", "sm_86", "sm_100", "sm_120")
    build(*(f"--target={name}" for name in targets))
    for card, code in {
        75: "compute_75",
        80: "sm_80",
        87: "compute_86",
        89: "sm_86",
        90: "compute_86",
        103: "sm_100",
        121: "sm_120",
    }.items():
        assert f"the code for {code} runs" in run(env=machine(card, 13000))
    assert "is sm_70" in run(env=machine(70, 13000), status=1)


@pytest.mark.parametrize(("cuda", "overlaps"), [(12000, False), (12030, True)])
def test_graphs_hold_dependent_launches_only_where_the_driver_can(castiron, build, cuda, overlaps):
    build("--target=sm_90", "--precision=fp16")
    words = ("bench", "m.plan", "--duration", "0.01")
    direct, _, captured = castiron(*words, env=machine(cuda=cuda)).stderr.partition("capturing\n")
    assert " early" in direct
    assert "launched " in captured
    assert (" early" in captured.partition("captured\n")[0]) == overlaps
