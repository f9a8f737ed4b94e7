"""LayerNorm and RMSNorm."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_EPSILON = 1e-6


class LayerNorm(nn.LayerNorm):
    """On the CPU, torch adds up the weights' gradients in the input's type. In bfloat16 they stop growing."""

    def forward(self, x: Tensor) -> Tensor:
        exact = x.float() if x.device.type == "cpu" and torch.is_grad_enabled() else x
        normed = F.layer_norm(exact, self.normalized_shape, self.weight, self.bias, self.eps)
        return normed if exact is x else normed.to(x.dtype)


class _RootMeanSquare(torch.autograd.Function):
    """torch's CPU version makes more passes over the tokens, which adds 5% to DiffDyG's step."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, gain: Tensor) -> Tensor:
        length = torch.linalg.vector_norm(x, dim=-1, keepdim=True).float()
        scale = (length.square() / x.shape[-1] + _EPSILON).rsqrt().to(x.dtype)
        unit = x * scale
        ctx.save_for_backward(unit, scale, gain)
        return unit * gain

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:
        unit, scale, gain = ctx.saved_tensors
        product = grad * unit
        along_unit = (product @ gain)[..., None] / unit.shape[-1]
        return (grad * gain).addcmul_(unit, along_unit, value=-1).mul_(scale), product.flatten(0, -2).sum(0)


class RMSNorm(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))

    def forward(self, x: Tensor) -> Tensor:
        return _RootMeanSquare.apply(x, self.weight.to(x.dtype))
