"""HOT's block-recurrent transformer. Its memory grows linearly with the length, since a token sees two blocks."""

import math
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from models.layers.basic import Linear
from models.layers.norms import LayerNorm
from models.layers.rotary import rotary
from utils.errors import DiffDyGError

_linear, _norm = partial(Linear, bias=False), partial(LayerNorm, bias=False)


def _attend(q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """Queries [..., L, heads, d] over one shared key and value head [..., K, d]: the output, and the map."""
    scores = (q.flatten(-3, -2) @ k.transpose(-1, -2)).unflatten(-2, q.shape[-3:-1]) * q.shape[-1] ** -0.5
    weights = (scores.float() if bias is None else scores.float() + bias).softmax(-1)
    return (weights.flatten(-3, -2) @ v).unflatten(-2, q.shape[-3:-1]), weights


class _UnitScales(nn.Module):
    """Brings queries and keys to unit length, then scales each feature."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.query, self.key = nn.Parameter(torch.ones(width)), nn.Parameter(torch.ones(width))

    def forward(self, q: Tensor, k: Tensor) -> tuple[Tensor, Tensor]:
        return F.normalize(q, dim=-1) * self.query.to(q.dtype), F.normalize(k, dim=-1) * self.key.to(k.dtype)


def _attend_scaled(scales: _UnitScales, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    q, k = scales(q.unflatten(-1, (-1, k.shape[-1])), k)
    return _attend(q, k, v)[0]


def _extrapolating_rotary(q: Tensor, k: Tensor, place: Tensor) -> tuple[Tensor, Tensor]:
    """xPos, for queries in the second of two blocks: rotary positions whose products fade with distance."""
    block, half = q.shape[-3], q.shape[-1] // 2
    base = (2 * torch.arange(half, device=q.device) + 0.8 * half) / (2.8 * half)
    decay = F.pad(base.repeat(2), (0, q.shape[-1] % 2), value=1.0) ** ((place[:, None] - block) / 512)
    q = rotary(q, place[block:, None].expand(-1, q.shape[-2])) * decay[block:, None].to(q.dtype)
    return q, rotary(k, place) / decay.to(k.dtype)


class _RecurrentState(nn.Module):
    def __init__(self, width: int, heads: int, states: int) -> None:
        super().__init__()
        head = width // heads
        self.initial, self.position = (nn.Parameter(torch.randn(states, width)) for _ in range(2))
        self.gate = nn.Parameter(torch.randn(width))
        self.norm, self.kv = _norm(width), _linear(width, 2 * head)
        self.read_query, self.own_query, self.block_query = (_linear(width, width) for _ in range(3))
        self.read_scales, self.own_scales, self.block_scales = (_UnitScales(head) for _ in range(3))
        self.join, self.update = _linear(2 * width, width), Linear(width, width)

    def forward(self, y: Tensor, k: Tensor, v: Tensor, blocks_per_segment: int) -> Tensor:
        """What each token [N, blocks, block, width] reads from the state that the blocks before it wrote."""
        state, reads = self.initial[None], []  # one state serves every row until the first write
        queries = self.read_query(y).unbind(1)
        for index, (query, keys, values) in enumerate(zip(queries, k.unbind(1), v.unbind(1), strict=True)):
            normed = self.norm(state) + self.position
            state_k, state_v = self.kv(normed).chunk(2, -1)
            reads.append(_attend_scaled(self.read_scales, query, state_k, state_v))
            if index + 1 < len(queries):
                # No gradient crosses the end of a segment.
                with torch.set_grad_enabled(torch.is_grad_enabled() and (index + 1) % blocks_per_segment != 0):
                    own = _attend_scaled(self.own_scales, self.own_query(normed), state_k, state_v)
                    block = _attend_scaled(self.block_scales, self.block_query(normed), keys, values)
                    written = self.update(self.join(torch.cat([own.expand_as(block), block], -1).flatten(-2)))
                    state = torch.lerp(state, written.float(), self.gate.sigmoid())
        return torch.stack(reads, 1).flatten(-2)


class _Layer(nn.Module):
    def __init__(self, width: int, heads: int, states: int) -> None:
        super().__init__()
        self.heads, head, hidden = heads, width // heads, width * 8 // 3
        self.norm, self.query, self.kv = _norm(width), _linear(width, width), _linear(width, 2 * head)
        self.state = _RecurrentState(width, heads, states) if states else None
        self.scales = _UnitScales(head) if states else None
        self.out = _linear(2 * width if states else width, width)
        self.feed_forward_norm, self.down = _norm(width), _linear(hidden, width)
        self.up, self.gate = _linear(width, hidden), _linear(width, hidden)

    def forward(self, x: Tensor, block: int, blocks_per_segment: int) -> tuple[Tensor, Tensor]:
        """The new tokens [N, L, width], and the local maps [N, blocks, block, heads, 2 × block]."""
        length = x.shape[1]
        block = min(block, length)

        def blocks(tokens: Tensor) -> Tensor:
            # Attention is causal, so padding on the right changes nothing.
            return (F.pad(tokens, (0, 0, 0, -length % block)) if length % block else tokens).unflatten(1, (-1, block))

        y = self.norm(x)
        q = blocks(self.query(y)).unflatten(-1, (self.heads, -1))
        k, v = blocks(self.kv(y)).chunk(2, -1)
        index, place = torch.arange(q.shape[1], device=x.device), torch.arange(2 * block, device=x.device)
        starts_segment = (index % blocks_per_segment == 0)[:, None, None]

        def with_previous(tokens: Tensor) -> Tensor:
            previous = tokens.roll(1, 1)
            return torch.cat([torch.where(starts_segment, previous.detach(), previous), tokens], 2)

        keys = with_previous(k)
        if self.scales is not None:
            q, keys = self.scales(q, keys)
        q, keys = _extrapolating_rotary(q, keys, place)
        visible = (place <= place[block:, None]) & ((place >= block) | (index > 0)[:, None, None])
        mixed, maps = _attend(q, keys, with_previous(v), torch.where(visible, 0, -math.inf)[:, :, None])

        mixed = mixed.flatten(-2)
        if self.state is not None:
            mixed = torch.cat([mixed, self.state(blocks(y), k, v, blocks_per_segment)], -1)
        x = x + self.out(mixed.flatten(1, 2)[:, :length])
        y = self.feed_forward_norm(x)
        return x + self.down(self.up(y) * F.gelu(self.gate(y))), maps


class BlockRecurrentTransformer(nn.Module):
    """Only the first layer has recurrent state. The tokens left over from whole segments come first and stand alone."""

    def __init__(self, width: int, heads: int, layers: int, block: int, segment: int, states: int) -> None:
        super().__init__()
        if width % heads:
            raise DiffDyGError(f"--num_heads {heads} does not divide the width {width}.")
        if segment % block:
            raise DiffDyGError(f"--segment_size {segment} must be a multiple of --block_size {block}.")
        self.block, self.segment = block, segment
        self.layers = nn.ModuleList(_Layer(width, heads, 0 if depth else states) for depth in range(layers))

    def runs(self, length: int) -> list[int]:
        return [size for size in (length % self.segment, length - length % self.segment) if size]

    def forward(self, x: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The output tokens, and the last layer's local maps for each independent run of tokens."""
        outputs, last_maps = [], []
        for run in x.split(self.runs(x.shape[1]), 1):
            for layer in self.layers:
                run, maps = layer(run, self.block, self.segment // self.block)
            outputs.append(run)
            last_maps.append(maps)
        return torch.cat(outputs, 1), last_maps
