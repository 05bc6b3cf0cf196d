"""Calls of PyTorch's operators, by family. Each takes the tensors of inputs()."""

import math
import types

import torch
import torch.nn.functional as F
from torch import nn

INF, NAN = math.inf, math.nan


def inputs(batch=3):
    generator = torch.Generator().manual_seed(batch)

    def normal(*shape):
        return torch.randn(shape, generator=generator)

    return {
        "x": normal(batch, 4, 6),
        "y": normal(batch, 4, 6),
        "image": normal(batch, 4, 7, 10),
        "n": torch.randint(-9, 10, (batch, 4, 6), generator=generator),
        "places": torch.randint(0, 4, (batch, 4, 6), generator=generator),
        "mask": normal(batch, 4, 6) > 0,
        "odd": torch.tensor([0, -0.0, 0.5, -1.5, 2.5, 8, INF, -INF, NAN]),
    }


def names(text):
    return text.split()


def weight(*shape):
    return torch.sin(torch.arange(math.prod(shape)) * 1.7).reshape(shape) / 2


def elementwise(t):
    positive, unit, whole = t.x.abs() + 0.1, t.x.tanh() * 0.9, t.n.abs() + 1
    for name in names(
        "abs atan asinh ceil cos cosh deg2rad erf exp exp2 expm1 floor frac neg rad2deg reciprocal round "
        "sign sin sinc sinh square tan trunc"
    ):
        yield getattr(torch, name)(t.x)
    yield from (
        each(positive) for each in (torch.log, torch.log2, torch.log10, torch.log1p, torch.sqrt, torch.rsqrt)
    )
    yield from (each(unit) for each in (torch.acos, torch.asin, torch.atanh))
    for name in names("isnan isinf isfinite isposinf isneginf signbit sign round nan_to_num logical_not"):
        yield getattr(torch, name)(t.odd)
    for name in names(
        "add sub mul div atan2 hypot copysign logaddexp maximum minimum remainder fmod floor_divide eq ne "
        "lt le gt ge logical_and logical_or logical_xor"
    ):
        yield getattr(torch, name)(t.x, t.y)
    for name in names(
        "add mul div remainder fmod floor_divide bitwise_and bitwise_or bitwise_xor maximum lt"
    ):
        yield getattr(torch, name)(t.n, whole)
    yield from (
        t.n << 2,
        t.n >> 1,
        ~t.n,
        t.mask & (t.n > 0),
        t.mask + t.mask,
        t.mask * t.x,
        t.n * 0.5,
        2 - t.x,
    )
    yield from (t.n > 0.5, t.n.to(torch.uint8) < 200, t.x.double() + t.y, t.n**2, 2**t.x, positive**t.y)
    yield from (torch.div(t.n, whole, rounding_mode=mode) for mode in ("floor", "trunc"))
    yield from (torch.add(t.x, t.y, alpha=2), torch.rsub(t.x, t.y, alpha=3), torch.acosh(positive + 1))
    yield from (torch.addcmul(t.x, t.y, t.y, value=2), torch.addcdiv(t.x, t.y, positive), t.x.lerp(t.y, 0.7))
    yield from (
        t.x.clamp(-0.5, 0.5),
        t.x.clamp(min=t.y),
        t.n.clamp_max(3),
        t.x.round(decimals=1),
        unit.abs().logit(0.1),
    )
    yield from (t.x.masked_fill(t.mask, -INF), torch.where(t.mask, t.x, 0), torch.where(t.mask, 1, t.n))
    yield from (
        torch.fmax(t.odd, t.odd.flip(0)),
        torch.xlogy(t.mask * 1.0, positive),
        torch.isclose(t.odd, t.odd),
    )
    yield from (torch.isin(t.n, t.places), t.x.half().float(), t.x.int(), t.x.bool(), t.x.half() / 100000)
    yield from (
        torch.floor_divide(t.odd[:6] + 1, 0.1),
        (t.odd[5:6] * 1024).log2().int(),
        t.x.view(torch.int32),
    )


def activations(t):
    x = t.x * 3
    for name in names(
        "celu elu gelu glu hardshrink hardsigmoid hardswish hardtanh leaky_relu logsigmoid mish relu "
        "relu6 selu sigmoid silu softplus softshrink softsign tanh tanhshrink"
    ):
        yield getattr(F, name)(x)
    yield from (
        F.gelu(x, approximate="tanh"),
        F.elu(x, 2),
        F.celu(x, 2),
        F.softplus(x, 2, 3),
        F.threshold(x, 1, 7),
    )
    yield from (
        F.prelu(x, weight(4)),
        F.prelu(x, weight(2)[1:]),
        x.softmax(1),
        x.log_softmax(-1),
        F.dropout(x, training=False),
    )


