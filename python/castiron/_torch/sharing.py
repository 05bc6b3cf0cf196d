"""Finds the weights whose memory something other than PyTorch's operators can write."""

import contextlib
import gc
from collections import Counter
from collections.abc import Iterable, Sequence

import torch

# What only keeps a tensor for later, as a variable or a state_dict does.
PLAIN_HOLDERS = (dict, list, tuple, set, torch.Tensor, torch.nn.Module)
# A storage is counted once for its Python object, and once for each tensor.
HOLDERS_OF_UNSHARED_STORAGE = 2


def tensors_among(objects: Iterable[object]) -> list[torch.Tensor]:
    return [each for each in objects if issubclass(type(each), torch.Tensor) and torch._C._has_storage(each)]


def owns_its_memory(weight: torch.Tensor) -> bool:
    """Not if that is also NumPy's, a file's or another process's."""
    storage = weight.untyped_storage()
    if weight.is_cuda:
        is_private = torch._C._is_cow_tensor(weight) or torch._C._has_Standard_Deleter(storage._cdata)
    else:
        is_private = not storage.is_shared()
    return bool(storage.resizable() and (is_private or not storage.nbytes()))


def saved_for_backward(tensors: Iterable[torch.Tensor]) -> list[torch.Tensor]:
    """What their autograd graphs hold, once for each use. No hook for unpacking is run."""
    seen = {each.grad_fn for each in tensors if each.grad_fn}
    nodes, saved = list(seen), []
    for node in nodes:
        for name in (each for each in dir(node) if each.startswith("_raw_saved_")):
            with contextlib.suppress(RuntimeError):  # A backward pass has freed it.
                entry = getattr(node, name)
                saved += [each.data for each in (entry if isinstance(entry, tuple) else (entry,)) if each]
        earlier = {each for each, _ in node.next_functions if each} - seen
        seen |= earlier
        nodes += earlier
    return tensors_among(saved)


def is_foreign(holder: object) -> bool:
    """Whether it may be another library's array, and so do more than keep a tensor for later."""
    package = str(type(holder).__module__).partition(".")[0]
    return package not in ("builtins", "torch") and not issubclass(type(holder), PLAIN_HOLDERS)


def lent_storages(weights: Sequence[torch.Tensor]) -> set[int]:
    """The ids of those that another library has. It keeps a tensor of each, lest the memory be freed.

    With DLPack, native code holds that tensor. With __cuda_array_interface__, the library's array does.
    Neither takes a tensor that needs gradients.
    """
    suspects = {
        id(storage)
        for each in weights
        if torch._C._storage_Use_Count((storage := each.untyped_storage())._cdata)
        > HOLDERS_OF_UNSHARED_STORAGE
        or not each.requires_grad
    }
    if not suspects:
        return set()
    with torch._C.DisableTorchFunction():
        alive = tensors_among(gc.get_objects())
        sharers = [
            each for each in alive if not each.requires_grad and id(each.untyped_storage()) in suspects
        ]
        # PyTorch's own native code holds the base of a view, and what a backward pass will read.
        own_uses = Counter(map(id, [each._base for each in alive] + saved_for_backward(alive)))
    in_arrays = set(map(id, gc.get_referents(*filter(is_foreign, gc.get_referrers(*sharers)))))
    return {
        id(each.untyped_storage())
        for each in sharers
        if each._use_count() > 1 + own_uses[id(each)] or id(each) in in_arrays
    }


def can_be_watched(weights: Sequence[torch.Tensor]) -> list[bool]:
    lent = lent_storages(weights)
    return [owns_its_memory(each) and id(each.untyped_storage()) not in lent for each in weights]
