"""Each operator of TVM's JSON graph, in both encodings and under both sets of attribute names."""

import math
import re
from pathlib import Path

import numpy as np
import pytest
from onnx_compare import node_result as onnx
from tvm_graphs import ENCODINGS, Graph, check, normal

X, Y, ROW = normal(2, 3, 4), normal(2, 3, 4, seed=1), normal(4)
POSITIVE = np.abs(X) + 0.5
LINE, IMAGE, VOLUME = normal(2, 4, 9), normal(2, 4, 7, 8), normal(1, 2, 5, 6, 7)
NHWC = IMAGE.transpose(0, 2, 3, 1)
W1, W2, W3, W2_T, W3_T = (
    normal(6, 4, 3),
    normal(6, 2, 3, 2),
    normal(3, 2, 2, 3, 2),
    normal(4, 3, 3, 2),
    normal(2, 3, 2, 2, 3),
)
GAMMA, BETA, MEAN, VARIANCE = normal(3), normal(3, seed=1), normal(3, seed=2), np.abs(normal(3, seed=3))
ONES = normal(1, 3, 1, 4)


def standardized(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + np.float32(0.01))


def adaptive(pool, rows, columns):
    def spans(extent, count):
        return [slice(i * extent // count, -(-(i + 1) * extent // count)) for i in range(count)]

    cells = [[pool(IMAGE[:, :, r, c], axis=(2, 3)) for c in spans(8, columns)] for r in spans(7, rows)]
    return np.array(cells).transpose(2, 3, 0, 1)


def resized(method, mapping, rounding="", **more):
    attributes = {"method": method, "coordinate_transformation_mode": mapping, "rounding_method": rounding}
    expected = onnx(
        "Resize", IMAGE, None, None, [2, 4, 10, 5], coordinate_transformation_mode=mapping, **more
    )
    attributes |= {
        "cubic_alpha": more.get("cubic_coeff_a", -0.75),
        "cubic_exclude": more.get("exclude_outside", 0),
    }
    return case("image.resize2d", [IMAGE], expected, layout="NCHW", arg_size=[10, 5], **attributes)


def case(name, operands, expected, **attributes):
    return pytest.param(name, operands, expected, attributes, id=name)


CONV = onnx("Conv", IMAGE, W2, strides=[2, 1], dilations=[1, 2], pads=[1, 0, 2, 1], group=2)
CONV_ATTRIBUTES = {"strides": [2, 1], "dilation": [1, 2], "padding": [1, 0, 2, 1], "groups": 2}
DECONV = onnx("ConvTranspose", IMAGE, W2_T, strides=[2, 3], pads=[1, 0, 0, 1], output_padding=[1, 2], group=2)
DECONV_ATTRIBUTES = {"strides": [2, 3], "padding": [1, 0, 0, 1], "output_padding": [1, 2], "groups": 2}
BATCH_NORM = onnx("BatchNormalization", X, GAMMA, BETA, MEAN, VARIANCE, epsilon=0.01)
PARAMETERS = [X, GAMMA, BETA, MEAN, VARIANCE]
POOL = {"kernel_shape": [3, 2], "strides": [2, 2], "pads": [1, 0, 1, 0]}
POOL_ATTRIBUTES = {
    "pool_size": [3, 2],
    "strides": [2, 2],
    "padding": [1, 0],
    "dilation": [1, 1],
    "out_layout": "",
}

CASES = [
    case("abs", [X], np.abs(X)),
    case("atan", [X], np.arctan(X)),
    case("ceil", [X], np.ceil(X)),
    case("cos", [X], np.cos(X)),
    case("erf", [X], onnx("Erf", X)),
    case("exp", [X], np.exp(X)),
    case("floor", [X], np.floor(X)),
    case("log", [POSITIVE], np.log(POSITIVE)),
    case("negative", [X], -X),
    case("sigmoid", [X], 1 / (1 + np.exp(-X))),
    case("sin", [X], np.sin(X)),
    case("sqrt", [POSITIVE], np.sqrt(POSITIVE)),
    case("tanh", [X], np.tanh(X)),
    case("nn.relu", [X], np.maximum(X, 0)),
    case("nn.silu", [X], X / (1 + np.exp(-X))),
    case("nn.leaky_relu", [X], np.where(X < 0, X * 0.25, X), alpha=0.25),
    case("clip", [X], X.clip(-0.5, 1), a_min=-0.5, a_max=1.0),
    case("clip", [X], X.clip(-0.5, None), arg_min=-0.5, arg_max=math.inf),
    case("clip", [X], X.clip(None, 0), arg_min=-math.inf, arg_max=0),
    case("add", [X, ROW], X + ROW),
    case("subtract", [ROW, X], ROW - X),
    case("multiply", [X, Y], X * Y),
    case("multiply", [X], X * X),
    case("divide", [Y, POSITIVE], Y / POSITIVE),
    case("power", [POSITIVE, ROW], POSITIVE**ROW),
    case("maximum", [X, Y], np.maximum(X, Y)),
    case("minimum", [X, Y], np.minimum(X, Y)),
    case("sum", [X], X.sum((0, 2)), axis=[1], keepdims=0, exclude=1),
    case("sum", [X], X.sum(), axis=None, keepdims=0),
    case("sum", [X], X, axis=[], keepdims=0),
    case("prod", [X], X.prod(-1, keepdims=True), axis=[-1], keepdims=1, exclude=0),
    case("max", [X], X.max((1, 2)), axis=[2, 1], keepdims=0),
    case("min", [X], X.min(0), axis=[0], keepdims=0),
    case("mean", [X], X.mean(keepdims=True), axis=[], keepdims=1, exclude=0),
    case("nn.softmax", [X], onnx("Softmax", X, axis=1), axis=1),
    case("nn.bias_add", [X, BETA], X + BETA[:, None], axis=1),
    case("nn.bias_add", [X, ROW], X + ROW, axis=-1),
    case("nn.batch_norm", PARAMETERS, BATCH_NORM, axis=1, epsilon=0.01, scale=1, center=1),
    case("nn.batch_norm", PARAMETERS, [BATCH_NORM, MEAN, VARIANCE], axis=-2, epsilon=0.01, scale=1, center=1),
    case("nn.batch_norm", PARAMETERS, BATCH_NORM - BETA[:, None], axis=1, epsilon=0.01, scale=1, center=0),
    case(
        "nn.layer_norm",
        [X, GAMMA, BETA],
        standardized(X, 1) + BETA[:, None],
        axis=1,
        epsilon=0.01,
        scale=0,
        center=1,
    ),
    case(
        "nn.layer_norm",
        [X, Y[0], Y[1]],
        standardized(X, (1, 2)) * Y[0] + Y[1],
        axes=[-2, -1],
        epsilon=0.01,
        scale=1,
        center=1,
    ),
    case(
        "nn.layer_norm",
        [X, Y[0].T, Y[1].T],
        standardized(X, (1, 2)) * Y[0] + Y[1],
        axes=[2, 1],
        epsilon=0.01,
        scale=1,
        center=1,
    ),
    case("nn.dense", [X[0], normal(5, 4)], X[0] @ normal(5, 4).T, units=5, out_dtype=""),
    case("nn.batch_matmul", [X, Y], X @ Y.swapaxes(1, 2), transpose_a=0, transpose_b=1),
    case("nn.batch_matmul", [X, Y], X.swapaxes(1, 2) @ Y, transpose_a=1, transpose_b=0),
    case("nn.batch_matmul", [X, normal(4, 4)], X @ normal(4, 4), out_dtype=""),
    case(
        "nn.conv1d",
        [LINE, W1],
        onnx("Conv", LINE, W1, strides=[2], pads=[2, 1]),
        strides=[2],
        padding=[2, 1],
        data_layout="NCW",
        kernel_layout="OIW",
    ),
    case(
        "nn.conv2d",
        [IMAGE, W2],
        CONV,
        **CONV_ATTRIBUTES,
        channels=6,
        data_layout="NCHW",
        kernel_layout="OIHW",
        out_layout="",
    ),
    case(
        "nn.conv2d",
        [NHWC, W2.transpose(2, 3, 1, 0)],
        CONV.transpose(0, 2, 3, 1),
        **CONV_ATTRIBUTES,
        data_layout="NHWC",
        kernel_layout="HWIO",
        out_layout="NHWC",
    ),
    case(
        "nn.conv3d",
        [VOLUME, W3],
        onnx("Conv", VOLUME, W3, pads=[1] * 6),
        padding=[1],
        data_layout="NCDHW",
        kernel_layout="OIDHW",
    ),
    case("nn.conv2d_transpose", [IMAGE, W2_T], DECONV, **DECONV_ATTRIBUTES, kernel_layout="IOHW"),
    case(
        "nn.conv2d_transpose", [IMAGE, W2_T], DECONV, **DECONV_ATTRIBUTES, kernel_layout="OIHW", channels=None
    ),
    case(
        "nn.conv3d_transpose",
        [VOLUME, W3_T],
        onnx("ConvTranspose", VOLUME, W3_T, strides=[2, 1, 2], pads=[0, 1, 1] * 2),
        strides=[2, 1, 2],
        padding=[0, 1, 1],
        kernel_layout="IODHW",
    ),
    case(
        "nn.max_pool2d",
        [IMAGE],
        onnx("MaxPool", IMAGE, **POOL),
        **POOL_ATTRIBUTES,
        layout="NCHW",
        ceil_mode=0,
    ),
    case(
        "nn.max_pool2d",
        [NHWC],
        onnx("MaxPool", IMAGE, **POOL).transpose(0, 2, 3, 1),
        **POOL_ATTRIBUTES,
        layout="NHWC",
    ),
    case(
        "nn.avg_pool2d", [IMAGE], onnx("AveragePool", IMAGE, **POOL), **POOL_ATTRIBUTES, count_include_pad=0
    ),
    case(
        "nn.avg_pool2d",
        [IMAGE],
        onnx("AveragePool", IMAGE, **POOL, count_include_pad=1),
        **POOL_ATTRIBUTES,
        count_include_pad=1,
    ),
    case(
        "nn.max_pool3d",
        [VOLUME],
        onnx("MaxPool", VOLUME, kernel_shape=[2] * 3, strides=[2] * 3, ceil_mode=1),
        pool_size=[2] * 3,
        strides=[2] * 3,
        ceil_mode=1,
        layout="NCDHW",
    ),
    case(
        "nn.avg_pool3d",
        [VOLUME],
        onnx("AveragePool", VOLUME, kernel_shape=[2] * 3, pads=[1, 0, 0, 0, 1, 0]),
        pool_size=[2] * 3,
        padding=[1, 0, 0, 0, 1, 0],
        layout="NCDHW",
    ),
    case("nn.global_avg_pool2d", [IMAGE], adaptive(np.mean, 1, 1), layout="NCHW"),
    case("nn.global_max_pool2d", [IMAGE], adaptive(np.max, 1, 1), layout="NCHW"),
    case("nn.adaptive_avg_pool2d", [IMAGE], adaptive(np.mean, 1, 1), output_size=[1], layout="NCHW"),
    case("nn.adaptive_avg_pool2d", [IMAGE], adaptive(np.mean, 3, 2), output_size=[3, 2], layout="NCHW"),
    case("nn.adaptive_max_pool2d", [IMAGE], adaptive(np.max, 1, 5), output_size=[1, 5], layout="NCHW"),
    resized("nearest_neighbor", "asymmetric", "floor", nearest_mode="floor"),
    resized("linear", "align_corners", mode="linear"),
    resized("cubic", "half_pixel", mode="cubic", cubic_coeff_a=-0.5, exclude_outside=1),
    case(
        "image.resize2d",
        [np.arange(14, dtype=np.float32).reshape(1, 1, 1, 14)],
        np.float32([[[[(14 * (2 * i + 1) - 1) // 38 for i in range(19)]]]]),
        arg_size=[1, 19],
        method="nearest_neighbor",
        coordinate_transformation_mode="half_pixel",
        rounding_method="round_prefer_floor",
    ),
    case("nn.batch_flatten", [X], X.reshape(2, 12)),
    case("nn.pad", [IMAGE], np.pad(IMAGE, [(0, 0), (0, 0), (1, 3), (2, 0)]), padding=[1, 2, 3, 0]),
    case(
        "nn.pad",
        [VOLUME, np.float32(2)],
        np.pad(VOLUME, [(0, 0)] * 3 + [(0, 2), (1, 3)], constant_values=2),
        padding=[0, 1, 2, 3],
    ),
    case("reshape", [X], X.reshape(2, 6, 2), newshape=[0, -1, 2], allowzero=0),
    case("reshape", [X], X.reshape(6, 4), newshape=[-1, 0], reverse=1),
    case("reshape", [X], X.reshape(6, 4), newshape=[-3, -2]),
    case("reshape", [X], X.reshape(4, 6), arg_shape=[4, 6]),
    case("expand_dims", [X], X[:, :, None, None], axis=-2, num_newaxis=2),
    case("expand_dims", [X], X[None, :, :, :, None], axis=[-1, 0]),
    case("squeeze", [ONES], ONES[:, :, 0], axis=[2]),
    case("squeeze", [ONES], ONES[0, :, 0], axis=None),
    case("transpose", [X], X.transpose(0, 2, 1), axes=[0, -1, 1]),
    case("transpose", [X], X.T, axes=None),
    case("layout_transform", [IMAGE], NHWC, src_layout="NCHW", dst_layout="NHWC"),
    case("layout_transform", [NHWC], IMAGE, arg_axes=[0, 3, 1, 2]),
    case("concatenate", [X, Y[:, :1], X], np.concatenate([X, Y[:, :1], X], 1), axis=-2),
    case("split", [X], np.split(X, 2, 2), axis=2, indices_or_sections=[2], mode="sections"),
    case("split", [X], np.split(X, [2], 1), axis=1, indices_or_sections=[2], mode="indices"),
    case("split", [X], np.split(X, [1, 3], 2), axis=-1),
    case("strided_slice", [IMAGE], IMAGE[:, 1:3, 1:6:2], start=[0, 1, 1], size=[2, 2, 3], strides=[1, 1, 2]),
    case(
        "strided_slice",
        [IMAGE],
        IMAGE[:, 1:, :, -2:0:-3],
        arg_axes=[3, 1],
        arg_begin=[-2, 1],
        arg_end=[0, 2**63 - 1],
        arg_strides=[-3, 1],
    ),
    case("strided_slice", [X], X[..., 1:-1], arg_axes=[-1], arg_begin=[1], arg_end=[-1]),
]


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize(("name", "operands", "expected", "attributes"), CASES)
def test_operator(castiron, encoding, name, operands, expected, attributes):
    graph = Graph(encoding)
    values = [graph.input("x", operands[0]), *map(graph.constant, operands[1:])]
    expected = expected if isinstance(expected, list) else [expected]
    results = graph.kernel(name, values, expected, **attributes)
    check(castiron, graph.save(castiron.folder, *results), {"x": operands[0]}, expected)


def test_the_cases_cover_the_59_operators_that_the_manual_lists():
    page = (Path(__file__).parents[2] / "docs/tvm.md").read_text()
    listed = set(re.findall(r"`([\w.]+)`", page.partition("| Group | Operators |")[2].partition("\n\n")[0]))
    assert {each.id for each in CASES} == listed
    assert len(listed) == 59
