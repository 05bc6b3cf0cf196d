"""--sparsity. CASTIRON_DEVICE=cuda runs these on a GPU."""

import json

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from precision_models import build, error_of, perceptron, result, rows

SPARSE = ("--force-tactic", "*sparse*")


def pruned(path, spoilt=()):
    """A perceptron with the 2:4 pattern, but for one more weight in each of the `spoilt` layers."""
    model = onnx.load(perceptron(path))
    for weight in model.graph.initializer:
        groups = numpy_helper.to_array(weight).T.reshape(-1, 4).copy()
        np.put_along_axis(groups, np.abs(groups).argsort(1)[:, :2], 0, 1)
        if weight.name in spoilt:
            groups[-1, :3] = 0.1
        weight.CopyFrom(numpy_helper.from_array(groups.reshape(weight.dims[::-1]).T, weight.name))
    onnx.save(model, path)
    return path


def sparse_layers(castiron, model, *flags, target="sm_90"):
    castiron(
        "build",
        model,
        "-o",
        "g.plan",
        "--target",
        target,
        "--effort",
        0,
        "--precision",
        "fp16",
        *SPARSE,
        *flags,
    )
    steps = json.loads(castiron("inspect", "g.plan", "--json").stdout)["variants"][0]["steps"]
    return ["sparse" in step["tactic"] for step in steps if step["kind"] == "matmul"]


@pytest.mark.parametrize("target", ["sm_80", "sm_90"])
def test_only_weights_with_the_pattern_get_sparse_kernels(castiron, tmp_path, target):
    model = pruned(tmp_path / "m.onnx", spoilt=["w2"])
    assert sparse_layers(castiron, model, "--sparsity", "enable", target=target) == [True, True, False, True]


def test_no_layer_is_sparse_by_default_on_turing_or_in_a_refittable_plan(castiron, tmp_path):
    model = pruned(tmp_path / "m.onnx")
    assert not any(sparse_layers(castiron, model))
    assert not any(sparse_layers(castiron, model, "--sparsity", "enable", target="sm_75"))
    assert not any(sparse_layers(castiron, model, "--sparsity", "enable", "--refittable"))


def test_sparse_kernels_give_the_models_results(castiron, tmp_path):
    model = pruned(tmp_path / "m.onnx", spoilt=["w1"])
    build(castiron, model, "--precision", "fp16", "--sparsity", "enable", *SPARSE)
    assert error_of(castiron, model) < 3e-3


def test_force_keeps_the_two_largest_of_each_four(castiron, tmp_path):
    assert "prunes" in build(castiron, perceptron(tmp_path / "dense.onnx"), "--sparsity", "force")
    assert error_of(castiron, pruned(tmp_path / "m.onnx")) < 1e-5


def test_force_cannot_be_refitted(castiron, tmp_path):
    model = perceptron(tmp_path / "m.onnx")
    castiron.refuses(
        "build",
        model,
        "-o",
        "m.plan",
        "--sparsity=force",
        "--refittable",
        saying=["--sparsity force", "refit"],
    )


def test_exec_takes_the_flag(castiron, tmp_path):
    castiron(
        "exec",
        f"--onnx={perceptron(tmp_path / 'dense.onnx')}",
        "--noTF32",
        "--sparsity=force",
        "--optShapes=x:256x64",
        "--saveEngine=m.plan",
        "--skipInference",
    )
    feed = rows(tmp_path / "x.npy")
    exact = result(castiron, pruned(tmp_path / "m.onnx"), feed)
    np.testing.assert_allclose(result(castiron, "m.plan", feed), exact, atol=1e-4)
