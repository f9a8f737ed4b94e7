"""Asking a model about many queries: in time order, in calls that fit memory, with its state kept behind them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor

from evaluate_models_utils.state_feed import StateFeed, equal_runs, even_parts
from models.base import LinkPredictor, Stateful
from utils.data.events import BLOCK, Events, number_rows
from utils.device.cuda_graphs import Replayer, padded_rows
from utils.device.heap import release_freed_memory
from utils.device.runtime import Runtime
from utils.errors import DiffDyGError
from utils.progress import progress
from utils.sampling.seen_pairs import ranges
from utils.sampling.temporal_graph import TemporalGraph

T = TypeVar("T")
_MANY_QUERIES = 2**20
_MOST_REPLAYED_PAIRS = 2**11  # larger calls are not bound by launches, and each graph keeps its memory


@dataclass(frozen=True)
class Scorer:
    """A model and the graph that it reads. Queries and results are CPU tensors."""

    model: LinkPredictor
    past: TemporalGraph
    runtime: Runtime
    undirected: bool = False  # a pair then gets the mean of its two directions' scores
    replay: Replayer | None = None  # for a model with state, whose calls are many and small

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
        if self.has_state and self.replay and len(events) == BLOCK:
            self.replay(self._observe, events.src, events.dst, events.time, events.edge)
        elif self.has_state:
            self._observe(events.src, events.dst, events.time, events.edge)

    def _observe(self, src: Tensor, dst: Tensor, time: Tensor, edge: Tensor) -> Tensor:
        assert isinstance(self.model, Stateful)
        with torch.no_grad(), self.runtime.autocast():
            self.model.observe(self.past, Events(src, dst, time, edge))
        return src

    def feed(self, events: Events) -> StateFeed:
        """A stream that continues from the model's present state."""
        return StateFeed(self.observe, events, self.runtime.device)

    def pairs_per_call(self, training: bool = False) -> int:
        model = self.model
        floats = (self.runtime.on_gpu and model.fixed_floats_per_pair) or model.floats_per_pair
        return self.runtime.pairs_per_call(floats, training)

    def run(self, function: Callable[..., T], *columns: Tensor) -> T:
        """One call on the device, in evaluation mode."""
        if self.model.training:
            self.model.eval()
        with torch.no_grad(), self.runtime.autocast():
            return function(*(column.to(self.runtime.device) for column in columns))

    def pairs(
        self, src: Tensor, dst: Tensor, time: Tensor, feed: StateFeed | None = None, visible: Tensor | None = None
    ) -> Tensor:
        """A float64 score for each query, which sees `visible` blocks of the feed.

        Equal queries are scored once, so they tie exactly. Those of one source and time reach the model as one row.
        """
        visible = self._visible(time, feed, visible)
        if self.undirected:
            src, dst, time, visible = torch.cat([src, dst]), torch.cat([dst, src]), time.repeat(2), visible.repeat(2)
        question = number_rows(visible, time, src)
        distinct, inverse = _one_of_each(number_rows(question, dst))
        row, column, first = _fold(question[distinct], self.pairs_per_call())
        first = distinct[first]
        grid = dst[first, None].repeat(1, int(column.max()) + 1)
        grid[row, column] = dst[distinct]

        size = max(self.pairs_per_call() // grid.shape[1], 1)
        table = self._in_calls(self._score_grid, (src[first], grid, time[first]), size, feed, visible[first])
        scores = check_finite(table.double()[row, column][inverse], src, dst, time)
        return scores.view(2, -1).mean(0) if self.undirected else scores

    def map(
        self,
        function: Callable[[Tensor, Tensor, Tensor], Tensor],
        src: Tensor,
        dst: Tensor,
        time: Tensor,
        feed: StateFeed | None = None,
        visible: Tensor | None = None,
    ) -> Tensor:
        """`function(src, dst, time)` for every query, computed once for equal ones."""
        visible = self._visible(time, feed, visible)
        distinct, inverse = _one_of_each(number_rows(visible, time, src, dst))
        columns = src[distinct], dst[distinct], time[distinct]
        return self._in_calls(function, columns, self.pairs_per_call(), feed, visible[distinct])[inverse]

    def forward(self, src: Tensor, candidates: Tensor, time: Tensor) -> Tensor:
        score = self.model.one_direction if self.undirected else self.model
        return score(self.past, src, candidates, time)

    def _score_grid(self, src: Tensor, candidates: Tensor, time: Tensor) -> Tensor:
        if self.replay is None or candidates.numel() > _MOST_REPLAYED_PAIRS:
            return self.forward(src, candidates, time)
        rows = min(max(2 ** (len(src) - 1).bit_length(), 64), max(self.pairs_per_call(), len(src)))
        return self.replay(self.forward, *(padded_rows(column, rows) for column in (src, candidates, time)))[: len(src)]

    def _visible(self, time: Tensor, feed: StateFeed | None, visible: Tensor | None) -> Tensor:
        if feed is None or not self.has_state:
            return torch.zeros(len(time), dtype=torch.long)
        return feed.visible(time) if visible is None else visible

    def stretches(self, feed: StateFeed | None, visible: Tensor, most: int) -> Iterator[slice]:
        """Up to `most` rows that see the same state. While a stretch is out, the model has that state."""
        self.model.eval()
        runs = equal_runs(visible) if self.has_state else [slice(0, len(visible))]
        for rows in progress([part for run in runs for part in even_parts(run, most)], "Scoring"):
            if feed is not None and self.has_state:
                feed.advance(int(visible[rows.start]))
            yield rows

    def _in_calls(
        self,
        function: Callable[..., Tensor],
        columns: tuple[Tensor, ...],
        size: int,
        feed: StateFeed | None,
        visible: Tensor,
    ) -> Tensor:
        if len(visible) > _MANY_QUERIES:
            release_freed_memory()
        moved = [column.to(self.runtime.device) for column in columns]
        calls = (
            self.run(function, *(column[rows] for column in moved)) for rows in self.stretches(feed, visible, size)
        )
        return torch.cat(list(calls)).cpu()


def _one_of_each(numbers: Tensor) -> tuple[Tensor, Tensor]:
    """For numbers from 0: a row that has each, and the numbers themselves, which spread results back."""
    rows = numbers.new_empty(int(numbers.max()) + 1)
    return rows.scatter_(0, numbers, torch.arange(len(numbers))), numbers


def _fold(groups: Tensor, widest: int) -> tuple[Tensor, Tensor, Tensor]:
    """Sorted items on a grid as wide as a typical group, no two groups in a row.

    Gives each item's row and column, and each row's first item.
    """
    sizes = groups.unique_consecutive(return_counts=True)[1]
    column = ranges(sizes)[1] % min(int(sizes.median()), widest)
    return (column == 0).cumsum(0) - 1, column, (column == 0).nonzero()[:, 0]


def check_finite(scores: Tensor, src: Tensor, dst: Tensor, time: Tensor) -> Tensor:
    """A NaN compares false with everything, so a ranking would put it first. The queries broadcast to the scores."""
    if not scores.sum().isfinite() and not scores.isfinite().all():
        place = tuple((~scores.isfinite()).nonzero()[0])
        source, destination, when = (column.expand_as(scores)[place] for column in (src, dst, time))
        raise DiffDyGError(
            f"The model scored the query (source {source}, destination {destination}, time {when:.15g}) as "
            f"{scores[place].item()}. Scores must be finite. These are the model's own node numbers and time."
        )
    return scores
