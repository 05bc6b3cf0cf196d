"""The forms in which a model may be given."""

import os
from typing import Any, Protocol, TypeAlias

from ._errors import InvalidError
from ._options import Path


class Message(Protocol):
    """An onnx.ModelProto, or TensorFlow's GraphDef."""

    def SerializeToString(self) -> bytes: ...


class Traceable(Protocol):
    """A torch.nn.Module, or an ExportedProgram."""

    def named_parameters(self) -> Any: ...


Bytes: TypeAlias = bytes | bytearray | memoryview
Model: TypeAlias = Path | Bytes | Message


def path_or_bytes(model: Model) -> str | bytes:
    """The bytes are immutable, so they may be read without the GIL."""
    if isinstance(model, str | os.PathLike):
        return os.fsdecode(model)
    if isinstance(model, Bytes):
        return bytes(model)
    if not hasattr(model, "SerializeToString"):
        raise TypeError(f"a model is a path, bytes or an onnx.ModelProto, not {type(model).__name__}")
    try:
        return model.SerializeToString()
    except Exception as error:
        raise InvalidError(
            f"the model cannot be serialized ({error}); "
            "if it is over 2 GB, save it with external data, and give its path"
        ) from error
