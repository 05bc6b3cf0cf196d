"""Copies of a workload with other weights."""

import dataclasses
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray
from onnx import numpy_helper

from .workload import Workload

Array = NDArray[Any]


def weights_of(model: Path) -> dict[str, Array]:
    return {weight.name: numpy_helper.to_array(weight) for weight in onnx.load(model).graph.initializer}


def edited(work: Workload, folder: Path, edit: Callable[[Array, set[str]], Array]) -> Workload:
    """`edit` gets each float matrix or filter, and the operators that read it."""
    model = onnx.load(work.model)
    for weight in model.graph.initializer:
        if weight.data_type == onnx.TensorProto.FLOAT and len(weight.dims) > 1:
            readers = {node.op_type for node in model.graph.node if weight.name in node.input}
            weight.CopyFrom(
                numpy_helper.from_array(edit(numpy_helper.to_array(weight), readers), weight.name)
            )
    copy = dataclasses.replace(work, folder=folder)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    onnx.save(model, copy.model, save_as_external_data=True)
    return copy


def pruned(work: Workload, folder: Path) -> Workload:
    """Its MatMuls keep the larger two of each four weights. ONNX Runtime gives the expected output."""

    def prune(weights: Array, readers: set[str]) -> Array:
        if readers != {"MatMul"}:
            return weights
        groups = weights.T.reshape(-1, 4).copy()
        np.put_along_axis(groups, np.abs(groups).argsort(1)[:, :2], 0, 1)
        return groups.reshape(weights.T.shape).T

    copy = edited(work, folder, prune)
    session = onnxruntime.InferenceSession(copy.model, providers=["CPUExecutionProvider"])
    (copy.expected,) = session.run([work.output], work.feeds)
    return copy


def tuned(work: Workload, folder: Path) -> Workload:
    """Each weight of a layer has changed by some percent. The expected output is left as it was."""
    random = np.random.default_rng(0)

    def change(weights: Array, readers: set[str]) -> Array:
        is_layer = readers & {"MatMul", "Gemm", "Conv"}
        return (
            weights * (1 + 0.05 * random.standard_normal(weights.shape, np.float32)) if is_layer else weights
        )

    return edited(work, folder, change)
