"""How often, and from when to when, each pair has occurred in a growing stream."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from utils.data.events import Events, pair_key


class PairSummary(NamedTuple):
    events: Tensor
    first: Tensor
    last: Tensor

    def sum_of_mean_gaps(self) -> float:
        return float(torch.where(self.events > 1, (self.last - self.first) / (self.events - 1), 0).sum())


class _Run:
    """Consecutive events, summarised by pair."""

    def __init__(self, events: Events) -> None:
        keys, order = pair_key(events.src, events.dst).sort(stable=True)
        self.events = events
        self.keys, counts = keys.unique_consecutive(return_counts=True)
        ends = counts.cumsum(0)
        self.summary = PairSummary(counts, events.time[order[ends - counts]], events.time[order[ends - 1]])

    def added_to(self, earlier: PairSummary, keys: Tensor) -> PairSummary:
        place = torch.searchsorted(self.keys, keys).clamp(max=len(self.keys) - 1)
        found = self.keys[place] == keys
        return PairSummary(
            earlier.events + self.summary.events[place] * found,
            torch.where(found & (earlier.events == 0), self.summary.first[place], earlier.first),
            torch.where(found, self.summary.last[place], earlier.last),
        )


@dataclass(frozen=True)
class PairBank:
    """A value that never changes, so threads and copies of a model can share it.

    It is an earlier bank plus a run of events. Each run is less than half as long as the one before, so there are few.
    """

    earlier: "PairBank | None" = None
    run: _Run | None = None
    size: int = 0
    num_pairs: int = 0
    sum_of_mean_gaps: float = 0.0  # between a pair's events

    def __len__(self) -> int:
        return self.size

    def _runs(self) -> list[_Run]:
        return [] if self.earlier is None or self.run is None else [*self.earlier._runs(), self.run]

    def events(self) -> Events:
        return Events.join(Events.empty(), *(run.events for run in self._runs()))

    def time_of(self, event: int) -> Tensor:
        assert self.earlier is not None and self.run is not None
        start = len(self.earlier)
        return self.earlier.time_of(event) if event < start else self.run.events.time[event - start]

    def find(self, keys: Tensor) -> PairSummary:
        never = torch.full(keys.shape, -math.inf, dtype=torch.float64)
        summary = PairSummary(torch.zeros_like(keys), never, never)
        for run in self._runs():
            summary = run.added_to(summary, keys)
        return summary

    def extended(self, events: Events) -> "PairBank":
        if not len(events):
            return self
        bank = self
        while bank.earlier is not None and bank.run is not None and len(bank.run.events) <= 2 * len(events):
            events = Events.join(bank.run.events, events)
            bank = bank.earlier
        run = _Run(Events.join(events))  # a copy, which the caller cannot change
        before = bank.find(run.keys)
        gaps = run.added_to(before, run.keys).sum_of_mean_gaps() - before.sum_of_mean_gaps()
        new_pairs = int((before.events == 0).sum())
        return PairBank(bank, run, len(bank) + len(events), bank.num_pairs + new_pairs, bank.sum_of_mean_gaps + gaps)

    def holding(self, events: Events) -> "PairBank":
        """The bank of just these events. Runs of this bank that they begin with are not sorted again."""
        bank = self._shared_start(events)
        return bank.extended(events[len(bank) :])

    def _shared_start(self, events: Events) -> "PairBank":
        if self.earlier is None or self.run is None:
            return self
        shared = self.earlier._shared_start(events)
        ours, theirs = vars(self.run.events), vars(events[len(self.earlier) : len(self)])
        return self if shared is self.earlier and all(ours[name].equal(theirs[name]) for name in ours) else shared
