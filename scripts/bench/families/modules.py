"""The networks that no package has."""

import itertools

import torch
from torch import Tensor, nn


def conv(inputs: int, outputs: int, size: int = 1, stride: int = 1) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs), nn.SiLU()
    )


class CrossStage(nn.Module):
    """Splits its channels, refines one half, and joins every intermediate."""

    def __init__(self, inputs: int, outputs: int, depth: int, shortcut: bool) -> None:
        super().__init__()
        half, self.shortcut = outputs // 2, shortcut
        self.enter, self.leave = conv(inputs, outputs), conv((2 + depth) * half, outputs)
        self.steps = nn.ModuleList(
            nn.Sequential(conv(half, half, 3), conv(half, half, 3)) for _ in range(depth)
        )

    def forward(self, x: Tensor) -> Tensor:
        parts = list(self.enter(x).chunk(2, 1))
        for step in self.steps:
            parts.append(step(parts[-1]) + parts[-1] if self.shortcut else step(parts[-1]))
        return self.leave(torch.cat(parts, 1))


class Detector(nn.Module):
    """A one-stage detector with the layer sizes of YOLOv8s."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(conv(3, 32, 3, 2), conv(32, 64, 3, 2), CrossStage(64, 64, 1, True))
        self.stages = nn.ModuleList(
            nn.Sequential(conv(c, 2 * c, 3, 2), CrossStage(2 * c, 2 * c, depth, True))
            for c, depth in ((64, 2), (128, 2), (256, 1))
        )
        self.narrow, self.pooled = conv(512, 256), conv(1024, 512)
        self.neck = nn.ModuleList(
            CrossStage(a, b, 1, False) for a, b in ((768, 256), (384, 128), (384, 256), (768, 512))
        )
        self.down = nn.ModuleList(conv(c, c, 3, 2) for c in (128, 256))
        self.boxes, self.classes = (
            nn.ModuleList(
                nn.Sequential(conv(c, width, 3), conv(width, width, 3), nn.Conv2d(width, outputs, 1))
                for c in (128, 256, 512)
            )
            for width, outputs in ((64, 64), (128, 80))
        )
        self.register_buffer("bins", torch.arange(16.0).view(1, 1, 16, 1))

    def forward(self, image: Tensor) -> Tensor:
        def larger(x: Tensor) -> Tensor:
            return nn.functional.interpolate(x, scale_factor=2.0)

        p3 = self.stages[0](self.stem(image))
        p4 = self.stages[1](p3)
        pools = [self.narrow(self.stages[2](p4))]
        for _ in range(3):
            pools.append(nn.functional.max_pool2d(pools[-1], 5, 1, 2))
        p5 = self.pooled(torch.cat(pools, 1))
        p4 = self.neck[0](torch.cat((larger(p5), p4), 1))
        p3 = self.neck[1](torch.cat((larger(p4), p3), 1))
        p4 = self.neck[2](torch.cat((self.down[0](p3), p4), 1))
        p5 = self.neck[3](torch.cat((self.down[1](p4), p5), 1))
        boxes, classes = (
            torch.cat([head(x).flatten(2) for head, x in zip(heads, (p3, p4, p5), strict=True)], 2)
            for heads in (self.boxes, self.classes)
        )
        sides = (boxes.unflatten(1, (4, 16)).softmax(2) * self.bins).sum(2)
        return torch.cat((sides, classes.sigmoid()), 1)


class DenseBlock(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Conv2d(64 + 32 * i, 64 if i == 4 else 32, 3, 1, 1) for i in range(5))

    def forward(self, x: Tensor) -> Tensor:
        parts = [x]
        for layer in self.layers[:-1]:
            parts.append(nn.functional.leaky_relu(layer(torch.cat(parts, 1)), 0.2))
        return x + 0.2 * self.layers[-1](torch.cat(parts, 1))


class UNet(nn.Module):
    """A segmenter of pictures or volumes, with instance norms and transposed convolutions."""

    def __init__(self, rank: int, widths: tuple[int, ...], classes: int) -> None:
        super().__init__()
        forward, backward, norm = (
            getattr(nn, f"{kind}{rank}d") for kind in ("Conv", "ConvTranspose", "InstanceNorm")
        )

        def block(inputs: int, outputs: int, stride: int) -> nn.Module:
            return nn.Sequential(
                forward(inputs, outputs, 3, stride, 1),
                norm(outputs, affine=True),
                nn.LeakyReLU(),
                forward(outputs, outputs, 3, 1, 1),
                norm(outputs, affine=True),
                nn.LeakyReLU(),
            )

        self.down = nn.ModuleList(
            block(a, b, 1 if a == 1 else 2) for a, b in itertools.pairwise((1, *widths))
        )
        self.up = nn.ModuleList(backward(b, a, 2, 2) for a, b in itertools.pairwise(widths))
        self.join = nn.ModuleList(block(2 * a, a, 1) for a in widths[:-1])
        self.head = forward(widths[0], classes, 1)

    def forward(self, x: Tensor) -> Tensor:
        skips = []
        for block in self.down:
            skips.append(x := block(x))
        for up, join, skip in reversed(list(zip(self.up, self.join, skips[:-1], strict=True))):
            x = join(torch.cat((up(x), skip), 1))
        return self.head(x)


class TextReader(nn.Module):
    """Convolutions and a two-layer bidirectional LSTM, as in OCR."""

    def __init__(self) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for a, b, pool in ((1, 64, 2), (64, 128, 2), (128, 256, (2, 1)), (256, 512, (4, 1))):
            layers += [nn.Conv2d(a, b, 3, 1, 1), nn.BatchNorm2d(b), nn.ReLU(), nn.MaxPool2d(pool)]
        self.features, self.head = nn.Sequential(*layers), nn.Linear(512, 97)
        self.recurrent = nn.LSTM(512, 256, 2, bidirectional=True)

    def forward(self, image: Tensor) -> Tensor:
        return self.head(self.recurrent(self.features(image).squeeze(2).permute(2, 0, 1))[0])
