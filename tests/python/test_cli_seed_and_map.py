"""--seed and --map, in every command that runs a plan."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from cli_models import X, Y, feed, noisy
from conftest import PROGRAM

CPU = ("--device", "cpu", "--effort", 0)
QUICK = ("--duration", 0, "--warm-up", 0)


@pytest.fixture
def noisy_plan(castiron, tmp_path):
    castiron("build", noisy(tmp_path / "m.onnx"), "-o", "m.plan", *CPU)
    np.save(tmp_path / "x.npy", X)


@pytest.mark.usefixtures("noisy_plan")
@pytest.mark.parametrize(
    "command",
    [
        "run m.plan --feed x=x.npy --fetch y=out",
        "run m.onnx --feed x=x.npy --fetch y=out --effort 0",
        "exec --loadEngine=m.plan --duration=0 --warmUp=0 --exportOutput=out",
    ],
)
def test_only_the_same_seed_draws_the_same_numbers(castiron, tmp_path, command):
    def output(*flags):
        castiron(*command.split(), *flags)
        return (tmp_path / "out").read_bytes()

    seeded = output("--seed=7")
    assert output("--seed=7") == seeded
    assert len({seeded, output(f"--seed={2**64 - 1}"), output(), output()}) == 4


@pytest.mark.usefixtures("noisy_plan")
@pytest.mark.parametrize(("seed", "reference"), [((), "evaluator"), (("--seed", 7), "unoptimized")])
def test_the_reference_gets_the_same_draws(castiron, seed, reference):
    for source in (["m.onnx"], ["m.plan", "--model", "m.onnx"]):
        assert reference in castiron("verify", *source, *CPU, *seed).stdout
    engines = json.loads(castiron("compare", "m.onnx", *CPU, *QUICK, *seed, "--json").stdout)["engines"]
    assert max(each["error"] for each in engines) < 1e-3
    castiron.refuses("reduce", "m.onnx", "-o", "r.onnx", "--verify", *CPU, *seed, saying=["does not fail"])


@pytest.mark.usefixtures("noisy_plan")
def test_saved_outputs_are_right_for_their_seed(castiron):
    castiron("run", "m.plan", "--feed", "x=x.npy", "--fetch", "y=y.npy", "--seed", 7)
    for seed, status in [(7, 0), (8, 1)]:
        castiron(
            "verify", "m.plan", "--feed", "x=x.npy", "--expect", "y=y.npy", "--seed", seed, status=status
        )


@pytest.mark.parametrize("seed", ["-1", "1.5", str(2**64)])
def test_a_seed_is_a_whole_number(castiron, seed):
    castiron.refuses("run", "m.plan", f"--seed={seed}", saying=[f"'{seed}' is not a seed"], status=2)


@pytest.mark.parametrize("flags", [(), ("--map",)])
def test_a_plan_is_mapped_only_on_request(castiron, dense_plan, tmp_path, flags):
    # Between its two outputs, which are pipes, the command waits with its engine loaded.
    os.mkfifo(tmp_path / "first")
    os.mkfifo(tmp_path / "second")
    castiron("build", "dense.onnx", "-o", dense_plan, "--output", "product", "--output", "y", *CPU)
    fetches = ("--fetch", "product=first", "--fetch", "y=second")
    command = [PROGRAM, "run", dense_plan, *feed(tmp_path / "x.npy", X), *fetches, *flags]
    with subprocess.Popen(command, cwd=tmp_path) as process:
        (tmp_path / "first").read_bytes()
        mappings = Path(f"/proc/{process.pid}/maps").read_text()
        (tmp_path / "y.npy").write_bytes((tmp_path / "second").read_bytes())
    assert (str(dense_plan) in mappings) == bool(flags)
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), Y)


def test_the_other_commands_map_plans_too(castiron, dense_model, dense_plan):
    report = json.loads(castiron("bench", dense_plan, "--map", "--start", *QUICK, "--json").stdout)
    assert report["start_ms"] > 0
    assert "right  'y'" in castiron("verify", dense_plan, "--model", dense_model, "--map").stdout
    done = castiron("exec", f"--loadEngine={dense_plan}", "--map", "--duration=0", "--warmUp=0")
    assert "&&&& PASSED" in done.stdout
    castiron.refuses("bench", dense_model, "--map", saying=["--map is for a plan", "build it first"])
