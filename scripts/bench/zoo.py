"""The benchmark networks, with seeded random weights so that nothing is downloaded."""

import json
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import torch

# name -> the input shapes that are timed
WORKLOADS: dict[str, list[tuple[int, ...]]] = {
    "resnet50": [(1, 3, 224, 224), (8, 3, 224, 224), (128, 3, 224, 224)],
    "efficientnet_b0": [(1, 3, 224, 224), (32, 3, 224, 224)],
    "vit_b_16": [(1, 3, 224, 224), (32, 3, 224, 224)],
    "bert_base": [(1, 128), (10, 128), (32, 384)],
    "gpt2": [(1, 512)],
}
TEXT = {"bert_base": ("ids", "mask", "sids"), "gpt2": ("ids",)}


class HiddenState(torch.nn.Module):
    """A transformers model that takes positional tensors and returns one."""

    def __init__(self, model: torch.nn.Module, keywords: tuple[str, ...]) -> None:
        super().__init__()
        self.model, self.keywords = model, keywords

    def forward(self, *tensors: torch.Tensor) -> torch.Tensor:
        return self.model(**dict(zip(self.keywords, tensors, strict=True))).last_hidden_state


def vision(name: str) -> torch.nn.Module:
    import torchvision

    model = torchvision.models.get_model(name, weights=None)
    for key, module in model.named_modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = None
            torch.nn.init.normal_(module.bias, 0.5, 0.1)
            if key.endswith("bn3"):  # damp residual branches, as training does
                torch.nn.init.constant_(module.weight, 0.2)
        elif isinstance(module, torch.nn.Linear) and not module.weight.any():
            torch.nn.init.normal_(module.weight, std=0.02)
    model.train()(*inputs(name, (4, 3, 224, 224)))  # fits the batch-norm statistics
    return model


def text(name: str) -> torch.nn.Module:
    import transformers as hf

    if name == "gpt2":
        return HiddenState(hf.GPT2Model(hf.GPT2Config(use_cache=False)), ("input_ids",))
    bert = hf.BertModel(hf.BertConfig(), add_pooling_layer=False)
    return HiddenState(bert, ("input_ids", "attention_mask", "token_type_ids"))


def network(name: str) -> torch.nn.Module:
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    model = text(name) if name in TEXT else vision(name)
    for parameter in model.parameters():  # no bias stays 0 and no scale 1, so none can be dropped
        if parameter.min() == parameter.max():
            parameter += 0.05 * torch.randn_like(parameter)
    return model.eval()


def inputs(name: str, shape: tuple[int, ...]) -> tuple[torch.Tensor, ...]:
    rng = torch.Generator().manual_seed(shape[0])
    if name not in TEXT:
        coarse = torch.randn(*shape[:2], 7, 7, generator=rng)
        smooth = torch.nn.functional.interpolate(coarse, shape[2:], mode="bicubic")
        return (smooth + 0.3 * torch.randn(shape, generator=rng),)
    ids = torch.randint(1000, 30000, shape, generator=rng)
    mask = torch.ones_like(ids)
    mask[0, -shape[1] // 4 :] = 0
    return (ids, mask, torch.randint(0, 2, shape, generator=rng))[: len(TEXT[name])]


def export(name: str, root: Path) -> None:
    """Writes model.onnx with dynamic axes, two rows of input, and PyTorch's FP32 output for them."""
    torch.set_num_threads(2)
    folder = root / name
    model, names = network(name), TEXT.get(name, ("image",))
    shapes = WORKLOADS[name]
    runs = []
    for index, row_shape in enumerate(sorted({shape[1:] for shape in shapes})):
        sample = inputs(name, (2, *row_shape))
        expected = model(*sample)
        (folder / f"run{index}").mkdir(parents=True, exist_ok=True)
        for key, tensor in (*zip(names, sample, strict=True), ("output", expected)):
            np.save(folder / f"run{index}/{key}.npy", tensor.numpy())
        runs.append(
            {
                "inputs": {key: f"run{index}/{key}.npy" for key in names},
                "outputs": {"output": f"run{index}/output.npy"},
            }
        )
    axes = dict.fromkeys((0, 1) if name in TEXT else (0,), torch.export.Dim.DYNAMIC)
    dynamic = (tuple(axes for _ in sample),) if name in TEXT else (axes,)
    torch.onnx.export(
        model,
        sample,
        folder / "model.onnx",
        input_names=names,
        output_names=["output"],
        dynamic_shapes=dynamic,
        verbose=False,
    )
    case = {
        "about": f"{name} with random weights",
        "build": [],
        "runs": runs,
        "rtol": 1e-3,
        "atol": 1e-3 * expected.std().item(),
        "timed": shapes,
    }
    (folder / "case.json").write_text(json.dumps(case, indent=1) + "\n")


def export_all(root: Path) -> None:
    with ProcessPoolExecutor() as pool:
        list(pool.map(export, WORKLOADS, [root] * len(WORKLOADS)))
