"""Castiron's exceptions under ONNX Runtime's names."""

# This module may be imported under the name onnxruntime, and the classes must still be the same.
from castiron import Error, InvalidError, UnsupportedError

Fail = RuntimeException = EPFail = Error
InvalidArgument = InvalidGraph = InvalidProtobuf = NoSuchFile = InvalidError
NotImplemented = UnsupportedError
