"""The paper's critical nodes (§3.2): central or stable members of a query's joint neighbourhood."""

import torch
from torch import Tensor

from utils.hashing import below, mix, time_bits
from utils.sampling.temporal_graph import TemporalGraph

RETENTIONS = (100, 80, 60, 40, 20, 0)


def critical_nodes(past: TemporalGraph, src: Tensor, dst: Tensor, time: Tensor, history: int) -> tuple[Tensor, Tensor]:
    """C [P, 2 × history], the distinct nodes in both ends' latest entries with 0 elsewhere, and which are critical.

    A node is critical if it has met two or more others in C; or if it has met another at least twice and each of
    the two has met one of the query's ends at least twice. Meetings count over all events before the query.
    """
    ends = torch.stack([src, dst], 1)
    members = past.neighbors(ends, time[:, None], history).node.flatten(1).sort(1).values
    repeated = members.diff(dim=1, prepend=members[:, :1] * 0) == 0
    members = members.masked_fill(repeated | (members[..., None] == ends[:, None]).any(-1), 0)

    query, a, b = ((members > 0)[:, :, None] & (members > 0)[:, None]).triu(1).nonzero().unbind(1)
    meetings = members.new_zeros(*members.shape, members.shape[1])
    meetings[query, a, b] = past.shared_history(members[query, a], members[query, b], time[query]).size
    meetings = meetings + meetings.transpose(1, 2)
    anchored = past.shared_history(members[..., None], ends[:, None], time[:, None, None]).size.amax(-1) >= 2
    central = (meetings > 0).sum(-1) >= 2
    return members, central | (anchored & ((meetings >= 2) & anchored[:, None]).any(-1))


def nodes_to_mask(
    members: Tensor, critical: Tensor, query: tuple[Tensor, Tensor, Tensor], retention: int, control: bool, seed: int
) -> Tensor:
    """The members that go when a percentage of the critical ones is kept; for the control, as many from all of C.

    A lower retention masks what a higher one does, and more. The choice is a hash of the query and the node.
    """
    src, dst, time = query
    total = critical.sum(1, keepdim=True)
    count = total - (total * retention + 50) // 100
    draw = below(mix(mix(src, dst, time_bits(time), seed, int(control))[:, None], members), 2**40)
    place = draw.masked_fill(members == 0 if control else ~critical, 2**40).argsort(1).argsort(1)
    return members * (place < count)
