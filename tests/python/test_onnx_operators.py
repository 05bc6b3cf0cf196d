"""Operators on dynamic shapes, at the attribute values where conventions differ."""

import itertools

import numpy as np
import onnx
import pytest
from onnx_compare import build, check, make_feeds, model_of, results

IMAGES = [{"n": 1, "h": 7, "w": 10}, {"n": 2, "h": 8, "w": 5}]
LENGTHS = [{"n": 5}, {"n": 1}, {"n": 0}]


@pytest.mark.parametrize(
    "padding",
    ["pads=[1,0,2,1]", 'auto_pad="SAME_UPPER"', 'auto_pad="SAME_LOWER"', 'auto_pad="VALID"'],
)
def test_windows(castiron, padding):
    lines = []
    for strides in ("[1,2]", "[3,2]"):
        common = f"kernel_shape=[3,2], strides={strides}, {padding}"
        lines += [
            f"Conv<{common}, group=2>(x, k, b)",
            f"ConvTranspose<{common}, group=2>(x, k, b)",
            f"AveragePool<{common}>(x)",
            f"AveragePool<{common}, count_include_pad=1>(x)",
            f"LpPool<{common}, p=3>(x)",
            f"v{len(lines)}, i{len(lines)} = MaxPool<{common}>(x)",
        ]
    check(castiron, model_of("float[n,4,h,w] x, float[4,2,3,2] k, float[4] b", lines), *IMAGES)


def test_overhanging_and_dilated_windows(castiron):
    ceil = "kernel_shape=[3,2], strides=[2,3], pads=[1,0,1,1], ceil_mode=1"
    lines = [
        f"MaxPool<{ceil}>(x)",
        f"AveragePool<{ceil}>(x)",
        f"AveragePool<{ceil}, count_include_pad=1>(x)",
        "v, i = MaxPool<kernel_shape=[2,2], dilations=[2,1], storage_order=1>(x)",
        "ConvTranspose<strides=[2,1], dilations=[3,2], pads=[3,1,0,2], output_padding=[1,0]>(x, k)",
        "ConvTranspose<strides=[4,3]>(x, k)",
        "LRN<size=3, alpha=0.1>(x)",
    ]
    check(castiron, model_of("float[n,4,h,w] x, float[4,2,3,2] k", lines), *IMAGES)


@pytest.mark.parametrize("weights_are_fed", [False, True])
def test_transposed_convolution_keeps_a_nan_to_the_outputs_that_it_reaches(castiron, weights_are_fed):
    lines = [
        f"ConvTranspose<strides=[{stride},2], dilations=[{dilation},1], pads=[{before},1,{after},0]>(x, k)"
        for stride, dilation in itertools.product([1, 2, 3, 4, 6], [1, 2, 5])
        for before, after in [(0, 0), (1, 2), (4 * dilation, 0), (0, 4 * dilation)]
    ]
    model = model_of("float[1,2,h,6] x, float[2,3,5,3] k", lines)
    weights = make_feeds(model, {"h": 1})["k"]
    if not weights_are_fed:
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "k"))
        del model.graph.input[1]
    x = np.random.default_rng(1).standard_normal((1, 2, 7, 6), dtype=np.float32)
    x[0, 1, 3, 2] = np.nan
    x[0, 0, 0, 5] = np.inf
    check(castiron, model, {"x": x, "k": weights}, {"x": x[:, :, :1], "k": weights})


@pytest.mark.parametrize(
    "mapping", ["half_pixel", "pytorch_half_pixel", "half_pixel_symmetric", "asymmetric", "align_corners"]
)
def test_resize(castiron, mapping):
    modes = ['mode="linear"', 'mode="cubic"', 'mode="cubic", exclude_outside=1, cubic_coeff_a=-0.5']
    modes += [
        f'nearest_mode="{mode}"' for mode in ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
    ]
    operands = ["twice", ", sizes", "odd"]
    lines = ["_nc = Shape<end=2>(x)", "sizes = Concat<axis=0>(_nc, hw)"] + [
        f'Resize<{mode}, coordinate_transformation_mode="{mapping}">(x, , {operand})'
        for mode, operand in itertools.product(modes, operands)
    ]
    constants = "float[4] twice = {1,1,2,4}, float[4] odd = {1,1,0.6,1.7}, int64[2] hw = {5,13}"
    check(castiron, model_of("float[n,2,h,w] x", lines, constants), *IMAGES)


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_grid_sample(castiron, padding):
    modes = ["linear", "nearest"] + (["cubic"] if padding != "border" else [])
    lines = [
        f'GridSample<mode="{mode}", padding_mode="{padding}", align_corners={corners}>(x, grid)'
        for mode, corners in itertools.product(modes, (0, 1))
    ]
    check(castiron, model_of("float[n,2,h,w] x, float[n,3,4,2] grid", lines), *IMAGES)


