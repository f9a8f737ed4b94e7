"""φ(Δ) = cos(ωΔ + b)."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from utils.device.skipping import Distinct


class _Cosine(torch.autograd.Function):
    """Phases reach 10⁹, so whole turns are dropped in float64. That keeps the phase, and cos stays on its fast path."""

    @staticmethod
    def forward(ctx: Any, gaps: Tensor, frequency: Tensor, shift: Tensor) -> Tensor:
        turns = torch.addcmul(shift.double() / math.tau, gaps[:, None], frequency.double() / math.tau)
        phase = turns.frac_().float().mul_(math.tau)
        ctx.save_for_backward(gaps, phase)
        return phase.cos()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor, Tensor]:
        gaps, phase = ctx.saved_tensors
        slope = phase.sin().mul_(grad)
        with torch.autocast(gaps.device.type, enabled=False):
            sums = torch.stack([gaps, torch.ones_like(gaps)]).float() @ slope
        return None, -sums[0], -sums[1]


def _cosine(gaps: Tensor, frequency: Tensor, shift: Tensor) -> Tensor:
    flat = gaps.double().flatten()
    distinct = Distinct(flat)
    values = _Cosine.apply(distinct.pick(flat), frequency, shift)
    return distinct.spread(values).view(*gaps.shape, frequency.shape[0])


def _frequencies(count: int) -> Tensor:
    return (10 ** -torch.linspace(0, 9, count, dtype=torch.float64)).float()


class TimeEncoder(nn.Module):
    def __init__(self, width: int, trainable: bool = True) -> None:
        super().__init__()
        self.frequency = nn.Parameter(_frequencies(width), trainable)
        self.shift = nn.Parameter(torch.zeros(width), trainable)

    def forward(self, gaps: Tensor, mask: Tensor | None = None) -> Tensor:
        """[..., width] for float64 time differences [...]; zero outside the mask."""
        if mask is None:
            return _cosine(gaps, self.frequency, self.shift)
        return _cosine(gaps * mask, self.frequency, self.shift) * mask[..., None]


class PairedTimeEncoder(nn.Module):
    """A cosine and a sine for each learned frequency."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.frequency, self.width = nn.Parameter(_frequencies((width + 1) // 2)), width

    def forward(self, gaps: Tensor, mask: Tensor) -> Tensor:
        column = torch.arange(self.width, device=gaps.device)
        return _cosine(gaps * mask, self.frequency[column // 2], -(column % 2) * (math.pi / 2)) * mask[..., None]
