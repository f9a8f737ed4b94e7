"""TIDFormer: a transformer over each end's latest events with calendar, trend and interaction codes (Peng et al. 2025).

This is a leak-free variant. The reference's interaction code (BIE) reads other queries of the batch, which tells
positives from negatives; here it reads each neighbour's own history before the query. --bie_beta 0 turns that off.
"""

from dataclasses import dataclass
from typing import Annotated, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from models.base import DataShape
from models.flags import ChannelWidth, DropoutRate, NumHeads, NumLayers, NumNeighbors, TimeWidth
from models.layers.basic import CountEncoder, LinkDecoder, join_channels, linear, working_precision
from models.layers.blocks import PreNormBlock
from models.layers.dropout import drops
from models.layers.sequences import SequenceEncoder, partner
from models.layers.time_encoding import TimeEncoder
from models.registry import register
from utils.device.runtime import full_precision
from utils.device.skipping import RepeatedTokens
from utils.sampling.neighborhoods import occurrences
from utils.sampling.temporal_graph import Neighbors, TemporalGraph
from utils.settings import Option

SECONDS = {"weekly": 604_800, "monthly": 2_592_000, "yearly": 31_536_000}


@dataclass(frozen=True)
class TIDFormerConfig:
    num_neighbors: NumNeighbors = 32
    num_layers: NumLayers = 2
    num_heads: NumHeads = 2
    time_feat_dim: TimeWidth = 100
    channel_embedding_dim: ChannelWidth = 50
    pair_dim: Annotated[int, Option("width of the pair code", minimum=1)] = 8
    calendar_unit: Annotated[Literal["weekly", "monthly", "yearly", "none"], Option("unit of the gap count")] = "yearly"
    num_segments: Annotated[int, Option("divisor of the gap count", minimum=1)] = 4
    trend_window: Annotated[int, Option("width of the moving average", minimum=1)] = 5
    bie_beta: Annotated[float, Option("count given to second-order matches; 0 turns them off", minimum=0)] = 2.0
    dropout: DropoutRate = 0.1


DEFAULTS = {"patience": 30}


class ChannelReduction(nn.Linear):
    """Lin([Lin₁(x₁) ‖ Lin₂(x₂) ‖ …]) with the two layers' weights multiplied first, which saves a sixth of a step."""

    def forward(self, *channels: tuple[nn.Linear, Tensor]) -> Tensor:  # type: ignore[override]
        with full_precision(self.weight):
            columns = self.weight.chunk(len(channels), 1)
            weights = [own @ layer.weight[:, : x.shape[-1]] for own, (layer, x) in zip(columns, channels, strict=True)]
            bias = F.linear(torch.cat([layer.bias for layer, _ in channels]), self.weight, self.bias)
        terms = [linear(x, weight) for weight, (_, x) in zip(weights, channels, strict=True) if x.shape[-1]]
        return sum(terms, working_precision(bias))


