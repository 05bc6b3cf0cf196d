"""Gathers new weights for a refittable plan from whatever holds them."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from ._arrays import is_from
from ._model import Model, path_or_bytes
from ._module import _native
from ._options import Path, compile_options

Weights: TypeAlias = Model | Mapping[str, Any]
Lora: TypeAlias = Path | Mapping[str, tuple[Any, Any]]


def on_host(array: Any) -> Any:
    return array.detach().cpu() if is_from(array, "torch", "Tensor") else array


def gather_weights(plan: _native.Plan, source: Weights, plugins: Sequence[Path]) -> _native.Weights:
    weights = _native.Weights()
    if isinstance(source, Mapping):
        for name, array in source.items():
            weights.add(name, on_host(array))
    elif isinstance(given := path_or_bytes(source), bytes):
        weights.read_model(plan, given, compile_options({"plugins": plugins}))
    else:
        weights.read(plan, given, compile_options({"plugins": plugins}))
    return weights


def gather_lora(plan: _native.Plan, source: Lora | None, scale: float | None) -> _native.Weights:
    weights = _native.Weights()
    if isinstance(source, Mapping):
        for name, (a, b) in source.items():
            weights.add_lora_layer(name, on_host(a), on_host(b), 1.0 if scale is None else scale)
    elif source is not None:
        weights.read_lora(plan, os.fspath(source), scale)
    return weights
