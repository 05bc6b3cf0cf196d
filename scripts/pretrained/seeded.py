"""torchvision's detection and segmentation models with seeded weights. They need no download."""

from pathlib import Path

import torch
import torchvision

from .case import Criteria, save
from .export import Positional, export, pytorch_answers


def scenes(count: int, height: int, width: int) -> torch.Tensor:
    """Smooth images in [0, 1], with some grain."""
    coarse = torch.nn.functional.interpolate(torch.rand(count, 3, 9, 9), (height, width), mode="bicubic")
    return (coarse + 0.05 * torch.randn_like(coarse)).clamp(0, 1)


def settle(network: torch.nn.Module, images: torch.Tensor) -> None:
    """Gives batch norms statistics like those of training, so that activations neither vanish nor explode."""
    for name, module in network.named_modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = None
            torch.nn.init.normal_(module.bias, 0.5, 0.1)
            torch.nn.init.normal_(module.weight, 0.2 if name.endswith("bn3") else 1.0, 0.05)
    with torch.no_grad():
        network.train()(images)


def deeplab(folder: Path, exporter: str) -> None:
    torch.manual_seed(0)
    model = torchvision.models.segmentation.deeplabv3_resnet50(weights=None, weights_backbone=None)
    settle(model, scenes(4, 129, 129))
    samples = [{"image": scenes(*shape).numpy()} for shape in ((2, 129, 161), (1, 200, 150))]
    module = Positional(model, lambda model, image: (model(image)["out"],))
    export(module, folder, exporter, samples[0], {"image": {0: "batch", 2: "height", 3: "width"}}, ["scores"])
    save(folder, pytorch_answers(module, samples, ["scores"]), Criteria())


def faster_rcnn(folder: Path, exporter: str) -> None:
    torch.manual_seed(0)
    model = torchvision.models.detection.fasterrcnn_resnet50_fpn(
        weights=None,
        weights_backbone=None,
        num_classes=8,
        min_size=320,
        max_size=480,
        rpn_post_nms_top_n_test=100,
        box_detections_per_img=20,
    )
    settle(model.backbone, model.transform(list(scenes(2, 240, 320)))[0].tensors)
    outputs = ["boxes", "labels", "scores"]
    samples = [{"image": scenes(1, *size)[0].numpy()} for size in ((240, 320), (300, 260))]
    module = Positional(model, lambda model, image: tuple(map(model([image])[0].get, outputs)))
    export(module, folder, exporter, samples[0], {"image": {1: "height", 2: "width"}}, outputs)
    save(folder, pytorch_answers(module, samples, outputs), Criteria())
