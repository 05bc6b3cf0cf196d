"""A part of a graph that runs as a plan, which holds the weights that the part is called with."""

import dataclasses
import itertools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import Graph

from .._engine import compile_whole
from .._errors import InvalidError
from .._locks import ProcessLock
from .._options import Options
from .._warnings import warn
from .archive import write_archive
from .capture import check_replays, is_written_in_capture
from .launcher import Launcher, Layout
from .sharing import can_be_watched
from .weights import Watch, address_of, memory_digest, outside_capture


@dataclasses.dataclass(frozen=True)
class Argument:
    """An input of the part's graph."""

    name: str
    position: int
    """Among the values of a call."""
    layout: Layout | None
    """None for a size."""
    is_weight: bool

    def in_memory_order(self, values: Sequence[Any]) -> torch.Tensor:
        tensor = values[self.position].detach()
        return tensor.permute(self.layout.order) if self.layout and self.layout.order else tensor


@dataclasses.dataclass
class Built:
    launch: Launcher
    watch: Watch
    held: list[int]
    """The positions of the values that are constants of the plan."""
    touched: set[int] = dataclasses.field(default_factory=set)
    """Those of them that had lost their mark in the last call."""

    def replay_check(self, values: Sequence[Any]) -> Callable[[], None]:
        weights = tuple(values[each] for each in self.held)
        digest, unchanged = memory_digest(range(len(weights))), None

        def check() -> None:
            nonlocal unchanged
            if unchanged != (digest(weights), Watch.markings):
                if self.watch.has_changed(weights):
                    raise InvalidError(
                        "weights have changed since this CUDA graph was captured; capture it again"
                    )
                unchanged = digest(weights), Watch.markings

        return check


class Part:
    """Modules of one class share a graph, so each set of weights has a plan, until one of them is freed."""

    def __init__(
        self,
        graph: Graph,
        arguments: Sequence[Argument],
        outputs: Sequence[Layout],
        device: torch.device,
        options: Options,
    ) -> None:
        self._graph, self._arguments, self._outputs = graph, arguments, outputs
        self._device, self._options = device, options
        self._is_on_gpu = device.type == "cuda"
        self._lock = ProcessLock()
        self._weights = [each.position for each in arguments if each.is_weight]
        self._digest = memory_digest(self._weights)
        self._plans: dict[tuple[int, ...], Built] = {}
        """By the addresses of their weights."""
        self._checked: dict[int, Built] = {}
        """By the digest of their weights' memory. It holds while no weight gets a new mark."""
        self._markings = Watch.markings
        self._last_key: tuple[int, ...] = ()
        self._was_replaced = False

    def run(self, *values: Any) -> list[torch.Tensor]:
        built = self._checked.get(self._digest(values))
        if built and self._markings == Watch.markings:
            built.touched.clear()
            self._was_replaced = False
        else:
            built = self._check(values)
        is_captured = self._is_on_gpu and torch._C._cuda_isCurrentStreamCapturing()
        if is_captured:
            check_replays(built.replay_check(values))
        return built.launch(values, is_captured)

    def _check(self, values: tuple[Any, ...]) -> Built:
        found: list[Built] = []
        with self._lock:
            outside_capture(self._device, lambda: found.append(self._bring_up_to_date(values)))
            if self._markings != Watch.markings:
                self._checked, self._markings = {}, Watch.markings
            self._checked[self._digest(values)] = found[0]
        return found[0]

    def _key(self, values: Sequence[Any]) -> tuple[int, ...]:
        return tuple(address_of(values[each]) for each in self._weights)

    def _bring_up_to_date(self, values: Sequence[Any]) -> Built:
        """A weight that is written or replaced before two calls in a row becomes an input of the plans.

        So does one that the CUDA graph in capture has written, since each replay will.
        """
        key = self._key(values)
        touched: set[int] = set()
        if built := self._plans.get(key):
            held = [values[each] for each in built.held]
            touched = {built.held[index] for index in built.watch.touched(held)}
            restless, built.touched = touched & built.touched, touched
            restless |= {each for each in touched if is_written_in_capture(values[each])}
            if not restless and not built.watch.has_changed(held):
                return built
            self._forget(key)
        else:
            is_replaced = bool(self._last_key) and self._last_key not in self._plans
            if is_replaced:
                touched = {
                    place
                    for place, old, new in zip(self._weights, self._last_key, key, strict=True)
                    if old != new
                }
            restless = set(touched) if self._was_replaced else set()
            restless |= {each for each in self._weights if is_written_in_capture(values[each])}
            self._was_replaced = is_replaced
        if restless:
            self._weights = [each for each in self._weights if each not in restless]
            self._digest, self._plans, self._checked = memory_digest(self._weights), {}, {}
        self._last_key = self._key(values)
        built = self._plans[self._last_key] = self._build(values)
        built.touched = touched - restless
        forget = weakref.WeakMethod(self._forget)
        for each in built.held:
            weakref.finalize(
                values[each].untyped_storage(), call_if_alive, forget, self._last_key
            ).atexit = False
        return built

    def _forget(self, key: tuple[int, ...]) -> None:
        if self._plans.pop(key, None):
            self._checked = {}

    def _build(self, values: Sequence[Any]) -> Built:
        held = list(
            itertools.compress(self._weights, can_be_watched([values[each] for each in self._weights]))
        )
        if len(held) < len(self._weights):
            warn(
                "some weights share their memory with another library, a file or another process, so the "
                "plan reads them in each call, which is slower; to avoid that, compile a copy.deepcopy() of "
                "the module"
            )
        constants = {
            each.name: each.in_memory_order(values) for each in self._arguments if each.position in held
        }
        engine = compile_whole(write_archive(self._graph, constants), self._options)
        fed = [(each.position, each.layout) for each in self._arguments if each.name not in constants]
        return Built(
            Launcher(engine, self._device, fed, self._outputs), Watch([values[each] for each in held]), held
        )


def call_if_alive(method: weakref.WeakMethod[Any], *arguments: Any) -> None:
    if bound := method():
        bound(*arguments)
