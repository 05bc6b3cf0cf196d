"""What a file may leave to the run: axes of one name, ranks, defaults and optional inputs."""

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx_compare import build, check, model_of, parse

X = np.float32([[1, 2], [3, 4]])
THRESHOLD = "(float[n,2] x, float[1] least) => (float[n,2] y) <float[1] least = {2.5}> { y = Max(x, least) }"
MASKED = """(float[n,2] x, optional(float[n,2]) mask) => (float[n,2] y) {
    has = OptionalHasElement(mask)
    y = If(has) <then_branch = t () => (r) { m = OptionalGetElement(mask) r = Mul(x, m) },
                 else_branch = e () => (s) { s = Neg(x) }>
}"""


def compiled(ci, folder, text, **options):
    onnx.save(parse(text), folder / "model.onnx")
    return ci.compile(folder / "model.onnx", device="cpu", effort=0, **options)


def test_axes_of_one_name_may_differ(ci, tmp_path):
    text = "(float[n,2] a, float[n,2] b) => (float[?,?] y) { t = Transpose(b) y = MatMul(a, t) }"
    assert_array_equal(compiled(ci, tmp_path, text)(a=X, b=X[:1])["y"], X @ X[:1].T)


def test_axes_that_the_model_relates_must_agree(ci, tmp_path):
    engine = compiled(
        ci, tmp_path, "(float[n,2] a, float[n,2] b) => (float[?,4] y) { y = Concat<axis=1>(a, b) }"
    )
    with pytest.raises(ci.InvalidError, match="'b'"):
        engine(a=X, b=X[:1])


def test_an_axis_that_only_one_extent_fits_is_tuned_for_it(ci, tmp_path):
    text = "(float[2,k] a, float[3,7] b) => (float[5,7] y) { y = Concat<axis=0>(a, b) }"
    assert compiled(ci, tmp_path, text).inputs[0].axes[1].opt == 7


@pytest.mark.parametrize(
    "readers",
    [
        ["Relu(_s)"],
        ["Add(_s, z)"],
        ["_t = Softmax(_s)", "Reshape(_t, flat)"],
        ["_t = Transpose(_s)", "Reshape(_t, flat)"],
        ["_t = Shape(_s)", "ReduceSum(_t)"],
    ],
)
def test_squeeze_without_axes_drops_dynamic_ones(castiron, readers):
    model = model_of("float[n,1,3] x, float[2,1,3] z", ["_s = Squeeze(x)", *readers], "int64[1] flat = {-1}")
    check(castiron, model, {"n": 1}, {"n": 4})


@pytest.mark.parametrize("between", [1, 40])
def test_branches_of_different_rank_are_evened_out_later(castiron, between):
    chain = " ".join(f"v{i + 1} = Sin(v{i})" for i in range(between))
    model = parse(f"""(float[n,2] x, bool go) => (float[?] y) <int64[1] flat = {{-1}}> {{
        v0 = If(go) <then_branch = t () => (r) {{ r = Transpose(x) }},
                     else_branch = e () => (s) {{ s = ReduceSum<keepdims=0>(x, flat) }}>
        {chain}
        y = Reshape(v{between}, flat)
    }}""")
    check(castiron, model, {"n": 3, "go": True}, {"n": 3, "go": False})


def test_a_default_may_be_fed_or_left_out(ci, tmp_path):
    engine = compiled(ci, tmp_path, THRESHOLD)
    assert [each.name for each in engine.inputs] == ["x"]
    assert [(each.name, each.has_default) for each in engine.all_inputs] == [("x", False), ("least", True)]
    for feeds, least in [({}, 2.5), ({"least": np.float32([3.5])}, 3.5), ({}, 2.5)]:
        assert_array_equal(engine(x=X, **feeds)["y"], np.maximum(X, least))


def test_weights_that_are_listed_as_inputs_stay_constants(castiron):
    model = parse(
        "(float[n,2] x, float[2,1] w) => (float[n,1] y) <float[2,1] w = {1, 2}> { y = MatMul(x, w) }"
    )
    assert (
        "such as 'w', are constants in the plan; to feed one, name it with --input"
        in build(castiron, model).stderr
    )


def test_an_optional_input_may_be_left_out(ci, tmp_path):
    engine = compiled(ci, tmp_path, MASKED)
    assert [each.is_optional for each in engine.inputs] == [False, True]
    for feeds, expected in [({}, -X), ({"mask": X}, X * X), ({}, -X)]:
        assert_array_equal(engine(x=X, **feeds)["y"], expected)


def test_reading_an_absent_input_fails_the_run(ci, tmp_path):
    engine = compiled(
        ci, tmp_path, "(optional(float[2,2]) x) => (float[2,2] y) { y = OptionalGetElement(x) }"
    )
    assert_allclose(engine(x=X)["y"], X)
    with pytest.raises(ci.InvalidError, match="OptionalGetElement"):
        engine()
