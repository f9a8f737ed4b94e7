"""Softmax and differential attention in one layer, with grouped queries and rotary positions."""

import contextlib
import math
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from models.layers.basic import Linear, linear
from models.layers.dropout import Dropout
from models.layers.rotary import rotary
from utils.device.skipping import Layout, shapes_are_fixed
from utils.errors import DiffDyGError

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

    def map(self, function: Callable[[Tensor], Tensor]) -> "AttentionMaps":
        return AttentionMaps(function(self.first), None if self.second is None else function(self.second))

    @property
    def signed(self) -> Tensor:
        return self.first if self.second is None else self.first - self.second


# The layer whose maps this thread collects, and the maps. Other threads may be scoring with the same layer.
_recording: ContextVar[tuple[nn.Module, list[AttentionMaps]]] = ContextVar("recording")


class _Projections(nn.Linear):
    """Queries from one input, and keys and values from another, with one matrix for the three."""

    def __init__(self, width: int, widths: list[int], bias: bool) -> None:
        super().__init__(width, sum(widths), bias)
        self.widths = widths

    def forward(self, x: Tensor, context: Tensor) -> list[Tensor]:  # type: ignore[override]
        biases = [None] * 3 if self.bias is None else self.bias.split(self.widths)
        weights = self.weight.split(self.widths)
        return [linear(*arguments) for arguments in zip((x, context, context), weights, biases, strict=True)]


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
        self.group, self.rope, self.dropout = heads // self.kv_heads, rope, Dropout(rate)
        self.qkv = _Projections(width, [count * self.head_dim for count in (heads, self.kv_heads, self.kv_heads)], bias)
        self.out = Linear(heads * self.head_dim, width, bias)
        self.lambda_ = nn.Parameter(torch.tensor(0.8 - 0.6 * math.exp(-0.3 * depth))) if differential else None
        if bias:  # start as torch's MultiheadAttention does, which the baselines use
            nn.init.xavier_uniform_(self.qkv.weight)
            nn.init.zeros_(self.qkv.bias)
            nn.init.zeros_(self.out.bias)

    def forward(self, x: Tensor, layout: Layout, context: tuple[Tensor, Layout] | None = None) -> Tensor:
        """Packed rows attend to their own sequence, or to the same sequence of the context."""
        source, source_layout = context or (x, layout)
        q, k, v = self.qkv(x, source)
        width = self.head_dim // self.num_maps
        q = layout.unpack_heads(q, width).unflatten(1, (self.kv_heads, self.num_maps, self.group))
        k = source_layout.unpack_heads(k, width).unflatten(1, (self.kv_heads, self.num_maps))
        v = source_layout.unpack_heads(v, self.head_dim)
        if self.rope:
            q = rotary(q, torch.arange(q.shape[-2], device=x.device))
            k = rotary(k, torch.arange(k.shape[-2], device=x.device))
        fused = self._recorded() is None and (shapes_are_fixed(x) or k.shape[-2] >= _FUSED_FROM_KEYS)
        attend = self._fused if fused else self._explicit
        # Queries that share a key-value head are stacked along the length, so no key or value is copied.
        heads = attend(q.flatten(3, 4), k, v, source_layout.valid).unflatten(2, (self.group, -1))
        return self.out(layout.pack_heads(heads.flatten(1, 2)))

    @contextlib.contextmanager
    def recording(self) -> Iterator[list[AttentionMaps]]:
        """Collect the maps of each call that this thread makes."""
        before = _recording.set((self, []))
        try:
            yield _recording.get()[1]
        finally:
            _recording.reset(before)

    def _recorded(self) -> list[AttentionMaps] | None:
        layer, maps = (None, []) if torch.compiler.is_compiling() else _recording.get((None, []))
        return maps if layer is self else None

    def _combine(self, per_map: Tensor) -> Tensor:
        if self.lambda_ is None:
            return per_map.squeeze(2)
        first, second = per_map.unbind(2)
        return first - self.lambda_ * second

    def _explicit(self, q: Tensor, k: Tensor, v: Tensor, valid: Tensor | None) -> Tensor:
        mask = q.new_zeros(()) if valid is None else torch.where(valid, 0, -math.inf)[:, None, None, None]
        scores = (q @ k.transpose(-1, -2)).float()
        maps = torch.add(mask, scores, alpha=q.shape[-1] ** -0.5).softmax(-1)
        if (recorded := self._recorded()) is not None:
            by_head = maps.unflatten(3, (self.group, -1)).transpose(2, 3).flatten(1, 2)
            second = None if self.lambda_ is None else self.lambda_ * by_head[:, :, 1]
            recorded.append(AttentionMaps(by_head[:, :, 0], second))
        return self._combine(self.dropout(maps)) @ v

    def _fused(self, q: Tensor, k: Tensor, v: Tensor, valid: Tensor | None) -> Tensor:
        # Flash kernels take no mask and need one width, a multiple of 8. A spare feature carries the mask instead.
        scale, value_width = q.shape[-1] ** -0.5, v.shape[-1]
        if valid is not None:
            penalty = torch.where(valid, 0, _MASKED_SCORE / scale).to(k.dtype)[:, None, None, :, None]
            q, k = F.pad(q, (0, 1), value=1), torch.cat([k, penalty.expand(*k.shape[:-1], 1)], -1)
        width = -(-max(q.shape[-1], value_width) // 8) * 8
        v = v[:, :, None].expand(-1, -1, self.num_maps, -1, -1)
        q, k, v = (F.pad(part, (0, width - part.shape[-1])).flatten(1, 2) for part in (q, k, v))
        rate = self.dropout.rate * self.training
        if flash_attn_func is not None and _flash_applies(q):
            mixed = flash_attn_func(*(part.transpose(1, 2) for part in (q, k, v)), rate, scale).transpose(1, 2)
        else:
            mixed = F.scaled_dot_product_attention(q, k, v, dropout_p=rate, scale=scale)
        return self._combine(mixed[..., :value_width].unflatten(1, (self.kv_heads, self.num_maps)))


def _flash_applies(q: Tensor) -> bool:
    fits = q.shape[0] <= _FLASH_MAX_SEQUENCES and q.shape[-1] <= _FLASH_MAX_WIDTH
    return q.is_cuda and q.dtype != torch.float32 and fits and torch.cuda.get_device_capability(q.device)[0] >= 8
