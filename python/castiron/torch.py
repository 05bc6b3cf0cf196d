"""Importing this makes torch.compile(model, backend="castiron") work without the entry point."""

import torch

from ._torch.backend import backend

__all__ = ["backend"]

# An installed package has an entry point, and PyTorch refuses a second registration.
if "castiron" not in torch.compiler.list_backends():
    torch._dynamo.register_backend(backend, name="castiron")
