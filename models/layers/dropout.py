"""Dropout. torch's CPU version draws its numbers one at a time, and costs as much as the matmul before it."""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from utils.device.skipping import shapes_are_fixed

_OFFSETS = 2**20


@lru_cache(maxsize=4)
def _tape(rate: float, dtype: torch.dtype) -> list[Tensor]:
    return [torch.empty(0, dtype=dtype)]


def _mask(like: Tensor, rate: float) -> Tensor:
    """A window at a random place on one long tape of independent draws."""
    tape, needed = _tape(rate, like.dtype), like.numel() + _OFFSETS
    if len(tape[0]) < needed:
        # A longer tape begins as the shorter one did, so masks do not depend on what ran before.
        draws = np.random.default_rng(0).random(needed * 5 // 4, dtype=np.float32)
        tape[0] = torch.from_numpy(draws).ge_(rate).div_(1 - rate).to(like.dtype)
    start = int(torch.randint(_OFFSETS, ()))
    return tape[0][start : start + like.numel()].view(like.shape)


class Dropout(nn.Module):
    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate = rate

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and self.rate):
            return x
        return F.dropout(x, self.rate) if shapes_are_fixed(x) else x * _mask(x, self.rate)


def drops(module: nn.Module) -> bool:
    """Whether any dropout in the module is acting."""
    return any(isinstance(layer, Dropout) and layer.training and layer.rate > 0 for layer in module.modules())
