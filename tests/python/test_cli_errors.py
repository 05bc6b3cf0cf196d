"""Each mistake gets one message, in the user's names and with a remedy, and the right exit status."""

import os
import resource
import signal

import numpy as np
import onnx
import pytest
from cli_models import X, feed, identity, lookup, save_model
from onnx import TensorProto, helper

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 12345\n"
COMMANDS = [("build", "-o", "m.plan"), ("run",), ("bench",), ("inspect",)]


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command[0])
@pytest.mark.parametrize(
    ("damage", "saying"),
    [
        pytest.param(None, ["No such file", "check the path"], id="missing"),
        pytest.param(lambda _: b"", ["is empty"], id="empty"),
        pytest.param(lambda whole: whole[: len(whole) // 2], ["truncated"], id="truncated"),
        pytest.param(lambda _: b"<!DOCTYPE html><html>Not found</html>", ["ONNX"], id="wrong format"),
        pytest.param(lambda _: LFS_POINTER, ["Git LFS pointer", "git lfs pull"], id="LFS pointer"),
    ],
)
def test_bad_model_file(castiron, dense_model, tmp_path, command, damage, saying):
    if damage:
        (tmp_path / "bad.onnx").write_bytes(damage(dense_model.read_bytes()))
    castiron.refuses(*command, "bad.onnx", saying=["'bad.onnx'", *saying])
    assert not (tmp_path / "m.plan").exists()


@pytest.mark.filterwarnings("ignore:.*experimental")
@pytest.mark.parametrize("kind", ["onnxtxt", "textproto", "json"])
def test_a_text_format_of_onnx_is_named(castiron, dense_model, tmp_path, kind):
    onnx.save(onnx.load(dense_model), tmp_path / "text", format=kind)
    castiron.refuses("build", "text", "-o", "m.plan", saying=["'text' is an ONNX model", f'format="{kind}"'])


@pytest.mark.parametrize("kept", [12, 100, -1])
def test_truncated_plan(castiron, dense_plan, kept):
    dense_plan.write_bytes(dense_plan.read_bytes()[:kept])
    castiron.refuses("bench", dense_plan, saying=["dense.plan", "truncated"])


def test_all_unsupported_operators_are_listed_at_once(castiron, tmp_path):
    nodes = [
        helper.make_node("Warp", ["x"], ["a"], name="first", domain="com.acme"),
        helper.make_node("Weave", ["a"], ["y"], name="second", domain="com.acme"),
    ]
    kind = (TensorProto.FLOAT, [2])
    model = save_model(tmp_path / "m.onnx", nodes, {"x": kind}, {"y": kind}, domains=["com.acme"])
    castiron.refuses("build", model, "-o", "m.plan", saying=["Warp", "Weave", "first", "second", "--plugin"])


@pytest.mark.parametrize("source", ["dense_plan", "dense_model"])
@pytest.mark.parametrize("command", ["run", "bench"])
@pytest.mark.parametrize(
    ("name", "array", "saying"),
    [
        pytest.param("image", X, ["'image'", "'x'"], id="name"),
        pytest.param("x", X.astype(np.float64) * 1e300, ["'x'", "float64", "float32", "convert"], id="type"),
        pytest.param("x", X[:, :3], ["'x'", "2x3", "4"], id="extent"),
        pytest.param("x", X[0], ["'x'", "4"], id="rank"),
    ],
)
def test_wrong_feed(castiron, request, tmp_path, source, command, name, array, saying):
    words = feed(tmp_path / "a.npy", array, name)
    castiron.refuses(command, request.getfixturevalue(source), *words, saying=saying)


def test_feed_outside_the_range(castiron, dense_plan, tmp_path):
    words = feed(tmp_path / "x.npy", np.ones((9, 4), np.float32))
    castiron.refuses("run", dense_plan, *words, saying=["'x'", "9", "8", "--shape"])


def test_missing_feed(castiron, dense_plan):
    castiron.refuses("run", dense_plan, saying=["'x'", "feed"])


def test_index_out_of_range(castiron, tmp_path):
    words = feed(tmp_path / "ids.npy", np.array([0, 4]), "ids")
    castiron.refuses("run", lookup(tmp_path / "m.onnx"), *words, "--fetch", "y=y.npy", saying=["range"])
    assert not (tmp_path / "y.npy").exists()


def test_bench_names_generated_inputs_that_do_not_fit(castiron, tmp_path):
    inputs = {"a": (TensorProto.FLOAT, ["m"]), "b": (TensorProto.FLOAT, ["n"])}
    nodes = [helper.make_node("Add", ["a", "b"], ["y"])]
    model = save_model(tmp_path / "m.onnx", nodes, inputs, {"y": inputs["a"]})
    shapes = ("--shape", "a=2,3,9", "--shape", "b=2,5,9")
    castiron.refuses("bench", model, *shapes, saying=["generated", "--feed", "'a' 3, 'b' 5"])


def test_wrong_fetch(castiron, dense_plan, tmp_path):
    run = ("run", dense_plan, *feed(tmp_path / "x.npy", X), "--fetch", "y=y.npy")
    castiron.refuses(*run, "--fetch", "z=z.npy", saying=["'z'", "'y'", "--output"])
    castiron.refuses(*run, "--fetch", "z=./y.npy", saying=["y.npy", "its own file"])
    assert not (tmp_path / "y.npy").exists()


def test_cuda_without_a_driver(castiron, dense_model):
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    words = ("build", dense_model, "-o", "m.plan", "--device", "cuda")
    castiron.refuses(*words, saying=["driver", "--device cpu"], env=hidden)


def test_a_plan_takes_no_build_flags(castiron, dense_plan):
    castiron.refuses("bench", dense_plan, "--precision", "fp16", saying=["--precision", "build it again"])
    castiron.refuses("build", dense_plan, "-o", "again.plan", saying=["already a plan"])


@pytest.mark.parametrize("destination", ["nowhere/m.plan", "."])
def test_an_unwritable_destination_is_found_before_the_model_is_read(castiron, tmp_path, destination):
    (tmp_path / "bad.onnx").write_bytes(b"not a model")
    castiron.refuses("build", "bad.onnx", "-o", destination, saying=[f"cannot write '{destination}'"])


def test_an_empty_destination(castiron, dense_model):
    castiron.refuses("build", dense_model, "-o", "", saying=["empty"])


def test_the_model_is_never_overwritten(castiron, dense_model):
    before = dense_model.read_bytes()
    castiron.refuses("build", dense_model, "-o", dense_model.name, saying=["would replace"])
    assert dense_model.read_bytes() == before


def limit_file_size(on_excess):
    def apply():
        signal.signal(signal.SIGXFSZ, on_excess)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (256, 256))

    return apply


@pytest.mark.parametrize("destination", ["dense.plan", "new.plan"])
@pytest.mark.parametrize(
    ("flags", "prepare", "status"),
    [
        pytest.param(["--output", "absent"], None, 1, id="refused"),
        pytest.param([], limit_file_size(signal.SIG_IGN), 1, id="no room"),
        pytest.param([], limit_file_size(signal.SIG_DFL), -signal.SIGXFSZ, id="killed while writing"),
    ],
)
def test_a_failed_build_changes_nothing(
    castiron, dense_model, dense_plan, destination, flags, prepare, status
):
    def contents():
        return {path.name: path.read_bytes() for path in dense_plan.parent.iterdir()}

    before = contents()
    words = ("build", dense_model, "-o", destination, "--device", "cpu", "--effort", "0", *flags)
    castiron(*words, status=status, preexec_fn=prepare)
    assert contents() == before


def test_running_out_of_memory(castiron, tmp_path):
    def limit_memory():
        resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))

    model = identity(tmp_path / "m.onnx", np.float32, [1 << 30])
    castiron.refuses(
        "bench", model, "--device=cpu", "--threads=1", saying=["memory"], preexec_fn=limit_memory
    )