def test_regions(castiron):
    bins = "output_height=2, output_width=3, spatial_scale=0.5"
    unshifted = 'coordinate_transformation_mode="output_half_pixel"'
    lines = [
        f"RoiAlign<{bins}>(x, boxes, images)",
        f"RoiAlign<{bins}, sampling_ratio=2, {unshifted}>(x, boxes, images)",
        f'RoiAlign<{bins}, mode="max">(x, boxes, images)',
        "_all = Cast<to=1>(images)",
        "_column = Unsqueeze(_all, one)",
        "_rois = Concat<axis=1>(_column, boxes)",
        "MaxRoiPool<pooled_shape=[2,3], spatial_scale=0.5>(x, _rois)",
    ]
    model = model_of("float[2,3,8,9] x, float[r,4] boxes, int64[r] images", lines, "int64[1] one = {1}")
    check(
        castiron, model, {"boxes": [[1, 2, 9, 7], [-6, 3, 30, 12.5], [4, 4, 4.5, 4.5]], "images": [1, 0, 1]}
    )


@pytest.mark.parametrize("step", [1, 2, -1, -3])
def test_slices(castiron, step):
    bounds = [0, 2, -1, -3, 9, -9, 2**62, -(2**62)]
    constants = ", ".join(f"int64[1] b{i} = {{{bound}}}" for i, bound in enumerate(bounds))
    lines = [f"Slice(x, b{i}, b{j}, b0, step)" for i, j in itertools.product(range(len(bounds)), repeat=2)]
    check(castiron, model_of("float[n] x", lines, f"{constants}, int64[1] step = {{{step}}}"), *LENGTHS)


def test_an_axis_of_at_most_one_element(castiron):
    lines = ["_last = Slice(x, back, end, one)", "MatMul(_last, k)", "_rows = Gather<axis=1>(k, none)"]
    lines += ["ReduceMax(_rows, one)", "ReduceSum(_last, one)"]
    constants = "int64[1] back = {-1}, int64[1] end = {9223372036854775807}, int64[1] one = {1}"
    check(castiron, model_of("float[3,n,4] x, float[4,5] k, int64[0] none", lines, constants), *LENGTHS)


def test_operands_fed_at_run_time(castiron):
    lines = [
        "Reshape(x, shape)",
        "Slice(x, start, end, axis, step)",
        "Pad(x, pads)",
        'Pad<mode="edge">(x, pads)',
    ]
    inputs = "float[4,6] x, int64[2] shape, int64[1] start, int64[1] end, int64[1] step, int64[4] pads"
    check(
        castiron,
        model_of(inputs, lines, "int64[1] axis = {1}"),
        {"shape": [0, -1], "start": [1], "end": [99], "step": [2], "pads": [1, 2, 0, 1]},
        {"shape": [-1, 8], "start": [-1], "end": [-99], "step": [-4], "pads": [-1, 0, 2, -2]},
    )


def test_sizes_that_depend_on_data(castiron):
    lines = ["NonZero(x)", "Compress<axis=0>(x, keep)", "u, first, inverse, counts = Unique<sorted=0>(x)"]
    lines.append("rows, row_first, row_inverse, row_counts = Unique<axis=0>(x)")
    check(castiron, model_of("int64[n,2] x, bool[n] keep", lines), {"n": 30}, {"n": 1})


def test_einsum(castiron):
    equations = ["nij,njk->nki", "...ij,...jk", "nij,nkl->nl", "nij,njk->"]
    lines = [f'Einsum<equation="{equation}">(a, b)' for equation in equations]
    lines += ['Einsum<equation="nii->in">(a)', "Det(a)"]
    lines.append('Einsum<equation="nij,njk,nmk->nim">(a, b, b)')
    check(castiron, model_of("float[n,3,3] a, float[n,3,4] b", lines), {"n": 2}, {"n": 1})


@pytest.mark.parametrize(
    ("cell", "gates", "attributes"),
    [
        ("RNN", 1, 'activations=["Relu","Tanh"]'),
        ("GRU", 3, "linear_before_reset=0"),
        ("GRU", 3, "linear_before_reset=1, clip=0.8"),
        ("LSTM", 4, "input_forget=0"),
        ("LSTM", 4, "input_forget=1, clip=0.8"),
    ],
)
def test_recurrent_layers(castiron, cell, gates, attributes):
    inputs = f"float[t,n,3] x, float[2,{4 * gates},3] w, float[2,{4 * gates},4] r, float[2,{8 * gates}] b"
    inputs += ", int32[n] lengths, float[2,n,4] h"
    outputs, operands = "y, last", "x, w, r, b, lengths, h"
    if cell == "LSTM":
        inputs, outputs, operands = f"{inputs}, float[2,12] p", f"{outputs}, cell", f"{operands}, h, p"
    line = f'{outputs} = {cell}<hidden_size=4, direction="bidirectional", {attributes}>({operands})'
    check(
        castiron,
        model_of(inputs, [line]),
        {"t": 5, "n": 3, "lengths": [5, 2, 3]},
        {"t": 1, "n": 1, "lengths": [1]},
    )


