"""Entries grouped by a key and sorted by age, searched in batches without a loop."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

_LOW_BITS = (1 << 32) - 1
_LAST = torch.iinfo(torch.int64).max


class SortedRun:
    """Entries sorted by (group, entry). Entries are numbers below 2³² that grow with time."""

    def __init__(self, groups: Tensor, entries: Tensor) -> None:
        groups, order = groups.sort(stable=True)
        groups, ranks, counts = groups.unique_consecutive(return_inverse=True, return_counts=True)
        # Sentinels keep every search result a valid index, also in an empty run.
        last = groups.new_full((1,), _LAST)
        self.groups = torch.cat([groups, last])
        self.starts = torch.cat([counts.new_zeros(1), counts.cumsum(0)])
        self.keys = torch.cat([ranks.bitwise_left_shift_(32).bitwise_or_(entries[order]), last - _LOW_BITS])

    def find(self, groups: Tensor, cutoff: Tensor) -> tuple[Tensor, Tensor]:
        """Where each group starts, and how many of its entries are below the cutoff."""
        rank = torch.searchsorted(self.groups, groups.contiguous())
        start = self.starts[rank]
        end = torch.searchsorted(self.keys, ((rank << 32) | cutoff).contiguous())
        return start, torch.where(self.groups[rank] == groups, end - start, 0)

    def entries(self, places: Tensor) -> Tensor:
        return self.keys[places.clamp(0, self.keys.shape[0] - 1)] & _LOW_BITS


class Span(NamedTuple):
    """The entries of some groups below some cutoffs, oldest first."""

    size: Tensor
    parts: list[tuple[SortedRun, Tensor, Tensor]]  # per run: start and count

    def at(self, ranks: Tensor) -> Tensor:
        """The entries of given ranks [..., K] in each group; 0 where a rank is out of range."""
        found = torch.zeros((), dtype=torch.long, device=ranks.device)
        for run, start, count in self.parts:
            inside = (ranks >= 0) & (ranks < count[..., None])
            found = torch.where(inside, run.entries(start[..., None] + ranks), found)
            ranks = ranks - count[..., None]
        return found

    def rows(self, chosen: Tensor) -> "Span":
        return Span(self.size[chosen], [(run, start[chosen], count[chosen]) for run, start, count in self.parts])

    def latest(self, count: int) -> Tensor:
        """The last `count` entries of each group, padded on the left."""
        return self.at(self.size[..., None] + torch.arange(-count, 0, device=self.size.device))


Reader = Callable[[int, int], tuple[Tensor, Tensor]]  # from a range of events to their groups and entries


class EventIndex(NamedTuple):
    """A sorted bulk plus a small recent run, so that new entries cost little until they are merged in."""

    runs: list[SortedRun]
    bulk_size: int
    size: int

    @staticmethod
    def of(read: Reader, size: int) -> "EventIndex":
        return EventIndex([SortedRun(*read(0, size))], size, size)

    def updated(self, read: Reader, size: int, unchanged: int) -> "EventIndex":
        """For a stream of `size` events, the first `unchanged` of which are as they were."""
        bulk, bulk_size = self.runs[0], self.bulk_size
        # Sorting the recent run on every call and the bulk now and then balance at about a square root.
        if unchanged < bulk_size or size - bulk_size > 48 * size**0.5:
            bulk_size = max(size - int(8 * size**0.5), 0)  # an event that is a little late then leaves the bulk alone
            bulk = SortedRun(*read(0, bulk_size))
        return EventIndex([bulk, SortedRun(*read(bulk_size, size))], bulk_size, size)

    def find(self, groups: Tensor, cutoff: Tensor) -> Span:
        parts = [(run, *run.find(groups, cutoff)) for run in self.runs]
        return Span(parts[0][2] if len(parts) == 1 else parts[0][2] + parts[1][2], parts)
