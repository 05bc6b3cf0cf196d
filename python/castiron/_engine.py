import os
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Unpack

from ._arrays import like
from ._errors import Error
from ._locks import ProcessLock
from ._module import _native
from ._options import Options, Path, checked_seed, native_options
from ._scratch import scratch_file
from ._warnings import warn_of_no_gpu

DEVICE_LIST = re.compile(r"cuda(:\d+)?,cpu|cpu,cuda(:\d+)?")


class Placement(NamedTuple):
    """Where and how a plan is to run."""

    device: str
    threads: int
    plugins: tuple[Path, ...]
    seed: int | None = None


def open_plan(plan: _native.Plan, placement: Placement) -> tuple[_native.Runner, str]:
    """Gives the reason for the device, too."""
    device, threads, plugins, seed = placement
    first, _, second = device.partition(",") if DEVICE_LIST.fullmatch(device) else (device, "", "")
    try:
        runner = _native.Runner(plan, first, threads, plugins, seed)
        choice = runner.choice
    except Error as error:
        if not second:
            raise
        runner = _native.Runner(plan, second, threads, plugins, seed)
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
    def outputs(self) -> list[_native.TensorInfo]:
        return self._open().outputs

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

    def check_device(self) -> None:
        """Raises if the GPU has failed so that only a new process can use it again."""
        self._open().check_device()

    def __call__(self, /, **inputs: Any) -> dict[str, Any]:
        return like(inputs, (self._runner or self._open()).run(inputs, {}))

    def run(self, inputs: Mapping[str, Any], out: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """Gives every output when it is complete. Those in `out` are written to the caller's arrays."""
        fed = dict(inputs)
        return like(fed, (self._runner or self._open()).run(fed, dict(out or {})))

    def save(self, path: Path) -> None:
        self._plan.save(os.fspath(path))

    def __reduce__(self) -> tuple[Any, ...]:
        with scratch_file() as path:
            self.save(path)
            return _unpickle, (path.read_bytes(), *self._placement)


def _unpickle(content: bytes, *placement: Any) -> Engine:
    with scratch_file(content) as path:
        return Engine(_native.Plan.load(str(path)), Placement(*placement))


def placement_of(device: str, threads: int, plugins: Sequence[Path], seed: int | None) -> Placement:
    # The plugins are loaded later, and perhaps by a process in another folder.
    paths = tuple(os.path.abspath(each) for each in plugins)
    return Placement(device, threads, paths, checked_seed(seed))


def engine_for(plan: _native.Plan, options: Options) -> Engine:
    device = options.get("device", "auto")
    placement = placement_of(
        "auto" if device in ("cuda,cpu", "cuda:0,cpu") else device,
        options.get("threads", 0),
        options.get("plugins", ()),
        options.get("seed"),
    )
    return Engine(plan, placement)


def load(
    plan: Path,
    device: str = "auto",
    threads: int = 0,
    plugins: Sequence[Path] = (),
    *,
    seed: int | None = None,
    map: bool = False,
) -> Engine:
    """Opens a plan on the first of its devices that this machine has. Trust it as you would a program.

    With `map` the file is mapped and not read, so it must not be overwritten in place while the engine lives.
    """
    read = _native.Plan.map if map else _native.Plan.load
    engine = Engine(read(os.fspath(plan)), placement_of(device, threads, plugins, seed))
    engine._open()
    return engine


def compile_whole(model: Path, options: Options) -> Engine:
    return engine_for(_native.compile(os.fspath(model), native_options(options)), options)


class Network(_native.Network):
    """A network that is defined by calls. It has the layers of the C++ class, with enumerators as text."""

    def build(self, **options: Unpack[Options]) -> Engine:
        return engine_for(self._build(native_options(options)), options)
