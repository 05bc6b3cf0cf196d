import os
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Unpack

from ._arrays import like
from ._context import Context, by_name
from ._errors import Error
from ._locks import ProcessLock
from ._model import Bytes, Model, path_or_bytes
from ._module import _native
from ._options import Options, Path, checked_seed, compile_options, open_options
from ._warnings import warn_of_no_gpu
from ._weights import Lora, Weights, gather_lora, gather_weights

DEVICE_LIST = re.compile(r"cuda(:\d+)?,cpu|cpu,cuda(:\d+)?")


class Placement(NamedTuple):
    """Where and how a plan is to run."""

    device: str
    threads: int
    plugins: tuple[Path, ...]
    seed: int | None = None


def open_plan(plan: _native.Plan, placement: Placement) -> tuple[_native.Runner, str]:
    """Gives the reason for the device, too."""
    device = placement.device
    first, _, second = device.partition(",") if DEVICE_LIST.fullmatch(device) else (device, "", "")

    def runner_on(name: str) -> _native.Runner:
        return _native.Runner(plan, open_options(**placement._replace(device=name)._asdict()))

    try:
        runner = runner_on(first)
        choice = runner.choice
    except Error as error:
        if not second:
            raise
        runner = runner_on(second)
        reason = str(error).partition("; ")[0]  # Without the remedy.
        choice = f"the plan runs on {runner.device} and not on {first}, because {reason}"
    if runner.device == "cpu" and first != "cpu" and plan.has_gpu_code:
        warn_of_no_gpu(choice)
    return runner, choice


