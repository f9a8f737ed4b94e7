"""Rotary position codes."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F


def _rotate(x: Tensor, cos: Tensor, ahead: Tensor, behind: Tensor, half: int) -> Tensor:
    # Shifted copies of whole rows vectorise; slices of half a head do not. The tables are zero between heads.
    out = x * cos
    out[..., :-half].addcmul_(x[..., half:], ahead[:-half])
    out[..., half:].addcmul_(x[..., :-half], behind[half:])
    return out


class _Rotation(torch.autograd.Function):
    """The gradient is the opposite rotation, which is far cheaper than differentiating the slices."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, cos: Tensor, ahead: Tensor, behind: Tensor, half: int) -> Tensor:
        ctx.save_for_backward(cos, ahead, behind)
        ctx.half = half
        return _rotate(x, cos, ahead, behind, half)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        cos, ahead, behind = ctx.saved_tensors
        return _rotate(grad, cos, -ahead, -behind, ctx.half), None, None, None, None


def rotary(x: Tensor, positions: Tensor) -> Tensor:
    """Turn features i and i + width // 2 by position × 10000^(−i / (width // 2)). An odd last feature stays.

    x is [..., *positions.shape, width].
    """
    half, odd = x.shape[-1] // 2, x.shape[-1] % 2
    if not half:
        return x
    angle = positions[..., None] * 10000 ** (-torch.arange(half, device=x.device) / half)
    cos = F.pad(torch.cat([angle, angle], -1), (0, odd)).cos()
    tables = cos, F.pad(-angle.sin(), (0, half + odd)), F.pad(angle.sin(), (half, odd))
    rows = x.flatten(-1 - positions.ndim)
    return _Rotation.apply(rows, *(table.flatten().to(x.dtype) for table in tables), half).view(x.shape)
