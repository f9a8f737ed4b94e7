"""Classic link scores on the graph of everything before the query. Nothing is trained.

Γ(n) is the set of other nodes that n has met, in either direction, and d is its size.
"""

from dataclasses import dataclass
from typing import Annotated, Literal

import torch
from torch import Tensor

from models.base import LinkPredictor
from models.registry import register
from utils.sampling.candidate_counts import co_visits, events_since_meeting, recent_entries
from utils.sampling.first_meetings import common_neighbors, first_meetings
from utils.sampling.temporal_graph import TemporalGraph
from utils.settings import Option

Name = Literal[
    "common_neighbors", "jaccard", "adamic_adar", "resource_allocation", "salton", "sorensen", "hub_promoted",
    "hub_depressed", "preferential_attachment", "recency", "recent_popularity", "latest_then_popular", "co_occurrence",
]  # fmt: skip


@dataclass(frozen=True)
class HeuristicConfig:
    heuristic: Annotated[Name, Option("the score")] = "latest_then_popular"
    popularity_window: Annotated[int, Option("how many latest events popularity is counted in", minimum=1)] = 1000


@register("Heuristic", HeuristicConfig)
class Heuristic(LinkPredictor):
    trainable = False
    returns_logits = False
    floats_per_pair = 2**6

    def forward(self, past: TemporalGraph, src: Tensor, candidates: Tensor, time: Tensor) -> Tensor:
        name, window = self.config.heuristic, self.config.popularity_window
        if name not in ("latest_then_popular", "co_occurrence", "recent_popularity"):
            pairs = torch.broadcast_tensors(src[:, None], candidates, time[:, None])
            return self.score_pairs(past, *(column.flatten() for column in pairs)).view(candidates.shape)
        popularity = recent_entries(past, candidates, time, window).double()
        if name == "recent_popularity":
            return popularity
        tie_break = popularity / (2 * window + 1)  # below 1, so it only orders equal whole numbers
        if name == "co_occurrence":
            return co_visits(past, src, candidates, time) + tie_break
        age = events_since_meeting(past, src, candidates, time)
        return torch.where(age > 0, 1 / (1 + age - tie_break), tie_break - 1)

    def score_pairs(self, past: TemporalGraph, src: Tensor, dst: Tensor, time: Tensor) -> Tensor:
        name = self.config.heuristic
        if name == "recency":
            last = past.read(past.shared_history(src, dst, time).latest(1)[:, 0])
            return last.valid / (1 + time - last.time)
        if name == "adamic_adar":  # a degree of 1 is possible only when source and destination are the same node
            return common_neighbors(past, src, dst, time, lambda degree: 1 / degree.clamp(min=2).log())
        if name == "resource_allocation":
            return common_neighbors(past, src, dst, time, lambda degree: 1 / degree)
        d_u = first_meetings(past).history(src, time).size.double()
        d_v = first_meetings(past).history(dst, time).size.double()
        if name == "preferential_attachment":
            return d_u * d_v
        common = common_neighbors(past, src, dst, time)
        normalisers = {
            "jaccard": d_u + d_v - common,
            "salton": (d_u * d_v).sqrt(),
            "sorensen": (d_u + d_v) / 2,
            "hub_promoted": torch.minimum(d_u, d_v),
            "hub_depressed": torch.maximum(d_u, d_v),
        }
        return common / normalisers[name].clamp(min=1) if name in normalisers else common
