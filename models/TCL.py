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
    gains_from_bfloat16 = True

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
        layout, others = Layout.of(slots.valid), Layout.of(partner(slots.valid))
        x = self._first_self_attention(past, slots, roots, time)
        for block, following in zip(self.blocks, self.blocks[1:], strict=False):
            crossed = block(layout.pack(x), layout, context=(others.pack(partner(x)), others))
            x = layout.unpack(following(crossed, layout))
        # Only the root's row of the last cross step is read. Skipping the others saves a fifth of a step.
        root = self.blocks[-1](x[:, 0], Layout(roots.shape[0], 1), context=(others.pack(partner(x)), others))
        return self.output(root).chunk(2)

    def _first_self_attention(self, past: TemporalGraph, slots: Neighbors, roots: Tensor, time: Tensor) -> Tensor:
        """[2P, L, width]. A sequence does not yet know its partner, so it is encoded once: a tenth of a step saved."""
        distinct = Distinct(roots, time, slots.edge, exact=True)
        slots, time = slots.map(distinct.pick), distinct.pick(time)
        layout = Layout.of(slots.valid)
        x = (
            self.node_channel(past.node_features[layout.pack(slots.node)])
            + self.edge_channel(past.edge_features[layout.pack(slots.edge)])
            + self.time_channel(self.time_encoder(layout.pack(time[:, None] - slots.time)))
            + layout.pack(working_precision(self.position.weight).expand(time.shape[0], -1, -1))
        )
        return distinct.spread(layout.unpack(self.blocks[0](x, layout)))