class Engine:
    """A plan, which goes onto its device when it is first used. Any number of threads may call it."""

    def __init__(self, plan: _native.Plan, placement: Placement) -> None:
        self._plan = plan
        self._placement = placement
        self._lock = ProcessLock()
        self._runner: _native.Runner | None = None
        self._choice = ""

    def _open(self) -> _native.Runner:
        with self._lock:
            if self._runner is None:
                self._runner, self._choice = open_plan(self._plan, self._placement)
            return self._runner

    @property
    def inputs(self) -> list[_native.TensorInfo]:
        return self._open().inputs

    @property
    def all_inputs(self) -> list[_native.TensorInfo]:
        """`inputs`, and then those that have a default value."""
        return self._open().all_inputs

    @property
    def fallback_nodes(self) -> list[str]:
        """None, as `fallback=` gives an Engine only if every node was compiled."""
        return []

    @property
    def outputs(self) -> list[_native.TensorInfo]:
        return self._open().outputs

    @property
    def states(self) -> list[_native.StateInfo]:
        """What each context keeps from one run to the next."""
        return self._open().states

    @property
    def device(self) -> str:
        """The driver's name of the card, or "cpu"."""
        return self._open().device

    @property
    def choice(self) -> str:
        """Which part of the plan runs, and why those before it do not."""
        self._open()
        return self._choice

    @property
    def rows_are_independent(self) -> bool:
        """Whether the compiler proved that row i of each output depends only on row i of the inputs."""
        return self._open().rows_are_independent

    @property
    def options(self) -> list[tuple[str, str]]:
        """The flags that the plan was built with, without their dashes, and their values. No path is kept."""
        return self._plan.options

    @property
    def properties(self) -> dict[str, str]:
        """What an ONNX model says of itself, such as "producer_name", and "metadata.KEY" for its metadata."""
        return self._plan.properties

    @property
    def weights(self) -> list[_native.WeightInfo]:
        """The model's weights, if the plan is refittable."""
        return self._plan.weights

    def refit(self, weights: Weights) -> None:
        """Takes some or all weights from a dict, a .safetensors or .npz file, or the plan's model.

        Calls that are under way finish on the old ones. After an error nothing has changed.
        """
        given = gather_weights(self._plan, weights, self._placement.plugins)
        with self._lock:
            self._plan = given.refit(self._runner, False) if self._runner else given.refitted(self._plan)

    def set_lora(self, lora: Lora | None, scale: float | None = None) -> None:
        """Merges a LoRA in place of any earlier one. None takes that off, exactly.

        It is what PEFT saves, whose own scale `scale` multiplies, or a dict of (A, B) by the weights' names.
        """
        given, runner = gather_lora(self._plan, lora, scale), self._open()
        with self._lock:
            self._plan = given.refit(runner, True)

    def context(self) -> Context:
        """A plan that keeps state runs only through these, each of which has a state of its own."""
        return Context(self._open())

    def check_device(self) -> None:
        """Raises if the GPU has failed so that only a new process can use it again."""
        self._open().check_device()

    def __call__(self, /, *arrays: Any, **inputs: Any) -> dict[str, Any]:
        """Takes the inputs in the order of `inputs`, by name, or some of each."""
        if arrays:
            inputs = by_name([port.name for port in self.inputs], arrays, inputs)
        return like(inputs, (self._runner or self._open()).run(inputs, {}))

    def run(self, inputs: Mapping[str, Any], out: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """Gives every output when it is complete. Those in `out` are written to the caller's arrays."""
        fed = dict(inputs)
        return like(fed, (self._runner or self._open()).run(fed, dict(out or {})))

    def save(self, path: Path) -> None:
        self._plan.save(os.fspath(path))

    def to_bytes(self) -> bytes:
        """The plan, as save() writes it and load() takes it."""
        return self._plan.to_bytes()

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (self.to_bytes(), *self._placement)

    def __repr__(self) -> str:
        try:
            return f"Engine(device={self.device!r}, inputs={self.inputs}, outputs={self.outputs})"
        except Error as error:
            return f"Engine(which cannot run here: {error})"


def _unpickle(content: bytes, *placement: Any) -> Engine:
    return Engine(_native.Plan.from_bytes(content), Placement(*placement))


def placement_of(device: str, threads: int, plugins: Sequence[Path], seed: int | None) -> Placement:
    # The plugins are loaded later, and perhaps by a process in another folder.
    paths = tuple(os.path.abspath(each) for each in plugins)
    return Placement(device, threads, paths, checked_seed(seed))


def engine_for(plan: _native.Plan, options: Options) -> Engine:
    device = options.get("device") or "auto"
    placement = placement_of(
        "auto" if device in ("cuda,cpu", "cuda:0,cpu") else device,
        options.get("threads") or 0,
        options.get("plugins") or (),
        options.get("seed"),
    )
    return Engine(plan, placement)


def load(
    plan: Path | Bytes,
    device: str = "auto",
    threads: int = 0,
    plugins: Sequence[Path] = (),
    *,
    seed: int | None = None,
    map: bool = False,
    weights_from: Weights | None = None,
) -> Engine:
    """Opens a plan, from a file or from bytes, on the first of its devices that this machine has.

    Trust a plan as you would a program.
    With `map` the file is mapped and not read, so it must not be overwritten in place while the engine lives.
    A refittable or stripped plan takes `weights_from` as `Engine.refit` would.
    """
    if isinstance(plan, Bytes):
        read = _native.Plan.from_bytes(bytes(plan))
    else:
        read = _native.Plan.open(os.fspath(plan), open_options(map=map))
    engine = Engine(read, placement_of(device, threads, plugins, seed))
    if weights_from is not None:
        engine.refit(weights_from)
    engine._open()
    return engine


def compile_whole(model: Model, options: Options, flags: Sequence[tuple[str, str]] = ()) -> Engine:
    """`flags` are keys and values as the command line has them. The options are applied after them."""
    given, native = path_or_bytes(model), compile_options(options, flags)
    if isinstance(given, bytes):
        return engine_for(_native.compile_bytes(given, native), options)
    return engine_for(_native.compile_file(given, native), options)


class Network(_native.Network):
    """A network that is defined by calls. It has the layers of the C++ class, with enumerators as text."""

    def build(self, **options: Unpack[Options]) -> Engine:
        return engine_for(self._build(compile_options(options)), options)
