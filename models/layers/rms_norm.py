"""RMSNorm in two parts, so that its gain can be folded into the linear map that follows."""

from typing import Any

import torch
from torch import Tensor

_EPSILON = 1e-6


class _UnitRMS(torch.autograd.Function):
    """torch's CPU version is a chain of separate operations, with three times the passes over the tokens."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        length = torch.linalg.vector_norm(x, dim=-1, keepdim=True).float()
        scale = (length.square() / x.shape[-1] + _EPSILON).rsqrt().to(x.dtype)
        y = x * scale
        ctx.save_for_backward(y, scale)
        return y

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        y, scale = ctx.saved_tensors
        return torch.addcmul(grad, y, (grad * y).sum(-1, keepdim=True), value=-1 / y.shape[-1]).mul_(scale)


def unit_rms(x: Tensor) -> Tensor:
    """Each row divided by its root mean square."""
    y: Tensor = _UnitRMS.apply(x)
    return y
