"""Compiles trained neural networks, and runs them on NVIDIA GPUs and CPUs."""

import importlib
from typing import Any, Literal, Unpack, overload

from ._arrays import is_from
from ._context import Context
from ._engine import Engine, Network, compile_whole, load
from ._errors import CancelledError, Error, InternalError, InvalidError, UnsupportedError
from ._fallback import MixedEngine, compile_in_parts
from ._model import Model, Traceable
from ._module._native import Axis, StateInfo, TensorInfo, Value, WeightInfo, Window
from ._module._native import version as __version__
from ._options import Options, Progress
from ._session.providers import get_all_providers, get_available_providers, get_device, onnxruntime_provider
from ._session.session import InferenceSession, ModelMetadata, NodeArg
from ._session.settings import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    disable_telemetry_events,
    preload_dlls,
    set_default_logger_severity,
)
from ._session.values import IOBinding, OrtValue
from ._warnings import CastironWarning, NoGpuWarning

__all__ = [
    "Axis",
    "CancelledError",
    "CastironWarning",
    "Context",
    "Engine",
    "Error",
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "InternalError",
    "InvalidError",
    "MixedEngine",
    "ModelMetadata",
    "Network",
    "NoGpuWarning",
    "NodeArg",
    "Options",
    "OrtValue",
    "Progress",
    "RunOptions",
    "SessionOptions",
    "StateInfo",
    "TensorInfo",
    "UnsupportedError",
    "Value",
    "WeightInfo",
    "Window",
    "__version__",
    "compile",
    "disable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "load",
    "onnxruntime_provider",
    "preload_dlls",
    "set_default_logger_severity",
]


@overload
def compile(
    model: Model | Traceable,
    example_inputs: Any = None,
    *,
    dynamic_shapes: Any = None,
    fallback: None = None,
    **options: Unpack[Options],
) -> Engine: ...
@overload
def compile(
    model: Model, *, fallback: Literal["onnxruntime", "tensorflow"], **options: Unpack[Options]
) -> Engine | MixedEngine: ...
def compile(
    model: Any,
    example_inputs: Any = None,
    *,
    dynamic_shapes: Any = None,
    fallback: str | None = None,
    **options: Unpack[Options],
) -> Engine | MixedEngine:
    """Compiles an ONNX, PyTorch, TensorFlow or TVM model, from its path, its bytes or an onnx.ModelProto.

    It takes an ExportedProgram too, or a module, which torch.export traces on `example_inputs` with
    `dynamic_shapes`. A `fallback` runs the nodes that Castiron lacks.
    """
    if is_from(model, "torch.nn", "Module") or is_from(model, "torch.export", "ExportedProgram"):
        if fallback is not None:
            raise InvalidError('a module has no fallback; use torch.compile(module, backend="castiron")')
        model = importlib.import_module("._torch.export", __name__).archive_of(
            model, example_inputs, dynamic_shapes
        )
    elif example_inputs is not None or dynamic_shapes is not None:
        raise TypeError(
            "example_inputs and dynamic_shapes are for a PyTorch module; give other models shapes="
        )
    if fallback not in (None, "onnxruntime", "tensorflow"):
        raise InvalidError(f"there is no fallback '{fallback}'; use 'onnxruntime' or 'tensorflow'")
    try:
        return compile_whole(model, options)
    except UnsupportedError:
        if fallback is None:
            raise
    return compile_in_parts(model, fallback, options)
