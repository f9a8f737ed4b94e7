"""Multi-hop samples, and the sequences that models make of a history."""

import torch
from torch import Tensor

from utils.sampling.temporal_graph import Neighbors, Strategy, TemporalGraph


def sample_tree(
    past: TemporalGraph, roots: Tensor, time: Tensor, count: int, depth: int, strategy: Strategy, scale: float = 1e-6
) -> list[Neighbors]:
    """Levels 0 to `depth` of each root's tree, [N, count ** level] each. A child's history ends at its own time."""
    levels = [Neighbors.root(roots, time)]
    for hop in range(depth):
        parent = levels[-1]
        children = past.neighbors(parent.node, parent.time, count, strategy, hop=hop, time_scaling_factor=scale)
        levels.append(children.map(lambda field: field.flatten(1)))
    return levels


def next_hop(past: TemporalGraph, frontier: Tensor, seen: Tensor, time: Tensor, count: int) -> Neighbors:
    """The `count` distinct nodes that the frontier [N, K] met last, other than those seen [N, L], oldest first.

    Only each frontier node's last `count` entries before the time are looked at.
    """
    pool = past.history(frontier, time[:, None]).latest(count).flatten(1)
    nodes = past.other_end(pool)
    pool = pool.masked_fill(occurrences(nodes, seen) > 0, 0)
    picked = []
    for _ in range(count):
        picked.append(pool.amax(1, keepdim=True))
        pool = pool.masked_fill(nodes == past.other_end(picked[-1]), 0)
    return past.read(torch.cat(picked[::-1], 1))


def rooted_history(past: TemporalGraph, roots: Tensor, time: Tensor, length: int) -> Neighbors:
    """The root, then its last `length - 1` entries, oldest first and padded on the right."""
    history = past.history(roots, time)
    first = (history.size - (length - 1)).clamp(min=0)
    entries = history.at(first[:, None] + torch.arange(length - 1, device=roots.device))
    return Neighbors.join([Neighbors.root(roots, time), past.read(entries)])


def occurrences(ids: Tensor, among: Tensor) -> Tensor:
    """How often each of ids [..., A] occurs in the same row of `among` [..., B]."""
    among, ids = among.sort(-1).values.contiguous(), ids.contiguous()
    return torch.searchsorted(among, ids, right=True) - torch.searchsorted(among, ids)
