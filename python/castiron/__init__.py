"""Compiles trained neural networks, and runs them on NVIDIA GPUs and CPUs."""

from typing import Literal, Unpack, overload

from ._context import Context
from ._engine import Engine, Network, compile_whole, load
from ._errors import CancelledError, Error, InternalError, InvalidError, UnsupportedError
from ._fallback import MixedEngine, compile_in_parts
from ._model import Model
from ._module._native import Axis, StateInfo, TensorInfo, Value, Window
from ._module._native import version as __version__
from ._options import Options, Progress
from ._session import InferenceSession
from ._warnings import CastironWarning, NoGpuWarning

__all__ = [
    "Axis",
    "CancelledError",
    "CastironWarning",
    "Context",
    "Engine",
    "Error",
    "InferenceSession",
    "InternalError",
    "InvalidError",
    "MixedEngine",
    "Network",
    "NoGpuWarning",
    "Options",
    "Progress",
    "StateInfo",
    "TensorInfo",
    "UnsupportedError",
    "Value",
    "Window",
    "__version__",
    "compile",
    "load",
]


@overload
def compile(model: Model, *, fallback: None = None, **options: Unpack[Options]) -> Engine: ...
@overload
def compile(
    model: Model, *, fallback: Literal["onnxruntime", "tensorflow"], **options: Unpack[Options]
) -> Engine | MixedEngine: ...
def compile(model: Model, *, fallback: str | None = None, **options: Unpack[Options]) -> Engine | MixedEngine:
    """Compiles an ONNX, TensorFlow or TVM model, from its path, its bytes or an onnx.ModelProto.

    A `fallback` runs the nodes that Castiron lacks.
    """
    if fallback not in (None, "onnxruntime", "tensorflow"):
        raise InvalidError(f"there is no fallback '{fallback}'; use 'onnxruntime' or 'tensorflow'")
    try:
        return compile_whole(model, options)
    except UnsupportedError:
        if fallback is None:
            raise
    return compile_in_parts(model, fallback, options)
