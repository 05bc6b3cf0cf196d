import dataclasses
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Unpack

import numpy as np

from .._engine import Engine, compile_whole, load
from .._errors import InvalidError
from .._model import Model
from .._model import path_or_bytes as model_of
from .._module import _native
from .._options import Options
from .providers import CPU, CUDA, Choice, Provider
from .settings import SessionOptions
from .values import IOBinding, OrtValue, onnx_type

METADATA_PREFIX = "metadata."
LOADING_OPTIONS = {"device", "threads", "plugins", "seed"}


@dataclasses.dataclass
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None]


@dataclasses.dataclass
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


def describe(info: _native.TensorInfo) -> NodeArg:
    shape = [axis.min if axis.min == axis.max else axis.name or None for axis in info.axes]
    return NodeArg(info.name, onnx_type(info.dtype), shape)


def is_plan(model: str | bytes) -> bool:
    if isinstance(model, bytes):
        return _native.looks_like_plan(model)
    if not os.path.isfile(model) or not os.access(model, os.R_OK):
        return False
    with open(model, "rb") as file:
        return _native.looks_like_plan(file.read(64))


class InferenceSession:
    """Stands in for onnxruntime.InferenceSession, and opens plans too."""

    def __init__(
        self,
        path_or_bytes: Model,
        sess_options: Any = None,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        *,
        disabled_optimizers: Iterable[str] = (),
        enable_fallback: bool = True,
        **options: Unpack[Options],
    ) -> None:
        self._model, self._options = model_of(path_or_bytes), options
        self._settings = sess_options or SessionOptions()
        self.set_providers(providers, provider_options)

    def set_providers(
        self,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        """Builds or loads the model anew."""
        choice = Choice.among(providers or (), provider_options)
        options = self._options.copy()
        if "device" not in options:
            options["device"] = choice.device()
        options.setdefault("threads", getattr(self._settings, "intra_op_num_threads", 0))
        self.engine, self._choice = self._open(options, choice), choice

    def _open(self, options: Options, choice: Choice) -> Engine:
        if not is_plan(self._model):
            sizes = getattr(self._settings, "free_dimensions", {})
            return compile_whole(
                self._model,
                options,
                [*choice.flags(), *(("shape", f"{name}={size}") for name, size in sizes.items())],
            )
        if unusable := sorted(options.keys() - LOADING_OPTIONS):
            raise InvalidError(f"a plan is built already, so it cannot take '{unusable[0]}'; leave that out")
        loading: Any = options
        return load(self._model, **loading)

    def get_inputs(self) -> list[NodeArg]:
        return [describe(each) for each in self.engine.inputs]

    def get_outputs(self) -> list[NodeArg]:
        return [describe(each) for each in self.engine.outputs]

    def get_overridable_initializers(self) -> list[NodeArg]:
        return [describe(each) for each in self.engine.all_inputs if each.has_default]

    def get_modelmeta(self) -> ModelMetadata:
        found = self.engine.properties
        return ModelMetadata(
            producer_name=found.get("producer_name", ""),
            graph_name=found.get("graph_name", ""),
            domain=found.get("domain", ""),
            description=found.get("description", ""),
            graph_description="",
            version=int(found.get("version", 0)),
            custom_metadata_map={
                key.removeprefix(METADATA_PREFIX): text
                for key, text in found.items()
                if key.startswith(METADATA_PREFIX)
            },
        )

    def get_providers(self) -> list[str]:
        if self.engine.device == "cpu":
            return [CPU]
        return [CUDA if self._choice.name == CPU else self._choice.name, CPU]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        on_gpu = {"device_id": "0", **self._choice.settings}
        return {name: {} if name == CPU else on_gpu for name in self.get_providers()}

    def get_session_options(self) -> Any:
        return self._settings

    def disable_fallback(self) -> None:
        """A run that fails is never tried again on another device."""

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: Any = None
    ) -> list[Any]:
        results = self._run(output_names, input_feed, {})
        has_values = any(isinstance(each, OrtValue) for each in input_feed.values())
        return [OrtValue(each).numpy() for each in results] if has_values else results

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, Any],
        run_options: Any = None,
    ) -> list[OrtValue]:
        return [OrtValue(each) for each in self._run(output_names, input_dict_ort_values, {})]

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: Any = None) -> None:
        bound = iobinding.outputs
        if not bound:
            raise InvalidError("no output is bound; call bind_output() for each that you want")
        buffers = {name: each.array for name, each in bound.items() if isinstance(each, OrtValue)}
        results = self._run(list(bound), iobinding.inputs, buffers)
        iobinding.results = [
            place if isinstance(place, OrtValue) else OrtValue(result).on(place)
            for place, result in zip(bound.values(), results, strict=True)
        ]

    def _run(self, names: Sequence[str] | None, feeds: Mapping[str, Any], out: dict[str, Any]) -> list[Any]:
        results = self.engine.run(
            {name: self._as_array(name, each) for name, each in feeds.items() if each is not None}, out
        )
        if unknown := [name for name in names or () if name not in results]:
            raise InvalidError(f"the model has no output '{unknown[0]}'; its outputs are {list(results)}")
        return [results[name] for name in names or results]

    def _as_array(self, name: str, value: Any) -> Any:
        """Python's lists and numbers take the input's type."""
        if isinstance(value, OrtValue):
            return value.array
        if not isinstance(value, list | tuple | int | float) or isinstance(value, np.generic):
            return value
        dtype = next((each.dtype for each in self.engine.all_inputs if each.name == name), None)
        try:
            return np.asarray(value, dtype)
        except (TypeError, ValueError, OverflowError) as error:
            raise InvalidError(f"input '{name}' is no array of {dtype}: {error}") from None
