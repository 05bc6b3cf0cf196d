"""Turns keywords into the text that the compiler's table of options takes."""

import numbers
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias, TypedDict

import numpy as np

from ._errors import InvalidError
from ._module import _native
from ._module._native import Kind
from ._samples import KeptSamples, Samples
from ._warnings import pass_on_note

Path: TypeAlias = str | os.PathLike[str]
Precision: TypeAlias = Literal["fp32", "tf32", "fp16", "bf16", "int8", "fp8"]
WeightFormat: TypeAlias = Literal["float", "int8", "fp8", "int4"]
Shape: TypeAlias = Sequence[int]
ShapeRange: TypeAlias = int | Shape | tuple[Shape, Shape, Shape]

TABLE = {option.keyword: option for option in _native.option_table()}
CALLBACKS = ("on_note", "on_progress", "should_cancel")
# Those that suit any part of a model, since they name nothing in it.
PART_OPTIONS = {
    "device",
    "targets",
    "precision",
    "sparsity",
    "threads",
    "effort",
    "workspace",
    "plugins",
    "tactics",
    "disabled_passes",
    "force_tactic",
    "dependent_launch",
    "overflow_check",
}


class Progress(NamedTuple):
    """How far a long phase of a build has come."""

    phase: str
    done: int
    total: int


class Options(TypedDict, total=False):
    """The flags of `castiron build`, the seed of the engine's random operators, and a build's callbacks."""

    device: str
    threads: int
    plugins: Sequence[Path]
    seed: int | None
    shapes: Mapping[str, ShapeRange] | Sequence[tuple[str, ShapeRange]]
    inputs: Sequence[str]
    outputs: Sequence[str]
    constants: Mapping[str, Any]
    states: Mapping[str, str]
    signature: str
    tags: Sequence[str]
    external_data: Path
    io_formats: Mapping[str, str]
    io_means: Mapping[str, float | Sequence[float]]
    io_scales: Mapping[str, float | Sequence[float]]
    precision: Precision
    layer_precisions: Mapping[str, Precision]
    weights: WeightFormat
    layer_weights: Mapping[str, WeightFormat]
    sparsity: Literal["disable", "enable", "force"]
    max_error: float
    calibrate: Iterable[Any]
    calibration_method: str
    calibration_cache: Path
    calibration_ranges: Mapping[str, float]
    save_calibration: Path
    refittable: bool
    strip_weights: bool
    effort: int
    targets: Sequence[str]
    allow_fallback: bool
    pin_to_cpu: Sequence[str]
    min_segment_size: int
    workspace: int | str
    tactics: Sequence[str]
    disabled_passes: Sequence[str]
    dump_graphs: Path
    force_tactic: str
    dependent_launch: bool
    overflow_check: bool
    on_note: Callable[[str], object]
    on_progress: Callable[[Progress], object]
    should_cancel: Callable[[], bool]


def checked_seed(seed: Any) -> int | None:
    if seed is None:
        return None
    if not isinstance(seed, numbers.Integral) or not 0 <= int(seed) < 1 << 64:
        raise InvalidError(f"the seed is {seed!r}; give an integer from 0 to 2**64 - 1, or None")
    return int(seed)


def scalar_text(value: Any) -> str:
    return str(value) if isinstance(value, numbers.Real) else os.fsdecode(value)


def shape_text(name: str, given: Any) -> str:
    if isinstance(given, numbers.Integral):
        return str(given)
    is_fixed = all(isinstance(extent, numbers.Integral) for extent in given)
    if not is_fixed and len(given) != 3:
        raise InvalidError(f"the shape of '{name}' is {given}; give one shape, or the three (min, opt, max)")
    shapes = [given] if is_fixed else given
    return ",".join("x".join(str(int(extent)) for extent in shape) or "scalar" for shape in shapes)


def binding_text(keyword: str, name: str, value: Any) -> str:
    if keyword == "shapes":
        return f"{name}={shape_text(name, value)}"
    if keyword == "states":
        return f"{name}={value}"
    return f"{name}={','.join(str(each).lower() for each in np.ravel(value))}"


def words_of(option: _native.Option, value: Any) -> list[str]:
    """What would follow each use of the option's flag. Raises a TypeError for a value of another kind."""
    if option.kind == Kind.VALUE:
        return [scalar_text(value)]
    if option.kind in (Kind.SWITCH, Kind.NEGATION):
        if value not in (False, True):
            raise TypeError
        return [str(bool(value) == (option.kind == Kind.SWITCH))]
    if isinstance(value, str | bytes):
        raise TypeError
    if option.kind == Kind.LIST:
        return [os.fsdecode(each) for each in value]
    pairs = list(value.items() if isinstance(value, Mapping) else value)
    if any(isinstance(pair, str) or len(pair) != 2 for pair in pairs):
        raise TypeError
    return [binding_text(option.keyword, *pair) for pair in pairs]


def set_option(native: _native.CompileOptions | _native.OpenOptions, keyword: str, value: Any) -> None:
    try:
        words = words_of(TABLE[keyword], value)
    except TypeError:
        wanted = Options.__annotations__.get(keyword, bool)
        raise TypeError(f"the option '{keyword}' takes {wanted}, not {value!r}") from None
    for word in words:
        native.set(TABLE[keyword].key, os.fsencode(word))


def set_callbacks(native: _native.CompileOptions, options: Options) -> None:
    on_note, on_progress = options.get("on_note"), options.get("on_progress")

    def receive(content: bytes) -> None:
        note = content.decode(errors="replace")  # The model's names may be any bytes.
        pass_on_note(note)
        if on_note:
            on_note(note)

    native.set_on_note(receive)
    if on_progress:
        native.set_on_progress(lambda phase, done, total: on_progress(Progress(phase, done, total)))
    if should_cancel := options.get("should_cancel"):
        native.set_should_cancel(should_cancel)


def compile_options(options: Options, flags: Sequence[tuple[str, str]] = ()) -> _native.CompileOptions:
    """An option that is None keeps its default."""
    if unknown := sorted(options.keys() - Options.__annotations__.keys()):
        raise TypeError(
            f"there is no option '{unknown[0]}'; the options are {', '.join(Options.__annotations__)}"
        )
    checked_seed(options.get("seed"))
    native = _native.CompileOptions()
    set_callbacks(native, options)
    for key, word in flags:
        native.set(key, os.fsencode(word))
    given: dict[str, Any] = {keyword: value for keyword, value in options.items() if value is not None}
    for keyword, value in given.items():
        if keyword in CALLBACKS or not TABLE[keyword].is_for_building:
            continue
        if TABLE[keyword].kind == Kind.SAMPLES:
            # These pass over the samples again, which an iterator allows only once.
            passes_again = given.keys() & {"max_error", "weights", "layer_weights"}
            must_keep = passes_again and isinstance(value, Iterator)
            native.set_samples(KeptSamples(value) if must_keep else Samples(value))
        else:
            set_option(native, keyword, value)
    return native


def open_options(**options: Any) -> _native.OpenOptions:
    native = _native.OpenOptions()
    for keyword, value in options.items():
        if value is not None:
            set_option(native, keyword, value)
    return native
