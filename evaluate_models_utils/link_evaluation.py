"""The one evaluation loop for link prediction, for models with and without state."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from evaluate_models_utils.metrics import in_blocks, paired_metrics, paired_metrics_by_group
from evaluate_models_utils.oracle import oracle_scores, same_time_counts
from evaluate_models_utils.scoring import Scorer
from utils.data.events import BLOCK, Events
from utils.data.splits import Splits
from utils.files import Result
from utils.sampling.negatives import Negatives, draw_negatives
from utils.sampling.seen_pairs import seen_pairs

# In the order of their negative seeds, 0 to 3.
PARTS = ("validation", "new_node_validation", "test", "new_node_test")
TIME_SLICES = 10

Case = tuple[str, str]  # negative strategy and part
Scores = dict[Case, tuple[Tensor, Tensor]]


def in_even_batches(count: int, most: int) -> Tensor:
    """Which of so many events are in evenly spaced whole batches that hold about `most`."""
    batch, batches = torch.arange(count) // BLOCK, -(-count // BLOCK)
    return torch.isin(batch, torch.linspace(0, batches - 1, min(-(-most // BLOCK), batches)).round().long())


class LinkEvaluation:
    """A dataset's evaluation queries. Negatives are drawn once and serve every epoch, seed and model."""

    def __init__(self, splits: Splits, same_time_visible: bool, most_events: int = 0) -> None:
        """A part with over `most_events` events, unless that is 0, is scored on evenly spaced batches."""
        self.splits, self.same_time_visible, self.most_events = splits, same_time_visible, most_events
        self._negatives: dict[Case, Negatives] = {}

    def events(self, part: str) -> Events:
        events: Events = getattr(self.splits, part)
        return events

    def asked(self, part: str) -> Events:
        return self.splits.asked(self.events(part))

    def scored(self, part: str) -> Tensor:
        return in_even_batches(len(self.events(part)), self.most_events or len(self.events(part)))

    def cases(self, strategies: Sequence[str], parts: Sequence[str]) -> list[Case]:
        """Those that can be scored: a dataset may have no new nodes, or no pair left to be a negative."""
        wanted = [(strategy, part) for strategy in strategies for part in parts if len(self.events(part))]
        return [case for case in wanted if self.negatives(case).dst.any()]

    def negatives(self, case: Case) -> Negatives:
        if case not in self._negatives:
            (strategy, part), splits = case, self.splits
            known = self.events(part) if part.startswith("new_node") else splits.everything
            until = float((splits.validation if part.endswith("test") else splits.train).time[-1])
            src, dst = draw_negatives(strategy, self.events(part), known, PARTS.index(part), until)
            self._negatives[case] = Negatives(src, dst * self.scored(part))
        return self._negatives[case]

    def score(self, scorer: Scorer, cases: Sequence[Case]) -> Scores:
        """Scores of the positives and negatives. The state must be the one at the end of training, and is left so."""
        if not scorer.has_state:
            return self._score_together(scorer, cases, None)
        scores: Scores = {}
        scorer.model.eval()
        trained = start = scorer.snapshot()
        tests = any(part.endswith("test") for _, part in cases)
        # As in DyGLib, a new-node pass observes only its own events, and both test passes follow the full validation.
        for part in ("new_node_validation", "validation", "new_node_test", "test"):
            scorer.restore(start)
            scores |= self._score_together(scorer, [case for case in cases if case[1] == part], part, tests)
            if part == "validation" and tests:
                start = scorer.snapshot()
        scorer.restore(trained)
        return scores

    def _score_together(self, scorer: Scorer, cases: Sequence[Case], stream: str | None, tests: bool = False) -> Scores:
        parts = list(dict.fromkeys(part for _, part in cases))
        asked = {part: self.asked(part) for part in parts}
        queries = [(events.src, events.dst * self.scored(part), events.time) for part, events in asked.items()]
        queries += [(*self.negatives(case), asked[case[1]].time) for case in cases]
        feed, visible, scores = None, None, {}
        if stream is not None:
            feed = scorer.feed(self.events(stream))
            visible = feed.visible(self.asked(stream).time, self.same_time_visible).repeat(len(queries))
        if cases:
            src, dst, time = (torch.cat(column) for column in zip(*queries, strict=True))
            # Destination 0 marks a row outside the sample, or one with no possible negative. Metrics leave it out.
            rows, flat = dst > 0, torch.zeros_like(time)
            flat[rows] = scorer.pairs(
                src[rows], dst[rows], time[rows], feed, None if visible is None else visible[rows]
            )
            chunks = flat.split([len(query[0]) for query in queries])
            scores = {case: (chunks[parts.index(case[1])], chunks[len(parts) + k]) for k, case in enumerate(cases)}
        if feed is not None and stream == "validation" and tests:
            feed.finish()
        return scores

    def metrics(self, case: Case, positive: Tensor, negative: Tensor) -> Result:
        """The mean over batches of 200, as published, and the pooled values."""
        rows = self._rows(case)
        kept = positive.numpy()[rows], negative.numpy()[rows]
        sample = {} if self.scored(case[1]).all() else {"sampled_events": len(rows)}
        return {**paired_metrics(*kept, rows // BLOCK), "pooled": paired_metrics(*kept), **sample}

    def breakdown(self, case: Case, positive: Tensor, negative: Tensor, scorer: Scorer) -> Result:
        """Pooled metrics for positives whose pair has or has not occurred before, and for slices of time."""
        events, rows = self.events(case[1]), self._rows(case)
        asked = self.asked(case[1])
        repeated = seen_pairs(scorer.past, asked.src, asked.dst[:, None], asked.time, scorer.undirected).numpy()[
            rows, 0
        ]
        by_batch = paired_metrics_by_group(positive.numpy()[rows], negative.numpy()[rows], rows // BLOCK)

        def pooled(some: np.ndarray) -> Result:
            metrics = paired_metrics(positive.numpy()[some], negative.numpy()[some]) if len(some) else {}
            return {"events": len(some), **metrics}

        return {
            "repeated_pairs": pooled(rows[repeated]),
            "new_pairs": pooled(rows[~repeated]),
            "blocks": {name: in_blocks(each) for name, each in by_batch.items()},
            "over_time": [
                {"from": float(events.time[some[0]]), "to": float(events.time[some[-1]]), **pooled(some)}
                for some in np.array_split(rows, min(TIME_SLICES, len(rows)))
            ],
        }

    def oracle(self, case: Case) -> Result:
        """The share of negatives that are real events at their time, and the oracle's metrics on the same draws."""
        events, (src, dst), everything = self.events(case[1]), self.negatives(case), self.splits.everything
        period = everything[(everything.time >= events.time[0]) & (everything.time <= events.time[-1])]
        rows = self._rows(case)
        real = same_time_counts(period, src, dst, events.time)[0].numpy()[rows] > 0
        batch = np.unique(rows // BLOCK, return_inverse=True)[1]
        share = float((np.bincount(batch, real) / np.bincount(batch)).mean())  # a batch mean, like the metrics
        scores = (oracle_scores(events, *ends, events.time) for ends in ((events.src, events.dst), (src, dst)))
        return {"real_negative_share": share, "oracle": self.metrics(case, *scores)}

    def _rows(self, case: Case) -> np.ndarray:
        return np.flatnonzero(self.negatives(case).dst.numpy())
