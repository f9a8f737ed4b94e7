"""HistoryRank: a shortlist found from the source outwards, then a small network with a softmax over it.

A score is the estimated chance that the source's next event goes to the destination or, with a horizon, the
destination's share of the source's partners in the window. Destinations off the list score below `FLOOR`.
"""

from dataclasses import dataclass
from functools import partial
from typing import Annotated

import torch
from torch import Tensor

from models.base import DataShape, Reason, Shortlister
from models.layers.history_features import HistoryFeatures
from models.layers.shortlist import (
    QUERIES_AT_ONCE,
    Shortlists,
    distinct_queries,
    find_shortlists,
    overwrite_listed,
    recent_popularity,
)
from models.layers.shortlist_network import Inputs, ShortlistNetwork
from models.layers.shortlist_reasons import listed_reasons, unlisted_reasons
from models.layers.shortlist_training import make_examples, train_network
from models.layers.shortlist_walk import LONGEST
from models.registry import register
from utils.device.runtime import full_precision
from utils.sampling.temporal_graph import TemporalGraph
from utils.settings import Option

FLOOR = 1e-9
_LATEST_EVENTS = 1000


@dataclass(frozen=True)
class HistoryRankConfig:
    shortlist_length: Annotated[int, Option("destinations that the network ranks", minimum=1, below=LONGEST + 1)] = 200
    hidden_dim: Annotated[int, Option("width of the network's first layer", minimum=2)] = 64
    max_train_queries: Annotated[int, Option("most training queries to fit on", minimum=1)] = 40_000
    max_passes: Annotated[int, Option("most passes over those queries", minimum=1)] = 8


@register("HistoryRank", HistoryRankConfig, defaults={"num_runs": 1})
class HistoryRank(Shortlister):
    trainable = False
    returns_logits = False
    runs_on_gpu = False
    floats_per_pair = 4  # lists are scored in portions of their own

    def __init__(self, config: HistoryRankConfig, data: DataShape) -> None:
        super().__init__(config, data)
        self.clock, self.network = HistoryFeatures(), ShortlistNetwork(data, config.hidden_dim)

    def find(self, past: TemporalGraph, src: Tensor, time: Tensor) -> Shortlists:
        return find_shortlists(past, src, time, self.config.shortlist_length, float(self.clock.tick))

    def read(self, past: TemporalGraph, src: Tensor, time: Tensor) -> Inputs:
        return Inputs.of(src, self.find(past, src, time))

    @torch.no_grad()
    def shortlist(self, past: TemporalGraph, src: Tensor, time: Tensor) -> tuple[Tensor, Tensor]:
        shape = len(src), self.config.shortlist_length
        nodes, scores = torch.empty(shape, dtype=torch.long), torch.empty(shape)
        for rows in time.argsort(stable=True).split(QUERIES_AT_ONCE):
            inputs = self.read(past, src[rows], time[rows])
            with full_precision(src):
                chances = self.network(past, inputs).softmax(1)[:, :-1]
            nodes[rows], scores[rows] = inputs.nodes, (chances + FLOOR) * (inputs.nodes > 0)
        return nodes, scores

    def forward(self, past: TemporalGraph, src: Tensor, candidates: Tensor, time: Tensor) -> Tensor:
        scores = recent_popularity(past, candidates, time).mul_(FLOOR)
        asked_src, asked_time, query_of = distinct_queries(src, time)
        overwrite_listed(scores, candidates, query_of, *self.shortlist(past, asked_src, asked_time))
        return scores

    def one_direction(self, past: TemporalGraph, src: Tensor, candidates: Tensor, time: Tensor) -> Tensor:
        """Times the source's share of the latest events, so that both directions estimate the chance of the pair."""
        now = past.cutoff(time)
        earlier = (now - 2 * _LATEST_EVENTS).clamp(min=0)
        events = past.find("node", src, now).size - past.find("node", src, earlier).size
        return self(past, src, candidates, time) * ((events[:, None] + 0.1) / _LATEST_EVENTS)

    @torch.no_grad()
    def explain(self, past: TemporalGraph, src: int, dst: int, time: float) -> list[Reason]:
        """Effects are on the score's log-odds. Off the list, popularity alone orders destinations."""
        source = torch.tensor([src])
        lists = self.find(past, source, torch.tensor([time], dtype=torch.float64))
        if dst not in lists.nodes[0].tolist():
            return unlisted_reasons(past, lists, src, dst, time)
        with full_precision(source):
            reasons = listed_reasons(self.network, past, lists, src, dst, time)
        return sorted(reasons, key=lambda reason: -reason.effect)

    def fit(self, train: TemporalGraph, seed: int) -> None:
        self.clock.fit(train)
        config, generator = self.config, torch.Generator().manual_seed(seed)
        read = partial(self.read, train)
        examples = make_examples(train.events, self.data.horizon, config.max_train_queries, read, generator)
        with torch.random.fork_rng(devices=[]):  # a refit starts afresh too
            torch.default_generator.manual_seed(seed)
            network = ShortlistNetwork(self.data, config.hidden_dim)
        if examples.inputs.nodes.any():  # there is no past if all events are at one time
            with torch.enable_grad(), full_precision(train.events.src):
                train_network(network, train, examples, config.max_passes, generator)
        self.network.load_state_dict(network.state_dict())
