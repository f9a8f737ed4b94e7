"""Distinct neighbours as of a time."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from utils.data.events import pair_key
from utils.sampling.candidate_counts import entries_at
from utils.sampling.temporal_graph import TemporalGraph

_ENTRIES_AT_ONCE = 2**18


def first_meetings(past: TemporalGraph) -> TemporalGraph:
    """The first event of every unordered pair, without self-loops: a node's history there lists its neighbours."""
    return past.derived("contacts", _first_contacts)


def _first_contacts(past: TemporalGraph) -> TemporalGraph:
    events = past.events
    keys, order = pair_key(events.src.minimum(events.dst), events.src.maximum(events.dst)).sort(stable=True)
    first = order[keys.diff(prepend=keys.new_zeros(1)) != 0].sort().values
    return TemporalGraph.without_features(events[first[events.src[first] != events.dst[first]]])


def common_neighbors(
    past: TemporalGraph, src: Tensor, dst: Tensor, time: Tensor, weigh: Callable[[Tensor], Tensor] | None = None
) -> Tensor:
    """How many nodes have met both ends before the time or, with `weigh`, the sum of weigh(degree) over them.

    Hubs have long lists and are asked about often. So each distinct pair's lists are intersected once, and a query
    counts the nodes that had become common by its own time.
    """
    contacts = first_meetings(past)
    cutoff, total = contacts.cutoff(time), torch.zeros_like(time)
    pairs, pair = pair_key(src.minimum(dst), src.maximum(dst)).unique(return_inverse=True)
    latest = torch.zeros_like(pairs).scatter_reduce_(0, pair, cutoff, "amax")
    for keys, nodes in _intersections(contacts, pairs >> 32, pairs & 0xFFFFFFFF, latest):
        start = torch.searchsorted(keys, pair << 32)
        count = torch.searchsorted(keys, pair_key(pair, cutoff)) - start
        if weigh is None:
            total += count
            continue
        for query, rank in _portions(count):
            degree = contacts.find("node", nodes[start[query] + rank], cutoff[query]).size
            # Multiples of a power of two add exactly, so equal sums tie whatever their order.
            total.index_add_(0, query, (weigh(degree.double()) * 2**36).round() / 2**36)
    return total


def _intersections(contacts: TemporalGraph, a: Tensor, b: Tensor, cutoff: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """In portions: sorted keys (pair, the entry that made a node common to its ends), and those nodes."""
    # Walk the shorter list, and look each node up against the other end.
    swap = contacts.find("node", b, cutoff).size < contacts.find("node", a, cutoff).size
    walked, other = contacts.find("node", torch.where(swap, b, a), cutoff), torch.where(swap, a, b)
    for pair, rank in _portions(walked.size):
        entries = entries_at(walked, pair, rank)
        nodes = contacts.other_end(entries)
        met = contacts.find("partner", pair_key(other[pair], nodes), cutoff[pair]).latest(1)[:, 0]
        keys, order = pair_key(pair, entries.maximum(met))[met > 0].sort()
        yield keys, nodes[met > 0][order]


def _portions(sizes: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Every (group, rank in it) of groups of these sizes, in portions that bound the memory."""
    ends, total = sizes.cumsum(0), int(sizes.sum())
    for first in range(0, total, _ENTRIES_AT_ONCE):
        places = torch.arange(first, min(first + _ENTRIES_AT_ONCE, total), device=sizes.device)
        group = torch.searchsorted(ends, places, right=True)
        yield group, places - (ends - sizes)[group]
