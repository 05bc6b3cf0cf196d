"""What differs between the frameworks whose tensors an engine takes."""

import sys
from typing import Any

import numpy as np


def dense(value: Any) -> Any:
    """A row-major copy, made by the value's own framework."""
    if hasattr(value, "contiguous"):
        return value.contiguous()
    if hasattr(value, "__cuda_array_interface__"):
        return value.copy(order="C")
    array = np.asarray(value)
    return array.astype(array.dtype.newbyteorder("="), order="C")


def like(inputs: dict[str, Any], outputs: dict[str, Any]) -> dict[str, Any]:
    """The outputs as PyTorch's or CuPy's tensors if an input is one. Nothing is copied."""
    for value in inputs.values():
        if type(value) is np.ndarray:
            continue
        for name, kind in (("torch", "Tensor"), ("cupy", "ndarray")):
            framework = sys.modules.get(name)
            if framework and isinstance(value, getattr(framework, kind)):
                return {
                    key: each if isinstance(each, getattr(framework, kind)) else framework.from_dlpack(each)
                    for key, each in outputs.items()
                }
    return outputs
