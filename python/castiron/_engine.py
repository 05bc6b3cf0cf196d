import functools
import pathlib
import tempfile
from collections.abc import Mapping, Sequence
from typing import Any, Unpack

from ._arrays import like
from ._module import _native
from ._options import Options, Path, native_options


class Engine:
    """A plan, which goes onto its device when it is first used. Any number of threads may call it."""

    def __init__(self, plan: _native.Plan, device: str, threads: int, plugins: Sequence[Path]) -> None:
        self._plan = plan
        self._placement = device, threads, tuple(plugins)

    @functools.cached_property
    def _runner(self) -> _native.Runner:
        return _native.Runner(self._plan, *self._placement)

    @property
    def inputs(self) -> list[_native.TensorInfo]:
        return self._runner.inputs

    @property
    def outputs(self) -> list[_native.TensorInfo]:
        return self._runner.outputs

    @property
    def device(self) -> str:
        """The driver's name of the card, or "cpu"."""
        return self._runner.device

    @property
    def choice(self) -> str:
        """Which part of the plan runs, and why those before it do not."""
        return self._runner.choice

    def __call__(self, /, **inputs: Any) -> dict[str, Any]:
        return like(inputs, self._runner.run(inputs, {}))

    def run(self, inputs: Mapping[str, Any], out: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """Gives every output when it is complete. Those in `out` are written to the caller's arrays."""
        fed = dict(inputs)
        return like(fed, self._runner.run(fed, dict(out or {})))

    def save(self, path: Path) -> None:
        self._plan.save(path)

    def __reduce__(self) -> tuple[Any, ...]:
        with tempfile.TemporaryDirectory() as folder:
            path = pathlib.Path(folder, "plan")
            self.save(path)
            return _unpickle, (path.read_bytes(), *self._placement)


def _unpickle(content: bytes, device: str, threads: int, plugins: Sequence[Path]) -> Engine:
    # The plan stays mapped when its file has gone.
    with tempfile.NamedTemporaryFile() as file:
        file.write(content)
        file.flush()
        return Engine(_native.Plan.load(file.name), device, threads, plugins)


def engine_for(plan: _native.Plan, options: Options) -> Engine:
    device = options.get("device", "auto")
    return Engine(
        plan, "auto" if "," in device else device, options.get("threads", 0), options.get("plugins", ())
    )


def load(plan: Path, device: str = "auto", threads: int = 0, plugins: Sequence[Path] = ()) -> Engine:
    """Opens a plan on the first of its devices that this machine has. Trust it as you would a program."""
    engine = Engine(_native.Plan.load(plan), device, threads, plugins)
    _ = engine.device
    return engine


def compile_whole(model: Path, options: Options) -> Engine:
    return engine_for(_native.compile(model, native_options(options)), options)


class Network(_native.Network):
    """A network that is defined by calls. It has the layers of the C++ class, with enumerators as text."""

    def build(self, **options: Unpack[Options]) -> Engine:
        return engine_for(self._build(native_options(options)), options)
