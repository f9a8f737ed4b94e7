"""Classic link scores on the graph of everything before the query. Nothing is trained.

Γ(n) is the set of other nodes that n has met, in either direction, and d is its size.
"""

from dataclasses import dataclass
from typing import Annotated, Literal

import torch
from torch import Tensor

from models.base import LinkPredictor
from models.registry import register
from utils.sampling.first_meetings import common_neighbors, first_meetings
from utils.sampling.temporal_graph import TemporalGraph
from utils.settings import Option

Name = Literal[
    "common_neighbors", "jaccard", "adamic_adar", "resource_allocation", "salton", "sorensen", "hub_promoted",
    "hub_depressed", "preferential_attachment", "recency", "recent_popularity",
]  # fmt: skip


@dataclass(frozen=True)
class HeuristicConfig:
    heuristic: Annotated[Name, Option("the score")] = "common_neighbors"
    popularity_window: Annotated[int, Option("how many latest events recent_popularity looks at", minimum=1)] = 1000


@register("Heuristic", HeuristicConfig)
class Heuristic(LinkPredictor):
    trainable = False
    returns_logits = False
    floats_per_pair = 2**11

    def score_pairs(self, past: TemporalGraph, src: Tensor, dst: Tensor, time: Tensor) -> Tensor:
        name = self.config.heuristic
        if name == "recency":
            last = past.read(past.shared_history(src, dst, time).latest(1)[:, 0])
            return last.valid / (1 + time - last.time)
        if name == "recent_popularity":
            end = past.cutoff(time)
            start = (end - 2 * self.config.popularity_window).clamp(min=0)
            return (past.find("node", dst, end).size - past.find("node", dst, start).size).double()

        contacts = first_meetings(past)
        d_u, d_v = (contacts.history(end, time).size.double() for end in (src, dst))
        if name == "preferential_attachment":
            return d_u * d_v
        pair, shared = common_neighbors(past, src, dst, time)
        weight = torch.ones_like(shared, dtype=torch.float64)
        if name in ("adamic_adar", "resource_allocation"):
            degree = contacts.history(shared, time[pair]).size.double()
            # A degree of 1 is possible only when source and destination are the same node.
            weight = 1 / (degree.clamp(min=2).log() if name == "adamic_adar" else degree)
        common = torch.zeros_like(time).index_add_(0, pair, weight)
        normalisers = {
            "jaccard": d_u + d_v - common,
            "salton": (d_u * d_v).sqrt(),
            "sorensen": (d_u + d_v) / 2,
            "hub_promoted": torch.minimum(d_u, d_v),
            "hub_depressed": torch.maximum(d_u, d_v),
        }
        return common / normalisers[name].clamp(min=1) if name in normalisers else common
