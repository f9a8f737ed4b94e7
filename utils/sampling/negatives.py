"""One negative for each positive, drawn for a whole pass at once. No strategy lists all pairs of nodes."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from utils.data.events import BLOCK, Events, pair_key


class Negatives(NamedTuple):
    """Row k is asked at the time of positive k. Destination 0 marks a positive that has no possible negative."""

    src: Tensor
    dst: Tensor


def draw_negatives(strategy: str, positives: Events, known: Events, seed: int, observed_until: float) -> Negatives:
    """`known` holds the events that the sampler draws from; the inductive strategy skips pairs seen by a time."""
    if strategy == "random":
        return _random(positives, known, seed)
    if strategy == "filtered":
        allowed = AllowedDestinations(positives, known, known.dst.unique())
        uniform = torch.from_numpy(np.random.default_rng(seed).random(len(positives)))
        return Negatives(positives.src, allowed.at(slice(None), (uniform * allowed.count).long()[:, None])[:, 0])
    return _seen_before(positives, known, seed, observed_until if strategy == "inductive" else -np.inf)


def random_choices(nodes: Tensor, *shape: int, generator: torch.Generator | None = None) -> Tensor:
    return nodes[torch.randint(len(nodes), shape, generator=generator).to(nodes.device)]


def training_pairs(events: Events, historical_share: float) -> tuple[Tensor, Tensor]:
    """An epoch's sources, and destinations [events, 2]: the real one, then a negative's. Uses torch's random stream.

    A historical negative has its own source, so with a share of those the sources are [events, 2] as well.
    """
    wrong = random_choices(events.dst.unique(), len(events))
    if not historical_share:
        return events.src, torch.stack([events.dst, wrong], 1)
    old = _seen_before(events, events, int(torch.randint(2**31, ())), -np.inf)
    use_old = (torch.rand(len(events)) < historical_share) & (old.dst > 0)
    sources = torch.stack([events.src, torch.where(use_old, old.src, events.src)], 1)
    return sources, torch.stack([events.dst, torch.where(use_old, old.dst, wrong)], 1)


def _random(positives: Events, known: Events, seed: int) -> Negatives:
    sources, destinations = (torch.bincount(end).nonzero()[:, 0] for end in (known.src, known.dst))
    stream, drawn = np.random.RandomState(seed), []
    for start in range(0, len(positives), BLOCK):
        size = min(BLOCK, len(positives) - start)
        stream.randint(0, len(sources), size)  # DyGLib draws sources and drops them; its stream has to advance alike
        drawn.append(stream.randint(0, len(destinations), size))
    return Negatives(positives.src, destinations[torch.from_numpy(np.concatenate(drawn)).long()])


def _seen_before(positives: Events, known: Events, seed: int, observed_until: float) -> Negatives:
    # Numbered in order of first appearance, the pairs seen within any two times are a range of numbers.
    keys, first, inverse = np.unique(pair_key(known.src, known.dst).numpy(), return_index=True, return_inverse=True)
    order, time = first.argsort(), known.time.numpy()
    keys, first_time, number = keys[order], time[first[order]], order.argsort()[inverse]
    low = int(np.searchsorted(first_time, observed_until, side="right"))
    sources, destinations = known.src.unique().numpy(), known.dst.unique().numpy()

    generator, drawn, last_range = np.random.default_rng(seed), [], None
    for start in range(0, len(positives), BLOCK):
        batch = positives[start : start + BLOCK]
        time_range = float(batch.time[0]), float(batch.time[-1])
        if time_range != last_range:  # on snapshot data, thousands of batches share one range
            high = max(low, int(np.searchsorted(first_time, time_range[0], side="right")))
            current = number[np.searchsorted(time, time_range[0]) : np.searchsorted(time, time_range[1], side="right")]
            excluded, last_range = np.unique(current[(current >= low) & (current < high)]) - low, time_range
        size = min(len(batch), high - low - len(excluded))
        if size < len(batch):
            drawn.append(_random_pairs(generator, len(batch) - size, sources, destinations, batch))
        drawn.append(keys[low + _choose_outside(generator, high - low, excluded, size)])
    pairs = torch.from_numpy(np.concatenate(drawn))
    return Negatives(pairs >> 32, pairs & (2**32 - 1))


def _random_pairs(
    generator: np.random.Generator, size: int, sources: np.ndarray, destinations: np.ndarray, batch: Events
) -> np.ndarray:
    width = len(destinations)
    taken = np.unique(sources.searchsorted(batch.src.numpy()) * width + destinations.searchsorted(batch.dst.numpy()))
    if len(taken) == len(sources) * width:
        return np.zeros(size, dtype=np.int64)
    cells = _choose_outside(generator, len(sources) * width, taken, size)
    return np.asarray((sources[cells // width] << 32) | destinations[cells % width])


def _choose_outside(generator: np.random.Generator, limit: int, excluded: np.ndarray, size: int) -> np.ndarray:
    """Numbers below the limit that are not among the sorted `excluded`; distinct if there are enough."""
    free = limit - len(excluded)
    ranks = generator.choice(free, size, replace=size > free)
    return ranks + np.searchsorted(excluded - np.arange(len(excluded)), ranks, side="right")


class AllowedDestinations:
    """For each query, the destinations with which its source has no real event at its time, numbered from 0."""

    def __init__(self, queries: Events, known: Events, destinations: Tensor) -> None:
        self._destinations = destinations
        known = known[(known.time >= queries.time[0]) & (known.time <= queries.time[-1])]
        moments = known.time.unique()
        groups, group = pair_key(known.src, torch.searchsorted(moments, known.time)).unique(return_inverse=True)
        real = pair_key(group, torch.searchsorted(destinations, known.dst)).unique()
        sizes = torch.bincount(real >> 32, minlength=len(groups))
        starts = sizes.cumsum(0) - sizes
        # Less its rank in its group, a real destination's number is how many allowed ones come before it.
        self._gaps = real - (torch.arange(len(real)) - starts[real >> 32])
        self._group = torch.searchsorted(groups, pair_key(queries.src, torch.searchsorted(moments, queries.time)))
        self._start = starts[self._group]
        self.count = len(destinations) - sizes[self._group]

    def at(self, rows: slice | Tensor, numbers: Tensor) -> Tensor:
        """The allowed destinations of given numbers [rows, N]; 0 past a query's last."""
        place = torch.searchsorted(self._gaps, pair_key(self._group[rows, None], numbers), right=True)
        place = (numbers + place - self._start[rows, None]).clamp(max=len(self._destinations) - 1)
        return torch.where(numbers < self.count[rows, None], self._destinations[place], 0)
