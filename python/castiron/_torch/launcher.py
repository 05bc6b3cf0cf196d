"""Runs one plan on PyTorch's tensors, stream and allocator."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from .._engine import Engine
from .._module import _native


@dataclasses.dataclass(frozen=True)
class Layout:
    """A plan's tensors are dense and row-major, so it sees a tensor's axes in the order of their strides."""

    dtype: torch.dtype
    order: tuple[int, ...] | None
    """From the slowest axis to the fastest. None if that is their own order."""
    device: torch.device

    @classmethod
    def of(cls, value: torch.Tensor) -> "Layout":
        def example(size: int | torch.SymInt) -> int:
            return int(size if isinstance(size, int) else size.node.hint or 0)

        strides = [example(each) for each in value.stride()]
        # An axis without a stride of its own stays where it is.
        movable = [axis for axis, size in enumerate(value.shape) if example(size) > 1 and strides[axis] > 0]
        moved = iter(sorted(movable, key=lambda axis: -strides[axis]))
        order = tuple(next(moved) if axis in movable else axis for axis in range(value.dim()))
        return cls(value.dtype, None if list(order) == sorted(order) else order, value.device)

    @property
    def inverse(self) -> list[int]:
        return sorted(range(len(self.order or ())), key=(self.order or ()).__getitem__)


class Queue:
    """A context, for one call at a time."""

    def __init__(self, runner: _native.Runner, device: torch.device) -> None:
        context = _native.QueuedContext(runner, device.type == "cuda")
        self.enqueue = context.enqueue
        self.assert_success: Callable[[], object] | None = None
        if (flag := context.failure_flag()) is not None:
            # Nothing waits for a run, so a bad index is a device-side assertion, as in PyTorch's own kernels.
            # One of those raises it: the flag is an index into one element.
            with torch.inference_mode(False):
                one, result = (torch.empty(1, device=device) for _ in range(2))
            self.assert_success = functools.partial(
                torch.index_select, one, 0, torch.from_dlpack(flag), out=result
            )


class Launcher:
    def __init__(
        self,
        engine: Engine,
        device: torch.device,
        inputs: Sequence[tuple[int, Layout | None]],
        outputs: Sequence[Layout],
    ) -> None:
        """Each input has its position among a call's values.

        One without a layout is a size, which the plan takes as the first extent of an empty tensor.
        """
        self._runner, self._device, self._inputs, self._outputs = engine._open(), device, inputs, outputs
        self._gpu = device.index if device.type == "cuda" else None
        self._idle = [Queue(self._runner, device)]

    def __call__(self, values: Sequence[Any], is_captured: bool) -> list[torch.Tensor]:
        device = self._device
        shapes: list[Sequence[int]] = []
        addresses, kept = [], []
        for position, layout in self._inputs:
            value = values[position]
            if layout is None:
                shapes.append((value, 0))
                addresses.append(0)
                continue
            dense = (value.permute(layout.order) if layout.order else value).contiguous()
            if layout.device != device:
                dense = dense.to(device)
            kept.append(dense)
            shapes.append(dense.shape)
            addresses.append(dense.data_ptr())
        results: list[Any] = [None] * len(self._outputs)

        def allocate(index: int, shape: list[int]) -> int:
            layout = self._outputs[index]
            dense = torch.empty(shape, dtype=layout.dtype, device=device)
            results[index] = dense.permute(layout.inverse) if layout.order else dense
            return int(dense.data_ptr())

        # A graph may be replayed beside other runs, so it works in memory of its own.
        def lend(size: int) -> int:
            kept.append(torch.empty(size, dtype=torch.uint8, device=device))
            return int(kept[-1].data_ptr())

        stream = 0 if self._gpu is None else torch._C._cuda_getCurrentRawStream(self._gpu)
        try:
            queue = self._idle.pop()
        except IndexError:
            queue = Queue(self._runner, device)
        try:
            queue.enqueue(shapes, addresses, stream, allocate, lend if is_captured else None)
            if queue.assert_success:
                queue.assert_success()
        finally:
            self._idle.append(queue)
        return results
