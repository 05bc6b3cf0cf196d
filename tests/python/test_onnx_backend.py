"""ONNX's own backend tests, through castiron.backend. CASTIRON_DEVICE=cuda runs them on a GPU.

A wrong result fails, and so does a refusal that REFUSALS does not list.
"""

import importlib
import os
import re
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

DEVICE = os.environ.get("CASTIRON_DEVICE", "cpu")

# What a refusal may say, and why it is allowed.
REFUSALS = {
    "strings?\\b": "A plan holds no strings.",
    "takes a map|for training|decodes image files": "These are not network inference.",
    "not yet part of the standard": "Preview operators may still change.",
    "it is no tensor": "A plan's inputs and outputs are tensors, not sequences.",
    "converting to float8e8m0": "That type is only read, as the scales of weights.",
    "ranks are fixed in a plan|depending on the run": "A value's rank and kind cannot depend on the run.",
}
# The cases that are built but not compared, and why.
NOT_COMPARED = {
    "bernoulli|training_dropout(?!_zero_ratio)": "The expected values are one generator's random numbers.",
    "averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": (
        "It counts the overhang of ceil_mode in its divisor, which ONNX Runtime and PyTorch do not."
    ),
    "dft_inverse(_opset19)?$": "Where the exact result is 0, it expects its own rounding error of 1.9e-7.",
    "logsoftmax_small_log_probability_float(32|64).*expanded(_ver18)?$": (
        "The expansion's own Log(ReduceSum(Exp)) rounds the expected value to 0."
    ),
}

PLAIN_TYPES = {helper.np_dtype_to_tensor_dtype(np.dtype(code)) for code in "?bhiqBHIQefd"}


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else value


def data_of(case):
    """The model, and the inputs and outputs of its first run."""
    if case.model_dir is None:
        inputs, outputs = case.data_sets[0]
        return case.model, [as_array(each) for each in inputs], [as_array(each) for each in outputs]
    folder = Path(case.model_dir)
    inputs, outputs = (
        [as_array(onnx.load_tensor(file)) for file in sorted(folder.glob(f"test_data_set_0/{side}_*.pb"))]
        for side in ("input", "output")
    )
    return onnx.load(folder / "model.onnx"), inputs, outputs


def is_exotic(info):
    """Whether it is a tensor of a number type that NumPy lacks, such as float8 or int4."""
    return info.type.tensor_type.elem_type not in {*PLAIN_TYPES, TensorProto.UNDEFINED, TensorProto.STRING}


def fix_input(model, feeds, name):
    model.graph.initializer.append(numpy_helper.from_array(np.asarray(feeds.pop(name)), name))


def prepare(ci, model, feeds):
    """Axes become constants, as exporters write them, where the build asks for that."""
    backend = importlib.import_module("castiron.backend")
    while True:
        try:
            return backend.prepare(model, DEVICE, effort=0)
        except ci.UnsupportedError as refusal:
            named = re.search(r"\('(.*)'\) are known only at run time", str(refusal))
            if not named or named[1] not in feeds:
                raise
            fix_input(model, feeds, named[1])


def check(ci, case):
    """Tensors of exotic types enter as constants, and leave as float32, which holds them exactly."""
    model, inputs, expected = data_of(case)
    stored = {tensor.name for tensor in model.graph.initializer}
    fed = [info for info in model.graph.input if info.name not in stored]
    feeds = {info.name: value for info, value in zip(fed, inputs, strict=True) if value is not None}
    for info in filter(is_exotic, fed):
        fix_input(model, feeds, info.name)
    rtol = case.rtol
    for position, info in enumerate(model.graph.output):
        if is_exotic(info):
            if info.type.tensor_type.elem_type == TensorProto.BFLOAT16:
                rtol = max(rtol, 2**-6)  # As ONNX's runner compares that type.
            model.graph.node.append(helper.make_node("Cast", [info.name], [f"{info.name} wide"], to=1))
            info.CopyFrom(helper.make_empty_tensor_value_info(f"{info.name} wide"))
            expected[position] = expected[position].astype(np.float32)
    prepared = prepare(ci, model, feeds)
    if not any(re.match(f"test_({pattern})", case.name) for pattern in NOT_COMPARED):
        Runner.assert_similar_outputs(expected, prepared.run(feeds), rtol, case.atol)


@pytest.mark.parametrize(("kind", "least_passed"), [("node", 2000), ("simple", 15)])
def test_no_case_is_wrong(ci, kind, least_passed):
    with warnings.catch_warnings():
        # The node cases are computed here, with overflows on purpose.
        warnings.simplefilter("ignore")
        cases = load_model_tests(kind=kind)
    passed, failures = 0, []
    for case in cases:
        try:
            check(ci, case)
            passed += 1
        except (ci.Error, AssertionError) as error:
            is_refusal = isinstance(error, ci.UnsupportedError)
            if not is_refusal or not any(re.search(allowed, str(error)) for allowed in REFUSALS):
                failures.append(f"{case.name}: {error}")
    assert not failures, "\n".join(failures)
    assert passed >= least_passed
