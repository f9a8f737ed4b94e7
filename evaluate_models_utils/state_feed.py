"""Keeping a model's state behind the queries that it answers."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from utils.data.events import BLOCK, Events


class StateFeed:
    """Hands a stream to a model's state in fixed blocks of 200 events.

    A query may see the blocks that ended strictly before its time, which depends on earlier events alone.
    """

    def __init__(self, observe: Callable[[Events], None], events: Events, device: torch.device) -> None:
        self._observe, self._events, self._observed = observe, events.to(device), 0
        ends = torch.arange(BLOCK, len(events) + BLOCK, BLOCK).clamp(max=len(events))
        self._last_times = events.time.cpu()[ends - 1].numpy()

    def visible(self, time: Tensor, same_time_visible: bool = False) -> Tensor:
        """How many blocks each query may see. The published protocol shows row k every block before its own."""
        if same_time_visible:
            return torch.arange(len(time)) // BLOCK
        return torch.from_numpy(np.searchsorted(self._last_times, time.numpy()))

    def advance(self, blocks: int) -> None:
        assert blocks >= self._observed, "state cannot go back in time"
        for block in range(self._observed, blocks):
            self._observe(self._events[block * BLOCK : (block + 1) * BLOCK])
        self._observed = blocks

    def finish(self) -> None:
        self.advance(len(self._last_times))


def equal_runs(values: Tensor) -> Iterator[slice]:
    """The stretches of equal values."""
    ends = values.unique_consecutive(return_counts=True)[1].cumsum(0).tolist()
    return map(slice, [0, *ends], ends)


def even_parts(rows: slice, most: int) -> list[slice]:
    """The fewest parts of at most so many rows, about equal in size."""
    count = rows.stop - rows.start
    size = -(-count // max(-(-count // most), 1))
    return [slice(start, min(start + size, rows.stop)) for start in range(rows.start, rows.stop, max(size, 1))]
