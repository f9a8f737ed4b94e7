"""What the transformers share: token sequences for both ends of a pair, and access to their attention."""

from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from models.base import PairEncoder
from models.layers.attention import Attention, AttentionMaps
from utils.device.skipping import fixed_shapes
from utils.sampling.neighborhoods import occurrences
from utils.sampling.temporal_graph import Neighbors, TemporalGraph


class AttentionView(NamedTuple):
    """The last layer's attention for P pairs, in G groups of tokens. A token covers S slots; id 0 is padding."""

    maps: AttentionMaps  # [P, G, heads, queries, keys]
    query_nodes: Tensor  # [P, G, queries, S]
    key_nodes: Tensor  # [P, G, keys, S]
    group_names: list[str]

    def cpu(self) -> "AttentionView":
        maps = self.maps.map(Tensor.cpu)
        return AttentionView(maps, self.query_nodes.cpu(), self.key_nodes.cpu(), self.group_names)


class SequenceEncoder(PairEncoder):
    """A transformer over slots of history. Rows 0 to P − 1 of its sequences are sources, the others destinations.

    Sampling and encoding are separate steps, so that the diagnosis can turn chosen nodes into padding in between.
    """

    differential: ClassVar[bool] = False

    def sequences(self, past: TemporalGraph, roots: Tensor, time: Tensor) -> Neighbors:
        """The slots [N, L] of each root."""
        raise NotImplementedError

    def encode(self, past: TemporalGraph, slots: Neighbors, roots: Tensor, time: Tensor) -> tuple[Tensor, ...]:
        """The decoder's inputs from the slots [2P, L] of both ends."""
        raise NotImplementedError

    def sample(self, past: TemporalGraph, src: Tensor, dst: Tensor, time: Tensor) -> tuple[Neighbors, Tensor, Tensor]:
        """The arguments of `encode`."""
        roots, time = torch.cat([src, dst]), time.repeat(2)
        return self.sequences(past, roots, time), roots, time

    def embed(self, past: TemporalGraph, src: Tensor, dst: Tensor, time: Tensor) -> tuple[Tensor, ...]:
        return self.encode(past, *self.sample(past, src, dst, time))

    def attention(self, past: TemporalGraph, slots: Neighbors, roots: Tensor, time: Tensor) -> AttentionView:
        """By default each end attends within its own sequence, one slot to a token."""
        nodes = by_pair(slots.node)[..., None]
        maps = self._last_maps(past, slots, roots, time).map(by_pair)
        return AttentionView(maps, nodes, nodes, ["source", "destination"])

    def _last_maps(self, past: TemporalGraph, slots: Neighbors, roots: Tensor, time: Tensor) -> AttentionMaps:
        layer = [module for module in self.modules() if isinstance(module, Attention)][-1]
        with layer.recording() as maps, fixed_shapes():
            self.encode(past, slots, roots, time)
        return maps[0]


def by_pair(rows: Tensor) -> Tensor:
    """[2P, ...] as [P, 2, ...]."""
    return rows.unflatten(0, (2, -1)).transpose(0, 1)


def partner(rows: Tensor) -> Tensor:
    """For each of [2P, ...] rows, the row of its pair's other end."""
    return rows.roll(rows.shape[0] // 2, 0)


def co_occurrence(nodes: Tensor) -> Tensor:
    """[2P, L, 2]: how often each slot's node occurs in its own sequence and in its partner's. Padding counts 0."""
    counts = torch.stack([occurrences(nodes, nodes), occurrences(nodes, partner(nodes))], -1)
    return counts * (nodes > 0)[..., None]


def pad_to_patches(slots: Neighbors, patch_size: int) -> Neighbors:
    return slots.map(lambda field: F.pad(field, (0, -field.shape[1] % patch_size)))


class PatchLinear(nn.Linear):
    """A linear layer over runs of consecutive slots. A slot's blocks may arrive without their trailing zeros."""

    def __init__(self, patch_size: int, widths: list[int], out_features: int) -> None:
        super().__init__(patch_size * sum(widths), out_features)
        self.patch_size, self.widths = patch_size, widths

    def forward(self, *blocks: Tensor) -> Tensor:
        """[N, L / patch_size, out_features] from blocks [N, L, width]."""
        sequences, tokens = blocks[0].shape[0], blocks[0].shape[1] // self.patch_size
        if not any(block.shape[-1] for block in blocks):
            return self.bias.expand(sequences, tokens, -1)
        columns = self.weight.unflatten(1, (self.patch_size, -1)).split(self.widths, -1)
        weight = torch.cat([part[..., : block.shape[-1]] for part, block in zip(columns, blocks, strict=True)], -1)
        x = blocks[0] if len(blocks) == 1 else torch.cat(blocks, -1)
        return F.linear(x.reshape(sequences, tokens, -1), weight.flatten(1), self.bias)
