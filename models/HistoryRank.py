"""HistoryRank: a shortlist found from the source outwards, then a small network with a softmax over it.

A score is the estimated chance that the source's next event goes to the destination or, with a horizon, the
destination's share of the source's partners in the window. Destinations off the list score below `FLOOR`.
"""

import copy
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from models.base import DataShape, Reason, Shortlister
from models.DiffDyGPlus import Standardised
from models.layers import shortlist_walk as walk
from models.layers.basic import FeatureLinear, Linear
from models.layers.history_features import HistoryFeatures
from models.layers.shortlist import (
    LONGEST,
    QUERIES_AT_ONCE,
    Shortlists,
    find_shortlists,
    overwrite_listed,
    recent_popularity,
)
from models.layers.shortlist_reasons import GROUPS, facts, popularity_fact
from models.registry import register
from utils.data.events import pair_key
from utils.device.runtime import full_precision
from utils.progress import progress
from utils.sampling.temporal_graph import TemporalGraph
from utils.settings import Option

FLOOR = 1e-9
_KEPT_FOR_TRAINING, _BATCH, _HELD_OUT_SHARE, _LEARNING_RATE, _AVERAGING = 48, 128, 0.1, 4e-3, 0.02
_FEATURE_DIM = 8


@dataclass(frozen=True)
class HistoryRankConfig:
    shortlist_length: Annotated[int, Option("destinations that the network ranks", minimum=1, below=LONGEST + 1)] = 200
    hidden_dim: Annotated[int, Option("width of the network's first layer", minimum=2)] = 64
    max_train_queries: Annotated[int, Option("most training queries to fit on", minimum=1)] = 40_000
    max_passes: Annotated[int, Option("most passes over those queries", minimum=1)] = 8


class Inputs(NamedTuple):
    """What the network reads of B queries with S candidates each."""

    src: Tensor
    seeds: Tensor
    context: Tensor  # the source's columns, and the largest value of each column on its list
    nodes: Tensor
    columns: Tensor
    evidence: Tensor

    @staticmethod
    def of(src: Tensor, lists: Shortlists) -> "Inputs":
        columns = lists.columns.add(1).log_()
        context = torch.cat([lists.source_columns.log1p(), columns.amax(1)], 1)
        return Inputs(src, lists.seeds, context, lists.nodes, columns, lists.evidence)

    def keep(self, places: Tensor) -> "Inputs":
        """Only the candidates at places [B, K]."""
        rows = torch.arange(len(places))[:, None]
        return Inputs(*self[:3], *(part[rows, places] for part in self[3:]))


class Examples(NamedTuple):
    """Training queries in time order. The last column of `answers` is for those off the list."""

    inputs: Inputs
    stands_for: Tensor  # [B, K], how many of the list's candidates each kept one stands for
    answers: Tensor  # [B, K + 1]


class Attributes(nn.Module):
    """What event and node features say of each candidate."""

    def __init__(self, data: DataShape, width: int) -> None:
        super().__init__()
        self.event = FeatureLinear(data.edge_dim, _FEATURE_DIM, bias=False)
        self.from_events = Linear(3 * _FEATURE_DIM, width, bias=False)
        self.liking = FeatureLinear(data.edge_dim, 1, bias=False)
        self.source, self.candidate = (FeatureLinear(data.node_dim, _FEATURE_DIM) for _ in range(2))
        self.from_nodes = Linear(2 * _FEATURE_DIM + 2, width, bias=False)

    def forward(self, past: TemporalGraph, inputs: Inputs) -> Tensor:
        def of_events(entries: Tensor) -> Tensor:
            return past.edge_features[past.tables[2][entries >> 1]].asinh()

        def of_nodes(nodes: Tensor) -> Tensor:
            return past.node_features[nodes * (nodes < len(past.node_features))].asinh()

        hidden = torch.zeros(())
        if past.edge_features.shape[1]:
            events = self.event(of_events(inputs.evidence))
            own = events[:, :, walk.OWN_LATEST :].mean(2)
            hidden = hidden + self.from_events(torch.cat([events[:, :, : walk.OWN_LATEST].flatten(2), own], 2))
        if past.node_features.shape[1]:
            candidates, seeds = of_nodes(inputs.nodes), of_nodes(past.other_end(inputs.seeds))
            weights = (1 + self.liking(of_events(inputs.seeds))) / torch.arange(3, 3 + walk.SEEDS)[:, None]
            tastes = torch.stack([(weights * seeds).sum(1), seeds[:, 0]], 2)
            likeness = F.normalize(candidates, dim=2) @ F.normalize(tastes, dim=1)
            codes = self.candidate(candidates)
            suited = codes * self.source(of_nodes(inputs.src))[:, None]
            hidden = hidden + self.from_nodes(torch.cat([codes, suited, 4 * likeness], 2))
        return hidden


