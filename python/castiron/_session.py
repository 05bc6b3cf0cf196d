import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias, Unpack

from ._engine import compile_whole
from ._errors import InvalidError
from ._model import Model
from ._module import _native
from ._options import Options
from ._warnings import warn_of_no_gpu

Provider: TypeAlias = str | tuple[str, Mapping[str, Any]]
ONNX_NAMES = {"float32": "float", "float64": "double"}


@dataclasses.dataclass
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None]


def describe(info: _native.TensorInfo) -> NodeArg:
    shape = [axis.min if axis.min == axis.max else axis.name or None for axis in info.axes]
    return NodeArg(info.name, f"tensor({ONNX_NAMES.get(info.dtype, info.dtype)})", shape)


def device_for(providers: Sequence[Provider], provider_options: Sequence[Mapping[str, Any]] | None) -> str:
    """That of the first GPU provider. As in ONNX Runtime, the CPU stands in for a GPU that is not usable."""
    if provider_options and len(provider_options) != len(providers):
        raise InvalidError("provider_options must have one dict for each of the providers")
    for number, provider in enumerate(providers):
        name, settings = (provider, {}) if isinstance(provider, str) else provider
        if not name.startswith(("CUDA", "Tensorrt")):
            continue
        given = (provider_options[number] if provider_options else settings).get("device_id", 0)
        if not str(given).isdecimal():
            raise InvalidError(f"the device_id of {name} is {given!r}; give the number of a GPU")
        if int(given) == 0:
            return "auto"
        if why_not := _native.why_no_gpu(int(given)):
            warn_of_no_gpu(f"building for the CPU, because {why_not}")
            return "cpu"
        return f"cuda:{int(given)}"
    return "cpu" if providers else "auto"


class InferenceSession:
    """Stands in for the common calls of onnxruntime.InferenceSession.

    Of `sess_options` it takes the thread count, and of `providers` whether a GPU may be used, and which.
    """

    def __init__(
        self,
        path_or_bytes: Model,
        sess_options: Any = None,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **options: Unpack[Options],
    ) -> None:
        if "device" not in options:
            options["device"] = device_for(providers or (), provider_options)
        options.setdefault("threads", getattr(sess_options, "intra_op_num_threads", 0))
        self.engine = compile_whole(path_or_bytes, options)

    def get_inputs(self) -> list[NodeArg]:
        return [describe(each) for each in self.engine.inputs]

    def get_outputs(self) -> list[NodeArg]:
        return [describe(each) for each in self.engine.outputs]

    def get_providers(self) -> list[str]:
        return ["CPUExecutionProvider" if self.engine.device == "cpu" else "CUDAExecutionProvider"]

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: Any = None
    ) -> list[Any]:
        results = self.engine.run(input_feed)
        if unknown := [name for name in output_names or () if name not in results]:
            raise InvalidError(f"the model has no output '{unknown[0]}'; its outputs are {list(results)}")
        return [results[name] for name in output_names or results]
