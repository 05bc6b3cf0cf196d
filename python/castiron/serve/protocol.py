"""The messages of KServe's v2 protocol, with its extension for binary tensors."""

import dataclasses
import json
from typing import Any

from numpy.typing import NDArray

from .._errors import InvalidError
from .._module._native import TensorInfo
from .tensors import NonFinite, datatype_of, from_binary, from_json, shown

Arrays = dict[str, NDArray[Any]]
LENGTH_HEADER = "Inference-Header-Content-Length"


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


def flag(holder: dict[str, Any], name: str, default: bool) -> bool:
    value = holder.get("parameters", {}).get(name, default)
    if not isinstance(value, bool):
        raise InvalidError(f"the parameter {name} is {shown(value)}; give true or false")
    return value


def refuse_extensions(entry: dict[str, Any]) -> None:
    """To ignore these would be to give something other than what was asked for."""
    for name in ("classification", "shared_memory_region"):
        if name in entry.get("parameters", {}):
            raise InvalidError(f"{entry['name']!r} has the parameter {name}, which this server lacks")


def refuse_bfloat16(port: TensorInfo) -> None:
    if port.dtype == "bfloat16":
        raise InvalidError(f"'{port.name}' is BF16, which this server cannot carry; cast it in the model")


def read_tensor(entry: dict[str, Any], port: TensorInfo, binary: memoryview) -> tuple[NDArray[Any], int]:
    """Gives the bytes that it took, too."""
    refuse_extensions(entry)
    refuse_bfloat16(port)
    if entry["datatype"] != datatype_of(port.dtype):
        raise InvalidError(
            f"input '{port.name}' is {shown(entry['datatype'])}, "
            f"but the model takes {datatype_of(port.dtype)}"
        )
    shape = entry["shape"]
    if not isinstance(shape, list) or not all(type(extent) is int and extent >= 0 for extent in shape):
        raise InvalidError(
            f"the shape of input '{port.name}' is {shown(shape)}; give a list of whole numbers"
        )
    size = entry.get("parameters", {}).get("binary_data_size")
    if size is None:
        return from_json(entry["data"], port, shape), 0
    if "data" in entry:
        raise InvalidError(f"input '{port.name}' has both data and a binary_data_size; give one of them")
    return from_binary(binary, size, port, shape), size


def read_request(
    body: bytes, header_length: str | None, inputs: list[TensorInfo], outputs: list[TensorInfo]
) -> Request:
    ports = {port.name: port for port in inputs}
    try:
        end = len(body) if header_length is None else int(header_length)
        if not 0 <= end <= len(body):
            raise InvalidError(f"{LENGTH_HEADER} is {end}, but the request has {len(body)} bytes")
        message = json.loads(body[:end], parse_constant=NonFinite)
        arrays = {}
        given = [entry["name"] for entry in message["inputs"]]
        if sorted(given) != sorted(
            name for name, port in ports.items() if name in given or not port.is_optional
        ):
            raise InvalidError(f"the model's inputs are {list(ports)}; give each once")
        for entry in message["inputs"]:
            arrays[entry["name"]], taken = read_tensor(entry, ports[entry["name"]], memoryview(body)[end:])
            end += taken
        if end != len(body):
            raise InvalidError(f"the request ends with {len(body) - end} bytes that belong to no input")
        is_binary = flag(message, "binary_data_output", False)
        wanted = {}
        for entry in message.get("outputs") or [{"name": port.name} for port in outputs]:
            refuse_extensions(entry)
            wanted[entry["name"]] = flag(entry, "binary_data", is_binary)
    except InvalidError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise InvalidError(f"the request is not an inference request of the v2 protocol: {error!r}") from None
    if unknown := wanted.keys() - {port.name for port in outputs}:
        raise InvalidError(f"the model has no output {unknown.pop()!r}")
    for port in outputs:
        if port.name in wanted:
            refuse_bfloat16(port)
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
