"""A source's likely destinations and the evidence for each, read from the graph's own index of nodes."""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from models.layers import shortlist_walk as walk
from utils.data.events import pair_key
from utils.sampling.event_index import SortedRun
from utils.sampling.temporal_graph import TemporalGraph

QUERIES_AT_ONCE = 128
_LEAST_FOR_A_THREAD = 16
_NO_ENTRIES = SortedRun(*torch.empty(2, 0, dtype=torch.long))


class Shortlists(NamedTuple):
    """`shortlist_walk.Found` as tensors."""

    nodes: Tensor
    columns: Tensor
    evidence: Tensor
    led_by: Tensor
    source_columns: Tensor
    seeds: Tensor


def find_shortlists(past: TemporalGraph, src: Tensor, time: Tensor, length: int, tick: float) -> Shortlists:
    """A walk for each query. Ages are counted in ticks, which affects the columns, but not which nodes are listed."""
    graph, count = _graph(past), len(src)
    sources, times, cutoffs = _array(src), _array(time), _array(past.cutoff(time))
    found = walk.Found(
        np.zeros((count, length), np.int64),
        np.zeros((count, length, walk.COLUMNS), np.float32),
        np.zeros((count, length, walk.EVIDENCE), np.int32),
        np.zeros((count, length, 3), np.int32),
        np.zeros((count, walk.SOURCE_COLUMNS), np.float32),
        np.zeros((count, walk.SEEDS), np.int64),
    )

    def walk_some(rows: slice) -> None:
        results = walk.Found(*(part[rows] for part in found))
        walk.walk(graph, _scratch(length), sources[rows], times[rows], cutoffs[rows], tick, results)

    threads = max(1, min(torch.get_num_threads(), count // _LEAST_FOR_A_THREAD))
    first, *others = (slice(count * k // threads, count * (k + 1) // threads) for k in range(threads))
    with ThreadPoolExecutor(threads) as pool:
        done = pool.map(walk_some, others)
        walk_some(first)
        list(done)
    return Shortlists(*map(torch.from_numpy, found))


def likely_destinations(past: TemporalGraph, src: Tensor, time: Tensor, count: int) -> Tensor:
    """Distinct destinations [B, count], the most promising first and padded with 0. It needs no fitting."""
    length = min(count, walk.LONGEST)
    nodes = src.new_zeros(len(src), count)
    for rows in time.argsort().split(QUERIES_AT_ONCE):
        nodes[rows, :length] = find_shortlists(past, src[rows], time[rows], length, 1.0).nodes.to(src.device)
    return nodes


def distinct_queries(src: Tensor, time: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The distinct sources and times, in time order, and which of them each row is."""
    times, moment = time.unique(return_inverse=True)
    keys, query_of = pair_key(moment, src).unique(return_inverse=True)
    return keys & 0xFFFFFFFF, times[keys >> 32], query_of


def recent_popularity(past: TemporalGraph, nodes: Tensor, time: Tensor) -> Tensor:
    """For nodes [B, C], about their share of the latest events' ends: from 0 to below 1."""
    popularity, cutoff = torch.empty(nodes.shape), past.cutoff(time)
    walk.measure_popularity(_graph(past), _array(nodes), _array(cutoff), _array(cutoff.argsort()), popularity.numpy())
    return popularity


def overwrite_listed(scores: Tensor, nodes: Tensor, list_of: Tensor, listed: Tensor, listed_scores: Tensor) -> None:
    """Give nodes [B, C] the scores that they have on their row's list. `list_of` [B] picks it among [L, S]."""
    walk.copy_listed(_scratch(0), _array(listed), _array(listed_scores), _array(list_of), _array(nodes), scores.numpy())


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().cpu().contiguous().numpy()


def _graph(past: TemporalGraph) -> walk.Graph:
    runs = [*past.index("node").runs, _NO_ENTRIES][:2]
    first, second = (walk.Run(_array(run.groups), _array(run.starts), _array(run.keys)) for run in runs)
    ends, times, _ = past.tables
    return walk.Graph(first, second, _array(ends), _array(times))


def _scratch(length: int) -> walk.Scratch:
    worth = np.empty(walk.MOST_NODES, np.float32)
    scratch = walk.Scratch(
        slot_at=np.zeros(2**walk.HASH_BITS + 1, np.int16),
        notes=np.empty((walk.MOST_NODES, walk.NOTES), np.int32),
        pair=np.empty((walk.OWN_ENTRIES + 1, walk.PAIR_END), np.float32),
        sums=np.empty((walk.MOST_NODES, walk.WALK_END), np.float32),
        worth=worth,
        worth_bits=worth.view(np.int32),
        grades=np.empty(walk.GRADES, np.int32),
        chosen=np.empty(walk.MOST_NODES, np.int32),
        entries=np.empty(walk.OWN_ENTRIES, np.int64),
        others=np.empty(walk.OWN_ENTRIES, np.int64),
        bridges=np.empty((walk.FIRST_SEED_ENTRIES, 4), np.int64),
        seen=np.zeros(2**walk.HASH_BITS + 1, np.int32),
        popular=np.empty(length, np.int64),
        popularity=np.empty(length, np.float32),
    )
    scratch.notes[0] = scratch.sums[0] = 0  # what a node without a slot reads
    return scratch
