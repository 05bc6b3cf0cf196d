"""What a list of execution providers asks for."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from .._errors import InvalidError, UnsupportedError
from .._module import _native
from .._options import TABLE
from .._warnings import warn_of_no_gpu

Provider: TypeAlias = str | tuple[str, Mapping[str, Any]]

CPU, CUDA, TENSORRT, CASTIRON = (
    f"{name}ExecutionProvider" for name in ("CPU", "CUDA", "Tensorrt", "Castiron")
)
REPEATABLE = {each.key for each in TABLE.values() if each.kind in (_native.Kind.LIST, _native.Kind.BINDINGS)}


def onnxruntime_provider() -> str:
    """The path of the execution provider's library, for onnxruntime.register_execution_provider_library()."""
    path = Path(__file__).parents[1] / "lib" / "libcastiron_onnxruntime.so"
    if not path.exists():
        raise UnsupportedError(
            "this package was built without the provider; build it with CASTIRON_ONNXRUNTIME=ON"
        )
    return str(path)


def get_device() -> str:
    return "CPU" if _native.why_no_gpu(0) else "GPU"


def get_all_providers() -> list[str]:
    return [TENSORRT, CUDA, CPU]


def get_available_providers() -> list[str]:
    return get_all_providers() if get_device() == "GPU" else [CPU]


@dataclasses.dataclass
class Choice:
    """The first provider that may use a GPU, or else the CPU's."""

    name: str
    settings: dict[str, str]

    @classmethod
    def among(cls, providers: Sequence[Provider], options: Sequence[Mapping[str, Any]] | None) -> "Choice":
        if options and len(options) != len(providers):
            raise InvalidError("provider_options must have one dict for each of the providers")
        for number, provider in enumerate(providers):
            name, own = (provider, {}) if isinstance(provider, str) else provider
            if name.startswith(("CUDA", "Tensorrt", "Castiron")):
                return cls(
                    name, {key: str(value) for key, value in (options[number] if options else own).items()}
                )
        return cls(CPU if providers else CUDA, {})

    def device(self) -> str:
        """As in ONNX Runtime, the CPU stands in for a GPU that is not usable."""
        given = self.settings.get("device_id", "0")
        if self.name == CPU or "device" in self.settings:
            return self.settings.get("device", "cpu")
        if not given.isdecimal():
            raise InvalidError(f"the device_id of {self.name} is {given!r}; give the number of a GPU")
        if int(given) == 0:
            return "auto"
        if why_not := _native.why_no_gpu(int(given)):
            warn_of_no_gpu(f"building for the CPU, because {why_not}")
            return "cpu"
        return f"cuda:{int(given)}"

    def flags(self) -> list[tuple[str, str]]:
        """The keys and values for the build."""
        if self.name == CASTIRON:
            own = {key: text for key, text in self.settings.items() if key not in ("device", "device_id")}
            return [
                (key, each)
                for key, text in own.items()
                for each in (text.split(";") if key in REPEATABLE else [text])
            ]
        flags = [
            ("precision", name)
            for name in ("bf16", "fp16")
            if self.settings.get(f"trt_{name}_enable", "").lower() in ("1", "true")
        ]
        least, usual, most = (self._profile(bound) for bound in ("min", "opt", "max"))
        if not [name for name, _ in least] == [name for name, _ in usual] == [name for name, _ in most]:
            raise InvalidError("the three trt_profile_*_shapes must name the same inputs, in the same order")
        return flags + [
            ("shape", f"{a[0]}={a[1]},{b[1]},{c[1]}") for a, b, c in zip(least, usual, most, strict=True)
        ]

    def _profile(self, bound: str) -> list[tuple[str, str]]:
        """From text such as "ids:1x8,mask:1x8"."""
        parts = (
            each.rpartition(":")
            for each in self.settings.get(f"trt_profile_{bound}_shapes", "").split(",")
            if each
        )
        return [(name, shape) for name, _, shape in parts]
