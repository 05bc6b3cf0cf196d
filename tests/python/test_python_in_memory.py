"""Python's models and plans in memory, its callbacks, and its ways to call an engine."""

import numpy as np
import onnx
import pytest
from cli_models import DIGITS, X, Y
from numpy.testing import assert_array_equal
from onnx_compare import parse

QUICK = {"device": "cpu", "effort": 0}
SUBTRACT = "(float[batch, n] a, float[batch, n] b) => (float[batch, n] y) { y = Sub(a, b) }"


@pytest.mark.parametrize("form", [bytes, bytearray, memoryview, onnx.load_from_string])
def test_a_model_in_memory_gives_the_plan_of_its_file(ci, dense_model, form):
    plan = ci.compile(form(dense_model.read_bytes()), **QUICK).to_bytes()
    assert plan == ci.compile(dense_model, **QUICK).to_bytes()
    assert_array_equal(ci.load(plan)(x=X)["y"], Y)


def test_what_is_no_model_or_plan_is_refused(ci):
    with pytest.raises(TypeError, match=r"a path, bytes or an onnx\.ModelProto, not int"):
        ci.compile(3)
    for function in (ci.compile, ci.load):
        for content in (b"", b"\xff" * 100):
            with pytest.raises(ci.InvalidError):
                function(content)


@pytest.mark.parametrize("fallback", [None, "onnxruntime"])
def test_a_model_in_memory_reads_no_file_unless_it_is_told_where(ci, dense_model, monkeypatch, fallback):
    model = onnx.load(dense_model)
    if fallback:
        model.graph.node[-1].CopyFrom(
            onnx.helper.make_node("Binarizer", ["product"], ["y"], domain="ai.onnx.ml")
        )
        model.opset_import.add(domain="ai.onnx.ml", version=1)
    onnx.save(model, dense_model, save_as_external_data=True, location="w", size_threshold=0)
    monkeypatch.chdir(dense_model.parent)
    with pytest.raises(ci.InvalidError, match="external_data="):
        ci.compile(dense_model.read_bytes(), fallback=fallback, **QUICK)
    engine = ci.compile(dense_model.read_bytes(), fallback=fallback, external_data=".", **QUICK)
    assert_array_equal(engine(X)["y"], Y > 0 if fallback else Y)


def test_inputs_go_by_position_or_by_name(ci):
    engine = ci.compile(parse(SUBTRACT), **QUICK)
    for results in (engine(X, 2 * X), engine(X, b=2 * X), engine(b=2 * X, a=X)):
        assert_array_equal(results["y"], -X)
    for call, words in [
        (lambda: engine(X, X, X), r"3 inputs were given, but the model's are \['a', 'b'\]"),
        (lambda: engine(X, a=X), "'a' was given both"),
        (lambda: engine({"a": X, "b": X}), r"engine\.run\(\)"),
    ]:
        with pytest.raises(ci.InvalidError, match=words):
            call()


def test_shapes_go_by_axis_and_reprs_show_them(ci):
    engine = ci.compile(parse(SUBTRACT), shapes={"batch": (1, 2, 8), "n": 4}, **QUICK)
    assert repr(engine.inputs[1]) == "TensorInfo('b', float32[batch: 1..8, 4])"
    assert repr(engine.inputs[0].axes) == "[Axis(name='batch', min=1, opt=2, max=8), Axis(4)]"
    assert repr(engine).startswith("Engine(device='cpu', inputs=[TensorInfo('a', ")


def test_a_list_of_shapes_gives_several_ranges(ci, dense_model):
    engine = ci.compile(dense_model, shapes=[("x", (2, 4)), ("x", (6, 4))], **QUICK)
    assert [value for key, value in engine.options if key == "shape"] == ["x=2x4", "x=6x4"]
    assert_array_equal(engine(np.tile(X, (3, 1)))["y"], np.tile(Y, (3, 1)))


def test_a_build_reports_its_notes_and_progress(ci):
    notes, steps = [], []
    ci.compile(DIGITS, on_note=notes.append, on_progress=steps.append, **QUICK)
    assert any("kernels" in note for note in notes)
    assert steps[-1].phase
    assert steps[-1].done == steps[-1].total > 0


def test_a_build_ends_when_it_is_asked_to_or_a_callback_raises(ci):
    with pytest.raises(ci.CancelledError):
        ci.compile(DIGITS, should_cancel=lambda: True, **QUICK)
    for callback in ("should_cancel", "on_progress", "on_note"):
        with pytest.raises(ZeroDivisionError):
            ci.compile(DIGITS, **{callback: lambda *_: 1 / 0}, **QUICK)
    assert ci.compile(DIGITS, should_cancel=lambda: False, **QUICK).device == "cpu"


def test_a_results_memory_is_used_again_only_once_it_is_dropped(ci):
    engine = ci.compile(parse(SUBTRACT), **QUICK)
    ones = np.ones((300, 300), np.float32)
    view = engine(3 * ones, ones)["y"][5:]
    dropped = engine(ones, ones)["y"].ctypes.data
    kept = engine(9 * ones[:200], ones[:200])["y"]
    assert kept.ctypes.data == dropped
    assert_array_equal(engine(ones, 2 * ones)["y"], -ones)
    del engine
    assert_array_equal(view, 2 * ones[5:])
    assert_array_equal(kept, 8 * ones[:200])
