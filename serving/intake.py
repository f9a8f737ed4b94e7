"""Checks on new events: that their times are plausible, and that they were not sent before."""

import hashlib
import os
import time
import uuid
from dataclasses import dataclass
from typing import Any

import numpy as np

from preprocessing.later_rows import LaterRows, NewEvents
from serving.live_graph import LiveGraph
from utils.errors import DiffDyGError

_MOST_SPANS, _YEAR_SECONDS = 10, 366 * 86_400


@dataclass(frozen=True)
class Observed:
    """What `observe` did."""

    added: int = 0
    late: int = 0  # of those added, how many are older than the last event known before
    new_ids: tuple[str, ...] = ()
    skipped: int = 0  # bad rows, or all the rows of a batch that was sent before
    repeated: bool = False

    def __str__(self) -> str:
        if self.repeated:
            return f"Skipped all {self.skipped:,} rows: this batch has been observed before."
        return (
            f"Added {self.added:,} events ({self.late:,} late) and {len(self.new_ids):,} new ids; "
            f"skipped {self.skipped:,} rows."
        )


class Batches:
    """The keys of the batches taken in so far. Only the newest of a line of these may be added to."""

    def __init__(self, earlier: set[str], last: str | None = None) -> None:
        self._earlier, self._last = earlier, last

    def __contains__(self, key: str) -> bool:
        return key == self._last or key in self._earlier

    def keys(self) -> list[str]:
        return sorted(self._earlier | ({self._last} if self._last else set()))

    def with_key(self, key: str) -> "Batches":
        """The set is shared, not copied. A key enters it one batch later, so an interrupted batch leaves none."""
        if self._last:
            self._earlier.add(self._last)
        return Batches(self._earlier, key)


def batch_key(rows: Any, new: NewEvents, batch_id: object) -> str:
    """Rows of one time that come from memory may well occur twice, so they are never taken for a repeat."""
    if batch_id is not None:
        content = repr(("batch_id", str(batch_id))).encode()
    elif isinstance(rows, str | os.PathLike) or new.time.min() < new.time.max():
        content = repr((new.sources, new.destinations)).encode() + new.time.tobytes() + new.features.tobytes()
    else:
        content = uuid.uuid4().bytes
    return hashlib.sha256(content).hexdigest()[:24]


def is_the_dataset(new: NewEvents, graph: LiveGraph) -> bool:
    """Whether these are the very events that the model was trained with."""
    events = graph.dataset.events
    if len(new.time) != len(events):
        return False
    order = new.time.argsort(kind="stable")
    same_times = np.array_equal(new.time[order], events.time.numpy())
    return same_times and [graph.find(new.sources[row], False) for row in order] == events.src.tolist()


def check_pace(new: NewEvents, graph: LiveGraph, rows: LaterRows) -> None:
    """Refuses a gap of over ten times the history's length, and a date that is over a year away yet."""
    first, last = graph.span
    times = np.sort(new.time)
    later = np.r_[last, times[times > last]]
    jumps = np.diff(later) > _MOST_SPANS * (later[:-1] - first)
    if rows.clock.dates or rows.clock.unix:
        next_year = rows.times(np.datetime64(int(time.time()) + _YEAR_SECONDS, "s"))[0]
        jumps |= (later[1:] > next_year) & (last < next_year)
    too_early = times[0] < first - _MOST_SPANS * (last - first)
    if too_early or jumps.any():
        moment = times[0] if too_early else later[1:][jumps][0]
        row, show = np.flatnonzero(new.time == moment)[0], rows.clock.show
        raise DiffDyGError(
            f"The event from {new.sources[row]!r} to {new.destinations[row]!r} at {show(moment)} is far from the "
            f"known ones, which run from {show(first)} to {show(last)}. Nothing was added. Check its date or unit; "
            "if it is right, give --allow_time_jump (allow_time_jump=True)."
        )
