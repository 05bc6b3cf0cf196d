"""What differs between the frameworks whose tensors an engine takes."""

import contextlib
import sys
from typing import Any

import numpy as np

DLPACK_CUDA, DLPACK_CUDA_MANAGED = 2, 13
LEGACY_DEFAULT_STREAM = 1


def is_from(value: Any, module: str, kind: str) -> bool:
    """Without importing the framework."""
    return isinstance(value, getattr(sys.modules.get(module), kind, ()))


def own_gpu(value: Any) -> contextlib.AbstractContextManager[Any]:
    """Makes a tensor's GPU the current one, since its framework orders only that one's current stream."""
    if is_from(value, "torch", "Tensor"):
        return sys.modules["torch"].cuda.device(value.device)  # type: ignore[no-any-return]
    return value.device if is_from(value, "cupy", "ndarray") else contextlib.nullcontext()


def capsule_of(value: Any, **options: Any) -> Any:
    # Only DLPack 1.0 can tell that a tensor is read-only, and older producers do not know the keyword.
    try:
        return value.__dlpack__(max_version=(1, 0), **options)
    except TypeError:
        return value.__dlpack__(**options)


def exported(value: Any) -> Any:
    """A DLPack capsule, or else the value itself. The legacy default stream waits for a GPU tensor's work."""
    if not hasattr(value, "__dlpack_device__"):
        return value
    tensor = value.detach() if hasattr(value, "detach") else value
    try:
        if tensor.__dlpack_device__()[0] not in (DLPACK_CUDA, DLPACK_CUDA_MANAGED):
            return capsule_of(tensor)
        with own_gpu(tensor):
            return capsule_of(tensor, stream=LEGACY_DEFAULT_STREAM)
    except (BufferError, TypeError, ValueError):
        # DLPack cannot describe it, as with another byte order. A copy may do.
        return value


def dense(value: Any) -> Any:
    """A row-major copy, made by the value's own framework."""
    if is_from(value, "torch", "Tensor"):
        return value.clone(memory_format=sys.modules["torch"].contiguous_format)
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
            if is_from(value, name, kind):
                return {
                    key: each if is_from(each, name, kind) else sys.modules[name].from_dlpack(each)
                    for key, each in outputs.items()
                }
    return outputs
