"""Softmax and differential attention in one layer, with grouped queries and rotary positions."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from models.layers.basic import dropout
from utils.errors import DiffDyGError
from utils.sharing import Layout, shapes_are_fixed

try:
    from flash_attn import flash_attn_func
except ImportError:
    flash_attn_func = None

# On the CPU, two batched matmuls beat the fused kernel up to about this many keys.
_FUSED_FROM_KEYS = 129
_MASKED_SCORE = -1e4
_FLASH_MAX_SEQUENCES, _FLASH_MAX_WIDTH = 65535, 256


class AttentionMaps(NamedTuple):
    """[N, heads, queries, keys]. `second` is λA₂, and absent from softmax attention."""

    first: Tensor
    second: Tensor | None

    @property
    def signed(self) -> Tensor:
        return self.first if self.second is None else self.first - self.second


def _rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    half = sin.shape[-1]
    out = x * cos
    out[..., :half].addcmul_(x[..., half : 2 * half], sin, value=-1)
    out[..., half : 2 * half].addcmul_(x[..., :half], sin)
    return out


class _Rotation(torch.autograd.Function):
    """The gradient is the opposite rotation, which is far cheaper than differentiating the slices."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        ctx.save_for_backward(cos, sin)
        return _rotate(x, cos, sin)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:  # type: ignore[override]
        cos, sin = ctx.saved_tensors
        return _rotate(grad, cos, -sin), None, None


def rotary(x: Tensor, positions: Tensor) -> Tensor:
    """Turn features i and i + width // 2 by position × 10000^(−i / (width // 2)). An odd last feature stays."""
    half = x.shape[-1] // 2
    angle = positions[..., None] * 10000 ** (-torch.arange(half, device=x.device) / max(half, 1))
    cos = F.pad(torch.cat([angle, angle], -1), (0, x.shape[-1] % 2)).cos()
    rotated: Tensor = _Rotation.apply(x, cos.to(x.dtype), angle.sin().to(x.dtype))  # type: ignore[no-untyped-call]
    return rotated