def reductions(t):
    for name in names("sum mean prod amax amin var std logsumexp argmax argmin nansum"):
        yield getattr(torch, name)(t.x, 1)
        yield getattr(torch, name)(t.x, -1, keepdim=True)
    yield from (
        t.x.sum(),
        t.x.mean((0, 2)),
        t.x.max(),
        t.x.argmax(),
        t.mask.sum(1),
        t.odd.nansum(),
        torch.max(t.x, t.y),
    )
    yield from (
        *t.x.max(1),
        *t.x.min(2, keepdim=True),
        *t.x.aminmax(dim=1),
        *torch.var_mean(t.x, 1, correction=0),
    )
    yield from (
        t.mask.any(1),
        t.mask.all(),
        t.n.count_nonzero(2),
        t.n.cumsum(1),
        t.x.cumprod(2),
        *t.n.cummax(2),
    )
    yield from (torch.linalg.vector_norm(t.x, order, 1) for order in (0, 1, 2, 3, INF))
    yield from (
        t.x.norm(),
        torch.linalg.norm(t.x, dim=(1, 2)),
        F.normalize(t.x),
        F.cosine_similarity(t.x, t.y),
    )
    yield from (*t.x.topk(2), *t.x.topk(3, 1, largest=False), *t.n.sort(stable=True), t.x.argsort(1, True))
    yield from (
        t.x.diff(2),
        t.n.diff(dim=1, prepend=t.n[:, :1]),
        torch.cdist(t.x, t.y),
        torch.cdist(t.x, t.y, 1),
    )
    yield torch.bucketize(t.n, torch.tensor([-3, 0, 4]), right=True)
    yield torch.searchsorted(t.y.sort().values, t.x)


def shapes(t):
    x = t.x
    yield from (
        x.view(-1, 8),
        x.reshape(-1),
        x.flatten(1),
        x.unflatten(2, (-1, 2)),
        x[:, :1].squeeze(1),
        x[None],
    )
    yield from (
        x.permute(2, 0, 1),
        x.transpose(0, 2),
        x.mT,
        x[0].t(),
        x.movedim((0, 1), (2, 0)),
        x.swapaxes(0, 1),
    )
    yield from (
        x[:, :1].expand(2, -1, 3, -1),
        x[..., 1::2],
        x[:, -3:-1],
        x[-1],
        x.narrow(2, -4, 3),
        x.view_as(t.y),
    )
    yield from (
        *x.split(4, 2),
        *x.split([1, 3], 1),
        *x.chunk(4, 2),
        *x.tensor_split(4, 2),
        *x.tensor_split([1, 9], 2),
    )
    yield from (
        *x.unbind(1),
        x.unfold(2, 3, 2),
        x.diagonal(1, 1, 2),
        x.diagonal(-1, 2, 1),
        x.as_strided((2, 3), (5, 2), 1),
    )
    yield from (
        torch.cat([x, t.n], 1),
        torch.stack([x, t.y], -1),
        torch.hstack([x, x]),
        torch.vstack([x[0, 0]] * 2),
    )
    yield from (
        x.repeat(2, 1, 2, 1),
        x.tile(2),
        x.repeat_interleave(2, 1),
        x.roll((1, -2), (1, 2)),
        x.roll(5),
    )
    yield from (x.flip(0, 2), x.tril(), x.triu(2), x.diag_embed(1, 0, 2), x[0].diag(-1), x[0, 0].diag(2))
    yield from (
        F.pad(t.image, (1, 2, 3, 0), mode) for mode in ("constant", "reflect", "replicate", "circular")
    )
    yield from (
        F.pad(x, (-1, 2), value=7),
        F.pixel_shuffle(t.image, 2),
        F.pixel_unshuffle(t.image[:, :, 1:], 2),
    )
    yield from (F.channel_shuffle(t.image, 2), *torch.meshgrid(x[0, 0], x[0, :, 0], indexing="xy"))
    yield from (
        *torch.broadcast_tensors(x, t.n[0]),
        x.slice_scatter(t.y[..., :3], 2, 0, 6, 2),
        x.select_scatter(t.y[:, 0], 1, 2),
    )
    yield from (torch.arange(x.shape[0]), torch.arange(1, 2, 0.3), torch.linspace(-1, 3, 7), torch.eye(3, 4))
    yield from (x.new_ones(2), torch.full_like(x, 3), torch.zeros_like(t.mask), torch.full((2,), x.shape[0]))


