"""Notices when weights that a plan holds are changed.

A tensor's version counter misses writes through `.data`, and tensors made in inference mode have none.
So each weight's memory is marked as copy-on-write, with no other owner. That costs no memory, and PyTorch
takes the mark off before it lets anything write there. A weight without its mark is compared with a digest
of its elements.
"""

import contextlib
import ctypes
import functools
import hashlib
import weakref
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import torch
from torch.utils._python_dispatch import _disable_current_modes

from .._errors import UnsupportedError
from .._module import _native
from .archive import content_of
from .sharing import can_be_watched

is_marked = torch._C._is_cow_tensor
address_of = torch._C._data_address


def is_stored(value: Any) -> bool:
    """Whether it is a parameter or a buffer."""
    return isinstance(value, torch.nn.Parameter) or (
        isinstance(value, torch.Tensor) and torch._dynamo.utils.get_static_address_type(value) is not None
    )


@functools.cache
def tensor_layout() -> list[int]:
    """Where this PyTorch's objects hold what a MemoryDigest reads, found by probing a known tensor."""

    def find(value: int, address: int, words: int) -> int:
        return list((ctypes.c_uint64 * words).from_address(address)).index(value) * 8

    with _disable_current_modes(), contextlib.suppress(ValueError):
        probe = torch.zeros(4099, device="cpu")[4097:]
        storage = probe.untyped_storage()
        layout = [
            find(probe._cdata, id(probe), 5),
            find(storage._cdata, probe._cdata, 5),
            find(4097, probe._cdata, 20),
            find(address_of(probe), storage._cdata, 5),
        ]
        digest = _native.MemoryDigest(torch.Tensor, layout, [0]).of
        torch._lazy_clone(probe)
        marked = digest((probe,))
        probe.data.add_(1)
        if digest((probe,)) != marked:
            return layout
    raise UnsupportedError(
        f"changes to weights cannot be seen in PyTorch {torch.__version__}; use castiron.compile()"
    )


def memory_digest(positions: Sequence[int]) -> Callable[[tuple[Any, ...]], int]:
    """The digest changes if a tensor at one of these positions has other memory, or loses its mark."""
    return _native.MemoryDigest(torch.Tensor, tensor_layout(), positions).of


def outside_capture(device: torch.device, work: Callable[[], object]) -> None:
    """Lets `work` read the GPU's memory and allocate, also while a CUDA graph is being captured."""
    with contextlib.ExitStack() as stack:
        if device.type == "cuda":
            stack.enter_context(torch.cuda.device(device))
        if device.type != "cuda" or not torch.cuda.is_current_stream_capturing():
            work()
            return
        stack.enter_context(torch.cuda.stream(torch.cuda.Stream(priority=-1)))
        _native.call_outside_capture(work)


def digest_of(weight: torch.Tensor) -> bytes:
    return hashlib.sha1(content_of(weight), usedforsecurity=False).digest()


def mark(weight: torch.Tensor) -> object:
    """Gives a token that stands for this marking of this memory."""
    storage = weight.untyped_storage()
    if not is_marked(weight) or not hasattr(storage, "castiron_mark"):
        torch._lazy_clone(weight.detach())
        storage.castiron_mark = object()
        Watch.markings += 1
    return storage.castiron_mark


def has_mark(weight: torch.Tensor, token: object) -> bool:
    return bool(is_marked(weight)) and getattr(weight.untyped_storage(), "castiron_mark", None) is token


class Watch:
    """Keeps no weight alive. Its caller sees to it that their addresses are the same as at first."""

    markings = 0
    """Counts watches and marks, since one watch may put back the mark of a weight that another shares."""
    on_gpu: ClassVar[weakref.WeakSet[torch.UntypedStorage]] = weakref.WeakSet()

    def __init__(self, weights: Sequence[torch.Tensor]) -> None:
        self._digests = [digest_of(each) for each in weights]
        self._marks = [mark(each) for each in weights]
        self._offsets = [each.storage_offset() for each in weights]
        Watch.on_gpu.update(each.untyped_storage() for each in weights if each.is_cuda)
        Watch.markings += 1

    def touched(self, weights: Sequence[torch.Tensor]) -> list[int]:
        """The positions of those that may have changed."""
        return [
            index
            for index, each in enumerate(weights)
            if not has_mark(each, self._marks[index]) or each.storage_offset() != self._offsets[index]
        ]

    def has_changed(self, weights: Sequence[torch.Tensor]) -> bool:
        """A weight that can no longer be watched counts as changed."""
        touched = self.touched(weights)
        if not all(can_be_watched([weights[index] for index in touched])) or any(
            digest_of(weights[index]) != self._digests[index] for index in touched
        ):
            return True
        for index in touched:
            self._marks[index] = mark(weights[index])
        return False
