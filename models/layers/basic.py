"""Linear maps that skip zero columns, small networks and the link decoder."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from models.layers.dropout import Dropout
from utils.device.runtime import convolution_is_faster, full_precision
from utils.device.skipping import Distinct, shapes_are_fixed, take_rows

# One block of a layer's input columns: the leading columns that can be non-zero, and the block's full width.
Part = tuple[Tensor, int]

_CONVOLUTION_FROM_PRODUCTS = 2**26


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """F.linear. Large float32 products go as 1 × 1 convolutions on the CPUs where those are faster."""
    small = x.numel() * len(weight) < _CONVOLUTION_FROM_PRODUCTS
    if shapes_are_fixed(x) or small or torch.is_autocast_enabled("cpu") or not convolution_is_faster():
        return F.linear(x, weight, bias)
    image = x.reshape(1, -1, 1, x.shape[-1]).permute(0, 3, 1, 2)
    # Dilating a 1 × 1 kernel changes no result. Without it, torch goes back to a matrix product on one thread.
    mapped = F.conv2d(image, weight[:, :, None, None], bias, dilation=2)
    return mapped.permute(0, 2, 3, 1).reshape(*x.shape[:-1], -1)


class Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)


def used_columns(weight: Tensor, parts: Sequence[Part]) -> list[Tensor]:
    """For each part, the columns of the weight that it meets."""
    sizes = [size for part, width in parts for size in (part.shape[-1], width - part.shape[-1])]
    return list(weight.split(sizes, -1)[::2])


def linear_over(weight: Tensor, bias: Tensor | None, *parts: Part) -> Tensor:
    """A linear map of the parts side by side, each padded with zeros to its width, without computing the zeros.

    A part with fewer rows than the first is mapped once and then broadcast.
    """
    used = [(x, columns) for (x, _), columns in zip(parts, used_columns(weight, parts), strict=True) if x.shape[-1]]
    if not used:
        constant = weight.new_zeros(weight.shape[0]) if bias is None else bias
        return working_precision(constant).expand(*parts[0][0].shape[:-1], -1)
    rows = used[0][0].shape[:-1]
    blocks = [x for x, _ in used if x.shape[:-1] == rows]
    weight = torch.cat([columns for x, columns in used if x.shape[:-1] == rows], -1)
    y = linear(blocks[0] if len(blocks) == 1 else join_channels(blocks), weight, bias)
    return sum((linear(x, columns) for x, columns in used if x.shape[:-1] != rows), y)


class FeatureLinear(nn.Linear):
    """A linear layer over blocks of given widths. A block may arrive narrower: its other columns count as zeros."""

    def __init__(self, widths: int | Sequence[int], out_features: int, bias: bool = True) -> None:
        self.widths = [widths] if isinstance(widths, int) else list(widths)
        super().__init__(sum(self.widths), out_features, bias)

    def forward(self, *blocks: Tensor) -> Tensor:
        return linear_over(self.weight, self.bias, *zip(blocks, self.widths, strict=True))


def widened(features: Tensor, width: int) -> Tensor:
    """With the trailing zero columns that a table of features leaves out."""
    return F.pad(features, (0, width - features.shape[-1]))


def working_precision(x: Tensor) -> Tensor:
    """x in autocast's type. Tokens stay in it between layers, since every cast is a pass over them."""
    return x.to(torch.get_autocast_dtype(x.device.type)) if torch.is_autocast_enabled(x.device.type) else x


def join_channels(channels: Sequence[Tensor]) -> Tensor:
    return torch.cat([working_precision(channel) for channel in channels], -1)


def mlp(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, outputs))


class FeedForward(nn.Module):
    def __init__(self, width: int, hidden: int, activation: nn.Module, rate: float) -> None:
        super().__init__()
        self.up, self.down = Linear(width, hidden), Linear(hidden, width)
        self.activation, self.dropout = activation, Dropout(rate)

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.dropout(self.activation(self.up(x)))
        return self.dropout(self.down(hidden))


class SwiGLU(nn.Module):
    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.gate, self.up = Linear(width, hidden, bias=False), Linear(width, hidden, bias=False)
        self.down = Linear(hidden, width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.down(F.silu(self.gate(x)) * self.up(x))


class CountEncoder(nn.Module):
    """Σ f(count) over counts [..., C]. The network f runs once for each of `values`, which the counts index."""

    values: Tensor

    def __init__(self, width: int, values: Iterable[float]) -> None:
        super().__init__()
        self.network = mlp(1, width, width)
        self.register_buffer("values", torch.tensor(list(values)).float(), persistent=False)

    def forward(self, counts: Tensor) -> Tensor:
        with full_precision(counts):  # bfloat16 cannot tell counts above 256 apart
            table = self.network(self.values[:, None])
        rows = counts.flatten(0, -2)
        digits = len(table) ** torch.arange(rows.shape[1], device=rows.device)
        distinct = Distinct((rows * digits).sum(1))  # few combinations of counts occur
        codes = take_rows(table, distinct.pick(rows)).sum(1)
        return distinct.spread(codes).unflatten(0, counts.shape[:-1])


class LinkDecoder(nn.Module):
    """Lin(ReLU(Lin([a ‖ b ‖ …]))) as a logit. Inputs broadcast, so a source is projected once for its candidates."""

    def __init__(self, inputs: int, hidden: int) -> None:
        super().__init__()
        self.hidden, self.logit = nn.Linear(inputs, hidden), nn.Linear(hidden, 1)

    def forward(self, *inputs: Tensor) -> Tensor:
        with full_precision(inputs[0]):  # half-precision logits would tie
            parts = [(x.float(), x.shape[-1]) for x in inputs]
            hidden = linear_over(self.hidden.weight, self.hidden.bias, *parts)
            return self.logit(hidden.relu()).squeeze(-1)
