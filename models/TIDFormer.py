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
from models.layers.basic import CountEncoder, LinkDecoder, linear_over, sum_of_rows
from models.layers.blocks import PreNormBlock
from models.layers.sequences import SequenceEncoder, partner
from models.layers.time_encoding import TimeEncoder
from models.registry import register
from utils.device.runtime import full_precision
from utils.device.skipping import Layout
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


@register("TIDFormer", TIDFormerConfig, defaults=DEFAULTS)
class TIDFormer(SequenceEncoder):
    def __init__(self, config: TIDFormerConfig, data: DataShape) -> None:
        super().__init__(config, data)
        width, time_width, code = data.embed_dim, config.time_feat_dim, config.channel_embedding_dim
        half = max(time_width // 2, 1)
        self.floats_per_pair = 8 * config.num_neighbors * width
        self.time_encoder = TimeEncoder(time_width, trainable=False)
        self.season, self.trend = nn.Linear(1, half), nn.Linear(1, half)
        self.src_counts, self.dst_counts = CountEncoder(code), CountEncoder(code)
        self.node_channel, self.edge_channel, self.time_channel, self.trend_channel, self.count_channel = (
            nn.Linear(inputs, width) for inputs in (data.node_dim, data.edge_dim, 2 * time_width, 2 * half, code)
        )
        self.reduce = nn.Linear(5 * width, width)
        self.blocks = nn.ModuleList(
            PreNormBlock(width, config.num_heads, config.dropout, self.differential, depth)
            for depth in range(config.num_layers)
        )
        self.pair_channel = nn.Linear(2 * width, config.pair_dim)
        self.token_weight, self.pair_weight = nn.Linear(width, 1), nn.Linear(config.pair_dim, 1)
        self.decoder = LinkDecoder(2 * width + config.pair_dim, width)

    def sequences(self, past: TemporalGraph, roots: Tensor, time: Tensor) -> Neighbors:
        return past.neighbors(roots, time, self.config.num_neighbors)

    def encode(self, past: TemporalGraph, slots: Neighbors, roots: Tensor, time: Tensor) -> tuple[Tensor, ...]:
        code = self._interaction_code(past, slots.node, roots, time)
        layout = Layout(*slots.node.shape)
        x = layout.pack(self._tokens(past, slots, time, code))
        for block in self.blocks:
            x = block(x, layout)
        with full_precision(x):
            x = layout.unpack(x).float()
            z_u, z_v = (self.token_weight(x) * x).sum(1).chunk(2)
            # Two linear maps in a row, composed so that no slot is widened in between.
            halves = self.pair_channel.weight.chunk(2, 1)
            weight = torch.cat([half @ self.count_channel.weight for half in halves], 1)
            p = F.linear(torch.cat(code.chunk(2), -1), weight, self.pair_channel(self.count_channel.bias.repeat(2)))
            return z_u, z_v, (self.pair_weight(p) * p).sum(1)

    def _interaction_code(self, past: TemporalGraph, nodes: Tensor, roots: Tensor, time: Tensor) -> Tensor:
        """BIE: f(count on its own side) + f(count on the other side) for each slot."""
        slots, is_partner = nodes.shape[1], nodes == partner(roots)[:, None]
        own = occurrences(nodes, nodes)
        other = torch.where(is_partner, own, occurrences(nodes, partner(nodes)))
        if self.config.bie_beta:
            ordinary = (nodes > 0) & ~is_partner
            second = past.other_end(past.history(nodes * ordinary, time[:, None]).latest(slots)).flatten(1)
            other = other.masked_fill(ordinary & (occurrences(nodes, partner(second)) > 0), slots + 1)
        # Row K + 1 of each side's table stands for β.
        values = F.pad(torch.arange(slots + 1.0, device=nodes.device), (0, 1), value=self.config.bie_beta)
        sides = zip((self.src_counts, self.dst_counts), torch.stack([own, other], -1).chunk(2), strict=True)
        return torch.cat([sum_of_rows(encoder(values), counts) for encoder, counts in sides])

    def _tokens(self, past: TemporalGraph, slots: Neighbors, time: Tensor, code: Tensor) -> Tensor:
        """Five projections and their reduction as one affine map, over only the columns that differ."""
        config, valid, gaps = self.config, slots.valid, time[:, None] - slots.time
        calendar = gaps if config.calendar_unit == "none" else (gaps / SECONDS[config.calendar_unit]).floor()
        ids, window = slots.node.double(), config.trend_window
        extended = F.pad(ids[:, None], ((window - 1) // 2, window // 2), mode="replicate")[:, 0]
        trend = extended.unfold(1, window, 1).sum(-1) / window
        scalars = [calendar / config.num_segments, F.normalize(ids - trend), F.normalize(trend), torch.ones_like(ids)]

        with full_precision(code):
            cosines, repeated = self.time_channel.weight.chunk(2, 1)
            season_columns, trend_columns = self.trend_channel.weight.chunk(2, 1)
            node, edge, timing, shape, counts = self.reduce.weight.chunk(5, 1)
            columns = [
                node @ self.node_channel.weight[:, : past.node_features.shape[1]],
                edge @ self.edge_channel.weight[:, : past.edge_features.shape[1]],
                timing @ cosines,
                counts @ self.count_channel.weight,
                timing @ repeated.sum(1, keepdim=True),
                shape @ (season_columns @ self.season.weight),
                shape @ (trend_columns @ self.trend.weight),
                shape @ (self.trend_channel.weight @ torch.cat([self.season.bias, self.trend.bias])[:, None]),
            ]
            channels = self.node_channel, self.edge_channel, self.time_channel, self.trend_channel, self.count_channel
            bias = self.reduce(torch.cat([channel.bias for channel in channels]))
        inputs = [past.node_features[slots.node], past.edge_features[slots.edge], self.time_encoder(gaps, valid), code]
        inputs.append((torch.stack(scalars, -1) * valid[..., None]).float())
        return linear_over(torch.cat(columns, 1), bias, *((x, x.shape[-1]) for x in inputs))
