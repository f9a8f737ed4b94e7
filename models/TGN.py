"""TGN: a GRU memory per node, read through graph attention (Rossi et al. 2020)."""

from torch import Tensor

from models.base import DataShape
from models.layers.graph_attention import GraphAttention, GraphAttentionConfig
from models.layers.memory import GRUCell, MemoryModel
from models.registry import register
from utils.sampling.temporal_graph import TemporalGraph

TUNED = {
    "num_neighbors": 10,
    "num_layers": 1,
    "dropout": {"enron": 0.0, "SocialEvo": 0.0, "mooc": 0.2, "UNtrade": 0.2, "lastfm": 0.3, "CanParl": 0.3},
    "sample_neighbor_strategy": {"CanParl": "uniform", "UNvote": "uniform"},
}


@register("TGN", GraphAttentionConfig, tuned=TUNED)
class TGN(MemoryModel):
    def __init__(self, config: GraphAttentionConfig, data: DataShape) -> None:
        super().__init__(config, data, GRUCell)
        slots = (config.num_neighbors + 1) ** config.num_layers
        self.floats_per_pair = slots * data.embed_dim
        self.fixed_floats_per_pair = slots * (data.embed_dim + data.node_dim + data.edge_dim + config.time_feat_dim)
        self.attention = GraphAttention(config, data)

    def embed_nodes(self, past: TemporalGraph, nodes: Tensor, time: Tensor) -> Tensor:
        return self.attend(self.attention, past, nodes, time)
