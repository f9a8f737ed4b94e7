"""Counts for a grid of queries: sources [B], their candidates [B, C] and times [B].

A wide row is answered by listing what its source or its time has to say once, and reading the candidates off that
list. A narrow row is answered by a search for each candidate. Both give the same numbers.
"""

import torch
from torch import Tensor

from utils.data.events import pair_key
from utils.sampling.event_index import Span
from utils.sampling.temporal_graph import TemporalGraph

CO_VISIT_DEPTH, CO_VISIT_REACH = 20, 5
# What a search for one candidate costs, in listed entries and in cells of a table by node.
_ENTRIES_PER_SEARCH, _CELLS_PER_SEARCH = 4, 16
_CO_VISITS_AT_ONCE = 2**18


def recent_entries(past: TemporalGraph, candidates: Tensor, time: Tensor, window: int) -> Tensor:
    """Each candidate's entries among the last `window` events before the time."""
    ends, row_list = past.cutoff(time).unique(return_inverse=True)
    if 2 * window * len(ends) > _ENTRIES_PER_SEARCH * candidates.numel():
        end = ends[row_list, None]
        start = (end - 2 * window).clamp(min=0)
        return past.find("node", candidates, end).size - past.find("node", candidates, start).size
    entries = (ends[:, None] + torch.arange(-2 * window, 0, device=ends.device)).clamp(min=0)
    lists = torch.arange(len(ends), device=ends.device)[:, None]
    return _read_off(lists, past.other_end(entries), (entries > 1).long(), "sum", row_list, candidates)


def events_since_meeting(past: TemporalGraph, src: Tensor, candidates: Tensor, time: Tensor) -> Tensor:
    """How many events there have been from the time that the two last met, in either direction; 0 if they never did."""
    history, now = past.history(src, time), past.count_before(time)[:, None]
    if history.size.sum() > _ENTRIES_PER_SEARCH * candidates.numel():
        last = past.shared_history(src[:, None], candidates, time[:, None]).latest(1)[..., 0]
    else:
        row = torch.repeat_interleave(history.size)
        rank = torch.arange(len(row), device=src.device) - (history.size.cumsum(0) - history.size)[row]
        entries = entries_at(history, row, rank)
        rows = torch.arange(len(src), device=src.device)
        last = _read_off(row, past.other_end(entries), entries, "amax", rows, candidates)
    row, column = last.nonzero(as_tuple=True)
    last[row, column] = now[row, 0] - past.count_before(past.time_of(last[row, column]))
    return last


def co_visits(past: TemporalGraph, src: Tensor, candidates: Tensor, time: Tensor) -> Tensor:
    """How often other sources went to the candidate just before or after one of this source's latest destinations.

    It follows the source's last `depth` events, and the last `depth` events into each of their destinations. A visit
    counts `depth` times through the source's newest event, and once less for each step back.
    """
    depth = CO_VISIT_DEPTH
    queries, row_list = pair_key(src, past.cutoff(time)).unique(return_inverse=True)
    counts = torch.empty_like(candidates)
    at_once = max(_CO_VISITS_AT_ONCE // (2 * CO_VISIT_REACH * depth**2), 1)
    for first in range(0, len(queries), at_once):
        part = queries[first : first + at_once]
        nodes = _co_visited(past, part >> 32, part & 0xFFFFFFFF, depth)
        weights = torch.arange(1, depth + 1, device=src.device)[:, None, None] * (nodes > 0)
        lists = torch.arange(len(part), device=src.device)[:, None, None, None]
        rows = (row_list // at_once == first // at_once).nonzero()[:, 0]
        counts[rows] = _read_off(lists, nodes, weights, "sum", row_list[rows] - first, candidates[rows])
    return counts


def _co_visited(past: TemporalGraph, src: Tensor, cutoff: Tensor, depth: int) -> Tensor:
    """Destinations [B, the source's event, the other source's event, the events around that one]."""
    visited = past.other_end(past.find("role", 2 * src, cutoff).latest(depth))
    visits = past.find("role", 2 * visited + 1, cutoff[:, None]).latest(depth)
    others = past.other_end(visits)
    others = others * (others != src[:, None, None])
    place = past.find("role", 2 * others, visits & ~1).size  # of the visit, among the other source's events
    steps = torch.arange(1, CO_VISIT_REACH + 1, device=src.device)
    around = place[..., None] + torch.cat([-steps, steps])
    return past.other_end(past.find("role", 2 * others, cutoff[:, None, None]).at(around))


def entries_at(span: Span, group: Tensor, rank: Tensor) -> Tensor:
    """For each of [N], the entry of that rank in that group of the span."""
    parts = [(run, start[group], count[group]) for run, start, count in span.parts]
    return Span(span.size[group], parts).at(rank[:, None])[:, 0]


def _read_off(
    lists: Tensor, nodes: Tensor, values: Tensor, reduce: str, row_list: Tensor, candidates: Tensor
) -> Tensor:
    """The sum or maximum of the values that each row's list has for each of its candidates; 0 where it has none."""
    if not nodes.numel():
        return torch.zeros_like(candidates)
    width = int(candidates.max()) + 2  # the last column takes the nodes that no candidate is
    keys = (lists * width + nodes.clamp(max=width - 1)).flatten()
    asked = candidates + row_list[:, None] * width
    cells = (int(row_list.max()) + 1) * width
    if cells <= _CELLS_PER_SEARCH * max(candidates.numel(), len(keys)):
        return values.new_zeros(cells).scatter_reduce_(0, keys, values.flatten(), reduce).take(asked)
    keys, places = keys.unique(return_inverse=True)
    table = values.new_zeros(len(keys)).scatter_reduce_(0, places, values.flatten(), reduce)
    found = torch.searchsorted(keys, asked).clamp(max=len(keys) - 1)
    return table[found] * (keys[found] == asked)
