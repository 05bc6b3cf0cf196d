import numbers
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, TypeAlias, TypedDict

import numpy as np

from ._errors import InvalidError
from ._module import _native
from ._warnings import pass_on_note

Path: TypeAlias = str | os.PathLike[str]
Precision: TypeAlias = Literal["fp32", "tf32", "fp16", "bf16", "int8"]
Shape: TypeAlias = Sequence[int]


class Options(TypedDict, total=False):
    """The flags of `castiron build`, and the seed of the engine's random operators."""

    device: str
    targets: Sequence[str]
    precision: Precision
    shapes: Mapping[str, Shape | tuple[Shape, Shape, Shape]]
    inputs: Sequence[str]
    outputs: Sequence[str]
    constants: Mapping[str, Any]
    signature: str
    tags: Sequence[str]
    threads: int
    effort: int
    workspace: int
    allow_fallback: bool
    pin_to_cpu: Sequence[str]
    plugins: Sequence[Path]
    tactics: Sequence[str]
    layer_precisions: Mapping[str, Precision]
    max_error: float
    calibrate: Iterable[Any]
    calibration_method: Literal["mse", "minmax", "entropy", "percentile"]
    calibration_cache: Path
    save_calibration: Path
    seed: int | None


class Samples:
    """Gives each pass over the samples a new iterator."""

    def __init__(self, batches: Iterable[Any]) -> None:
        self.batches = batches
        self.iterator: Iterator[Any] = iter(())

    def __call__(self, index: int, names: list[str]) -> dict[str, Any] | None:
        if index == 0:
            self.iterator = iter(self.batches)
        return next_batch(self.iterator, names)


class KeptSamples:
    """Passes over an iterator more than once. It keeps copies, since the iterator may refill one buffer."""

    def __init__(self, batches: Iterable[Any]) -> None:
        self.iterator = iter(batches)
        self.kept: list[dict[str, Any]] = []

    def __call__(self, index: int, names: list[str]) -> dict[str, Any] | None:
        if index == len(self.kept):
            if (batch := next_batch(self.iterator, names)) is None:
                return None
            self.kept.append({name: _native.copy_of(array, name) for name, array in batch.items()})
        return self.kept[index]


def next_batch(batches: Iterator[Any], names: list[str]) -> dict[str, Any] | None:
    for batch in batches:
        if isinstance(batch, Mapping):
            return dict(batch)
        if len(names) != 1:
            raise InvalidError(
                f"the model's inputs are {names}; calibrate with dicts that have an array for each"
            )
        return {names[0]: batch}
    return None


def checked_seed(seed: Any) -> int | None:
    if seed is None:
        return None
    if not isinstance(seed, numbers.Integral) or not 0 <= int(seed) < 1 << 64:
        raise InvalidError(f"the seed is {seed!r}; give an integer from 0 to 2**64 - 1, or None")
    return int(seed)


def add_shape(result: _native.Options, name: str, given: Any) -> None:
    is_fixed = all(isinstance(extent, numbers.Integral) for extent in given)
    if not is_fixed and len(given) != 3:
        raise InvalidError(f"the shape of '{name}' is {given}; give one shape, or the three (min, opt, max)")
    low, opt, high = ([int(extent) for extent in shape] for shape in ([given] * 3 if is_fixed else given))
    result.add_shape(name, low, opt, high)


def native_options(options: Options) -> _native.Options:
    rest: dict[str, Any] = dict(options)
    if unknown := sorted(rest.keys() - Options.__annotations__.keys()):
        raise TypeError(
            f"there is no option '{unknown[0]}'; the options are {', '.join(Options.__annotations__)}"
        )
    result = _native.Options()
    result.set_notes(pass_on_note)
    checked_seed(rest.pop("seed", None))
    if "precision" in rest:
        result.set_precision(rest.pop("precision"))
    for pattern, precision in rest.pop("layer_precisions", {}).items():
        result.add_layer_precision(pattern, precision)
    for name, shape in rest.pop("shapes", {}).items():
        add_shape(result, name, shape)
    result.constants = [
        (name, ",".join(str(each).lower() for each in np.ravel(value)))
        for name, value in rest.pop("constants", {}).items()
    ]
    cache, saved = (os.fspath(rest.pop(key, "")) for key in ("calibration_cache", "save_calibration"))
    result.set_calibration(rest.pop("calibration_method", "percentile"), cache, saved)
    if (batches := rest.pop("calibrate", None)) is not None:
        # A budget passes over the samples again, which an iterator allows only once.
        must_keep = "max_error" in rest and isinstance(batches, Iterator)
        result.set_samples(KeptSamples(batches) if must_keep else Samples(batches))
    for key, value in rest.items():
        try:
            setattr(result, key, value)
        except TypeError:
            raise TypeError(
                f"the option '{key}' takes {Options.__annotations__[key]}, not {value!r}"
            ) from None
    return result
