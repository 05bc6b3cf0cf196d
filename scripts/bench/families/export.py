"""Makes the networks behave like trained ones, and writes them as ONNX."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .networks import NETWORKS, Network


def first_output(outputs: Tensor | tuple[Tensor, ...]) -> Tensor:
    return outputs[0] if isinstance(outputs, tuple) else outputs


def network(name: str) -> Network:
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    return like_trained(*NETWORKS[name]())


def like_trained(model: nn.Module, inputs: tuple[Tensor, ...]) -> Network:
    """Call it without gradients."""
    model.eval()
    for key, module in model.named_modules():
        if isinstance(module, nn.BatchNorm2d):
            nn.init.normal_(module.bias, 0.5, 0.1)
            if re.search(r"bn3$|layer\.2\.normalization$", key):  # damp residual branches, as training does
                nn.init.constant_(module.weight, 0.2)
            module.train().momentum = None
    for parameter in model.parameters():  # no bias stays 0 and no scale 1, so none can be dropped
        if parameter.numel() > 1 and parameter.min() == parameter.max():
            parameter += 0.02 * torch.randn_like(parameter)
    if any(module.training for module in model.modules()):
        model(*inputs)  # fits the batch-norm statistics
    return model.eval(), inputs


def export(name: str, folder: Path) -> None:
    """Writes model.onnx at fixed shapes, its inputs, and last of all PyTorch's FP32 output for them."""
    torch.set_num_threads(2)
    model, inputs = network(name)
    expected = first_output(model(*inputs))
    feeds: dict[str, Any] = {
        f"x{number}": tensor.contiguous().numpy() for number, tensor in enumerate(inputs)
    }
    folder.mkdir(parents=True, exist_ok=True)
    with nn.attention.sdpa_kernel(nn.attention.SDPBackend.MATH):  # the others' strides can break the exporter
        torch.onnx.export(
            model,
            inputs,
            folder / "model.onnx",
            input_names=list(feeds),
            output_names=["output"],
            verbose=False,
        )
    np.savez(folder / "feeds.npz", **feeds)
    np.save(folder / "output.npy", expected.contiguous().numpy())
