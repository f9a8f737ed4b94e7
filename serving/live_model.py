"""A trained model with its history, answering queries at any time and taking in new events. Ids are node numbers."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from evaluate_models_utils.scoring import BLOCK, Scorer, score_pairs
from models.base import Stateful
from utils.data.events import Events


class LiveModel:
    """Its state for a query is the one that evaluation would give it: the blocks that ended before the query's time."""

    def __init__(self, scorer: Scorer, parts: list[Events], seed: int) -> None:
        """`parts` are the training, validation and test events; the scorer's state is the one after the first."""
        self.scorer, self.past, self._seed = scorer, scorer.past, seed
        self._trained = scorer.snapshot()
        self._feed = scorer.feed(*parts if scorer.has_state else ())
        self._trained_blocks = self._feed.observed = -(-len(parts[0]) // BLOCK) * scorer.has_state
        self._replaying = False
        self._in_blocks = int(parts[-1].edge[-1])  # events after these wait for their block to fill
        self._close_blocks()

    @property
    def trained_state(self) -> dict[str, Tensor]:
        return self._trained

    def reserve(self, num_nodes: int) -> None:
        self.past.add_nodes(max(num_nodes + 1 - len(self.past.node_features), 0))
        if isinstance(self.scorer.model, Stateful):
            self.scorer.model.reserve(num_nodes)

    def append(self, events: Events, features: Tensor) -> None:
        self.past.append(events.to(self.past.device), features)
        self._close_blocks()

    def _close_blocks(self) -> None:
        end = self._in_blocks + (len(self.past) - self._in_blocks) // BLOCK * BLOCK
        if self.scorer.has_state and end > self._in_blocks:
            # Indexing copies, so a block does not keep the graph's outgrown storage alive.
            self._feed.append(self.past.events[torch.arange(self._in_blocks, end)])
        self._in_blocks = end

    def score(self, src: Tensor, dst: Tensor, time: Tensor) -> Tensor:
        return self.map(partial(score_pairs, self.scorer.model, self.past), src, dst, time).double()

    def map(
        self, function: Callable[[Tensor, Tensor, Tensor], Tensor], src: Tensor, dst: Tensor, time: Tensor
    ) -> Tensor:
        visible, results, order = self._feed.visible(time), [], []
        # The saved state holds all of training, so for an earlier time the state is built again from nothing.
        for replaying in (True, False):
            rows = ((visible < self._trained_blocks) == replaying).nonzero()[:, 0]
            if len(rows):
                self._rewind(int(visible[rows].min()), replaying)
                results.append(self.scorer.map(function, src[rows], dst[rows], time[rows], self._feed, visible[rows]))
                order.append(rows)
        return torch.cat(results)[torch.cat(order).argsort()]

    def _rewind(self, blocks: int, replaying: bool) -> None:
        if replaying != self._replaying or self._feed.observed > blocks:
            if replaying:
                self.scorer.reset(self._seed)
            else:
                self.scorer.restore(self._trained)
            self._replaying, self._feed.observed = replaying, 0 if replaying else self._trained_blocks
