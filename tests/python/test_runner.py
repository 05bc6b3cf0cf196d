"""castiron-run. CASTIRON_RUN is the command that starts it, such as 'wine castiron-run.exe'.

Names of files are relative and not ASCII, so that these tests suit every system and try its Unicode paths.
"""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import cli_models
import numpy as np
import pytest
from cli_models import DIGITS, WEIGHTS, X, Y
from conftest import PROGRAM

COMMAND = shlex.split(os.environ.get("CASTIRON_RUN", "")) or [str(PROGRAM.with_name("castiron-run"))]
PLAN, INPUT, OUTPUT = "модель 🍳.plan", "entrée.npy", "结果.npy"
FEED, FETCH = f"--feed=入力={INPUT}", f"--fetch=ψ={OUTPUT}"


@pytest.fixture
def runner(tmp_path):
    def run(*words, status=0):
        command = [*COMMAND, *map(str, words)]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, encoding="utf-8", timeout=300)
        assert done.returncode == status, done.stderr
        return done

    return run


@pytest.fixture
def plan_of(castiron):
    return lambda model, *flags: castiron("build", model, "-o", PLAN, "--device=cpu", "--effort=0", *flags)


@pytest.fixture
def dense(plan_of, tmp_path):
    plan_of(cli_models.dense(tmp_path / "m.onnx", x="入力", y="ψ"), "--shape", "入力=1x4,3x4,8x4")
    np.save(tmp_path / INPUT, X)


@pytest.mark.parametrize("flags", [(), ("--map", "--threads", "3", "--device", "cpu")])
def test_it_replaces_the_output_and_leaves_no_other_file(runner, dense, tmp_path, flags):
    (tmp_path / OUTPUT).write_text("old")
    before = set(tmp_path.iterdir())
    done = runner(PLAN, FEED, FETCH, *flags)
    np.testing.assert_array_equal(np.load(tmp_path / OUTPUT), Y)
    assert (done.stdout, done.stderr, set(tmp_path.iterdir())) == ("", "", before)


def test_with_no_fetch_it_summarises_as_the_main_program_does(runner, castiron, dense):
    assert runner(PLAN, FEED).stdout == castiron("run", PLAN, FEED).stdout != ""


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_it_classifies_digits(runner, plan_of, tmp_path, precision):
    table = np.loadtxt(DIGITS.with_name("held_out.txt"), np.float32)
    np.save(tmp_path / INPUT, table[:, 1:].reshape(-1, 1, 8, 8))
    plan_of(DIGITS, "--precision", precision, *([f"--calibrate={INPUT}"] if precision == "int8" else []))
    runner(PLAN, "--feed", f"image={INPUT}", "--fetch", f"logits={OUTPUT}")
    assert np.sum(np.load(tmp_path / OUTPUT).argmax(1) == table[:, 0]) == 357


@pytest.mark.parametrize("name", ["digits-format1-fp32.plan", "digits-format1-int8.plan"])
def test_it_runs_a_stored_plan(runner, castiron, tmp_path, name):
    table = np.loadtxt(DIGITS.with_name("held_out.txt"), np.float32)
    np.save(tmp_path / INPUT, table[:, 1:].reshape(-1, 1, 8, 8))
    shutil.copy(Path(__file__).parents[1] / "plans" / name, tmp_path / PLAN)
    runner(PLAN, "--device=cpu", "--feed", f"image={INPUT}", "--fetch", f"logits={OUTPUT}")
    assert np.sum(np.load(tmp_path / OUTPUT).argmax(1) == table[:, 0]) == 357


def test_only_a_seed_repeats_random_numbers(runner, plan_of, tmp_path):
    plan_of(cli_models.noisy(tmp_path / "m.onnx"))
    np.save(tmp_path / INPUT, X)
    flags = [["--seed=1"], ["--seed=1"], ["--seed=2"], [], []]
    draws = [runner(PLAN, f"--feed=x={INPUT}", *each).stdout for each in flags]
    assert draws[0] == draws[1]
    assert len(set(draws)) == 4


