"""CAWN: encodes causal walks from both ends, with nodes anonymised by where they occur (Wang et al. 2021)."""

import math
from dataclasses import dataclass
from typing import Annotated

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from models.base import DataShape, PairEncoder
from models.flags import DropoutRate, NeighborStrategy, NumHeads, NumNeighbors, TimeScaling, TimeWidth
from models.layers.basic import Linear, Part, linear_over, mlp
from models.layers.blocks import PostNormBlock
from models.layers.dropout import drops
from models.layers.sequences import partner
from models.layers.time_encoding import TimeEncoder
from models.registry import register
from utils.data.events import pair_key
from utils.device.skipping import Distinct, RepeatedTokens, take_rows
from utils.sampling.neighborhoods import occurrences, sample_tree
from utils.sampling.temporal_graph import Neighbors, TemporalGraph
from utils.settings import Option


@dataclass(frozen=True)
class CAWNConfig:
    num_neighbors: NumNeighbors = 20
    sample_neighbor_strategy: NeighborStrategy = "recent"
    time_scaling_factor: TimeScaling = 1e-6
    walk_length: Annotated[int, Option("steps in a walk", minimum=1)] = 1
    num_walk_heads: NumHeads = 8
    position_feat_dim: Annotated[int, Option("width of the position encoding", minimum=2)] = 172
    time_feat_dim: TimeWidth = 100
    dropout: DropoutRate = 0.1


TUNED = {
    "num_neighbors": {"*": 32, "lastfm": 128, "CanParl": 128}
    | dict.fromkeys(["mooc", "SocialEvo", "uci", "Flights", "UNtrade", "UNvote", "Contacts"], 64),
    "dropout": {"CanParl": 0.0},
    "sample_neighbor_strategy": "time_interval_aware",
}

LSTMState = tuple[Tensor, Tensor]


class WalkLSTM(nn.Module):
    """A bidirectional LSTM, read at a walk's last step.

    There the backward direction has seen that one step from a zero state, so it has no recurrent weights and no
    forget gate.
    """

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.hidden = hidden = inputs // 2
        self.forward_cell = nn.LSTMCell(inputs, hidden)
        self.backward_weight = nn.Parameter(torch.empty(3 * hidden, inputs))
        self.backward_biases = nn.Parameter(torch.empty(2, 3 * hidden))
        for parameter in (self.backward_weight, self.backward_biases):
            nn.init.uniform_(parameter, -1 / math.sqrt(hidden), 1 / math.sqrt(hidden))

    def forward(
        self, parts: list[Part], positions: Tensor, kinds: Distinct, before: LSTMState | None, parent: Tensor
    ) -> tuple[Tensor, LSTMState]:
        """One step. `positions` has a row per kind of position; `parent` names each step's row of `before`."""
        cell, width = self.forward_cell, positions.shape[1]
        weight = torch.cat([cell.weight_ih, self.backward_weight])
        bias = torch.cat([cell.bias_ih + cell.bias_hh, self.backward_biases.sum(0)])
        gates = kinds.spread(F.linear(positions, weight[:, -width:], bias))
        if parts:
            gates = gates + linear_over(weight[:, :-width], None, *parts)
        ahead, behind = gates.split([4 * self.hidden, 3 * self.hidden], 1)
        if before is not None:
            ahead = ahead + take_rows(F.linear(before[0], cell.weight_hh), parent)
        write, forget, new, read = ahead.chunk(4, 1)
        c = write.sigmoid() * new.tanh()
        if before is not None:
            c = torch.addcmul(c, forget.sigmoid(), take_rows(before[1], parent))
        h = read.sigmoid() * c.tanh()
        write, new, read = behind.chunk(3, 1)
        return torch.cat([h, read.sigmoid() * (write.sigmoid() * new.tanh()).tanh()], 1), (h, c)


@register("CAWN", CAWNConfig, tuned=TUNED)
class CAWN(PairEncoder):
    gains_from_bfloat16 = True

    def __init__(self, config: CAWNConfig, data: DataShape) -> None:
        super().__init__(config, data)
        position, heads = config.position_feat_dim, config.num_walk_heads
        # Half a step's width when features are as wide as embeddings, rounded up to a multiple of the heads.
        step = data.node_dim + config.time_feat_dim + data.edge_dim + position
        width = -(-(step // 2) // heads) * heads
        self.floats_per_pair = 8 * config.num_neighbors**config.walk_length * width
        self.time_encoder = TimeEncoder(config.time_feat_dim)
        self.position_encoder = mlp(config.walk_length + 1, position, position)
        self.feature_lstm, self.position_lstm = WalkLSTM(step), WalkLSTM(position)
        self.projection = Linear(2 * (step // 2 + position // 2), width)
        self.block = PostNormBlock(width, heads, config.dropout)
        self.output = nn.Linear(width, data.embed_dim)

    def embed(self, past: TemporalGraph, src: Tensor, dst: Tensor, time: Tensor) -> tuple[Tensor, ...]:
        config, roots, time = self.config, torch.cat([src, dst]), time.repeat(2)
        strategy, scale = config.sample_neighbor_strategy, config.time_scaling_factor
        tree = sample_tree(past, roots, time, config.num_neighbors, config.walk_length, strategy, scale)
        encoded, row = self._walks(past, tree, time)
        layout = RepeatedTokens(row, noisy=drops(self.block))
        walks = self.block(take_rows(encoded, layout.pack(row)), layout)
        return self.output(layout.mean(walks)).chunk(2)

    def _walks(self, past: TemporalGraph, tree: list[Neighbors], time: Tensor) -> tuple[Tensor, Tensor]:
        """Encoded walks, and the row [N, walks] of each. A shared step is computed once, which saves a third."""
        feature_state = position_state = encoded = None
        row = torch.arange(time.shape[0], device=time.device)[:, None]  # each tree slot's row among the distinct steps
        for level in tree:
            parent = row.repeat_interleave(level.node.shape[1] // row.shape[1], 1).flatten()
            steps = Distinct(pair_key(parent, level.edge.flatten()))
            node, edge = steps.pick(level.node.flatten()), steps.pick(level.edge.flatten())
            gaps, parent = steps.pick((time[:, None] - level.time).flatten()), steps.pick(parent)
            row = steps.spread(torch.arange(node.shape[0], device=node.device)).view(level.node.shape)

            counts = steps.pick(self._position_counts(level.node, tree).flatten(0, 1))
            kinds = Distinct(counts)
            positions = self.position_encoder(kinds.pick(counts)).sum(1)
            parts = [
                (past.node_features[node], self.data.node_dim),
                (self.time_encoder(gaps), self.config.time_feat_dim),
                (past.edge_features[edge], self.data.edge_dim),
            ]
            features, feature_state = self.feature_lstm(parts, positions, kinds, feature_state, parent)
            anonymous, position_state = self.position_lstm([], positions, kinds, position_state, parent)
            here = self.projection(torch.cat([features, anonymous], 1))
            # A walk that has run into padding keeps the output of its last real step.
            encoded = here if encoded is None else torch.where(node[:, None] > 0, here, take_rows(encoded, parent))
        assert encoded is not None
        return encoded, row

    def _position_counts(self, nodes: Tensor, tree: list[Neighbors]) -> Tensor:
        """[N, slots, 2, depth + 1]: the share of each level of its own and its partner's tree that a node fills."""
        shares = [
            torch.stack([occurrences(nodes, side) / side.shape[1] for side in (level.node, partner(level.node))], -1)
            for level in tree
        ]
        return torch.stack(shares, -1) * (nodes > 0)[..., None, None]
