"""TCL: self-attention within each end's history, then cross-attention between the two (Wang et al. 2021)."""

from dataclasses import dataclass

from torch import Tensor, nn

from models.base import DataShape
from models.flags import DropoutRate, NeighborStrategy, NumHeads, NumLayers, NumNeighbors, TimeScaling, TimeWidth
from models.layers.basic import FeatureLinear, working_precision
from models.layers.blocks import PostNormBlock
from models.layers.sequences import SequenceEncoder, partner
from models.layers.time_encoding import TimeEncoder
from models.registry import register
from utils.device.skipping import Distinct, Layout
from utils.sampling.temporal_graph import Neighbors, TemporalGraph


@dataclass(frozen=True)
class TCLConfig:
    num_neighbors: NumNeighbors = 20
    sample_neighbor_strategy: NeighborStrategy = "recent"
    time_scaling_factor: TimeScaling = 1e-6
    num_layers: NumLayers = 2
    num_heads: NumHeads = 2
    time_feat_dim: TimeWidth = 100
    dropout: DropoutRate = 0.1


TUNED = {
    "dropout": {
        "SocialEvo": 0.0, "uci": 0.0, "UNtrade": 0.0, "UNvote": 0.0, "Contacts": 0.0, "CanParl": 0.2, "USLegis": 0.3,
    },
    "sample_neighbor_strategy": dict.fromkeys(["reddit", "CanParl", "USLegis", "UNtrade", "UNvote"], "uniform"),
}  # fmt: skip


@register("TCL", TCLConfig, tuned=TUNED)
class TCL(SequenceEncoder):
    def __init__(self, config: TCLConfig, data: DataShape) -> None:
        super().__init__(config, data)
        width = data.embed_dim
        self.floats_per_pair = 8 * (config.num_neighbors + 1) * width
        self.time_encoder = TimeEncoder(config.time_feat_dim)
        self.node_channel, self.edge_channel = FeatureLinear(data.node_dim, width), FeatureLinear(data.edge_dim, width)
        self.time_channel = nn.Linear(config.time_feat_dim, width)
        self.position = nn.Embedding(config.num_neighbors + 1, width)
        self.blocks = nn.ModuleList(
            PostNormBlock(width, config.num_heads, config.dropout, self.differential, depth)
            for depth in range(config.num_layers)
        )
        self.output = nn.Linear(width, width)

    def sequences(self, past: TemporalGraph, roots: Tensor, time: Tensor) -> Neighbors:
        strategy, scale = self.config.sample_neighbor_strategy, self.config.time_scaling_factor
        history = past.neighbors(roots, time, self.config.num_neighbors, strategy, time_scaling_factor=scale)
        return Neighbors.join([Neighbors.root(roots, time), history])

    def encode(self, past: TemporalGraph, slots: Neighbors, roots: Tensor, time: Tensor) -> tuple[Tensor, ...]:
        # Up to the first cross step a sequence does not know its partner.
        distinct = Distinct(roots, time, slots.edge, exact=True)
        own = slots.map(distinct.pick)
        alone = Layout.of(own.valid)
        x = (
            self.node_channel(past.node_features[alone.pack(own.node)])
            + self.edge_channel(past.edge_features[alone.pack(own.edge)])
            + self.time_channel(self.time_encoder(alone.pack(distinct.pick(time)[:, None] - own.time)))
            + alone.pack(working_precision(self.position.weight).expand(own.node.shape[0], -1, -1))
        )
        dense = distinct.spread(alone.unpack(self.blocks[0](x, alone)))

        layout, others = Layout.of(slots.valid), Layout.of(partner(slots.valid))
        for block, following in zip(self.blocks, self.blocks[1:], strict=False):
            x = block(layout.pack(dense), layout, (others.pack(partner(dense)), others))
            dense = layout.unpack(following(x, layout))
        # Only the root's row of the last cross step is read.
        x = self.blocks[-1](dense[:, 0], Layout(roots.shape[0], 1), (others.pack(partner(dense)), others))
        return self.output.forward(x).chunk(2)
