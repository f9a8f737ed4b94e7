"""A trained model on a live graph, answering at any time in node numbers. Any number of threads may ask at once."""

import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from evaluate_models_utils.node_evaluation import NodeClassifier
from evaluate_models_utils.scoring import Scorer
from models.base import LinkPredictor, Stateful
from preprocessing.later_rows import NewEvents
from serving.live_graph import LiveGraph
from serving.live_state import Waypoints
from utils.device.runtime import Runtime
from utils.progress import progress


@dataclass(frozen=True)
class LiveModel:
    record: dict[str, Any]  # its checkpoint's
    model: LinkPredictor
    runtime: Runtime
    graph: LiveGraph
    waypoints: Waypoints
    classifier: NodeClassifier | None = None
    _present: list[Scorer] = field(default_factory=list, init=False)
    _building: threading.Lock = field(default_factory=threading.Lock, init=False)

    @property
    def _bare_scorer(self) -> Scorer:
        return Scorer(self.model, self.graph.past, self.runtime, self.graph.dataset.undirected)

    def present(self) -> Scorer:
        """With every known event in its state."""
        if not isinstance(self.model, Stateful):
            return self._bare_scorer
        with self._building:
            if not self._present:
                self._present.append(next(self.waypoints.scorers(self._bare_scorer, [len(self.graph.past)])))
        return self._present[0]

    def scorer_at(self, time: float) -> Scorer:
        return next(self._by_state(torch.tensor([time], dtype=torch.float64)))[1]

    def answer(self, ask: Callable[[Scorer, Tensor], Tensor], time: Tensor) -> Tensor:
        """`ask(scorer, rows)` for the rows of each state that the times call for, put back in order."""
        parts = [(rows, ask(scorer, rows)) for rows, scorer in self._by_state(time)]
        order = torch.cat([rows for rows, _ in parts]).argsort()
        return torch.cat([answers for _, answers in parts])[order]

    def _by_state(self, time: Tensor) -> Iterator[tuple[Tensor, Scorer]]:
        past = self.graph.past
        if not isinstance(self.model, Stateful) or time.min() > self.graph.span[1]:
            yield torch.arange(len(time)), self.present()
            return
        counts, order = past.count_before(time.to(past.device)).cpu().sort()
        distinct, sizes = counts.unique_consecutive(return_counts=True)
        groups = progress(order.split(sizes.tolist()), "Scoring at earlier times")
        yield from zip(groups, self.waypoints.scorers(self._bare_scorer, distinct.tolist()), strict=True)

    def with_events(self, new: NewEvents) -> "LiveModel":
        graph, unmoved = self.graph.with_events(new)
        return replace(self, graph=graph, waypoints=self.waypoints.before(unmoved))
