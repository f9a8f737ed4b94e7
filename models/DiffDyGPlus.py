"""DiffDyGPlus: DiffDyG's blocks over exact counts of the past.

- Each end's first token describes the whole pair: its events in both directions and both ends' activity.
- The other tokens are the end's latest distinct partners, each with its ties to the other end.
- Ages are logarithms in the data's own tick, in place of cosines.
- Training averages each epoch's weights, and a few of its negatives are past pairs.
"""

from dataclasses import dataclass
from typing import Annotated, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from models.base import DataShape
from models.DiffDyG import Block, DiffDyGConfig
from models.flags import DropoutRate, NumHeads, NumPartners
from models.layers.basic import FeatureLinear, LinkDecoder
from models.layers.dropout import Dropout
from models.layers.history_features import (
    END_WIDTHS,
    PARTNER_WIDTHS,
    Groups,
    HistoryFeatures,
    latest_partners,
    sample_pairs,
)
from models.layers.sequences import SequenceEncoder
from models.registry import register
from utils.device.skipping import Layout
from utils.sampling.temporal_graph import Neighbors, TemporalGraph
from utils.settings import Option

Part = Literal["nothing", "windows", "common_neighbors", "activity", "walks"]


@dataclass(frozen=True)
class DiffDyGPlusConfig:
    num_partners: NumPartners = 15
    num_layers: Annotated[int, Option("layers", minimum=1)] = 1
    num_heads: NumHeads = 2
    token_dim: Annotated[int, Option("width of a token", minimum=4)] = 32
    pair_dim: Annotated[int, Option("width of the pair's code", minimum=1)] = 128
    dropout: DropoutRate = 0.1
    differential_attention: Annotated[bool, Option("subtract a second attention map")] = True
    without: Annotated[Part, Option("a group of features to leave out, for ablations")] = "nothing"


DEFAULTS = {"learning_rate": 1e-3, "patience": 3, "average_weights": True, "historical_share": 0.01}
_EVENTS_FOR_SCALING = 2000


class Standardised(nn.Module):
    """Groups of columns side by side, centred and scaled as on a sample of the training set."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, widths: dict[str, int], without: str) -> None:
        super().__init__()
        self.names = [name for name in widths if name != without]
        self.width = sum(widths[name] for name in self.names)
        self.register_buffer("mean", torch.zeros(self.width))
        self.register_buffer("deviation", torch.ones(self.width))

    def fit(self, groups: Groups, rows: Tensor) -> None:
        if rows.any():
            deviation, mean = torch.std_mean(self._joined(groups)[rows], 0, correction=0)
            self.mean.copy_(mean)
            self.deviation.copy_(deviation + 0.1)  # a column that hardly varied in training must not explode later

    def forward(self, groups: Groups) -> Tensor:
        return (self._joined(groups) - self.mean) / self.deviation

    def _joined(self, groups: Groups) -> Tensor:
        return torch.cat([groups[name] for name in self.names], -1)


@register("DiffDyGPlus", DiffDyGPlusConfig, defaults=DEFAULTS)
class DiffDyGPlus(SequenceEncoder):
    def __init__(self, config: DiffDyGPlusConfig, data: DataShape) -> None:
        super().__init__(config, data)
        width, tokens = config.token_dim, config.num_partners + 1
        self.floats_per_pair = 2 * tokens * max(4 * width, 2 * config.num_heads * tokens)
        self.features = HistoryFeatures()
        self.ends, self.partners = (Standardised(widths, config.without) for widths in (END_WIDTHS, PARTNER_WIDTHS))

        self.pair_code = nn.Linear(2 * self.ends.width, config.pair_dim)
        self.first_tokens = FeatureLinear([config.pair_dim, data.node_dim], width)
        self.sides = nn.Parameter(torch.zeros(2, 1, 1, width))
        self.other_tokens = FeatureLinear([self.partners.width, data.node_dim, data.edge_dim], width)
        block = DiffDyGConfig(
            num_heads=config.num_heads,
            attention_dim=width // 4,
            feed_forward_dim=2 * width,
            dropout=0,
            differential_attention=config.differential_attention,
        )
        self.blocks = nn.ModuleList(Block(block, width, depth) for depth in range(config.num_layers))
        self.dropout, self.output = Dropout(config.dropout), nn.Linear(width, data.embed_dim)
        self.decoder = LinkDecoder(2 * data.embed_dim + config.pair_dim, data.embed_dim)

    def fit(self, train: TemporalGraph, seed: int) -> None:
        self.features.fit(train)
        slots, roots, time = self.sample(train, *sample_pairs(train, _EVENTS_FOR_SCALING, seed))
        self.ends.fit(self.features.of_ends(train, roots, time), roots > 0)
        self.partners.fit(self.features.of_partners(train, slots.node[:, 1:], roots, time), slots.valid[:, 1:])

    def sequences(self, past: TemporalGraph, roots: Tensor, time: Tensor) -> Neighbors:
        partners = latest_partners(past, roots, time, self.config.num_partners)
        return Neighbors.join([Neighbors.root(roots, time), partners])

    def encode(self, past: TemporalGraph, slots: Neighbors, roots: Tensor, time: Tensor) -> tuple[Tensor, ...]:
        ends = self.dropout(self.ends(self.features.of_ends(past, roots, time)))
        pair = F.silu(self.pair_code(torch.cat(ends.chunk(2), 1)))
        first = self.first_tokens(pair.repeat(2, 1), past.node_features[roots].asinh())

        nodes, edges = slots.node[:, 1:], slots.edge[:, 1:]
        ties = self.partners(self.features.of_partners(past, nodes, roots, time))
        # asinh leaves small features as they are, and tames raw weights and counts.
        others = self.other_tokens(ties, past.node_features[nodes].asinh(), past.edge_features[edges].asinh())

        layout = Layout.of(slots.valid)
        tokens = torch.cat([first[:, None], F.silu(others)], 1)
        z = layout.pack((tokens.unflatten(0, (2, -1)) + self.sides).flatten(0, 1))
        for block in self.blocks:
            z = block(z, layout)
        z_u, z_v = self.output(self.dropout(layout.mean(z))).chunk(2)
        return z_u, z_v, pair
