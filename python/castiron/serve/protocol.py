"""The messages of KServe's v2 protocol, with its extension for binary tensors."""

import dataclasses
import json
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._errors import InvalidError
from .._module._native import TensorInfo

Arrays = dict[str, NDArray[Any]]
LENGTH_HEADER = "Inference-Header-Content-Length"


def datatype_of(dtype: str) -> str:
    return dtype.upper().replace("BFLOAT", "BF").replace("FLOAT", "FP")


def describe(info: TensorInfo) -> dict[str, Any]:
    return {
        "name": info.name,
        "datatype": datatype_of(info.dtype),
        "shape": [axis.min if axis.min == axis.max else -1 for axis in info.axes],
    }


@dataclasses.dataclass
class Request:
    inputs: Arrays
    outputs: dict[str, bool]
    """The wanted ones, and whether each is to be binary."""
    id: Any


def read_tensor(entry: dict[str, Any], port: TensorInfo, binary: memoryview) -> tuple[NDArray[Any], int]:
    """Gives the bytes that it took, too."""
    if entry["datatype"] != datatype_of(port.dtype):
        raise InvalidError(
            f"input '{port.name}' is {entry['datatype']}, but the model takes {datatype_of(port.dtype)}"
        )
    size = entry.get("parameters", {}).get("binary_data_size")
    array = np.array(entry["data"], port.dtype) if size is None else np.frombuffer(binary[:size], port.dtype)
    if size is None and array.dtype.kind != "f" and not np.array_equal(array, entry["data"]):
        raise InvalidError(f"input '{port.name}' has values that {entry['datatype']} cannot hold")
    if array.size != math.prod(entry["shape"]) or min(entry["shape"], default=0) < 0:
        raise InvalidError(
            f"input '{port.name}' has {array.size} elements, which do not fill the shape {entry['shape']}"
        )
    return array.reshape(entry["shape"]), size or 0


def read_request(
    body: bytes, header_length: str | None, inputs: list[TensorInfo], outputs: list[TensorInfo]
) -> Request:
    ports = {port.name: port for port in inputs}
    try:
        end = len(body) if header_length is None else int(header_length)
        message = json.loads(body[:end])
        arrays = {}
        if sorted(entry["name"] for entry in message["inputs"]) != sorted(ports):
            raise InvalidError(f"the model's inputs are {list(ports)}; give each once")
        for entry in message["inputs"]:
            arrays[entry["name"]], taken = read_tensor(entry, ports[entry["name"]], memoryview(body)[end:])
            end += taken
        is_binary = message.get("parameters", {}).get("binary_data_output", False)
        every: Any = [{"name": port.name} for port in outputs]
        wanted = {
            each["name"]: each.get("parameters", {}).get("binary_data", is_binary)
            for each in message.get("outputs") or every
        }
    except InvalidError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise InvalidError(f"the request is not an inference request of the v2 protocol: {error!r}") from None
    if unknown := wanted.keys() - {port.name for port in outputs}:
        raise InvalidError(f"the model has no output {unknown.pop()!r}")
    return Request(arrays, wanted, message.get("id"))


def write_response(model: str, request: Request, results: Arrays) -> tuple[bytes, dict[str, str]]:
    """The body and its headers."""
    entries, binary = [], []
    for name, is_binary in request.outputs.items():
        array = results[name]
        content: dict[str, Any] = (
            {"parameters": {"binary_data_size": array.nbytes}}
            if is_binary
            else {"data": array.ravel().tolist()}
        )
        entries.append(
            {"name": name, "datatype": datatype_of(array.dtype.name), "shape": array.shape} | content
        )
        binary += [array.tobytes()] if is_binary else []
    identity = {} if request.id is None else {"id": request.id}
    header = json.dumps({"model_name": model, "outputs": entries} | identity).encode()
    if not binary:
        return header, {"Content-Type": "application/json"}
    return b"".join([header, *binary]), {
        "Content-Type": "application/octet-stream",
        LENGTH_HEADER: str(len(header)),
    }
