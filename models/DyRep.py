"""DyRep: an RNN memory per node, whose messages carry the partner's attention embedding (Trivedi et al. 2019).

No gradient passes through a message, so the attention keeps its initial weights, as in the reference.
"""

from torch import Tensor

from models.base import DataShape
from models.layers.graph_attention import GraphAttention, GraphAttentionConfig
from models.layers.memory import MemoryModel, RNNCell
from models.registry import register
from utils.sampling.temporal_graph import TemporalGraph

TUNED = {
    "num_neighbors": 10,
    "num_layers": 1,
    "dropout": dict.fromkeys(["mooc", "lastfm", "enron", "uci", "CanParl", "USLegis", "Contacts"], 0.0),
    "sample_neighbor_strategy": {"CanParl": "uniform"},
}


@register("DyRep", GraphAttentionConfig, tuned=TUNED)
class DyRep(MemoryModel):
    def __init__(self, config: GraphAttentionConfig, data: DataShape) -> None:
        super().__init__(config, data, RNNCell)
        self.attention = GraphAttention(config, data)

    def embed_nodes(self, past: TemporalGraph, nodes: Tensor, time: Tensor) -> Tensor:
        return self.current_memory(past, nodes)

    def partner_input(self, past: TemporalGraph, partners: Tensor, time: Tensor) -> Tensor:
        return self.attend(self.attention, past, partners, time)
