"""Training examples for a shortlist's network, and the loop that fits it to them."""

import copy
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from models.layers.shortlist import QUERIES_AT_ONCE, distinct_queries
from models.layers.shortlist_network import Inputs, ShortlistNetwork
from utils.data.events import Events, pair_key
from utils.progress import progress
from utils.sampling.temporal_graph import TemporalGraph

_KEPT_CANDIDATES = 48
_PHASES = 0.236, 0.382, 0.618, 0.854  # of further grids of windows; no two are a simple fraction apart
_OLDEST_WEIGHT = 0.2  # of a training query, where the latest has 1
_BATCH, _LEAST_STEPS, _LEARNING_RATE, _WEIGHT_DECAY, _AVERAGED_STEPS = 128, 50, 4e-3, 0.05, 50
_HELD_OUT_SHARE, _LEAST_GAIN = 0.1, 0.001


class Examples(NamedTuple):
    """Training queries in time order, each with a sample of K of its candidates."""

    inputs: Inputs
    stands_for: Tensor  # [B, K], how many of the list's candidates
    answers: Tensor  # [B, K + 1], their weight in the loss; the last is for those off the list


def make_examples(
    events: Events, horizon: float, most: int, read: Callable[[Tensor, Tensor], Inputs], generator: torch.Generator
) -> Examples:
    """A sample of the latest queries, each with all of its answers. `read(src, time)` walks from the sources."""
    grids = _asking_times(events, horizon)
    src, time, query_of = distinct_queries(events.src.repeat(len(grids)), torch.cat(grids))
    answers, counts = pair_key(query_of, events.dst.repeat(len(grids))).unique(return_counts=True)
    weights = counts.clamp(max=1).float() if horizon else counts.float()  # a window's destination counts once
    totals = torch.zeros(len(src)).index_add_(0, answers >> 32, weights)

    latest = torch.arange(len(src))[-4 * most :]
    sample = latest[torch.randperm(len(latest), generator=generator)[:most]].sort().values
    portions = []
    for queries in progress(sample.split(QUERIES_AT_ONCE), "shortlists"):
        inputs = read(src[queries], time[queries])
        keys = pair_key(queries[:, None], inputs.nodes)
        found = torch.searchsorted(answers, keys).clamp(max=len(answers) - 1)
        listed = weights[found] * (answers[found] == keys)
        missed = (totals[queries] - listed.sum(1)).clamp(min=0)
        places, stands_for = thin_out(listed > 0, generator)
        kept = torch.cat([listed.gather(1, places) * stands_for, missed[:, None]], 1)
        portions.append((*inputs.keep(places), stands_for, kept))
    *fields, stands_for, kept = map(torch.cat, zip(*portions, strict=True))
    recency = _OLDEST_WEIGHT ** torch.linspace(1, 0, len(sample))
    # A query weighs the root of its number of answers, or a few large baskets would decide every step.
    return Examples(Inputs(*fields), stands_for, kept * (recency / totals[sample].sqrt())[:, None])


def _asking_times(events: Events, horizon: float) -> list[Tensor]:
    """With a horizon, on several grids of windows: one alone would teach the hour and weekday that it starts at."""
    grids = [events.asked_at(horizon)]
    for phase in _PHASES if horizon else ():
        opening = replace(events[:1], time=events.time[:1] - phase * horizon)
        grids.append(Events.join(opening, events).asked_at(horizon)[1:])
    return grids


def thin_out(is_answer: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """A priority sample of each list's places, which favours its answers and its head, and their inverse chances."""
    count, length = is_answer.shape
    if length <= _KEPT_CANDIDATES:
        return torch.arange(length).expand(count, -1), torch.ones(count, length)
    weight = 1 / torch.arange(8, 8 + length) + 2 * is_answer / is_answer.sum(1, keepdim=True).clamp(min=1)
    priority, places = (weight / (1 - torch.rand(count, length, generator=generator))).topk(_KEPT_CANDIDATES + 1)
    places, threshold = places[:, :-1], priority[:, -1:]
    return places, (threshold / weight.gather(1, places)).clamp(min=1)


def _softmax_loss(network: ShortlistNetwork, past: TemporalGraph, examples: Examples, rows: Tensor) -> Tensor:
    logits = network(past, Inputs(*(field.index_select(0, rows) for field in examples.inputs)))
    log_total = (logits + F.pad(examples.stands_for[rows].log(), (0, 1))).logsumexp(1, keepdim=True)
    return (examples.answers[rows] * (log_total - logits)).sum()


def train_network(
    network: ShortlistNetwork, past: TemporalGraph, examples: Examples, most_passes: int, generator: torch.Generator
) -> None:
    """Pass over the earlier queries until that stops helping on the latest, then once over all.

    A copy takes the steps, and `network` keeps a running average of its weights.
    """
    network.fit_scales(past, examples.inputs)
    learner, count = copy.deepcopy(network), len(examples.answers)
    optimizer = torch.optim.AdamW(learner.parameters(), _LEARNING_RATE, weight_decay=_WEIGHT_DECAY, fused=True)
    weights = list(zip(network.parameters(), learner.parameters(), strict=True))

    def one_pass(rows: Tensor) -> None:
        for batch in rows[torch.randperm(len(rows), generator=generator)].split(min(_BATCH, 1 + count // _LEAST_STEPS)):
            optimizer.zero_grad()
            _softmax_loss(learner, past, examples, batch).backward()
            optimizer.step()
            for average, latest in weights:
                average.data.lerp_(latest.data, 1 / _AVERAGED_STEPS)

    early, late = torch.arange(count).tensor_split([count - int(_HELD_OUT_SHARE * count)])
    best = torch.inf
    for _ in progress(range(most_passes - 1), "passes"):
        one_pass(early)
        with torch.no_grad():
            loss = sum(float(_softmax_loss(network, past, examples, rows)) for rows in late.split(_BATCH))
        if loss > (1 - _LEAST_GAIN) * best:
            break
        best = loss
    one_pass(torch.arange(count))
