"""Where each event's destination ranks among candidates that are not real events of its source and time."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from evaluate_models_utils.scoring import BlockFeed, Scorer
from utils.data.events import Events
from utils.progress import progress
from utils.sampling.negatives import AllowedDestinations

# From a range of the events to their negative destinations [rows, width], padded with 0.
Candidates = Callable[[slice], Tensor]
_BYTES_PER_CANDIDATE = 200


def ranks(positive: Tensor, negative: Tensor, present: Tensor) -> Tensor:
    """TGB's rule: a tie counts half."""
    higher, at_least = (negative > positive[:, None]) & present, (negative >= positive[:, None]) & present
    return 1 + (higher.sum(1) + at_least.sum(1)).double() / 2


def ranking_metrics(rank: Tensor, hits_at: Sequence[int]) -> dict[str, float]:
    return {"mrr": float((1 / rank).mean()), **{f"hits@{k}": float((rank <= k).double().mean()) for k in hits_at}}


def drawn_candidates(events: Events, known: Events, count: int | None, seed: int) -> tuple[Candidates, int]:
    """`count` distinct allowed destinations for each event, or all of them; and the most that an event gets."""
    allowed = AllowedDestinations(events, known, known.dst.unique())
    width, generator = min(count or 2**31, int(allowed.count.max())), np.random.default_rng(seed)

    def candidates(rows: slice) -> Tensor:
        numbers = np.tile(np.arange(width), (len(allowed.count[rows]), 1))
        for row, size in enumerate(allowed.count[rows].tolist()):
            if size > width:
                numbers[row] = generator.choice(size, width, replace=False)
        return allowed.at(rows, torch.from_numpy(numbers))

    return candidates, width


def stored_candidates(ids: np.ndarray, offsets: np.ndarray) -> tuple[Candidates, int]:
    """From ragged rows: event k's negatives are `ids[offsets[k] : offsets[k + 1]]`."""
    width = int(np.diff(offsets).max())

    def candidates(rows: slice) -> Tensor:
        places = offsets[:-1][rows, None] + np.arange(width)
        return torch.from_numpy(ids[places.clip(max=len(ids) - 1)] * (places < offsets[1:][rows, None])).long()

    return candidates, width


def rank_events(
    scorer: Scorer, events: Events, candidates: Candidates, width: int, feed: BlockFeed, visible: Tensor, memory_mb: int
) -> Tensor:
    step, found = max(1, memory_mb * 2**20 // _BYTES_PER_CANDIDATE // (width + 1)), []
    for start in progress(range(0, len(events), step), "ranking"):
        rows = slice(start, start + step)
        table = torch.cat([events.dst[rows, None], candidates(rows)], 1)
        row, column = table.nonzero().unbind(1)
        scores = torch.zeros(table.shape, dtype=torch.float64)
        src, time, blocks = (values[rows][row] for values in (events.src, events.time, visible))
        scores[row, column] = scorer.pairs(src, table[row, column], time, feed, blocks)
        found.append(ranks(scores[:, 0], scores[:, 1:], table[:, 1:] > 0))
    return torch.cat(found)
