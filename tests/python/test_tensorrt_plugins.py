"""The nodes of TensorRT's plugins, against their definitions in NumPy and standard operators."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx_compare import build, node_model, node_result, results

RANDOM = np.random.default_rng(0)
CENTERS = RANDOM.uniform(0, 1, (2, 60, 2)).astype(np.float32)
SIZES = RANDOM.uniform(0.3, 0.6, (2, 60, 2)).astype(np.float32)
BOXES = np.concatenate([CENTERS - SIZES / 2, CENTERS + SIZES / 2], -1)
SCORES = RANDOM.random((2, 60, 3), np.float32) * np.float32([1, 0.55])[:, None, None]


def run(castiron, op_type, operands, **attributes):
    model, feeds = node_model(op_type, operands, **attributes)
    build(castiron, model)
    return results(castiron, model, feeds)


def overlap(a, b):
    shared = np.prod(np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0))
    return shared / (np.prod(a[2:] - a[:2]) + np.prod(b[2:] - b[:2]) - shared)


def suppress(boxes, scores, across_classes=False):
    """The (box, class) pairs that score over 0.5 and overlap no better one by over 0.3, best first."""
    kept = []
    for box, kind in zip(*np.unravel_index(np.argsort(-scores, None), scores.shape), strict=True):
        rivals = [other for other, its_kind in kept if across_classes or its_kind == kind]
        if scores[box, kind] > 0.5 and all(overlap(boxes[box], boxes[other]) <= 0.3 for other in rivals):
            kept.append((box, kind))
    return kept


def expect_detections(found, kept, corners, no_class):
    counts, boxes, scores, classes = found
    for image, pairs in enumerate(kept):
        chosen, kinds = np.transpose(pairs[:12])
        empty = (0, 12 - len(chosen))
        assert counts[image].tolist() == [len(chosen)]
        assert_allclose(boxes[image], np.pad(corners[image, chosen], [empty, (0, 0)]), atol=1e-6)
        assert_allclose(scores[image], np.pad(SCORES[image, chosen, kinds], empty), atol=1e-6)
        assert_array_equal(classes[image], np.pad(kinds, empty, constant_values=no_class))


@pytest.mark.parametrize(
    ("operands", "attributes"),
    [
        ([BOXES, SCORES], {}),
        ([BOXES, SCORES], {"class_agnostic": 1}),
        ([BOXES, SCORES], {"background_class": 1}),
        (
            [np.concatenate([CENTERS, SIZES], -1), np.log(SCORES / (1 - SCORES))],
            {"box_coding": 1, "score_activation": 1},
        ),
        ([BOXES - BOXES[:1], SCORES, BOXES[:1]], {}),
    ],
)
def test_efficient_nms(castiron, operands, attributes):
    limits = {"score_threshold": 0.5, "iou_threshold": 0.3, "max_output_boxes": 12, "plugin_version": "1"}
    found = run(castiron, "TRT.EfficientNMS_TRT", operands, outputs=4, **limits, **attributes)
    scores = SCORES * (np.arange(3) != attributes.get("background_class"))
    kept = [suppress(*image, "class_agnostic" in attributes) for image in zip(BOXES, scores, strict=True)]
    expect_detections(found, kept, BOXES, 0)
    assert [each.dtype for each in found] == [np.int32, np.float32, np.float32, np.int32]


@pytest.mark.parametrize(("op_type", "clips"), [("BatchedNMS_TRT", 0), ("BatchedNMSDynamic_TRT", 1)])
def test_batched_nms(castiron, op_type, clips):
    limits = {"scoreThreshold": 0.5, "iouThreshold": 0.3, "topK": 8, "keepTopK": 12, "clipBoxes": clips}
    found = run(
        castiron,
        op_type,
        [BOXES[:, :, None], SCORES],
        outputs=4,
        shareLocation=1,
        numClasses=3,
        backgroundLabelId=-1,
        **limits,
    )
    best = SCORES * (np.sort(SCORES, 1)[:, -8:-7] <= SCORES)
    kept = [suppress(*image) for image in zip(BOXES, best, strict=True)]
    expect_detections(found, kept, BOXES.clip(0, 1) if clips else BOXES, -1)


def test_deformable_attention_samples_as_grid_sample_does(castiron):
    batch, queries, heads, features, points = 2, 5, 3, 4, 2
    sizes, starts = np.int32([[4, 6], [2, 3]]), np.int32([0, 24])
    pixels = RANDOM.standard_normal((batch, 30, heads, features), np.float32)
    places = RANDOM.uniform(-0.2, 1.2, (batch, queries, heads, 2, points, 2)).astype(np.float32)
    weights = RANDOM.random(places.shape[:-1], np.float32)
    expected = 0
    for level, image in enumerate(np.split(pixels, starts[1:], 1)):
        planes = image.transpose(0, 2, 3, 1).reshape(-1, features, *sizes[level])
        grid = places[:, :, :, level].swapaxes(1, 2).reshape(-1, queries, points, 2)
        samples = node_result("GridSample", planes, 2 * grid - 1).reshape(
            batch, heads, features, queries, points
        )
        expected += np.einsum("bhfqp,bqhp->bqhf", samples, weights[:, :, :, level])
    (found,) = run(castiron, "MultiscaleDeformableAttnPlugin_TRT", [pixels, sizes, starts, places, weights])
    assert_allclose(found, expected, atol=1e-5)