def indexing(t):
    x, places, rows = t.x, t.places, torch.tensor([2, 0, 3])
    yield from (x[:, rows], x[:, rows, rows - 4], t.image[:, rows[:, None], :, rows], x.index_select(2, rows))
    yield from (
        x.gather(1, places),
        x.take(places),
        x.take_along_dim(places[:, :1], 2),
        F.embedding(places, weight(4, 5)),
    )
    yield from (
        x.scatter(2, places[..., :1], t.y),
        x.scatter(1, places, 7),
        x.scatter_add(1, places, t.y),
        F.one_hot(places, 5),
    )
    for kind in ("sum", "prod", "mean", "amax", "amin"):
        yield from (x.scatter_reduce(1, places, t.y, kind, include_self=own) for own in (True, False))
    yield from (
        x.index_add(1, rows, t.y[:, :3], alpha=2),
        x.index_copy(1, rows, t.y[:, :3]),
        x.index_fill(2, rows, 5),
    )
    yield x.index_put((places[0, 0] % 2, places[0, 1]), t.y[0, 0], accumulate=True)
    yield x.masked_scatter(t.mask, t.y)
    for mode in ("sum", "mean", "max"):
        yield F.embedding_bag(places[0, 0], weight(4, 5), torch.tensor([0, 2, 2]), mode=mode)


def sizes_from_data(t):
    yield from (
        t.x[t.mask],
        t.x[t.mask[:, :, 0]],
        t.x.masked_select(t.mask),
        t.n.nonzero(),
        *torch.where(t.mask),
    )
    yield t.x.repeat_interleave(t.places[0, :, 0], 1)
    yield t.x * t.y.max().item()
    yield torch.ones(t.places.sum().item())


def writes(t):
    x = t.x.clone()
    row, turned, before = x[:, 1], x.transpose(1, 2), x.clone()
    row.mul_(2)
    turned[:, ::2] += 1
    x[t.mask] = 0.5
    x.reshape(-1)[3:9].zero_()
    x.diagonal(0, 1, 2).fill_(4)
    x[:, torch.tensor([0, 3]), torch.tensor([5, 1])] = t.y[:, 0, :2]
    # These are copies, so the writes must not reach x.
    turned.reshape(-1).add_(100)
    turned.contiguous().add_(100)
    x.double().add_(100)
    # And these are not.
    x.contiguous().sub_(1)
    F.dropout(x, training=False).relu_()
    left, right = x.chunk(2, 2)
    right.copy_(t.n[..., :3])
    flags = t.mask.clone()
    flags &= t.n > 0
    yield from (x, row, turned, before, left, flags, t.n.clone().unsqueeze_(1).add_(1))


def matrices(t):
    x, y = t.x, t.y
    yield from (
        F.linear(x, weight(5, 6), weight(5)),
        x @ y.mT,
        x @ weight(6),
        x[0].mm(y[0].t()),
        x[0, 0].dot(y[0, 0]),
    )
    yield from (
        torch.addmm(weight(4), x[0], y[0].t(), beta=2, alpha=3),
        torch.baddbmm(t.odd[-1], x, y.mT, beta=0),
    )
    yield from (
        torch.einsum("bik,bjk->bij", x, y),
        torch.tensordot(x, y, ([2, 1], [2, 1])),
        torch.inner(x, y[0]),
    )
    yield from (torch.outer(x[0, 0], y[0, 0]), torch.linalg.vecdot(x, y))
    yield torch.linalg.cross(x[..., :3], y[..., :3])
    heads, attend = t.image, F.scaled_dot_product_attention
    yield from (
        attend(heads, heads, heads),
        attend(x, y, y, is_causal=True),
        attend(x[0], y[0], y[0], scale=0.3),
    )
    yield attend(heads, heads[:, :2, :5], heads[:, 2:, :5, :3], enable_gqa=True, is_causal=True)
    yield from (attend(x, y, y, t.mask[..., :4] & t.mask[..., 4:5]), attend(x, y, y, y[..., :4]))
    yield attend(*[heads.unflatten(1, (2, 2))] * 3, weight(7, 7))


