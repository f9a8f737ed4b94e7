"""Linear maps that skip zero columns, small networks and the link decoder."""

from collections.abc import Sequence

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
    if shapes_are_fixed(x) or x.numel() * len(weight) < _CONVOLUTION_FROM_PRODUCTS or torch.is_autocast_enabled("cpu"):
        return F.linear(x, weight, bias)
    if not convolution_is_faster():
        return F.linear(x, weight, bias)
    image = x.reshape(1, -1, 1, x.shape[-1]).permute(0, 3, 1, 2)
    return F.conv2d(image, weight[:, :, None, None], bias).permute(0, 2, 3, 1).reshape(*x.shape[:-1], -1)


class Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)


def used_columns(weight: Tensor, parts: Sequence[Part]) -> list[Tensor]:
    """For each part, the columns of the weight that it meets."""
    sizes = [size for part, width in parts for size in (part.shape[-1], width - part.shape[-1])]
    return list(weight.split(sizes, -1)[::2])


def linear_over(weight: Tensor, bias: Tensor | None, *parts: Part) -> Tensor:
    """A linear map of the parts side by side, each padded with zeros to its width, without computing the zeros."""
    used = [(part, columns) for (part, _), columns in zip(parts, used_columns(weight, parts), strict=True)]
    used = [(part, columns) for part, columns in used if part.shape[-1]]
    if not used:
        constant = weight.new_zeros(weight.shape[0]) if bias is None else bias
        return working_precision(constant).expand(*parts[0][0].shape[:-1], -1)
    if len(used) == 1:
        return linear(*used[0], bias)
    return linear(join_channels([part for part, _ in used]), torch.cat([columns for _, columns in used], -1), bias)


class FeatureLinear(nn.Linear):
    """A linear layer over blocks of given widths. A block may arrive narrower: its other columns count as zeros."""

    def __init__(self, widths: int | Sequence[int], out_features: int, bias: bool = True) -> None:
        self.widths = [widths] if isinstance(widths, int) else list(widths)
        super().__init__(sum(self.widths), out_features, bias)

    def forward(self, *blocks: Tensor) -> Tensor:
        return linear_over(self.weight, self.bias, *zip(blocks, self.widths, strict=True))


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

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        return self.dropout.forward(self.down(self.dropout(self.activation(self.up(x)))), residual)


class CountEncoder(nn.Module):
    """A small network over whole-number counts, computed once per possible count."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.network = mlp(1, width, width)

    def forward(self, values: Tensor) -> Tensor:
        with full_precision(values):  # bfloat16 cannot tell counts above 256 apart
            table: Tensor = self.network(values.float()[:, None])
        return table

    def table(self, largest: int) -> Tensor:
        return self.forward(torch.arange(largest + 1, device=next(self.parameters()).device))

    def add_up(self, counts: Tensor, largest: int) -> Tensor:
        """The sum of the codes of counts [..., C]."""
        return sum_of_rows(self.table(largest), counts)


def sum_of_rows(table: Tensor, rows: Tensor) -> Tensor:
    """table[rows].sum(-2). Few combinations of counts occur, so each is added up once."""
    flat = rows.flatten(0, -2)
    distinct = Distinct((flat * table.shape[0] ** torch.arange(flat.shape[1], device=flat.device)).sum(1))
    return distinct.spread(take_rows(table, distinct.pick(flat)).sum(1)).unflatten(0, rows.shape[:-1])


class LinkDecoder(nn.Module):
    """Lin(ReLU(Lin([a ‖ b ‖ …]))) as a logit. Inputs broadcast, so a source is projected once for its candidates."""

    def __init__(self, inputs: int, hidden: int) -> None:
        super().__init__()
        self.hidden, self.logit = nn.Linear(inputs, hidden), nn.Linear(hidden, 1)

    def forward(self, *inputs: Tensor) -> Tensor:
        with full_precision(inputs[0]):  # half-precision logits would tie
            hidden: Tensor = self.hidden.bias
            for x, weight in zip(inputs, self.hidden.weight.split([x.shape[-1] for x in inputs], 1), strict=True):
                hidden = hidden + F.linear(x.float(), weight)
            return self.logit.forward(hidden.relu()).squeeze(-1)
