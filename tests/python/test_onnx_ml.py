"""The numeric operators of ai.onnx.ml, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from onnx_compare import build, check_node, node_model, results

RANDOM = np.random.default_rng(0)
ROWS = RANDOM.integers(-3, 4, (40, 3)).astype(np.float32) / 2
WITH_GAPS = np.where(RANDOM.random(ROWS.shape) < 0.2, np.float32(np.nan), ROWS)
TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"]
MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]


def numbers(count):
    return RANDOM.normal(size=count).tolist()


def forest(votes, targets, weights=numbers):
    """Four trees of three branches and four leaves, each of which votes for all of `targets`."""
    trees, nodes = np.divmod(np.arange(28), 7)
    leaves = np.repeat(np.flatnonzero(nodes >= 3), len(targets))
    lists = {
        "nodes_treeids": trees,
        "nodes_nodeids": nodes,
        "nodes_featureids": RANDOM.integers(0, 3, 28),
        "nodes_values": RANDOM.integers(-1, 2, 28) / 2,
        "nodes_modes": np.where(nodes < 3, np.resize(MODES, 28), "LEAF"),
        "nodes_truenodeids": np.where(nodes < 3, 2 * nodes + 1, 0),
        "nodes_falsenodeids": np.where(nodes < 3, 2 * nodes + 2, 0),
        "nodes_missing_value_tracks_true": RANDOM.integers(0, 2, 28),
        f"{votes}_treeids": trees[leaves],
        f"{votes}_nodeids": nodes[leaves],
        f"{votes}_ids": np.resize(targets, len(leaves)),
        f"{votes}_weights": np.array(weights(len(leaves))),
    }
    return {name: values.tolist() for name, values in lists.items()}


@pytest.mark.parametrize(
    ("op_type", "operands", "attributes"),
    [
        ("Scaler", [ROWS], {"offset": numbers(3), "scale": numbers(3)}),
        ("Binarizer", [ROWS], {"threshold": 0.5}),
        ("Imputer", [WITH_GAPS], {"imputed_value_floats": numbers(3), "replaced_value_float": np.nan}),
        *(("Normalizer", [ROWS], {"norm": norm}) for norm in ("MAX", "L1", "L2")),
        ("ArrayFeatureExtractor", [ROWS, np.int64([2, 0])], {}),
        ("FeatureVectorizer", [ROWS, ROWS], {"inputdimensions": [2, 4]}),
        ("OneHotEncoder", [np.int64(ROWS * 2)], {"cats_int64s": [3, -1, 0]}),
        (
            "LabelEncoder",
            [np.int64(ROWS * 2)],
            {"keys_int64s": [3, -1, 0], "values_floats": numbers(3), "default_float": 9.0},
        ),
        ("LinearRegressor", [ROWS], {"coefficients": numbers(6), "intercepts": numbers(2), "targets": 2}),
    ],
)
def test_features_and_regression(castiron, op_type, operands, attributes):
    check_node(castiron, f"ai.onnx.ml.{op_type}", operands, **attributes)


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize(("labels", "scores"), [([7, 3, 5], 3), ([0, 1], 2), ([0, 1], 1)])
def test_linear_classifiers(castiron, transform, labels, scores):
    attributes = {
        "coefficients": numbers(3 * scores),
        "intercepts": numbers(scores),
        "classlabels_ints": labels,
    }
    check_node(
        castiron, "ai.onnx.ml.LinearClassifier", [ROWS], outputs=2, post_transform=transform, **attributes
    )


@pytest.mark.parametrize("function", ["SUM", "AVERAGE", "MIN", "MAX"])
def test_tree_regressors(castiron, function):
    attributes = forest("target", [0, 1]) | {"n_targets": 2, "base_values": numbers(2)}
    check_node(
        castiron, "ai.onnx.ml.TreeEnsembleRegressor", [WITH_GAPS], aggregate_function=function, **attributes
    )


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_tree_classifiers(castiron, transform):
    attributes = forest("class", [0, 1, 2]) | {"classlabels_int64s": [7, 3, 5], "base_values": numbers(3)}
    check_node(
        castiron,
        "ai.onnx.ml.TreeEnsembleClassifier",
        [WITH_GAPS],
        outputs=2,
        post_transform=transform,
        **attributes,
    )


@pytest.mark.parametrize(
    "attributes",
    [
        forest("class", [0], lambda count: RANDOM.random(count) / 4),
        forest("class", [0]) | {"post_transform": "LOGISTIC"},
        forest("class", [0]) | {"post_transform": "LOGISTIC", "base_values": [0.3]},
        forest("class", [0]),
    ],
    ids=["random forest", "boosted", "boosted with a base", "margins"],
)
def test_trees_with_one_score_for_two_classes(castiron, attributes):
    check_node(
        castiron,
        "ai.onnx.ml.TreeEnsembleClassifier",
        [WITH_GAPS],
        outputs=2,
        classlabels_int64s=[0, 1],
        **attributes,
    )


def test_a_zip_map_gives_its_tensor(castiron):
    model, feeds = node_model("ai.onnx.ml.ZipMap", [ROWS], classlabels_strings=["a", "b", "c"])
    assert "one tensor, with a column for each class" in build(castiron, model).stderr
    np.testing.assert_array_equal(results(castiron, model, feeds)[0], ROWS)


@pytest.mark.parametrize(
    ("damage", "saying"),
    [
        ({"nodes_truenodeids": [0] * 28}, "cycle"),
        ({"nodes_falsenodeids": [9] * 28}, "tree 0 has no node 9"),
        ({"nodes_values": [0.0]}, "1 nodes_values where 28 are needed"),
        ({"nodes_featureids": [3] * 28}, "read feature 3, but a row has 3"),
        ({"nodes_featureids": [-1] * 28}, "read feature -1"),
        ({"target_ids": [5] * 16}, "target"),
    ],
)
def test_damaged_trees_are_refused(castiron, damage, saying):
    model, _ = node_model(
        "ai.onnx.ml.TreeEnsembleRegressor", [ROWS], n_targets=1, **forest("target", [0]) | damage
    )
    onnx.save(model, castiron.folder / "model.onnx")
    castiron.refuses(
        "build", "model.onnx", "-o", "plan", "--device", "cpu", saying=["TreeEnsembleRegressor", saying]
    )
