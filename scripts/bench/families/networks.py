"""Each function gives a module and its inputs. The first output is checked; any others are only computed."""

from collections.abc import Callable
from typing import Any

import torch
import torchvision
import transformers as hf
from torch import Tensor, nn

from .modules import DenseBlock, Detector, TextReader, UNet

Network = tuple[nn.Module, tuple[Tensor, ...]]


class Call(nn.Module):
    """A model whose inputs and outputs are plain tensors, by way of `function(model, *inputs)`."""

    def __init__(self, model: nn.Module, function: Callable[..., Any]) -> None:
        super().__init__()
        self.model, self.function = model, function

    def forward(self, *inputs: Tensor) -> Tensor | tuple[Tensor, ...]:
        return self.function(self.model, *inputs)


def picture(*shape: int) -> Tensor:
    coarse = torch.randn(*shape[:2], *[7] * (len(shape) - 2))
    mode = {4: "bicubic", 5: "trilinear"}[len(shape)]
    return nn.functional.interpolate(coarse, shape[2:], mode=mode) + 0.3 * torch.randn(shape)


def tokens(*shape: int) -> tuple[Tensor, Tensor]:
    mask = torch.ones(shape, dtype=torch.int64)
    mask[1::2, -shape[1] // 4 :] = 0
    return torch.randint(1000, 30000, shape), mask


def classifier(name: str, batch: int) -> Network:
    return torchvision.models.get_model(name, weights=None), (picture(batch, 3, 224, 224),)


def keep_variance(model: nn.Module, gain: float) -> nn.Module:
    """Without this, the biases of some networks drown their input."""
    for module in model.modules():
        if isinstance(module, nn.modules.conv._ConvNd):
            fan_in = module.weight[0].numel()
            if module.transposed:
                fan_in = module.weight[:, 0].numel() / torch.tensor(module.stride).prod().item()
            nn.init.normal_(module.weight, std=gain / fan_in**0.5)
    return model


def convnext() -> Network:
    model, inputs = classifier("convnext_tiny", 8)
    for name, parameter in model.named_parameters():
        if name.endswith("layer_scale"):
            nn.init.constant_(parameter, 0.3)
    return model, inputs


def rt_detr() -> Network:
    def outputs(model: nn.Module, image: Tensor) -> tuple[Tensor, ...]:
        found = model(image)  # which queries win depends on rounding, so the encoder is what is checked
        return found.encoder_last_hidden_state[0], found.logits, found.pred_boxes

    return Call(hf.RTDetrForObjectDetection(hf.RTDetrConfig()), outputs), (picture(1, 3, 640, 640),)


def sam_encoder() -> Network:
    model = hf.SamVisionModel(hf.SamVisionConfig(initializer_range=0.02))
    return Call(model, lambda m, x: m(x).last_hidden_state), (picture(1, 3, 1024, 1024),)


def depth_anything() -> Network:
    model = keep_variance(hf.DepthAnythingForDepthEstimation(hf.DepthAnythingConfig()), 1)
    nn.init.uniform_(model.head.conv3.weight, 0, 0.1)
    return Call(model, lambda m, x: m(x).predicted_depth), (picture(1, 3, 518, 518),)


def whisper_encoder() -> Network:
    config = hf.WhisperConfig(
        d_model=768,
        encoder_layers=12,
        encoder_attention_heads=12,
        encoder_ffn_dim=3072,
        decoder_layers=1,
        decoder_attention_heads=12,
    )
    return Call(hf.WhisperModel(config).encoder, lambda m, x: m(x).last_hidden_state), (
        torch.randn(1, 80, 3000),
    )


def llama_prompt() -> Network:
    """Four of the sixteen layers of Llama 3.2 1B."""
    config = hf.LlamaConfig(
        hidden_size=2048,
        intermediate_size=8192,
        num_hidden_layers=4,
        num_attention_heads=32,
        num_key_value_heads=8,
        use_cache=False,
    )
    return Call(hf.LlamaModel(config), lambda m, x: m(x).last_hidden_state), tokens(1, 2048)[:1]


def modern_bert() -> Network:
    model = hf.ModernBertModel(hf.ModernBertConfig(num_hidden_layers=12))
    return Call(model, lambda m, ids, mask: m(ids, attention_mask=mask).last_hidden_state[:, :768]), tokens(
        4, 1024
    )


def diffusion_unet() -> Network:
    """Stable Diffusion 1's widths and heads, with one layer a block."""
    import diffusers

    model = diffusers.UNet2DConditionModel(
        block_out_channels=(320, 640, 1280),
        layers_per_block=1,
        cross_attention_dim=768,
        mid_block_type=None,
        down_block_types=("CrossAttnDownBlock2D",) * 3,
        up_block_types=("CrossAttnUpBlock2D",) * 3,
    )
    inputs = torch.randn(2, 4, 64, 64), torch.tensor([500, 500]), torch.randn(2, 77, 768)
    return Call(model, lambda m, *x: m(*x).sample), inputs


def diffusion_decoder() -> Network:
    import diffusers

    model = diffusers.AutoencoderKL(
        block_out_channels=(128, 256, 512, 512),
        layers_per_block=2,
        down_block_types=("DownEncoderBlock2D",) * 4,
        up_block_types=("UpDecoderBlock2D",) * 4,
    )
    return model.decoder, (torch.randn(1, 4, 64, 64),)


def upscaler() -> Network:
    """ESRGAN's layers, with 18 dense blocks."""
    tail = [(nn.Upsample(scale_factor=2.0), nn.Conv2d(64, 64, 3, 1, 1), nn.LeakyReLU(0.2)) for _ in range(2)]
    model = nn.Sequential(
        nn.Conv2d(3, 64, 3, 1, 1),
        *[DenseBlock() for _ in range(18)],
        *tail[0],
        *tail[1],
        nn.Conv2d(64, 3, 3, 1, 1),
    )
    return model, (picture(1, 3, 256, 256),)


def vocoder() -> Network:
    model = keep_variance(hf.SpeechT5HifiGan(hf.SpeechT5HifiGanConfig(normalize_before=False)), 0.9)
    return model, (torch.randn(1, 400, 80),)


NETWORKS: dict[str, Callable[[], Network]] = {
    "yolo": lambda: (Detector(), (picture(1, 3, 640, 640),)),
    "rt_detr": rt_detr,
    "mobilenet_v3": lambda: classifier("mobilenet_v3_large", 1),
    "convnext": convnext,
    "swin": lambda: classifier("swin_t", 8),
    "sam_encoder": sam_encoder,
    "depth_anything": depth_anything,
    "upscaler": upscaler,
    "unet_3d": lambda: (UNet(3, (32, 64, 128, 256), 14), (picture(1, 1, 96, 96, 96),)),
    "diffusion_unet": diffusion_unet,
    "diffusion_decoder": diffusion_decoder,
    "whisper_encoder": whisper_encoder,
    "vocoder": vocoder,
    "text_reader": lambda: (TextReader(), (picture(8, 1, 32, 256),)),
    "modern_bert": modern_bert,
    "llama_prompt": llama_prompt,
}