@pytest.mark.parametrize(("feeds", "shape"), [((), "3x4"), ((FEED,), "2x4")])
def test_it_times_fed_or_generated_inputs(runner, dense, feeds, shape):
    text = runner(PLAN, "--bench", "--duration=0.05", "--warm-up=0", *feeds).stdout
    assert text.startswith(f"device      cpu\ninput       入力: {shape}\n")
    median, count, least, most = re.search(
        r"(\S+) ms \(median of (\d+)\)\s+min (\S+),.* max (\S+)", text
    ).groups()
    assert 0 < float(least) <= float(median) <= float(most)
    assert int(count) >= 3


def test_an_input_answers_to_its_alias(runner, plan_of, tmp_path):
    (tmp_path / "m.pbtxt").write_text(
        'node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }\n'
        'node { name: "y" op: "Neg" input: "x" attr { key: "T" value { type: DT_FLOAT } } }\n'
    )
    plan_of("m.pbtxt", "--shape=x=2x4")
    np.save(tmp_path / INPUT, X)
    text = runner(PLAN, f"--feed=x:0={INPUT}", f"--fetch=y:0={OUTPUT}", "--bench", "--duration=0").stdout
    assert re.findall(r"input +(.*)", text) == ["x: 2x4"]
    np.testing.assert_array_equal(np.load(tmp_path / OUTPUT), -X)
    assert "'x' is given twice" in runner(PLAN, f"--feed=x:0={INPUT}", f"--feed=x={INPUT}", status=1).stderr


def test_an_empty_output_is_written(runner, plan_of, tmp_path):
    plan_of(cli_models.lookup(tmp_path / "m.onnx"))
    np.save(tmp_path / INPUT, np.zeros(0, np.int64))
    runner(PLAN, f"--feed=ids={INPUT}", f"--fetch=y={OUTPUT}")
    assert np.load(tmp_path / OUTPUT).shape == (0, WEIGHTS.shape[1])


@pytest.mark.parametrize(
    ("words", "status", "saying"),
    [
        ((), 2, "no plan is given"),
        ((PLAN, "other.plan"), 2, "there are two plans"),
        ((PLAN, "--thread=2"), 2, "did you mean '--threads'?"),
        ((PLAN, "--threads=many"), 2, "--threads: 'many' is not a whole number"),
        ((PLAN, "--feed"), 2, "--feed needs a value"),
        ((PLAN, "--feed", INPUT), 2, "expected NAME=FILE.npy"),
        ((PLAN, FEED, FEED), 2, "'入力' is given twice"),
        ((PLAN, "--duration=1"), 2, "--duration requires --bench"),
        (("нет.plan",), 1, "cannot read the plan 'нет.plan'"),
        ((".",), 1, "it is a folder"),
        ((INPUT,), 1, f"'{INPUT}'"),
        ((PLAN, FETCH), 1, "no value was given for input '入力'"),
        ((PLAN, f"--feed=x={INPUT}", FETCH), 1, "its inputs are: '入力'"),
        ((PLAN, "--feed=入力=m.onnx", FETCH), 1, "is not in NumPy's .npy format"),
        ((PLAN, FEED, FETCH, "--fetch=ω=other.npy"), 1, "its outputs are: 'ψ'"),
        ((PLAN, FEED, f"--fetch=ψ=./{PLAN}"), 1, "which is the plan"),
        ((PLAN, FEED, f"--fetch=ψ={INPUT}"), 1, "which is a feed"),
        ((PLAN, FEED, "--fetch=ψ=нет/y.npy"), 1, "cannot write 'нет/y.npy'"),
        ((PLAN, FEED, FETCH, "--plugin=нет.so"), 1, "нет.so"),
    ],
)
def test_a_mistake_gets_one_error_and_changes_no_file(runner, dense, tmp_path, words, status, saying):
    (tmp_path / OUTPUT).write_text("old")
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    done = runner(*words, status=status)
    assert (done.stdout, done.stderr.count("error: ")) == ("", 1)
    assert saying in done.stderr
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before