@register("TIDFormer", TIDFormerConfig, defaults=DEFAULTS)
class TIDFormer(SequenceEncoder):
    gains_from_bfloat16 = True

    def __init__(self, config: TIDFormerConfig, data: DataShape) -> None:
        super().__init__(config, data)
        width, time_width, code = data.embed_dim, config.time_feat_dim, config.channel_embedding_dim
        half = max(time_width // 2, 1)
        self.floats_per_pair = 8 * config.num_neighbors * width
        self.time_encoder = TimeEncoder(time_width, trainable=False)
        self.season, self.trend = nn.Linear(1, half), nn.Linear(1, half)
        counts = [*range(config.num_neighbors + 1), config.bie_beta]
        self.src_counts, self.dst_counts = CountEncoder(code, counts), CountEncoder(code, counts)
        self.node_channel, self.edge_channel, self.time_channel, self.trend_channel, self.count_channel = (
            nn.Linear(inputs, width) for inputs in (data.node_dim, data.edge_dim, 2 * time_width, 2 * half, code)
        )
        self.reduce = ChannelReduction(5 * width, width)
        self.blocks = nn.ModuleList(
            PreNormBlock(width, config.num_heads, config.dropout, self.differential, depth)
            for depth in range(config.num_layers)
        )
        self.pair_channel = ChannelReduction(2 * width, config.pair_dim)
        self.token_weight, self.pair_weight = nn.Linear(width, 1), nn.Linear(config.pair_dim, 1)
        self.decoder = LinkDecoder(2 * width + config.pair_dim, width)

    def sequences(self, past: TemporalGraph, roots: Tensor, time: Tensor) -> Neighbors:
        return past.neighbors(roots, time, self.config.num_neighbors)

    def encode(self, past: TemporalGraph, slots: Neighbors, roots: Tensor, time: Tensor) -> tuple[Tensor, ...]:
        bie = self._interaction_code(past, slots.node, roots, time)
        tokens = self.reduce(
            (self.node_channel, past.node_features[slots.node]),
            (self.edge_channel, past.edge_features[slots.edge]),
            (self.time_channel, self._time_code(time[:, None] - slots.time, slots.valid)),
            (self.trend_channel, self._trend_code(slots.node)),
            (self.count_channel, bie),
        )
        layout = RepeatedTokens.padding(slots.valid, noisy=drops(self.blocks))
        x = layout.pack(tokens)
        for block in self.blocks:
            x = block(x, layout)
        with full_precision(x):
            x = layout.unpack(x).float()
            z_u, z_v = (self.token_weight(x) * x).sum(1).chunk(2)
            bie_u, bie_v = bie.chunk(2)
            p = self.pair_channel((self.count_channel, bie_u), (self.count_channel, bie_v))
            return z_u, z_v, (self.pair_weight(p) * p).sum(1)

    def _time_code(self, gaps: Tensor, valid: Tensor) -> Tensor:
        """MTE: φ(Δ), then as many copies of Δ counted in calendar units."""
        unit, phi = self.config.calendar_unit, self.time_encoder(gaps, valid)
        units = gaps if unit == "none" else (gaps / SECONDS[unit]).floor()
        calendar = (units / self.config.num_segments * valid).float()
        return join_channels([phi, calendar[..., None].expand_as(phi)])

    def _trend_code(self, nodes: Tensor) -> Tensor:
        """STE: the ids as a series of numbers, split into their moving average and the rest."""
        ids, window = nodes.double(), self.config.trend_window
        extended = F.pad(ids[:, None], ((window - 1) // 2, window // 2), mode="replicate")[:, 0]
        average = extended.unfold(1, window, 1).sum(-1) / window
        season = self.season(F.normalize(ids - average).float()[..., None])
        trend = self.trend(F.normalize(average).float()[..., None])
        return torch.cat([season, trend], -1) * (nodes > 0)[..., None]

    def _interaction_code(self, past: TemporalGraph, nodes: Tensor, roots: Tensor, time: Tensor) -> Tensor:
        """BIE: f(count on its own side) + f(count on the other side) for each slot."""
        length, is_partner = nodes.shape[1], nodes == partner(roots)[:, None]
        own = occurrences(nodes, nodes)
        other = torch.where(is_partner, own, occurrences(nodes, partner(nodes)))
        if self.config.bie_beta:
            ordinary = (nodes > 0) & ~is_partner
            reached = self.second_order_matches(past, nodes * ordinary, roots, time)
            other = other.masked_fill(ordinary & reached, length + 1)  # β's place among the encoders' values
        counts_u, counts_v = torch.stack([own, other], -1).chunk(2)
        return torch.cat([self.src_counts(counts_u), self.dst_counts(counts_v)])

    def second_order_matches(self, past: TemporalGraph, nodes: Tensor, roots: Tensor, time: Tensor) -> Tensor:
        """Which slots hold a node that one of the other side's neighbours has met."""
        second_hop = past.other_end(past.history(nodes, time[:, None]).latest(nodes.shape[1]))
        return occurrences(nodes, partner(second_hop.flatten(1))) > 0
