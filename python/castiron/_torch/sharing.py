"""Finds the weights whose memory something other than PyTorch's operators can write."""

import gc
import types
from collections import Counter
from collections.abc import Iterable, Sequence

import torch

# What only keeps a tensor for later, as a variable or a state_dict does.
PLAIN_HOLDERS = (dict, list, tuple, set, types.FrameType, types.CellType, torch.Tensor, torch.nn.Module)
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


def lent_storages(weights: Sequence[torch.Tensor]) -> set[int]:
    """The ids of those that another library has. It keeps a tensor of each, lest the memory be freed.

    With DLPack, native code holds that tensor. With __cuda_array_interface__, the library's array does.
    """
    suspects = {
        id(storage)
        for each in weights
        if torch._C._storage_Use_Count((storage := each.untyped_storage())._cdata)
        > HOLDERS_OF_UNSHARED_STORAGE
        or (each._use_count() > 1 and not each.requires_grad)
    }
    if not suspects:
        return set()
    with torch._C.DisableTorchFunction():
        alive = tensors_among(gc.get_objects())
        # Neither protocol takes a tensor that needs gradients.
        sharers = [
            each for each in alive if not each.requires_grad and id(each.untyped_storage()) in suspects
        ]
        views = Counter(id(each._base) for each in alive)
        has_autograd_graph = any(each.grad_fn for each in alive)
    own = set(map(id, weights))
    aliases = [each for each in sharers if id(each) not in own]
    holders = [each for each in gc.get_referrers(*aliases) if not issubclass(type(each), PLAIN_HOLDERS)]
    in_arrays = set(map(id, gc.get_referents(*holders)))
    # Native code also holds the base of a view, and the weights that a backward pass will read.
    return {
        id(each.untyped_storage())
        for each in (aliases if has_autograd_graph else sharers)
        if each._use_count() > 1 + views[id(each)] or (id(each) in in_arrays and id(each) not in own)
    }


def can_be_watched(weights: Sequence[torch.Tensor]) -> list[bool]:
    lent = lent_storages(weights)
    return [owns_its_memory(each) and id(each.untyped_storage()) not in lent for each in weights]
