"""Distinct neighbours as of a time."""

import torch
from torch import Tensor

from utils.data.events import pair_key
from utils.sampling.temporal_graph import TemporalGraph


def first_meetings(past: TemporalGraph) -> TemporalGraph:
    """The first event of every unordered pair, without self-loops: a node's history there lists its neighbours."""
    return past.derived("contacts", _first_contacts)


def _first_contacts(past: TemporalGraph) -> TemporalGraph:
    events = past.events
    keys, order = pair_key(events.src.minimum(events.dst), events.src.maximum(events.dst)).sort(stable=True)
    first = order[keys.diff(prepend=keys.new_zeros(1)) != 0].sort().values
    return TemporalGraph.without_features(events[first[events.src[first] != events.dst[first]]])


def common_neighbors(past: TemporalGraph, src: Tensor, dst: Tensor, time: Tensor) -> tuple[Tensor, Tensor]:
    """Every (query, node) where the node has met both ends of the query before its time, ordered by query."""
    contacts = first_meetings(past)
    cutoff, run = contacts.cutoff(time), contacts.merged_histories()
    (src_start, src_degree), (dst_start, dst_degree) = run.find(src, cutoff), run.find(dst, cutoff)
    # Walk the shorter list, and look each node up against the other end.
    swap = dst_degree < src_degree
    degree, other = torch.where(swap, dst_degree, src_degree), torch.where(swap, src, dst)
    query = torch.repeat_interleave(degree)
    offset = torch.where(swap, dst_start, src_start) - (degree.cumsum(0) - degree)
    nodes = contacts.other_end(run.entries(torch.arange(len(query), device=src.device) + offset[query]))
    met = contacts.find("partner", pair_key(other[query], nodes), cutoff[query]).size > 0
    return query[met], nodes[met]
