"""Corners of ONNX's definitions where a plausible result is wrong, and what must be refused instead."""

import json
from fractions import Fraction
from math import ceil, floor

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx.reference import ReferenceEvaluator
from onnx_compare import build, check, make_feeds, model_of, results, run_words

QKV = "{0}[n,4,q,8] query, {0}[n,2,k,8] key, {0}[n,2,k,8] value"


def check_against_reference(castiron, model, *runs):
    build(castiron, model)
    for sizes in runs:
        feeds = make_feeds(model, sizes)
        expected = ReferenceEvaluator(model).run(None, feeds)
        for actual, wanted in zip(results(castiron, model, feeds), expected, strict=True):
            assert_allclose(actual, wanted, rtol=1e-4, atol=1e-5, equal_nan=False, strict=True)


def refuses(castiron, model, saying):
    onnx.save(model, castiron.folder / "model.onnx")
    castiron.refuses("build", "model.onnx", "-o", "model.plan", "--device", "cpu", saying=saying)


ATTENTIONS = [
    "Attention(query, key, value)",
    "Attention<is_causal=1>(query, key, value, keep)",
    "Attention<is_causal=1, scale=0.3>(query, key, value, bias)",
    "Attention<is_causal=1>(query, key, value, , , , filled)",
    "Attention<left_window_size=1, right_window_size=2>(query, key, value)",
    "Attention<is_causal=1, left_window_size=2>(query, key, value, bias, , , filled)",
    "Attention<is_causal=1, left_window_size=2>(query, key, value, , past, past)",
]
MASKS = "bool[n,1,q,k] keep, {0}[q,k] bias, int64[n] filled, {0}[n,2,3,8] past"


@pytest.mark.parametrize("cap", [0.0, 1.5])
def test_attention_masks(castiron, cap):
    """Some queries of each run see no key."""
    model = model_of(f"{QKV}, {MASKS}".format("float"), ATTENTIONS, opset=25)
    for node in model.graph.node:
        node.attribute.append(onnx.helper.make_attribute("softcap", cap))
    check_against_reference(
        castiron,
        model,
        {"n": 2, "q": 5, "k": 3, "filled": [3, 1]},
        {"n": 2, "q": 1, "k": 7, "filled": [0, 5]},
    )


@pytest.mark.parametrize("dtype", ["float", "float16"])
@pytest.mark.parametrize("line", ATTENTIONS)
def test_attention_without_a_cap_is_one_kernel(castiron, line, dtype):
    build(castiron, model_of(f"{QKV}, {MASKS}".format(dtype), [line], opset=25))
    steps = json.loads(castiron("inspect", "model.plan", "--json").stdout)["variants"][0]["steps"]
    assert [step["kind"] for step in steps if step["kind"] in ("attention", "matmul")] == ["attention"]


def test_lp_normalization_of_zeros_and_of_extreme_values(castiron):
    model = model_of("float[4,2] x", ["LpNormalization(x)", "LpNormalization<p=1>(x)"])
    build(castiron, model)
    two, one = results(castiron, model, {"x": np.float32([[0, 0], [3, -4], [3e-30, -4e-30], [3e30, -4e30]])})
    assert_allclose(two, [[0, 0]] + [[0.6, -0.8]] * 3, rtol=1e-6)
    assert_allclose(one, [[0, 0]] + [[3 / 7, -4 / 7]] * 3, rtol=1e-6)


HALF = Fraction(1, 2)
COORDINATES = {
    "half_pixel": lambda i, old, new: (i + HALF) * old / new - HALF,
    "half_pixel_symmetric": lambda i, old, new: (i + HALF) * old / new - HALF,
    "pytorch_half_pixel": lambda i, old, new: (i + HALF) * old / new - HALF if new > 1 else 0,
    "asymmetric": lambda i, old, new: Fraction(i * old, new),
    "align_corners": lambda i, old, new: Fraction(i * (old - 1), max(new - 1, 1)),
}
ROUNDINGS = {
    "round_prefer_floor": lambda place: ceil(place - HALF),
    "round_prefer_ceil": lambda place: floor(place + HALF),
    "floor": floor,
    "ceil": ceil,
}


