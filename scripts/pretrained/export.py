"""PyTorch's two ONNX exporters behind one call, and the two sources of expected answers."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from .case import MODEL, Arrays, Run


class Positional(torch.nn.Module):
    """Turns `function(model, *tensors)` into a module that the exporters take."""

    def __init__(self, model: torch.nn.Module, function: Callable[..., Any]) -> None:
        super().__init__()
        self.model = model
        self.function = function
        self.eval()

    def forward(self, *tensors: torch.Tensor) -> Any:
        return self.function(self.model, *tensors)


def by_keyword(
    model: torch.nn.Module, inputs: Sequence[str], outputs: Sequence[str], **fixed: Any
) -> Positional:
    """A transformers model that takes the arguments `inputs`, and gives the fields `outputs`."""

    def function(model: torch.nn.Module, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        result = model(**dict(zip(inputs, tensors, strict=True)), **fixed)
        return tuple(result[name] for name in outputs)

    return Positional(model, function)


def tensors_of(arrays: Arrays) -> tuple[torch.Tensor, ...]:
    return tuple(torch.from_numpy(array) for array in arrays.values())


def export(
    module: Positional,
    folder: Path,
    exporter: str,
    sample: Arrays,
    axes: Mapping[str, Mapping[int, str]],
    outputs: Sequence[str],
) -> None:
    """Writes the model, with the dynamic `axes` of each input."""
    settings: dict[str, Any] = {"dynamo": False, "dynamic_axes": axes, "opset_version": 17}
    if exporter == "dynamo":
        shapes = tuple(dict.fromkeys(axes[name], torch.export.Dim.DYNAMIC) for name in sample)
        settings = {"dynamo": True, "dynamic_shapes": (shapes,), "external_data": False, "verbose": False}
    with torch.no_grad():
        torch.onnx.export(
            module,
            tensors_of(sample),
            folder / MODEL,
            input_names=list(sample),
            output_names=outputs,
            **settings,
        )


def pytorch_answers(module: Positional, samples: Sequence[Arrays], outputs: Sequence[str]) -> list[Run]:
    with torch.no_grad():
        results = [[tensor.numpy() for tensor in module(*tensors_of(sample))] for sample in samples]
    return [
        (sample, dict(zip(outputs, result, strict=True)))
        for sample, result in zip(samples, results, strict=True)
    ]


def onnxruntime_of(model: Path | bytes) -> Callable[[Arrays], Run]:
    """Gives a function from inputs to the run that ONNX Runtime makes of them."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    # Without this, its 8-bit sums saturate on processors that lack VNNI.
    options.add_session_config_entry("session.x64quantprecision", "1")
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda inputs: (inputs, dict(zip(names, session.run(names, inputs), strict=True)))


def onnxruntime_answers(folder: Path, samples: Sequence[Arrays]) -> list[Run]:
    return list(map(onnxruntime_of(folder / MODEL), samples))