def layers(t):
    image, volume, line = t.image, t.image.unflatten(3, (2, 5)), t.x
    yield from (
        F.conv2d(image, weight(6, 2, 3, 2), weight(6), 2, (1, 0), groups=2),
        F.conv1d(line, weight(2, 4, 3), dilation=2),
    )
    yield from (
        F.conv2d(image[0], weight(3, 4, 2, 3), padding="same"),
        F.conv3d(volume, weight(2, 4, 2, 2, 2), padding=1),
    )
    yield from (
        F.conv_transpose2d(image, weight(4, 3, 3, 3), weight(6), 2, 1, 1, 2),
        F.conv_transpose1d(line, weight(4, 2, 2), stride=3),
    )
    yield from (
        F.max_pool2d(image, 3, 2, 1, ceil_mode=True),
        *F.max_pool2d(image, 2, return_indices=True),
        F.max_pool1d(line, 2),
    )
    yield from (F.avg_pool2d(image, 3, 2, 1, True, counts) for counts in (True, False))
    yield from (F.avg_pool2d(image, 2, divisor_override=3), F.avg_pool3d(volume, 2), F.avg_pool1d(line, 3, 1))
    yield from (F.adaptive_avg_pool2d(image, size) for size in (1, (7, 5), (3, 4), (9, 3)))
    yield from (F.unfold(image, (2, 3), 2, 1), F.fold(F.unfold(image, 3, padding=1), (7, 10), 3, padding=1))
    yield F.bilinear(t.x, t.y, weight(2, 6, 6), weight(2))
    yield F.batch_norm(image, weight(4), weight(4) + 1, weight(4), weight(4))
    yield from (
        F.batch_norm(image, None, None, training=True),
        F.instance_norm(image, weight=weight(4)),
        F.group_norm(image, 2, weight(4), weight(4)),
    )
    yield from (
        F.layer_norm(image, (7, 10), weight(7, 10), weight(7, 10)),
        F.rms_norm(image, (10,), weight(10)),
        F.local_response_norm(image, 3),
    )
    for mode in ("nearest", "nearest-exact", "bilinear", "bicubic"):
        yield from (
            F.interpolate(image, (11, 4), mode=mode),
            F.interpolate(image, scale_factor=(2, 1.7), mode=mode),
        )
    yield from (
        F.interpolate(image, (9, 13), mode="bilinear", align_corners=True),
        F.interpolate(line, 9, mode="linear"),
    )
    yield from (F.interpolate(image, (3, 4), mode=mode, antialias=True) for mode in ("bilinear", "bicubic"))
    grid = F.affine_grid(t.x[:, :2, :3], (image.shape[0], 4, 3, 5), align_corners=False)
    for mode in ("bilinear", "nearest", "bicubic"):
        yield from (
            F.grid_sample(image, grid, mode, padding, True) for padding in ("zeros", "border", "reflection")
        )


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(
            [
                nn.LSTM(6, 5, 2, bidirectional=True, batch_first=True),
                nn.LSTM(6, 5, proj_size=3, bias=False, batch_first=True),
                nn.GRU(6, 5, bidirectional=True),
                nn.RNN(6, 5, nonlinearity="relu"),
            ]
        )
        self.cells = nn.ModuleList([nn.LSTMCell(6, 5), nn.GRUCell(6, 5), nn.RNNCell(6, 5)])

    def forward(self, t):
        results = [layer(t.x) for layer in self.layers] + [cell(t.x[:, 0]) for cell in self.cells]
        return torch.utils._pytree.tree_leaves(results)


def control(t):
    yield torch.cond(t.x.sum() > 0, lambda x: x.sin(), lambda x: x * 2, (t.x,))
    yield from torch.while_loop(lambda i, x: i < 3, lambda i, x: (i + 1, x * 2), (torch.tensor(0), t.x))
    with torch.enable_grad(), torch.autocast(t.x.device.type, enabled=False):
        doubled = t.y * 2
    yield doubled


class Family(nn.Module):
    def __init__(self, calls):
        super().__init__()
        self.calls = calls

    def forward(self, x, y, image, n, places, mask, odd):
        return list(
            self.calls(types.SimpleNamespace(x=x, y=y, image=image, n=n, places=places, mask=mask, odd=odd))
        )


FAMILIES = {
    each.__name__: each
    for each in (
        elementwise,
        activations,
        reductions,
        shapes,
        indexing,
        sizes_from_data,
        writes,
        matrices,
        layers,
        control,
    )
} | {"recurrent": Recurrent()}
