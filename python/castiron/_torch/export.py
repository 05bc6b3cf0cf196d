"""From a module or an ExportedProgram to the bytes of a .pt2 file."""

import io
from collections.abc import Mapping
from typing import Any

import torch

from .._errors import InvalidError
from .._warnings import warn

DEPEND_ON_MODE = (torch.nn.modules.batchnorm._NormBase, torch.nn.modules.dropout._DropoutNd)


def exported(
    module: torch.nn.Module, example_inputs: Any, dynamic_shapes: Any
) -> torch.export.ExportedProgram:
    if example_inputs is None:
        raise InvalidError("a module is traced on examples; give them, as in castiron.compile(module, (x,))")
    if any(each.training and isinstance(each, DEPEND_ON_MODE) for each in module.modules()):
        warn("the module is in training mode, in which it drops or normalizes otherwise; call eval() on it")
    if isinstance(example_inputs, Mapping):
        args, kwargs = (), dict(example_inputs)
    else:
        args, kwargs = (
            tuple(example_inputs if isinstance(example_inputs, tuple | list) else [example_inputs]),
            {},
        )
    with torch.no_grad():
        return torch.export.export(module, args, kwargs, dynamic_shapes=dynamic_shapes)


def archive_of(model: Any, example_inputs: Any, dynamic_shapes: Any) -> bytes:
    if isinstance(model, torch.nn.Module):
        model = exported(model, example_inputs, dynamic_shapes)
    elif dynamic_shapes is not None:
        raise InvalidError(
            "an ExportedProgram's shapes are settled; give dynamic_shapes to torch.export.export"
        )
    content = io.BytesIO()
    torch.export.save(model, content)
    return content.getvalue()
