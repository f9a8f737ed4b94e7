"""A source's likely destinations and the evidence for each, read from the graph's own index of nodes."""

import threading
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from models.layers import shortlist_walk as walk
from models.layers.history_features import HistoryFeatures
from utils.sampling.event_index import SortedRun
from utils.sampling.temporal_graph import TemporalGraph

LONGEST = 2048
QUERIES_AT_ONCE = 256
_LEAST_FOR_A_THREAD = 16
_NO_ENTRIES = SortedRun(*torch.empty(2, 0, dtype=torch.long))
_of_this_thread = threading.local()


class Shortlists(NamedTuple):
    """`shortlist_walk.Found` as tensors."""

    nodes: Tensor
    columns: Tensor
    evidence: Tensor
    led_by: Tensor
    source_columns: Tensor
    seeds: Tensor


def find_shortlists(past: TemporalGraph, src: Tensor, time: Tensor, length: int, clock: HistoryFeatures) -> Shortlists:
    """A walk for each query. The clock's tick and windows affect the columns, but not which nodes are listed."""
    graph, count = _graph(past), len(src)
    queries = [_array(part) for part in (src, time, past.cutoff(time), past.cutoff(time[:, None] - clock.windows))]
    found = walk.Found(
        np.zeros((count, length), np.int64),
        np.zeros((count, length, walk.COLUMNS), np.float32),
        np.zeros((count, length, walk.EVIDENCE), np.int64),
        np.zeros((count, length, 3), np.int32),
        np.zeros((count, walk.SOURCE_COLUMNS), np.float32),
        np.zeros((count, walk.SEEDS), np.int64),
    )

    def walk_some(rows: slice) -> None:
        some = walk.Queries(*(part[rows] for part in queries))
        walk.walk(graph, _scratch(length), some, float(clock.tick), walk.Found(*(part[rows] for part in found)))

    threads = max(1, min(torch.get_num_threads(), count // _LEAST_FOR_A_THREAD))
    first, *others = (slice(count * k // threads, count * (k + 1) // threads) for k in range(threads))
    with ThreadPoolExecutor(threads) as pool:
        done = pool.map(walk_some, others)
        walk_some(first)
        list(done)
    return Shortlists(*map(torch.from_numpy, found))


def likely_destinations(past: TemporalGraph, src: Tensor, time: Tensor, count: int) -> Tensor:
    """Distinct destinations [B, count], the most promising first and padded with 0. It needs no fitting."""
    clock, length = HistoryFeatures().to(past.device), min(count, LONGEST)
    nodes = src.new_zeros(len(src), count)
    for rows in time.argsort().split(QUERIES_AT_ONCE):
        nodes[rows, :length] = find_shortlists(past, src[rows], time[rows], length, clock).nodes.to(src.device)
    return nodes


def recent_popularity(past: TemporalGraph, nodes: Tensor, time: Tensor) -> Tensor:
    """For nodes [B, C], about their share of the latest events' ends: from 0 to below 1."""
    popularity, cutoff = torch.empty(nodes.shape), past.cutoff(time)
    walk.measure_popularity(_graph(past), _array(nodes), _array(cutoff), _array(cutoff.argsort()), popularity.numpy())
    return popularity


def overwrite_listed(scores: Tensor, nodes: Tensor, list_of: Tensor, listed: Tensor, listed_scores: Tensor) -> None:
    """Give nodes [B, C] the scores that they have on their row's list. `list_of` [B] picks it among [L, S]."""
    arrays = map(_array, (listed, listed_scores, list_of, nodes))
    walk.copy_listed(_scratch(0), *arrays, scores.numpy())


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().cpu().contiguous().numpy()


def _graph(past: TemporalGraph) -> walk.Graph:
    runs = [*past.index("node").runs, _NO_ENTRIES][:2]
    first, second = (walk.Run(_array(run.groups), _array(run.starts), _array(run.keys)) for run in runs)
    ends, times, _ = past.tables
    return walk.Graph(first, second, _array(ends), _array(times))


def _scratch(length: int) -> walk.Scratch:
    """Kernels leave the hash table empty, so a thread can use its arrays again."""
    if not hasattr(_of_this_thread, "arrays"):
        _of_this_thread.arrays = (
            np.zeros(2**walk.HASH_BITS + 1, np.int32),
            np.zeros((walk.MOST_NODES, walk.NOTES), np.int64),
            np.zeros((walk.OWN_ENTRIES + 1, walk.PAIR_END), np.float32),
            np.zeros((walk.MOST_NODES, walk.WALK_END - walk.PAIR_END), np.float32),
            np.zeros(walk.MOST_NODES, np.float32),
            np.zeros(LONGEST, np.int64),
        )
    return walk.Scratch(*_of_this_thread.arrays, np.zeros(length, np.int64), np.zeros(length, np.float32))
