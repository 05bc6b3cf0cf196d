"""Small networks whose layers differ in how much precision they need."""

import json
import os

import numpy as np
from cli_models import save_model
from onnx import TensorProto, helper

DEVICE = os.environ.get("CASTIRON_DEVICE", "cpu")
WIDTH = 64


def perceptron(path, gains=(1, 1, 1, 1), outlier_in=None):
    """Layers fc0, fc1, ... with ReLUs. Layer `outlier_in` reads three huge channels that must cancel."""
    random = np.random.default_rng(0)
    nodes, constants, value = [], {}, "x"
    for i, gain in enumerate(gains):
        constants[f"w{i}"] = (random.normal(size=(WIDTH, WIDTH)) * gain / 6).astype(np.float32)
        nodes.append(helper.make_node("MatMul", [value, f"w{i}"], [f"sum{i}"], name=f"fc{i}"))
        value = "y" if i + 1 == len(gains) else f"act{i}"
        nodes.append(helper.make_node("Relu", [f"sum{i}"], [value], name=f"relu{i}"))
    if outlier_in:
        before, own = constants[f"w{outlier_in - 1}"], constants[f"w{outlier_in}"]
        before[:, :3] = 1000 * before[:, :1]
        # These cancel in any float type, also when a scale is folded into them, but not as integers.
        own[:3] = np.outer([16, 16, -32], own[0])
    kind = (TensorProto.FLOAT, ["batch", WIDTH])
    return save_model(path, nodes, {"x": kind}, {"y": kind}, constants)


def rows(path, count=256, seed=1):
    np.save(path, np.random.default_rng(seed).normal(size=(count, WIDTH)).astype(np.float32))
    return path


def build(castiron, model, *flags, plan="m.plan"):
    """Gives the build's notes."""
    return castiron("build", model, "-o", plan, "--device", DEVICE, "--effort", 0, *flags).stderr


def result(castiron, source, feed, *flags, names=("x", "y")):
    castiron("run", source, "--feed", f"{names[0]}={feed}", "--fetch", f"{names[1]}=y.npy", *flags)
    return np.load(castiron.folder / "y.npy")


def error_of(castiron, model):
    """That of m.plan against FP32, on rows that it was not calibrated on."""
    feed = rows(castiron.folder / "unseen.npy", seed=2)
    exact = result(castiron, model, feed, "--device", "cpu", "--effort", 0)
    return np.linalg.norm(result(castiron, "m.plan", feed) - exact) / np.linalg.norm(exact)


def layer_precisions(castiron):
    steps = json.loads(castiron("inspect", "m.plan", "--json").stdout)["variants"][0]["steps"]
    return [step["precision"] for step in steps if step["kind"] in ("matmul", "conv")]
