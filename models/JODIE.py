"""JODIE: an RNN memory per node, projected forward by the time since its last event (Kumar et al. 2019)."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from models.base import DataShape
from models.flags import DropoutRate, TimeWidth
from models.layers.dropout import Dropout
from models.layers.memory import MemoryModel, RNNCell
from models.registry import register
from utils.sampling.temporal_graph import TemporalGraph


@dataclass(frozen=True)
class JODIEConfig:
    time_feat_dim: TimeWidth = 100
    dropout: DropoutRate = 0.1


TUNED = {"dropout": {"CanParl": 0.0, "mooc": 0.2, "USLegis": 0.2, "lastfm": 0.3, "uci": 0.4, "UNtrade": 0.4}}


@register("JODIE", JODIEConfig, tuned=TUNED)
class JODIE(MemoryModel):
    gap_statistics: Tensor  # mean and deviation, for sources and for destinations

    def __init__(self, config: JODIEConfig, data: DataShape) -> None:
        super().__init__(config, data, RNNCell)
        self.projection, self.dropout = nn.Linear(1, data.embed_dim), Dropout(config.dropout)
        self.register_buffer("gap_statistics", torch.tensor([[0.0, 1.0]] * 2, dtype=torch.float64))

    def fit(self, train: TemporalGraph, seed: int) -> None:
        events = train.events
        for statistics, ends in zip(self.gap_statistics, (events.src, events.dst), strict=True):
            ends, order = ends.sort(stable=True)
            time = events.time[order]
            # A node's first gap is measured from time 0.
            gaps = time - time.roll(1) * (ends.diff(prepend=ends.new_zeros(1)) == 0)
            statistics[0], statistics[1] = gaps.mean(), float(gaps.std(correction=0)) or 1.0

    def embed_nodes(self, past: TemporalGraph, nodes: Tensor, time: Tensor) -> Tensor:
        return self.embed_ends(past, nodes, time, nodes.shape[0])

    def embed_ends(self, past: TemporalGraph, nodes: Tensor, time: Tensor, sources: int) -> Tensor:
        is_destination = torch.arange(nodes.shape[0], device=nodes.device) >= sources
        mean, deviation = self.gap_statistics[is_destination.long()].unbind(1)
        gap = ((time - self.message_time[nodes] - mean) / deviation).float()
        return self.dropout(self.current_memory(past, nodes) * (1 + self.projection(gap[:, None])))
