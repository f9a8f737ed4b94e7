"""Asking a model about many queries: in time order, in calls that fit memory, with its state kept behind them."""

from array import array
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from models.base import LinkPredictor, Stateful
from utils.data.events import Events, pair_key
from utils.device.runtime import Runtime, release_freed_memory
from utils.errors import DiffDyGError
from utils.progress import progress
from utils.sampling.temporal_graph import TemporalGraph

BLOCK = 200
_MANY_QUERIES = 2**20


class BlockFeed:
    """Hands a stream to a model's state in fixed blocks of 200 events. Each part starts a new block.

    A query may see the blocks that ended strictly before its time, which depends on earlier events alone.
    """

    def __init__(self, observe: Callable[[Events], None], device: torch.device, *parts: Events) -> None:
        self._observe, self.observed = observe, 0
        self._device = device
        self._blocks: list[tuple[Events, int]] = []
        self._last_times = array("d")
        for part in parts:
            self.append(part)

    def append(self, part: Events) -> None:
        moved, starts = part.to(self._device), range(0, len(part), BLOCK)
        self._blocks += [(moved, start) for start in starts]
        self._last_times.extend(part.time[[min(start + BLOCK, len(part)) - 1 for start in starts]].tolist())

    def __len__(self) -> int:
        return len(self._blocks)

    def visible(self, time: Tensor) -> Tensor:
        return torch.from_numpy(np.searchsorted(self._last_times, time.numpy()))

    def visible_to_own_events(self, time: Tensor, same_time_visible: bool) -> Tensor:
        """For the rows of a one-part stream. The published protocol shows all earlier blocks, whatever their time."""
        return torch.arange(len(time)) // BLOCK if same_time_visible else self.visible(time)

    def advance(self, blocks: int) -> None:
        assert blocks >= self.observed, "state cannot go back in time"
        for part, start in self._blocks[self.observed : blocks]:
            self._observe(part[start : start + BLOCK])
        self.observed = blocks

    def finish(self) -> None:
        self.advance(len(self))


@dataclass(frozen=True)
class Scorer:
    """A model in evaluation mode, and the graph that it reads. Queries and results are CPU tensors."""

    model: LinkPredictor
    past: TemporalGraph
    runtime: Runtime

    @property
    def has_state(self) -> bool:
        return isinstance(self.model, Stateful)

    def snapshot(self) -> dict[str, Tensor]:
        return self.model.snapshot() if isinstance(self.model, Stateful) else {}

    def restore(self, snapshot: dict[str, Tensor]) -> None:
        if isinstance(self.model, Stateful):
            self.model.restore(snapshot)

    def reset(self, seed: int) -> None:
        if isinstance(self.model, Stateful):
            self.model.reset(seed)

    def observe(self, events: Events) -> None:
        if isinstance(self.model, Stateful):
            with torch.no_grad(), self.runtime.autocast():
                self.model.observe(self.past, events)

    def feed(self, *parts: Events) -> BlockFeed:
        """A stream that continues from the model's present state."""
        return BlockFeed(self.observe, self.runtime.device, *parts)

    def pairs(
        self, src: Tensor, dst: Tensor, time: Tensor, feed: BlockFeed | None = None, visible: Tensor | None = None
    ) -> Tensor:
        """A float64 score per query. Equal queries are scored once, so they tie exactly."""
        scores = self.map(partial(score_pairs, self.model, self.past), src, dst, time, feed, visible)
        return check_finite(scores.double(), src, dst, time)

    def map(
        self,
        function: Callable[[Tensor, Tensor, Tensor], Tensor],
        src: Tensor,
        dst: Tensor,
        time: Tensor,
        feed: BlockFeed | None = None,
        visible: Tensor | None = None,
    ) -> Tensor:
        """`function(src, dst, time)` for every query, each seeing `visible` blocks of the feed."""
        if feed is None or not self.has_state:
            feed, visible = None, torch.zeros_like(src)
        elif visible is None:
            visible = feed.visible(time)
        moment = pair_key(visible, time.unique(return_inverse=True)[1]).unique(return_inverse=True)[1]
        keys, inverse = pair_key(moment, pair_key(src, dst).unique(return_inverse=True)[1]).unique(return_inverse=True)
        row = torch.empty_like(keys).scatter_(0, inverse, torch.arange(len(src)))  # any of the equal rows will do
        queries = [column[row].to(self.runtime.device) for column in (src, dst, time)]

        del moment, keys
        if len(src) > _MANY_QUERIES:
            release_freed_memory()

        self.model.eval()
        calls, results = list(self._calls(visible[row])), []
        for blocks, rows in progress(calls, "scoring"):
            if feed is not None:
                feed.advance(blocks)
            with torch.no_grad(), self.runtime.autocast():
                results.append(function(*(column[rows] for column in queries)))
        return torch.cat(results).cpu()[inverse]

    def _calls(self, visible: Tensor) -> Iterator[tuple[int, slice]]:
        size, start = self.runtime.pairs_per_call(self.model.floats_per_pair), 0
        values, counts = visible.unique_consecutive(return_counts=True)
        for blocks, count in zip(values.tolist(), counts.tolist(), strict=True):
            even = -(-count // -(-count // size))
            for first in range(start, start + count, even):
                yield blocks, slice(first, min(first + even, start + count))
            start += count


def check_finite(scores: Tensor, src: Tensor, dst: Tensor, time: Tensor) -> Tensor:
    """A NaN compares false with everything, so a ranking would put it first."""
    if not scores.isfinite().all():
        row = int((~scores.isfinite()).nonzero()[0])
        raise DiffDyGError(
            f"The model scored the query (source {src[row]}, destination {dst[row]}, time {time[row]:.15g}) as "
            f"{scores[row].item()}. Scores must be finite numbers."
        )
    return scores


def score_pairs(model: LinkPredictor, past: TemporalGraph, src: Tensor, dst: Tensor, time: Tensor) -> Tensor:
    return model.forward(past, src, dst[:, None], time)[:, 0]