def test_meanings_of_old_opsets(castiron):
    lines = [
        "Softmax<axis=1>(x)",
        "Hardmax<axis=2>(x)",
        "Clip<min=-0.5, max=0.2>(x)",
        "Unsqueeze<axes=[4,0]>(x)",
        'Pad<mode="reflect", pads=[0,0,2,1,0,0,1,3]>(x)',
        "Resize(x, scales)",
        'Resize<mode="linear">(x, scales)',
    ]
    check(castiron, model_of("float[n,2,h,w] x", lines, "float[4] scales = {1,1,0.6,2.5}", opset=10), *IMAGES)


def test_opset_10_resizes_by_scales_fed_at_run_time(castiron):
    model = model_of("float[n,2,h,w] x, float[4] scales", ["Resize(x, scales)"], opset=10)
    check(castiron, model, {**IMAGES[0], "scales": [1, 1, 0.6, 2.5]}, {**IMAGES[1], "scales": [1, 1, 3, 0.7]})


def test_narrow_types(castiron):
    lines = []
    for code in (onnx.TensorProto.FLOAT8E4M3FN, onnx.TensorProto.FLOAT8E5M2, onnx.TensorProto.FLOAT8E4M3FNUZ):
        for saturate in (0, 1):
            name = f"_{code}_{saturate}"
            lines += [f"{name} = Cast<to={code}, saturate={saturate}>(x)", f"Cast<to=1>({name})"]
    lines += ["_q = QuantizeLinear<output_dtype=22>(x, scale)", "DequantizeLinear(_q, scale)"]
    values = [0, 1e-3, 2.9e-3, -0.3, 1.0625, 1.1875, 17, -300, 500, 1e6]
    check(castiron, model_of("float[10] x", lines, "float scale = {0.25}"), {"x": values})


def test_random_numbers_have_their_distribution_and_differ_between_runs(castiron):
    lines = ["RandomNormalLike<mean=3.0, scale=2.0>(x)", "RandomUniformLike<low=-1.0, high=3.0>(x)"]
    lines += ["RandomNormalLike(x)", "Multinomial<sample_size=80000>(logits)"]
    model = model_of("float[n] x", lines, "float[1,3] logits = {0, -100, 1.0986}")
    build(castiron, model)
    # The numbers differ in each run, so every bound is over five standard errors.
    feeds = make_feeds(model, {"n": 80000})
    normal, uniform, other, classes = results(castiron, model, feeds)
    np.testing.assert_allclose([normal.mean(), normal.std(), uniform.mean()], [3, 2, 1], atol=0.05)
    np.testing.assert_allclose([uniform.min(), uniform.max()], [-1, 3], atol=0.01)
    np.testing.assert_allclose(np.bincount(classes[0]) / 80000, [0.25, 0, 0.75], atol=0.01)
    assert abs(np.corrcoef(normal, other)[0, 1]) < 0.03
    assert abs(np.corrcoef(results(castiron, model, feeds)[0], normal)[0, 1]) < 0.03


@pytest.mark.parametrize("is_dynamic", [False, True])
@pytest.mark.parametrize("length", [1, 256, 257, 400, 1031, 2 * 3 * 5 * 7 * 11 * 13])
def test_fourier_transforms_of_any_length(castiron, length, is_dynamic):
    model = model_of(f"float[2,{'n' if is_dynamic else length},2] x", ["DFT(x)"])
    build(castiron, model)
    feeds = make_feeds(model, {"n": length})
    expected = np.fft.fft(feeds["x"].view(np.complex64).astype(complex), axis=1)
    error = results(castiron, model, feeds)[0].view(np.complex64) - expected
    assert np.linalg.norm(error) < 2e-6 * np.linalg.norm(expected)


def test_fourier_transforms_invert_each_other(castiron):
    lines = ["spectrum = DFT<onesided=1>(x)", "DFT<onesided=1, inverse=1>(spectrum)"]
    model = model_of("float[2,n,1] x", lines)
    build(castiron, model)
    feeds = make_feeds(model, {"n": 12})
    spectrum, signal = results(castiron, model, feeds)
    np.testing.assert_allclose(spectrum.view(np.complex64), np.fft.rfft(feeds["x"], axis=1), atol=1e-5)
    np.testing.assert_allclose(signal, feeds["x"], atol=1e-5)
