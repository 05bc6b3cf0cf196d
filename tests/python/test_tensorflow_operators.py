"""TensorFlow's operators against their definitions in NumPy. Only the first operand is fed."""

import json
import math

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from tensorflow_graphs import Graph, dtype, run

RANDOM = np.random.default_rng(0)
IMAGE = RANDOM.standard_normal((2, 5, 6, 3), dtype=np.float32)
FILTER = RANDOM.standard_normal((3, 3, 3, 2), dtype=np.float32)
M = np.float32([[1, -2, 3], [4, 5, -6]])
BOXES = np.float32([[0, 0, 1, 1], [0, 0, 1, 0.9], [2, 2, 3, 3]])
SCORES = np.float32([0.5, 0.9, 0.7])
NCHW = {"data_format": "NCHW"}


def taps(before, after, span=3):
    return sliding_window_view(
        np.pad(IMAGE, [(0, 0), *zip(before, after, strict=True), (0, 0)]), (span, span), (1, 2)
    )


STRIDED = np.einsum("nhwcij,ijco->nhwo", taps((1, 0), (1, 1))[:, ::2, ::2], FILTER)
DEPTHWISE = np.einsum("nhwcij,ijcm->nhwcm", taps((0, 0), (0, 0)), FILTER).reshape(2, 3, 4, 6)
SAME = {"padding": "SAME"}

CASES = [
    ("Conv2D", [IMAGE, FILTER], {"strides": [1, 2, 2, 1], **SAME}, STRIDED),
    (
        "Conv2D",
        [IMAGE.transpose(0, 3, 1, 2).copy(), FILTER],
        {"strides": [1, 1, 2, 2], **SAME, **NCHW},
        STRIDED.transpose(0, 3, 1, 2),
    ),
    ("DepthwiseConv2dNative", [IMAGE, FILTER], {"padding": "VALID"}, DEPTHWISE),
    (
        "AvgPool",
        [M.reshape(1, 2, 3, 1)],
        {"ksize": [1, 2, 2, 1], "strides": [1, 2, 2, 1], **SAME},
        [[[[2], [-1.5]]]],
    ),
    (
        "StridedSlice",
        [IMAGE, [1, 0, 0, 0], [0, 0, 0, 0], [1, 1, 1, -2]],
        {"shrink_axis_mask": 1, "ellipsis_mask": 2, "new_axis_mask": 4, "begin_mask": 8, "end_mask": 8},
        IMAGE[1, ..., None, ::-2],
    ),
    ("Reshape", [np.zeros((6, 0), np.float32), [2, 0, -1]], {}, np.zeros((2, 0, 3))),
    ("MirrorPad", [M, [[1, 0], [0, 2]]], {"mode": "SYMMETRIC"}, np.pad(M, [(1, 0), (0, 2)], "symmetric")),
    ("GatherV2", [M, [[2], [0]], 1], {"batch_dims": 1}, [[3], [4]]),
    ("Select", [np.array([True, False]), M, -M], {}, [M[0], -M[1]]),
    ("FloorDiv", [np.int32([7, -7]), 2], {}, [3, -4]),
    ("Erfc", [M[0] * 1.5], {}, [math.erfc(each) for each in M[0] * 1.5]),
    ("Bitcast", [M], {"type": dtype("uint8")}, M[..., None].view(np.uint8)),
    ("Bitcast", [M[..., None].view(np.uint8)], {"type": dtype("float32")}, M),
    ("UnsortedSegmentSum", [M.T.copy(), [1, -1, 1], 2], {}, [[0, 0], [4, -2]]),
    ("SegmentMax", [M[0], [0, 2, 2]], {}, [1, 0, 3]),
    ("Einsum", [M, M], {"equation": "ij,kj->ik"}, M @ M.T),
    ("MatrixBandPart", [M, 0, 1], {}, [[1, -2, 0], [0, 5, -6]]),
    ("FakeQuantWithMinMaxArgs", [M[0]], {"min": -0.9, "max": 2.1, "num_bits": 2}, [1, -1, 2]),
    (
        "ResizeBilinear",
        [M[:1, :2].reshape(1, 1, 2, 1), [1, 4]],
        {"half_pixel_centers": True},
        [[[[1], [0.25], [-1.25], [-2]]]],
    ),
    (
        "ResizeArea",
        [np.float32([1, 2, 4, 8, np.nan]).reshape(1, 1, 5, 1), [1, 3]],
        {},
        [[[[1.4], [4.4], [np.nan]]]],
    ),
    ("ResizeArea", [M.reshape(1, 2, 3, 1), [1, 2]], {"align_corners": True}, [[[[2], [-1.5]]]]),
    (
        "CropAndResize",
        [M.reshape(1, 2, 3, 1), [[0.0, 0.25, 1.0, 2.0]], [0], [1, 2]],
        {"extrapolation_value": 9.0},
        [[[[2], [9]]]],
    ),
    ("AdjustHue", [np.float32([[[1, 0, 0]]]), 1 / 3], {}, [[[0, 1, 0]]]),
    ("NonMaxSuppressionV4", [BOXES, SCORES, 3, 0.5, 0.0], {"pad_to_max_output_size": True}, [1, 2, 0]),
    (
        "CombinedNonMaxSuppression",
        [BOXES[None, :, None], SCORES[None, :, None], 2, 4, 0.5, 0.0],
        {"clip_boxes": False},
        [[BOXES[1], BOXES[2], [0] * 4, [0] * 4]],
    ),
]


@pytest.mark.parametrize(("op", "operands", "attributes", "expected"), CASES, ids=[case[0] for case in CASES])
def test_operator(castiron, op, operands, attributes, expected):
    graph = Graph()
    x = operands[0]
    graph.add(op, graph.placeholder("x", *x.shape, kind=x.dtype.name), *operands[1:], name="y", **attributes)
    (y,) = run(castiron, graph.save(castiron.folder), {"x": x}, ["y"])
    assert y.shape == np.shape(expected)
    np.testing.assert_allclose(y, expected, rtol=1e-4, atol=1e-12 if op == "Erfc" else 1e-5)


def test_space_to_batch_around_a_convolution_is_dilation(castiron):
    graph = Graph()
    spread = graph.add("SpaceToBatchND", graph.placeholder("x", -1, 5, 6, 3), [2, 2], [[2, 3], [2, 2]])
    graph.add(
        "BatchToSpaceND",
        graph.add("Conv2D", spread, FILTER, padding="VALID"),
        [2, 2],
        [[0, 1], [0, 0]],
        name="y",
    )
    model = graph.save(castiron.folder)
    expected = np.einsum("nhwcij,ijco->nhwo", taps((2, 2), (2, 2), 5)[..., ::2, ::2], FILTER)
    np.testing.assert_allclose(run(castiron, model, {"x": IMAGE}, ["y"])[0], expected, atol=1e-5)
    assert "reshape" not in json.loads(castiron("inspect", model, "--json").stdout)["primitives"]