@pytest.mark.parametrize("mapping", COORDINATES)
def test_nearest_resize_is_exact_at_ties(castiron, mapping):
    lines = [
        f'Resize<coordinate_transformation_mode="{mapping}", nearest_mode="{rounding}">(x, , , size)'
        for rounding in ROUNDINGS
    ]
    model = model_of("float[n] x, int64[1] size", lines)
    build(castiron, model)
    for old, new in [(14, 19), (26, 22), (6, 20), (44, 33), (10, 1), (1, 5), (2, 82)]:
        feeds = {"x": np.arange(old, dtype=np.float32), "size": np.int64([new])}
        for actual, rounded in zip(results(castiron, model, feeds), ROUNDINGS.values(), strict=True):
            places = [rounded(COORDINATES[mapping](i, old, new)) for i in range(new)]
            assert_array_equal(actual, np.clip(places, 0, old - 1), f"from {old} to {new}")


def test_resize_keeps_the_aspect_ratio(castiron):
    lines = [
        f'Resize<mode="{mode}", axes=[0,1], keep_aspect_ratio_policy="{policy}">(x, , , size)'
        for mode in ("nearest", "linear")
        for policy in ("not_larger", "not_smaller")
    ]
    model = model_of("float[h,w] x", lines, "int64[2] size = {8,16}")
    check_against_reference(castiron, model, {"h": 4, "w": 32}, {"h": 16, "w": 4}, {"h": 8, "w": 16})


def test_max_unpool_counts_its_indices_in_the_given_shape(castiron):
    lines = ["_shape = Shape(x)"]
    for size in (2, 3):
        window = f"kernel_shape=[{size},{size}], strides=[2,2]"
        lines += [f"_v{size}, _i{size} = MaxPool<{window}>(x)", f"_s{size} = CumSum(_v{size}, last)"]
        lines.append(f"MaxUnpool<{window}>(_s{size}, _i{size}, _shape)")
    model = model_of("float[1,2,h,w] x", lines, "int64 last = {3}")
    check_against_reference(castiron, model, {"h": 9, "w": 11}, {"h": 4, "w": 6})


def test_roi_align_takes_a_maximum_at_the_border(castiron):
    line = 'RoiAlign<mode="max", output_height=3, output_width=3, sampling_ratio=2>(x, boxes, images)'
    model = model_of("float[1,2,8,10] x, float[2,4] boxes, int64[2] images", [line])
    check_against_reference(castiron, model, {"boxes": [[6.5, 2, 10, 5], [7, 5.2, 10, 8]], "images": [0, 0]})


def test_reshape_copies_an_extent_for_a_computed_zero(castiron):
    lines = ["_rows = Shape(other)", "_shape = Concat<axis=0>(_rows, rest)", "Reshape(x, _shape)"]
    model = model_of("float[2,12] x, float[n] other", lines, "int64[1] rest = {-1}")
    check(castiron, model, {"n": 3}, {"n": 0})


def test_reshape_of_an_empty_tensor_never_gives_another_shape_than_onnx(castiron):
    lines = ["_rows = Shape<start=1>(x)", "_shape = Concat<axis=0>(_rows, rest)", "Reshape(x, _shape)"]
    model = model_of("float[b,n] x", lines, "int64[1] rest = {-1}")
    check(castiron, model, {"b": 2, "n": 3})
    words = run_words(castiron, model, make_feeds(model, {"b": 2, "n": 0}))
    castiron.refuses(*words, saying=["Reshape", "allowzero"])


@pytest.mark.parametrize(
    ("line", "saying"),
    [
        ("Relu<ceiling=6.0>(x)", ["Relu node 'y0'", "attribute 'ceiling'", "--output"]),
        ("Add<axis=0, broadcast=1>(x, x)", ["Add node 'y0'", "attribute 'axis'"]),
        ("Softmax(x, x)", ["Softmax node 'y0'", "input 1 ('x')"]),
        ("y, z = Relu(x)", ["Relu node 'y'", "2 outputs"]),
        ("y, z = Split<num_outputs=3>(x)", ["Split node 'y'", "num_outputs"]),
    ],
)
def test_what_is_not_read_is_refused(castiron, line, saying):
    refuses(castiron, model_of("float[6] x", [line]), saying)


def test_attributes_without_effect_are_accepted(castiron):
    lines = [
        "MaxPool<kernel_shape=[2], storage_order=1>(x)",
        'MaxPool<kernel_shape=[2], auto_pad="SAME_UPPER", pads=[0,0], ceil_mode=0>(x)',
        "ReduceSum<noop_with_empty_axes=1>(x, axes)",
        "Cast<to=11, saturate=1>(x)",
        'Relu<__origin="layer 3">(x)',
    ]
    check(castiron, model_of("float[1,2,5] x", lines, "int64[1] axes = {1}"))