class Network(nn.Module):
    """Logits [B, S + 1]: one for each candidate, and the last for all destinations off the list."""

    def __init__(self, config: HistoryRankConfig, data: DataShape) -> None:
        super().__init__()
        width = config.hidden_dim
        self.scale_columns = Standardised({"all": walk.COLUMNS}, "")
        self.scale_context = Standardised({"all": walk.SOURCE_COLUMNS + walk.COLUMNS}, "")
        self.context = nn.Sequential(nn.Linear(self.scale_context.width, width), nn.ReLU(), nn.Linear(width, width + 1))
        self.columns, self.attributes = Linear(self.scale_columns.width, width), Attributes(data, width)
        self.head = nn.Sequential(nn.ReLU(True), Linear(width, width // 2), nn.ReLU(True), nn.Linear(width // 2, 1))

    def forward(self, past: TemporalGraph, inputs: Inputs) -> Tensor:
        context = self.context(self.scale_context({"all": inputs.context}))
        hidden = self.columns(self.scale_columns({"all": inputs.columns})) + context[:, None, 1:]
        if past.edge_features.shape[1] or past.node_features.shape[1]:
            hidden = hidden + self.attributes(past, inputs)
        logits = self.head(hidden)[..., 0].masked_fill(inputs.nodes == 0, -1e4)
        return torch.cat([logits, context[:, :1]], 1)


@register("HistoryRank", HistoryRankConfig, defaults={"num_runs": 1})
class HistoryRank(Shortlister):
    trainable = False
    returns_logits = False
    gains_from_bfloat16 = False
    runs_on_gpu = False
    floats_per_pair = 4  # lists are scored in portions of their own

    def __init__(self, config: HistoryRankConfig, data: DataShape) -> None:
        super().__init__(config, data)
        self.clock, self.network = HistoryFeatures(), Network(config, data)

    def find(self, past: TemporalGraph, src: Tensor, time: Tensor) -> Shortlists:
        return find_shortlists(past, src, time, self.config.shortlist_length, self.clock)

    @torch.no_grad()
    def shortlist(self, past: TemporalGraph, src: Tensor, time: Tensor) -> tuple[Tensor, Tensor]:
        shape = len(src), self.config.shortlist_length
        nodes, scores = torch.empty(shape, dtype=torch.long), torch.empty(shape)
        for rows in time.argsort(stable=True).split(QUERIES_AT_ONCE):
            inputs = Inputs.of(src[rows], self.find(past, src[rows], time[rows]))
            with full_precision(src):
                chances = self.network(past, inputs).softmax(1)[:, :-1]
            nodes[rows], scores[rows] = inputs.nodes, (chances + FLOOR) * (inputs.nodes > 0)
        return nodes, scores

    def forward(self, past: TemporalGraph, src: Tensor, candidates: Tensor, time: Tensor) -> Tensor:
        asked_src, asked_time, query_of = _distinct_queries(src, time)
        scores = recent_popularity(past, candidates, time).mul_(FLOOR)
        overwrite_listed(scores, candidates, query_of, *self.shortlist(past, asked_src, asked_time))
        return scores

    @torch.no_grad()
    def explain(self, past: TemporalGraph, src: int, dst: int, time: float) -> list[Reason]:
        """An effect is how far the log-odds would fall without the evidence, or with the list's median popularity."""
        source = torch.tensor([src])
        lists = self.find(past, source, torch.tensor([time], dtype=torch.float64))
        if dst not in lists.nodes[0].tolist():
            what, value, entries = popularity_fact(past, dst, time)
            unlisted = "destinations have more links to the source's past or are more popular, and all rank higher"
            return [Reason(what, value, 0.0, entries), Reason(unlisted, float(lists.nodes.count_nonzero()), 0.0, [])]

        place, whole_list = lists.nodes[0].tolist().index(dst), Inputs.of(source, lists)
        inputs = whole_list.keep(torch.tensor([[place]]))

        def effect(**changed: Tensor) -> float:
            with full_precision(source):
                return float((self.network(past, inputs) - self.network(past, inputs._replace(**changed)))[0, 0])

        usual, reasons = whole_list.columns[lists.nodes > 0].median(0).values, []
        for group, (what, value, entries) in facts(past, lists, src, time, place).items():
            columns = inputs.columns.clone()
            columns[..., GROUPS[group]] = usual[GROUPS[group]] if group == "popularity" else 0
            reasons.append(Reason(what, value, effect(columns=columns), entries))
        if past.edge_features.shape[1]:
            entries = [entry for entry in inputs.evidence.unique().flip(0).tolist() if entry]
            what = "related events, by their features"
            reasons.append(Reason(what, float(len(entries)), effect(evidence=0 * inputs.evidence), entries))
        if past.node_features.shape[1]:
            entries = inputs.seeds[inputs.seeds > 0].tolist()
            what = "latest partners of the source, by how their features suit the destination's"
            reasons.append(Reason(what, float(len(entries)), effect(seeds=0 * inputs.seeds), entries))
        return sorted(reasons, key=lambda reason: -reason.effect)

    def fit(self, train: TemporalGraph, seed: int) -> None:
        self.clock.fit(train)
        generator = torch.Generator().manual_seed(seed)
        with torch.enable_grad(), full_precision(self.clock.tick):
            _train(self.network, train, self._examples(train, generator), self.config.max_passes, generator)

    def _examples(self, train: TemporalGraph, generator: torch.Generator) -> Examples:
        """A sample of the latest queries, each with all of its answers."""
        events, most = train.events, self.config.max_train_queries
        src, time, query_of = _distinct_queries(events.src, events.asked_at(self.data.horizon))
        answers, counts = pair_key(query_of, events.dst).unique(return_counts=True)
        weights = counts.float()
        if self.data.horizon:  # a window's list is judged once, however busy its source
            weights = 1 / torch.bincount(answers >> 32)[answers >> 32]
        totals = torch.zeros(len(src)).index_add_(0, answers >> 32, weights)

        latest = torch.arange(len(src))[-4 * most :]
        sample = latest[torch.randperm(len(latest), generator=generator)[:most]].sort().values
        parts = []
        for queries in progress(sample.split(QUERIES_AT_ONCE), "shortlists"):
            inputs = Inputs.of(src[queries], self.find(train, src[queries], time[queries]))
            keys = pair_key(queries[:, None], inputs.nodes)
            found = torch.searchsorted(answers, keys).clamp(max=len(answers) - 1)
            listed = weights[found] * (answers[found] == keys)
            missed = (totals[queries] - listed.sum(1)).clamp(min=0)
            places, stands_for = _thin_out(listed > 0, generator)
            kept = torch.cat([listed.gather(1, places) * stands_for, missed[:, None]], 1)
            parts.append((*inputs.keep(places), stands_for, kept))
        *inputs, stands_for, kept = map(torch.cat, zip(*parts, strict=True))
        return Examples(Inputs(*inputs), stands_for, kept)


def _distinct_queries(src: Tensor, time: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The distinct sources and times, in time order, and which of them each row is."""
    times, moment = time.unique(return_inverse=True)
    keys, query_of = pair_key(moment, src).unique(return_inverse=True)
    return keys & 0xFFFFFFFF, times[keys >> 32], query_of


def _thin_out(is_answer: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """A priority sample of each list's places, which favours its answers and its head, and their inverse chances."""
    count, length = is_answer.shape
    if length <= _KEPT_FOR_TRAINING:
        return torch.arange(length).expand(count, -1), torch.ones(count, length)
    weight = 1 / torch.arange(8, 8 + length) + 2 * is_answer / is_answer.sum(1, keepdim=True).clamp(min=1)
    priority, places = (weight / (1 - torch.rand(count, length, generator=generator))).topk(_KEPT_FOR_TRAINING + 1)
    return places[:, :-1], (priority[:, -1:] / weight.gather(1, places[:, :-1])).clamp(min=1)


def _loss(network: Network, past: TemporalGraph, examples: Examples, rows: Tensor) -> Tensor:
    logits = network(past, Inputs(*(part.index_select(0, rows) for part in examples.inputs)))
    log_total = (logits + F.pad(examples.stands_for[rows].log(), (0, 1))).logsumexp(1, keepdim=True)
    return (examples.answers[rows] * (log_total - logits)).sum()


def _train(average: Network, past: TemporalGraph, examples: Examples, passes: int, generator: torch.Generator) -> None:
    """Train a copy, and keep a running average of its weights for as long as that improves on the latest queries."""
    inputs, count = examples.inputs, len(examples.answers)
    some = slice(None, None, 1 + count // 2000)
    average.scale_columns.fit({"all": inputs.columns[some]}, inputs.nodes[some] > 0)
    average.scale_context.fit({"all": inputs.context}, inputs.src > 0)
    network = copy.deepcopy(average)
    optimizer = torch.optim.AdamW(network.parameters(), _LEARNING_RATE, weight_decay=0.05, fused=True)

    def one_pass(rows: Tensor) -> None:
        for batch in rows[torch.randperm(len(rows), generator=generator)].split(min(_BATCH, 1 + count // 50)):
            optimizer.zero_grad()
            _loss(network, past, examples, batch).backward()
            optimizer.step()
            with torch.no_grad():
                torch._foreach_lerp_(list(average.parameters()), list(network.parameters()), _AVERAGING)

    early, late = torch.arange(count).tensor_split([count - int(_HELD_OUT_SHARE * count)])
    best = torch.inf
    for _ in progress(range(passes - 1), "passes"):
        one_pass(early)
        with torch.no_grad():
            loss = sum(float(_loss(average, past, examples, rows)) for rows in late.split(QUERIES_AT_ONCE))
        if loss > 0.999 * best:
            break
        best = loss
    one_pass(torch.arange(count))
