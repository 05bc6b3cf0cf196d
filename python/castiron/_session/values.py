"""Tensors that stay on their device from run to run, and their binding to a session."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._errors import InvalidError
from .._module import _native

# ONNX's numbers for the element types.
DTYPES = {
    1: "float32",
    2: "uint8",
    3: "int8",
    4: "uint16",
    5: "int16",
    6: "int32",
    7: "int64",
    9: "bool",
    10: "float16",
    11: "float64",
    12: "uint32",
    13: "uint64",
    16: "bfloat16",
}
ONNX_NAMES = {"float32": "float", "float64": "double"}


def onnx_type(dtype: str) -> str:
    return f"tensor({ONNX_NAMES.get(dtype, dtype)})"


def dtype_named(element_type: Any) -> str:
    """From one of NumPy's types, or one of ONNX's numbers."""
    return (
        DTYPES.get(element_type, str(element_type))
        if isinstance(element_type, int)
        else np.dtype(element_type).name
    )


def gpu_named(device_type: str, device_id: int | None) -> int | None:
    if device_type.lower() not in ("cpu", "cuda", "gpu"):
        raise InvalidError(f"there is no device type '{device_type}'; use 'cpu' or 'cuda'")
    return None if device_type.lower() == "cpu" else device_id or 0


class OrtValue:
    def __init__(self, array: Any) -> None:
        """It shares the memory of `array`, which is NumPy's or has DLPack, if that is dense."""
        self.array = np.asarray(array, order="C") if isinstance(array, np.ndarray) else array
        self._dtype, self._shape, self.gpu, self._address = _native.describe_array(self.array)

    @classmethod
    def ortvalue_from_numpy(
        cls, array: Any, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> "OrtValue":
        return cls(array).on(gpu_named(device_type, device_id))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: Any,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> "OrtValue":
        return cls(_native.make_array(dtype_named(element_type), shape, gpu_named(device_type, device_id), 0))

    @classmethod
    def from_dlpack(cls, tensor: Any) -> "OrtValue":
        return cls(tensor)

    def on(self, gpu: int | None) -> "OrtValue":
        """Itself if it lies there, and else a copy. None is the host."""
        if gpu == self.gpu:
            return self
        moved = OrtValue(_native.make_array(self._dtype, self._shape, gpu, 0))
        moved.update_inplace(self)
        return moved

    def update_inplace(self, source: Any) -> None:
        _native.copy_array(self.array, source.array if isinstance(source, OrtValue) else source)

    def numpy(self) -> Any:
        array = self.on(None).array
        return array if isinstance(array, np.ndarray) else np.from_dlpack(array)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.asarray(self.numpy(), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self.array.__dlpack_device__()

    def data_ptr(self) -> int:
        return self._address

    def device_name(self) -> str:
        return "cpu" if self.gpu is None else "cuda"

    def shape(self) -> list[int]:
        return list(self._shape)

    def data_type(self) -> str:
        return onnx_type(self._dtype)

    def element_type(self) -> int:
        return next(number for number, name in DTYPES.items() if name == self._dtype)

    def has_value(self) -> bool:
        return True

    def is_tensor(self) -> bool:
        return True


def value_at(
    device_type: str, device_id: int | None, element_type: Any, shape: Sequence[int], address: int
) -> OrtValue:
    if not address and 0 not in shape:
        raise InvalidError("a buffer's address is 0; give that of the tensor's memory")
    return OrtValue(
        _native.make_array(dtype_named(element_type), shape, gpu_named(device_type, device_id), address)
    )


class IOBinding:
    """A run is complete when it returns, so there is nothing to synchronize."""

    def __init__(self, session: object = None) -> None:
        self.inputs: dict[str, OrtValue] = {}
        self.outputs: dict[str, OrtValue | int | None] = {}
        """For each, the caller's buffer, or else the GPU on which each run is to make one."""
        self.results: list[OrtValue] | None = None

    def bind_cpu_input(self, name: str, array: Any) -> None:
        self.inputs[name] = OrtValue(array)

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        self.inputs[name] = value_at(device_type, device_id, element_type, shape, buffer_ptr)

    def bind_ortvalue_input(self, name: str, ortvalue: Any) -> None:
        self.inputs[name] = ortvalue if isinstance(ortvalue, OrtValue) else OrtValue(ortvalue)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        if buffer_ptr is None:
            self.outputs[name] = gpu_named(device_type, device_id)
        elif element_type is None or shape is None:
            raise InvalidError(f"the buffer for output '{name}' needs an element_type and a shape")
        else:
            self.outputs[name] = value_at(device_type, device_id, element_type, shape, buffer_ptr)

    def bind_ortvalue_output(self, name: str, ortvalue: Any) -> None:
        self.outputs[name] = ortvalue if isinstance(ortvalue, OrtValue) else OrtValue(ortvalue)

    def get_outputs(self) -> list[OrtValue]:
        if self.results is None:
            raise InvalidError("the binding has no outputs yet; call run_with_iobinding() first")
        return list(self.results)

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [np.array(each.numpy()) for each in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        self.inputs.clear()

    def clear_binding_outputs(self) -> None:
        self.outputs.clear()
        self.results = None

    def synchronize_inputs(self) -> None:
        pass

    def synchronize_outputs(self) -> None:
        pass