class Attention(nn.Module):
    """softmax(QKᵀ/√d)V, or with `differential` (A₁ − λA₂)V, where each head's query and key are split in two."""

    def __init__(
        self,
        width: int,
        heads: int,
        *,
        head_dim: int | None = None,
        kv_heads: int | None = None,
        differential: bool = False,
        depth: int = 0,
        rope: bool = False,
        bias: bool = True,
        rate: float = 0.0,
    ) -> None:
        super().__init__()
        self.kv_heads, self.head_dim, self.num_maps = kv_heads or heads, head_dim or width // heads, 1 + differential
        if head_dim is None and width % (heads * self.num_maps):
            halves = ", each split in two," if differential else ""
            raise DiffDyGError(f"{heads} attention heads{halves} do not divide the width {width}. Change the heads.")
        if heads % self.kv_heads:
            raise DiffDyGError(f"--num_heads {heads} must be a multiple of --num_kv_heads {self.kv_heads}.")
        self.group, self.rope, self.rate = heads // self.kv_heads, rope, rate
        self.widths = [heads * self.head_dim, self.kv_heads * self.head_dim, self.kv_heads * self.head_dim]
        self.qkv, self.out = nn.Linear(width, sum(self.widths), bias), nn.Linear(self.widths[0], width, bias)
        self.lambda_ = nn.Parameter(torch.tensor(0.8 - 0.6 * math.exp(-0.3 * depth))) if differential else None
        self.recorded: list[AttentionMaps] | None = None  # set to a list to collect each call's maps
        if bias:  # start as torch's MultiheadAttention does, which the baselines use
            nn.init.xavier_uniform_(self.qkv.weight)
            nn.init.zeros_(self.qkv.bias)
            nn.init.zeros_(self.out.bias)

    def forward(self, x: Tensor, layout: Layout, context: tuple[Tensor, Layout] | None = None) -> Tensor:
        """Packed rows attend to their own sequence, or to the same sequence of the context."""
        if context is None:
            (q, k, v), valid = layout.unpack(self.qkv(x)).split(self.widths, -1), layout.valid
        else:
            sizes = [self.widths[0], 2 * self.widths[1]]
            weights, biases = self.qkv.weight.split(sizes), self.qkv.bias.split(sizes)
            q, valid = layout.unpack(F.linear(x, weights[0], biases[0])), context[1].valid
            k, v = context[1].unpack(F.linear(context[0], weights[1], biases[1])).chunk(2, -1)
        # Queries that share a key-value head are stacked along the length, so no key or value is copied.
        q = q.unflatten(-1, (self.kv_heads, self.num_maps, self.group, -1)).permute(0, 2, 3, 4, 1, 5).contiguous()
        k = k.unflatten(-1, (self.kv_heads, self.num_maps, -1)).permute(0, 2, 3, 1, 4).contiguous()
        v = v.unflatten(-1, (self.kv_heads, -1)).transpose(1, 2)
        if self.rope:
            q, k = (rotary(side, torch.arange(side.shape[-2], device=x.device)) for side in (q, k))
        fused = self.recorded is None and (shapes_are_fixed(x) or k.shape[-2] >= _FUSED_FROM_KEYS)
        mixed = (self._fused if fused else self._explicit)(q.flatten(3, 4), k, v, valid)
        return self.out.forward(layout.pack(mixed.unflatten(2, (self.group, -1)).permute(0, 3, 1, 2, 4).flatten(2)))

    def _combine(self, per_map: Tensor) -> Tensor:
        if self.lambda_ is None:
            return per_map.squeeze(2)
        first, second = per_map.unbind(2)
        return first - self.lambda_ * second

    def _explicit(self, q: Tensor, k: Tensor, v: Tensor, valid: Tensor | None) -> Tensor:
        scores = (q @ k.transpose(-1, -2)) * q.shape[-1] ** -0.5
        if valid is not None:
            scores = scores + torch.where(valid, 0, -math.inf).to(scores.dtype)[:, None, None, None]
        maps = scores.softmax(-1)
        if self.recorded is not None:
            first, *second = maps.float().unflatten(3, (self.group, -1)).transpose(2, 3).flatten(1, 2).unbind(2)
            self.recorded.append(AttentionMaps(first, None if self.lambda_ is None else self.lambda_ * second[0]))
        return self._combine(dropout(maps, self.rate * self.training)) @ v

    def _fused(self, q: Tensor, k: Tensor, v: Tensor, valid: Tensor | None) -> Tensor:
        # Flash kernels take no mask and need one width, a multiple of 8. A spare feature carries the mask instead.
        scale, value_width = q.shape[-1] ** -0.5, v.shape[-1]
        if valid is not None:
            penalty = torch.where(valid, 0, _MASKED_SCORE / scale).to(k.dtype)[:, None, None, :, None]
            q, k = F.pad(q, (0, 1), value=1), torch.cat([k, penalty.expand(*k.shape[:-1], 1)], -1)
        width = -(-max(q.shape[-1], value_width) // 8) * 8
        v = v[:, :, None].expand(-1, -1, self.num_maps, -1, -1)
        q, k, v = (F.pad(part, (0, width - part.shape[-1])).flatten(1, 2) for part in (q, k, v))
        rate = self.rate * self.training
        if flash_attn_func is not None and _flash_applies(q):
            mixed = flash_attn_func(*(part.transpose(1, 2) for part in (q, k, v)), rate, scale).transpose(1, 2)
        else:
            mixed = F.scaled_dot_product_attention(q, k, v, dropout_p=rate, scale=scale)
        return self._combine(mixed[..., :value_width].unflatten(1, (self.kv_heads, self.num_maps)))


def _flash_applies(q: Tensor) -> bool:
    fits = q.shape[0] <= _FLASH_MAX_SEQUENCES and q.shape[-1] <= _FLASH_MAX_WIDTH
    return q.is_cuda and q.dtype != torch.float32 and fits and torch.cuda.get_device_capability(q.device)[0] >= 8
