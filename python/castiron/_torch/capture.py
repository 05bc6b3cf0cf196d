"""Follows PyTorch's CUDA graphs, whose replays run no operator and so take no weight's mark off.

A graph may write weights, as a captured training step does. It may also hold a plan, and so a copy of them.
"""

import functools
import gc
import weakref
from collections.abc import Callable
from typing import Any, ClassVar

import torch
from torch.cuda import CUDAGraph

from .._errors import UnsupportedError
from .._warnings import warn
from .sharing import owns_its_memory, tensors_among
from .weights import Watch, has_mark, is_stored, mark

Storages = weakref.WeakSet[torch.UntypedStorage]


def possible_weights(objects: list[object]) -> list[torch.Tensor]:
    """Other tensors must not be marked, since Inductor manages the memory of its own."""
    modules: list[Any] = [each for each in objects if issubclass(type(each), torch.nn.Module)]
    members = [value for each in modules for value in vars(each).get("_buffers", {}).values()]
    members += [value for each in modules for value in vars(each).values()]
    found = tensors_among(members) + [each for each in tensors_among(objects) if is_stored(each)]
    return [
        each
        for each in found
        if type(each) in (torch.Tensor, torch.nn.Parameter) and each.is_cuda and owns_its_memory(each)
    ]


class Capture:
    """What is known of one graph. At first, it may write any weight."""

    in_progress: ClassVar[weakref.WeakSet["Capture"]] = weakref.WeakSet()

    def __init__(self) -> None:
        self.checks: list[Callable[[], None]] = []
        self._writable: Storages | None = None
        self._marks: dict[torch.UntypedStorage, tuple[torch.Tensor, object]] = {}
        self._watched: Storages = weakref.WeakSet()
        """Those of the writable storages that a plan holds, as of `_markings`."""
        self._markings = -1

    def begin(self) -> None:
        """A graph can write only memory that exists by now. Marks tell which weights it leaves alone."""
        objects = gc.get_objects()
        with torch._C.DisableTorchFunction():
            # After gc.freeze(), the list lacks old objects, such as this class.
            if any(each is torch.nn.Module for each in objects):
                self._writable = weakref.WeakSet(each.untyped_storage() for each in tensors_among(objects))
            self._marks = {each.untyped_storage(): (each, mark(each)) for each in possible_weights(objects)}

    def has_written(self, storage: torch.UntypedStorage) -> bool:
        return storage in self._marks and not has_mark(*self._marks[storage])

    def end(self) -> None:
        if self._writable is not None:
            self._writable -= {each for each in self._marks if not self.has_written(each)}
        self._marks = {}

    def before_replay(self) -> None:
        for check in self.checks:
            check()
        if self._markings != Watch.markings:
            self._markings = Watch.markings
            self._watched = Watch.on_gpu.copy() if self._writable is None else Watch.on_gpu & self._writable
            if self._writable is None and self._watched:
                warn(
                    "this CUDA graph may write any weight, so all are checked after each replay, which is "
                    "slow; import castiron.torch before you capture it, and call gc.freeze() only afterwards"
                )
        for storage in self._watched:
            storage.data_ptr()  # Asking for an address to write to takes the mark off.


def capture_of(graph: CUDAGraph) -> Capture:
    if "castiron_capture" not in vars(graph):
        graph.castiron_capture = Capture()
    return graph.castiron_capture  # type: ignore[no-any-return]


def follow_graphs() -> None:
    """PyTorch has no hook for all graphs, so this wraps the methods of their class."""
    capture_begin, capture_end, replay = CUDAGraph.capture_begin, CUDAGraph.capture_end, CUDAGraph.replay

    @functools.wraps(capture_begin)
    def followed_begin(graph: CUDAGraph, *arguments: Any, **keywords: Any) -> None:
        graph.castiron_capture = capture = Capture()
        capture.begin()
        capture_begin(graph, *arguments, **keywords)
        Capture.in_progress.add(capture)

    @functools.wraps(capture_end)
    def followed_end(graph: CUDAGraph) -> None:
        Capture.in_progress.discard(capture_of(graph))
        capture_of(graph).end()
        capture_end(graph)

    @functools.wraps(replay)
    def followed_replay(graph: CUDAGraph) -> None:
        capture_of(graph).before_replay()
        replay(graph)

    CUDAGraph.capture_begin, CUDAGraph.capture_end = followed_begin, followed_end
    CUDAGraph.replay = followed_replay


def is_written_in_capture(weight: torch.Tensor) -> bool:
    return any(each.has_written(weight.untyped_storage()) for each in Capture.in_progress)


def check_replays(check: Callable[[], None]) -> None:
    """Makes the graph that is being captured call `check` before each replay, and so keeps that alive."""
    if not Capture.in_progress:
        raise UnsupportedError(
            "only a torch.cuda.CUDAGraph can capture this call, and castiron.torch must be imported "
            "before it begins"
        )
    for each in Capture.in_progress:
        each.checks.append(check)
