"""verify and compare."""

import json

import numpy as np
import onnx
import pytest
from cli_models import DIGITS, feed, lookup
from precision_models import perceptron, rows
from tool_models import SECRET, chain, onnxruntime_outputs

CPU = ("--device", "cpu", "--effort", 0)


def test_generated_indices_are_valid(castiron, tmp_path):
    done = castiron("verify", lookup(tmp_path / "m.onnx"), "--shape", "ids=500", *CPU)
    assert "right  'y' has the error 0" in done.stdout


@pytest.mark.parametrize("from_plan", [False, True])
def test_the_first_wrong_node_is_named(castiron, tmp_path, from_plan):
    model = perceptron(tmp_path / "m.onnx", gains=[1] * 7, outlier_in=3)
    flags = ("--precision", "int8", "--calibrate", rows(tmp_path / "c.npy"), *CPU)
    castiron("build", model, "-o", "m.plan", *flags)
    source = ("m.plan", "--model", model) if from_plan else (model,)
    report = json.loads(castiron("verify", *source, *flags, "--feed", "x=c.npy", "--json", status=1).stdout)
    assert not report["passes"]
    assert report["first_divergence"]["node"] == "fc3"


def test_saved_outputs(castiron, dense_plan, dense_model, tmp_path):
    words = feed(tmp_path / "x.npy", np.float32([[0, 0, 0, 1]]))
    np.save(tmp_path / "good.npy", np.float32([[4, 5, 6]]))
    np.save(tmp_path / "bad.npy", np.float32([[4, 5, 7]]))
    castiron("verify", dense_plan, *words, "--expect", "y=good.npy")
    assert "--model" in castiron("verify", dense_plan, *words, "--expect", "y=bad.npy", status=1).stdout
    assert "agrees with" in castiron("verify", dense_model, *words, "--expect", "y=bad.npy", status=1).stdout
    castiron("verify", dense_plan, *words, "--expect", "y=bad.npy", "--tolerance", 0.2)
    castiron.refuses("verify", dense_plan, saying=["--model", "--expect"])


def test_saved_inner_tensors_find_where_two_runtimes_part(castiron, tmp_path):
    other = onnx.load(chain(tmp_path / "m.onnx", 8))
    next(node for node in other.graph.node if node.name == f"{SECRET}_5_act").op_type = "Sigmoid"
    names = [node.output[0] for node in other.graph.node]
    other.graph.ClearField("output")
    other.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    x = np.ones((2, 16), np.float32)
    saved = onnxruntime_outputs(other.SerializeToString(), {f"{SECRET}_in": x})
    np.savez(tmp_path / "all.npz", **dict(zip(names, saved, strict=True)))
    words = feed(tmp_path / "x.npy", x, f"{SECRET}_in")
    done = castiron("verify", "m.onnx", *words, "--expect", "all.npz", *CPU, status=1)
    assert f"it begins at Tanh node '{SECRET}_5_act'" in done.stdout


LABELS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("labels.txt", "\n".join(LABELS)),
        ("windows.txt", "\ufeff" + "\r\n".join(LABELS) + "\r\n\r\n"),
        ("labels.json", json.dumps({str(i): ["id", label] for i, label in enumerate(LABELS)})),
    ],
)
def test_compare_shows_each_engines_predictions(castiron, tmp_path, name, content):
    label, *pixels = np.loadtxt(DIGITS.with_name("held_out.txt"), dtype=np.uint8, max_rows=1)
    (tmp_path / "digit.pgm").write_bytes(b"P5 8 8 255\n" + bytes(pixels))
    (tmp_path / name).write_bytes(content.encode())
    words = (
        "compare",
        DIGITS,
        "--image",
        "digit.pgm",
        "--labels",
        name,
        "--duration",
        0,
        "--warm-up",
        0,
        *CPU,
    )
    done = castiron(*words, "--json")
    assert "timing only" in done.stderr
    engines = json.loads(done.stdout)["engines"]
    assert [each["mode"] for each in engines] == ["unoptimized", "fp32", "fp16", "int8"]
    assert [each["predictions"][0]["label"] for each in engines] == [LABELS[label]] * 4
    assert engines[1]["error"] < 1e-5 < engines[3]["error"] < 0.1
    assert castiron(*words).stdout.count(LABELS[label]) == 4


def test_compare_refuses_labels_of_another_model(castiron, tmp_path):
    (tmp_path / "labels.txt").write_text("cat\ndog\n")
    castiron.refuses("compare", DIGITS, "--labels", "labels.txt", saying=["2 labels", "10 scores"])
