"""GraphMixer: an MLP-Mixer over a node's latest edges, with a fixed time encoding (Cong et al. 2023)."""

from dataclasses import dataclass
from typing import Annotated

from torch import Tensor
from torch.nn import functional as F

from models.base import DataShape, NodeEncoder
from models.flags import DropoutRate, NeighborStrategy, NumLayers, NumNeighbors, TimeScaling, TimeWidth
from models.layers.basic import FeatureLinear
from models.layers.blocks import pooled_mixer
from models.layers.time_encoding import TimeEncoder
from models.registry import register
from utils.sampling.temporal_graph import Neighbors, TemporalGraph
from utils.settings import Option


@dataclass(frozen=True)
class GraphMixerConfig:
    num_neighbors: NumNeighbors = 20
    sample_neighbor_strategy: NeighborStrategy = "recent"
    time_scaling_factor: TimeScaling = 1e-6
    time_gap: Annotated[int, Option("history entries whose node features are averaged", minimum=1)] = 2000
    num_layers: NumLayers = 2
    time_feat_dim: TimeWidth = 100
    dropout: DropoutRate = 0.1


TUNED = {
    "num_neighbors": {"reddit": 10, "lastfm": 10, "wikipedia": 30},
    "dropout": {
        "lastfm": 0.0, "UNvote": 0.0, "Flights": 0.2, "CanParl": 0.2, "SocialEvo": 0.3, "mooc": 0.4, "uci": 0.4,
        "USLegis": 0.4, "wikipedia": 0.5, "reddit": 0.5, "enron": 0.5,
    },
    "sample_neighbor_strategy": {"CanParl": "uniform", "UNtrade": "uniform", "UNvote": "uniform"},
}  # fmt: skip


@register("GraphMixer", GraphMixerConfig, tuned=TUNED)
class GraphMixer(NodeEncoder):
    gains_from_bfloat16 = True

    def __init__(self, config: GraphMixerConfig, data: DataShape) -> None:
        super().__init__(config, data)
        width = data.embed_dim
        self.floats_per_pair = 6 * config.num_neighbors * width
        self.fixed_floats_per_pair = max(self.floats_per_pair, 4 * config.time_gap)
        self.time_encoder = TimeEncoder(config.time_feat_dim, trainable=False)
        self.projection = FeatureLinear([data.edge_dim, config.time_feat_dim], width)
        self.blocks = pooled_mixer(config.num_layers, config.num_neighbors, width, config.dropout)
        self.output = FeatureLinear([width, data.node_dim], width)

    def _sample(self, past: TemporalGraph, nodes: Tensor, time: Tensor, count: int, hop: int) -> Neighbors:
        strategy, scale = self.config.sample_neighbor_strategy, self.config.time_scaling_factor
        return past.neighbors(nodes, time, count, strategy, hop=hop, time_scaling_factor=scale)

    def embed_nodes(self, past: TemporalGraph, nodes: Tensor, time: Tensor) -> Tensor:
        slots = self._sample(past, nodes, time, self.config.num_neighbors, hop=0)
        timing = self.time_encoder(time[:, None] - slots.time, slots.valid)
        links = self.blocks(self.projection(past.edge_features[slots.edge], timing))
        features = past.node_features[nodes]
        if features.shape[1]:
            wide = self._sample(past, nodes, time, self.config.time_gap, hop=1)
            total = F.embedding_bag(wide.node, past.node_features, mode="sum", padding_idx=0)
            features = features + total / (wide.valid.sum(1, keepdim=True).clamp(min=1) * self.config.time_gap)
        return self.output(links, features)
