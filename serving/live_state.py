"""The state of a model such as TGN after any number of a stream's events.

It is the state after the whole blocks among them, and then the rest as one short block. Work is done on copies of the
model, so a query changes nothing that another can see.
"""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import replace

from torch import Tensor

from evaluate_models_utils.scoring import Scorer
from models.base import Stateful
from utils.data.events import BLOCK
from utils.progress import progress

Snapshot = dict[str, Tensor]
_MOST_WAYPOINTS, _WAYPOINT_BYTES = 16, 2**30


class Waypoints:
    """Snapshots by their number of blocks. They hold for every stream that begins with the same blocks."""

    def __init__(self, seed: int, snapshots: dict[int, Snapshot] | None = None) -> None:
        self.seed, self.snapshots = seed, snapshots or {}

    def before(self, events: int) -> "Waypoints":
        """Those that a change after so many events leaves true."""
        return Waypoints(
            self.seed, {blocks: kept for blocks, kept in self.snapshots.items() if blocks * BLOCK <= events}
        )

    def scorers(self, scorer: Scorer, counts: Sequence[int]) -> Iterator[Scorer]:
        """For each of some rising counts of events, a scorer with the state after them. It lasts until the next."""
        shared_weights = {id(weight): weight for weight in scorer.model.parameters()}
        scorer = replace(scorer, model=copy.deepcopy(scorer.model, shared_weights))
        assert isinstance(scorer.model, Stateful)
        scorer.model.reserve(len(scorer.past.node_features) - 1)
        for count in counts:
            blocks = count // BLOCK
            self._advance(scorer, blocks)
            if count % BLOCK:
                scorer.observe(scorer.past.events[blocks * BLOCK : count])
            yield scorer

    def _advance(self, scorer: Scorer, blocks: int) -> None:
        snapshots, events = self.snapshots, scorer.past.events
        start = max((known for known in snapshots if known <= blocks), default=0)
        scorer.restore(snapshots[start]) if start else scorer.reset(self.seed)
        spacing = max(len(events) // BLOCK // _MOST_WAYPOINTS, 1)
        for block in progress(range(start + 1, blocks + 1), "Taking the events into the model's state"):
            scorer.observe(events[(block - 1) * BLOCK : block * BLOCK])
            if block == blocks or block % spacing == 0:
                self._keep(block, scorer.snapshot())

    def _keep(self, blocks: int, snapshot: Snapshot) -> None:
        """Waypoints thin out toward the past, since late events and queries are mostly recent."""
        size = sum(tensor.nbytes for tensor in snapshot.values()) + 1
        snapshots = self.snapshots | {blocks: snapshot}
        if len(snapshots) > max(min(_MOST_WAYPOINTS, _WAYPOINT_BYTES // size), 3):
            places = [0, *sorted(snapshots)]
            gaps = {
                place: (after - before) / (places[-1] - before)
                for before, place, after in zip(places, places[1:], places[2:], strict=False)
                if place != blocks
            }
            del snapshots[min(gaps, key=gaps.__getitem__)]
        self.snapshots = snapshots  # replaced whole, so that other threads need no lock