def test_a_result_that_cannot_be_printed(castiron, dense_model):
    with open("/dev/full", "w") as full:
        assert "standard output" in castiron("inspect", dense_model, stdout=full, status=1).stderr


@pytest.mark.parametrize(
    ("words", "saying"),
    [
        ("biuld m.onnx", ["'biuld'", "build"]),
        ("build m.onnx", ["--plan", "castiron build --help"]),
        ("build m.onnx -o p --fast", ["--fast"]),
        ("build m.onnx -o p --precision fp4", ["--precision", "fp4", "fp16"]),
        ("build m.onnx -o p --effort 4", ["--effort", "4"]),
        ("build m.onnx -o p --threads -1", ["--threads", "-1"]),
        ("build m.onnx -o p --workspace lots", ["--workspace"]),
        ("build m.onnx -o p --workspace -1", ["--workspace"]),
        ("build m.onnx -o p --shape 1x3", ["--shape", "NAME=1x128"]),
        ("build m.onnx -o p --shape x=1,3", ["--shape", "'1,3'"]),
        ("build m.onnx -o p --shape x=-1x3", ["--shape", "'-1x3'"]),
        ("build m.onnx -o p --shape x=1xNx3", ["--shape", "'1xNx3'"]),
        ("run p --feed x=", ["--feed", "NAME=FILE"]),
        ("run p --feed x=a.npy --feed x=b.npy", ["'x' is given twice"]),
        ("bench p --duration nan", ["--duration", "seconds"]),
    ],
)
def test_wrong_usage(castiron, words, saying):
    castiron.refuses(*words.split(), saying=saying, status=2)


def test_no_command_prints_the_help(castiron):
    assert "inspect" in castiron(status=2).stderr
