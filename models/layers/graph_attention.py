"""TGAT's temporal graph attention, which TGN and DyRep also use."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from models.base import DataShape
from models.flags import DropoutRate, NeighborStrategy, NumHeads, NumLayers, NumNeighbors, TimeScaling, TimeWidth
from models.layers.basic import FeatureLinear, used_columns, widened
from models.layers.dropout import Dropout
from models.layers.norms import LayerNorm
from models.layers.time_encoding import TimeEncoder
from utils.device.skipping import Distinct
from utils.errors import DiffDyGError
from utils.sampling.temporal_graph import TemporalGraph


@dataclass(frozen=True)
class GraphAttentionConfig:
    num_neighbors: NumNeighbors = 20
    sample_neighbor_strategy: NeighborStrategy = "recent"
    time_scaling_factor: TimeScaling = 1e-6
    num_layers: NumLayers = 2
    num_heads: NumHeads = 2
    time_feat_dim: TimeWidth = 100
    dropout: DropoutRate = 0.1


class _Layer(nn.Module):
    def __init__(self, config: GraphAttentionConfig, data: DataShape) -> None:
        super().__init__()
        self.heads, self.widths = config.num_heads, (data.embed_dim, data.edge_dim, config.time_feat_dim)
        width = data.embed_dim + config.time_feat_dim
        if width % self.heads:
            raise DiffDyGError(
                f"--num_heads {self.heads} does not divide {data.embed_dim} + --time_feat_dim = {width}."
            )
        self.query = FeatureLinear([data.embed_dim, config.time_feat_dim], width, bias=False)
        self.key, self.value = (nn.Linear(sum(self.widths), width, bias=False) for _ in range(2))
        self.out, self.norm, self.dropout = nn.Linear(width, width), LayerNorm(width), Dropout(config.dropout)
        self.merge = FeatureLinear([width, data.embed_dim], data.embed_dim)
        self.merge_out = nn.Linear(data.embed_dim, data.embed_dim)

    def forward(self, own: Tensor, now: Tensor, blocks: list[Tensor], valid: Tensor, skip: Tensor) -> Tensor:
        """`own` [N, ·] and `now` = φ(0) make the query; blocks [N, K, ·] are neighbour, edge and time inputs."""
        attended = self._attend(self.query(own, now), blocks, valid)
        residual = torch.cat([widened(own, self.widths[0]), now.expand(own.shape[0], -1)], -1)
        hidden = self.norm(residual + self.dropout(self.out(attended)))
        return self.merge_out(self.merge(hidden, skip).relu())

    def _attend(self, query: Tensor, blocks: list[Tensor], valid: Tensor) -> Tensor:
        """softmax(q(W_k x)ᵀ/√d) W_v x. With one query a row, both maps move outside the sum over neighbours.

        That saves half of TGN's step and four fifths of TGAT's.
        """
        parts = list(zip(blocks, self.widths, strict=True))
        w_k = torch.cat(used_columns(self.key.weight, parts), 1).unflatten(0, (self.heads, -1))
        w_v = torch.cat(used_columns(self.value.weight, parts), 1).unflatten(0, (self.heads, -1))
        blocks = [block for block in blocks if block.shape[-1]]
        query = query.unflatten(-1, (self.heads, -1))  # one row for all nodes if they have no features
        probe = torch.einsum("nhd,hdc->nhc", query * query.shape[-1] ** -0.5, w_k)
        probes = probe.split([block.shape[-1] for block in blocks], -1)
        scores = torch.stack([_match(*pair) for pair in zip(probes, blocks, strict=True)]).sum(0)
        # Finite on purpose: a node without history attends evenly to its padding, as in the reference.
        weights = self.dropout(scores.float().masked_fill(~valid[:, None], -1e10).softmax(-1))
        mixed = torch.cat([weights @ block for block in blocks], -1)
        return torch.einsum("nhc,hdc->nhd", mixed, w_v).flatten(1)


def _match(probe: Tensor, block: Tensor) -> Tensor:
    """Scores [N, heads, K] of probes [N or 1, heads, C] against rows [N, K, C]."""
    return F.linear(block, probe[0]).transpose(1, 2) if probe.shape[0] == 1 else probe @ block.transpose(1, 2)


class GraphAttention(nn.Module):
    def __init__(self, config: GraphAttentionConfig, data: DataShape) -> None:
        super().__init__()
        self.config = config
        self.layers = nn.ModuleList(_Layer(config, data) for _ in range(config.num_layers))
        # Node features serve as layer 0's embeddings, so wider ones have to be narrowed first.
        wide = data.node_dim > data.embed_dim
        self.narrow = FeatureLinear(data.node_dim, data.embed_dim, bias=False) if wide else nn.Identity()

    def node_inputs(self, past: TemporalGraph, nodes: Tensor) -> Tensor:
        return self.narrow(past.node_features[nodes])

    def forward(
        self,
        past: TemporalGraph,
        nodes: Tensor,
        time: Tensor,
        inputs: Callable[[Tensor], Tensor],
        encode_time: TimeEncoder,
        depth: int | None = None,
    ) -> Tensor:
        """Embeddings [N, embed_dim]. `inputs` gives the layer-0 embeddings of node ids."""
        config, depth = self.config, len(self.layers) if depth is None else depth
        distinct = Distinct(nodes, time)
        nodes, time = distinct.pick(nodes), distinct.pick(time)
        strategy, scale = config.sample_neighbor_strategy, config.time_scaling_factor
        slots = past.neighbors(nodes, time, config.num_neighbors, strategy, hop=depth, time_scaling_factor=scale)
        # A neighbour is embedded at the time of its interaction.
        below_nodes, below_time = torch.cat([nodes, slots.node.flatten()]), torch.cat([time, slots.time.flatten()])
        if depth == 1:
            below = inputs(below_nodes)
        else:
            below = self(past, below_nodes, below_time, inputs, encode_time, depth - 1)
        own, neighbors = below.split([nodes.shape[0], slots.node.numel()])
        # Padding has no weight unless a row has nothing else, so only then does its gap matter.
        gaps = (time[:, None] - slots.time) * (slots.valid | ~slots.valid[:, -1:])
        blocks = [neighbors.unflatten(0, slots.node.shape), past.edge_features[slots.edge], encode_time(gaps)]
        skip = own if depth == 1 else inputs(nodes)
        return distinct.spread(self.layers[depth - 1](own, encode_time(time.new_zeros(1)), blocks, slots.valid, skip))
