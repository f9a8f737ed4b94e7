"""TGAT: stacked attention over a node's temporal neighbours (Xu et al. 2020)."""

from functools import partial

from torch import Tensor

from models.base import DataShape, NodeEncoder
from models.layers.graph_attention import GraphAttention, GraphAttentionConfig
from models.layers.time_encoding import TimeEncoder
from models.registry import register
from utils.sampling.temporal_graph import TemporalGraph

TUNED = {
    "dropout": {"enron": 0.2, "CanParl": 0.2, "UNvote": 0.2},
    "sample_neighbor_strategy": {"reddit": "uniform", "CanParl": "uniform", "UNtrade": "uniform"},
}


@register("TGAT", GraphAttentionConfig, tuned=TUNED)
class TGAT(NodeEncoder):
    def __init__(self, config: GraphAttentionConfig, data: DataShape) -> None:
        super().__init__(config, data)
        slots = (config.num_neighbors + 1) ** config.num_layers
        self.floats_per_pair = slots * config.time_feat_dim // 2
        self.fixed_floats_per_pair = slots * (data.node_dim + data.edge_dim + config.time_feat_dim) // 2
        self.time_encoder, self.attention = TimeEncoder(config.time_feat_dim), GraphAttention(config, data)

    def embed_nodes(self, past: TemporalGraph, nodes: Tensor, time: Tensor) -> Tensor:
        return self.attention(past, nodes, time, partial(self.attention.node_inputs, past), self.time_encoder)
