"""The elements of a request's tensors. A value is never changed to fit, except that a float is rounded."""

import itertools
import json
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._errors import InvalidError
from .._module._native import TensorInfo


class NonFinite(float):
    """NaN or Infinity that a client wrote as such, unlike a number that is too large for a float."""


# By NumPy's kind of type: the types of the JSON values that it takes, and a description of them.
TAKEN: dict[str, tuple[set[type], str]] = {
    "b": ({bool}, "true or false"),
    "i": ({int}, "integers"),
    "u": ({int}, "integers"),
    "f": ({int, float, NonFinite}, "numbers"),
}


def datatype_of(dtype: str) -> str:
    return dtype.upper().replace("BFLOAT", "BF").replace("FLOAT", "FP")


def shown(value: Any) -> str:
    """As the client wrote it, but short."""
    text = json.dumps(value)
    return text if len(text) <= 40 else text[:37] + "..."


def flattened(data: Any, name: str, shape: list[int]) -> list[Any]:
    """The data is either one list, or lists that are nested just as the shape says."""
    if not isinstance(data, list):
        data = [data]
    if data and isinstance(data[0], list):
        data = [data]
        for extent in shape:
            if not all(isinstance(row, list) and len(row) == extent for row in data):
                raise InvalidError(
                    f"input '{name}' has nested lists that are not of the shape {shape}; "
                    "nest them so, or give one flat list"
                )
            data = list(itertools.chain.from_iterable(data))
    if len(data) != math.prod(shape):
        raise InvalidError(f"input '{name}' has {len(data)} elements, which do not fill the shape {shape}")
    return list(data)


def from_json(data: Any, port: TensorInfo, shape: list[int]) -> NDArray[Any]:
    elements, dtype = flattened(data, port.name, shape), np.dtype(port.dtype)

    def refusal(value: Any, remedy: str) -> InvalidError:
        return InvalidError(
            f"input '{port.name}' has the value {shown(value)}, which {datatype_of(port.dtype)} cannot hold; "
            f"give {remedy}"
        )

    types, description = TAKEN[dtype.kind]
    if not set(map(type, elements)) <= types:
        raise refusal(next(each for each in elements if type(each) not in types), description)
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        for extreme in (min(elements, default=0), max(elements, default=0)):
            if not limits.min <= extreme <= limits.max:
                raise refusal(extreme, f"integers from {limits.min} to {limits.max}")
    with np.errstate(over="ignore"):
        array = np.array(elements, dtype)
    for index in np.flatnonzero(np.isinf(array)):
        if type(elements[index]) is not NonFinite:
            raise refusal(elements[index], f"numbers within ±{np.finfo(dtype).max:.5g}")
    return array.reshape(shape)


def from_binary(binary: memoryview, size: Any, port: TensorInfo, shape: list[int]) -> NDArray[Any]:
    """Takes the first `size` bytes."""
    needed = math.prod(shape) * np.dtype(port.dtype).itemsize
    if type(size) is not int or size != needed:
        raise InvalidError(
            f"input '{port.name}' has a binary_data_size of {shown(size)}, "
            f"but the shape {shape} takes {needed}"
        )
    if size > len(binary):
        raise InvalidError(
            f"the request ends {size - len(binary)} bytes before the data of '{port.name}' does"
        )
    array = np.frombuffer(binary[:size], port.dtype)
    if array.dtype == bool and array.view(np.uint8).max(initial=0) > 1:
        raise InvalidError(f"input '{port.name}' has bytes that BOOL cannot hold; give 0 or 1")
    return array.reshape(shape)
