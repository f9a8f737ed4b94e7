"""DiffDyG: a transformer with differential attention over each end's latest events (Zhang, Zhao, Zeng and Huang).

Where the paper is silent:
- Short histories are padded on the left, and padding is masked in attention and in the mean.
- A further hop holds the latest distinct new nodes among its frontier's last entries.
- Each head's values are 2 × attention_dim wide, with one key-value head. There is one λ per layer and no head norm.
- SwiGLU is 256 wide, and dropout acts on each sublayer's output.
"""

from dataclasses import dataclass
from typing import Annotated

import torch
from torch import Tensor, nn

from models.base import DataShape
from models.flags import ChannelWidth, DropoutRate, NumHeads, NumLayers, NumNeighbors, TimeWidth
from models.layers.attention import Attention
from models.layers.basic import CountEncoder, FeatureLinear, SwiGLU, join_channels
from models.layers.dropout import Dropout
from models.layers.norms import RMSNorm
from models.layers.sequences import SequenceEncoder, co_occurrence
from models.layers.time_encoding import TimeEncoder
from models.registry import register
from utils.device.skipping import Distinct, Layout
from utils.sampling.neighborhoods import next_hop
from utils.sampling.temporal_graph import Neighbors, TemporalGraph
from utils.settings import Option


@dataclass(frozen=True)
class DiffDyGConfig:
    num_neighbors: NumNeighbors = 20
    num_hops: Annotated[int, Option("hops of history (2 on wikipedia, uci and CanParl)", minimum=1)] = 1
    num_second_hop_neighbors: Annotated[int, Option("tokens for each hop after the first", minimum=1)] = 5
    num_layers: NumLayers = 2
    num_heads: NumHeads = 2
    num_kv_heads: Annotated[int, Option("key-value heads that the heads share", minimum=1)] = 1
    attention_dim: Annotated[int, Option("width of each of a head's two queries", minimum=1)] = 45
    channel_embedding_dim: ChannelWidth = 36
    time_feat_dim: TimeWidth = 100
    feed_forward_dim: Annotated[int, Option("hidden width of SwiGLU", minimum=1)] = 256
    dropout: DropoutRate = 0.2
    differential_attention: Annotated[bool, Option("subtract a second attention map")] = True
    rope: Annotated[bool, Option("rotary positions")] = True
    spatial_encoding: Annotated[bool, Option("the hop-distance channel")] = True


DEFAULTS = {"weight_decay": 1e-4, "patience": 5, "num_hops": {"wikipedia": 2, "uci": 2, "CanParl": 2}}


class Block(nn.Module):
    def __init__(self, config: DiffDyGConfig, width: int, depth: int) -> None:
        super().__init__()
        self.attention_norm, self.feed_forward_norm = RMSNorm(width), RMSNorm(width)
        self.attention = Attention(
            width,
            config.num_heads,
            head_dim=2 * config.attention_dim,
            kv_heads=config.num_kv_heads,
            differential=config.differential_attention,
            depth=depth,
            rope=config.rope,
            bias=False,
        )
        self.swiglu, self.dropout = SwiGLU(width, config.feed_forward_dim), Dropout(config.dropout)

    def forward(self, z: Tensor, layout: Layout) -> Tensor:
        z = z + self.dropout(self.attention(self.attention_norm(z), layout))
        return z + self.dropout(self.swiglu(self.feed_forward_norm(z)))


@register("DiffDyG", DiffDyGConfig, defaults=DEFAULTS)
class DiffDyG(SequenceEncoder):
    gains_from_bfloat16 = True
    hops: Tensor

    def __init__(self, config: DiffDyGConfig, data: DataShape) -> None:
        super().__init__(config, data)
        d = config.channel_embedding_dim
        self.width = d * (4 + config.spatial_encoding)
        counts = [1, config.num_neighbors] + [config.num_second_hop_neighbors] * (config.num_hops - 1)
        self.register_buffer("hops", torch.arange(len(counts)).repeat_interleave(torch.tensor(counts)), False)
        self.floats_per_pair = 2 * sum(counts) * max(config.feed_forward_dim, self.width)
        widest = max(config.feed_forward_dim, self.width, 4 * config.num_heads * config.attention_dim)
        self.fixed_floats_per_pair = sum(counts) * widest * max(config.num_layers, 2)

        self.time_encoder, self.count_encoder = (
            TimeEncoder(config.time_feat_dim),
            CountEncoder(d, range(sum(counts) + 1)),
        )
        self.node_channel, self.edge_channel = FeatureLinear(data.node_dim, d), FeatureLinear(data.edge_dim, d)
        self.time_channel, self.count_channel = nn.Linear(config.time_feat_dim, d), nn.Linear(d, d)
        self.hop_channel = nn.Linear(1, d) if config.spatial_encoding else None
        self.blocks = nn.ModuleList(Block(config, self.width, depth) for depth in range(config.num_layers))
        self.output = nn.Linear(self.width, data.embed_dim)

    def sequences(self, past: TemporalGraph, roots: Tensor, time: Tensor) -> Neighbors:
        frontier = past.neighbors(roots, time, self.config.num_neighbors)
        slots = Neighbors.join([Neighbors.root(roots, time), frontier])
        for _ in range(self.config.num_hops - 1):
            frontier = next_hop(past, frontier.node, slots.node, time, self.config.num_second_hop_neighbors)
            slots = Neighbors.join([slots, frontier])
        return slots

    def encode(self, past: TemporalGraph, slots: Neighbors, roots: Tensor, time: Tensor) -> tuple[Tensor, ...]:
        counts = co_occurrence(slots.node)
        # A sequence meets its partner only through the counts, so most sources are encoded once: 9% of a step.
        distinct = Distinct(roots, time, slots.edge, counts[..., 1], exact=True)
        slots, time, counts = slots.map(distinct.pick), distinct.pick(time), distinct.pick(counts)
        layout = Layout.of(slots.valid)
        z = self.tokens(past, layout, slots, time, counts)
        for block in self.blocks:
            z = block(z, layout)
        embeddings = self.output(layout.mean(z))
        return distinct.spread(embeddings).chunk(2)

    def tokens(self, past: TemporalGraph, layout: Layout, slots: Neighbors, time: Tensor, counts: Tensor) -> Tensor:
        """One row for each slot that is not padding."""
        nodes, edges = layout.pack(slots.node), layout.pack(slots.edge)
        gaps = layout.pack(time[:, None] - slots.time)
        channels = [
            self.node_channel(past.node_features[nodes]),
            self.edge_channel(past.edge_features[edges]),
            self.time_channel(self.time_encoder(gaps, mask=edges > 0)),
            self.count_channel(self.count_encoder(layout.pack(counts))),
        ]
        if self.hop_channel is not None:
            hops = layout.pack(self.hops.expand_as(slots.node))
            channels.append(self.hop_channel(hops[:, None].float()))
        return join_channels(channels)
