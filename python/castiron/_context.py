import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, SupportsIndex

from ._arrays import like
from ._errors import InvalidError
from ._module import _native


def by_name(names: list[str], arrays: Sequence[Any], named: dict[str, Any]) -> dict[str, Any]:
    """A call's positional inputs together with its named ones."""
    if len(arrays) > len(names):
        raise InvalidError(f"{len(arrays)} inputs were given, but the model's are {names}")
    if any(isinstance(each, Mapping) for each in arrays):
        raise InvalidError("an input is a dict; give a dict of inputs to engine.run(), or unpack it with **")
    positional = dict(zip(names, arrays, strict=False))
    if twice := sorted(positional.keys() & named.keys()):
        raise InvalidError(f"input '{twice[0]}' was given both by position and by name; give it once")
    return positional | named


class Context:
    """One sequence of runs, with the state that they keep. It takes one thread at a time.

    A call that raises leaves the state as it was.
    """

    def __init__(self, runner: _native.Runner) -> None:
        self._runner = runner
        self._native = _native.Context(runner)

    def __call__(self, /, *arrays: Any, **inputs: Any) -> dict[str, Any]:
        """As an engine's."""
        if arrays:
            inputs = by_name([port.name for port in self._runner.inputs], arrays, inputs)
        return like(inputs, self._native.run(inputs, {}))

    def run(self, inputs: Mapping[str, Any], out: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """As an engine's."""
        fed = dict(inputs)
        return like(fed, self._native.run(fed, dict(out or {})))

    def reset_state(self) -> None:
        """Goes back to the start, and keeps the memory."""
        self._native.reset_state()

    def state_shape(self, name: str) -> tuple[int, ...]:
        return tuple(self._native.state_shape(name))

    def read_state(self, name: str) -> Any:
        """A copy, on the host."""
        return self._native.read_state(name)

    def write_state(self, name: str, value: Any) -> None:
        self._native.write_state(name, value)

    def copy_state_from(self, source: "Context") -> None:
        """Takes a copy of all the state of another context of the same engine."""
        self._native.copy_state_from(source._native)

    def copy(self) -> "Context":
        """A new context, which goes on from the same state by itself."""
        other = Context(self._runner)
        other.copy_state_from(self)
        return other

    def __copy__(self) -> "Context":
        return self.copy()

    def __deepcopy__(self, memo: object) -> "Context":
        return self.copy()

    def truncate_state(self, length: SupportsIndex) -> None:
        """Keeps the first `length` positions of each state that has a length."""
        self._native.truncate_state(operator.index(length))

    def reorder_state(self, rows: Iterable[SupportsIndex], axis: int | None = None) -> None:
        """Makes row i of each state its former row `rows[i]`. `axis` is that of the batch, if unknown."""
        self._native.reorder_state([operator.index(row) for row in rows], axis)
