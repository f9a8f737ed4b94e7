"""The paper's diagnosis of a transformer: temporal shift, masking curves and attention statistics."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from evaluate_models_utils.diagnosis.critical_nodes import RETENTIONS, critical_nodes, nodes_to_mask
from evaluate_models_utils.link_evaluation import LinkEvaluation, in_even_batches
from evaluate_models_utils.metrics import paired_metrics
from evaluate_models_utils.scoring import Scorer
from models.base import PairEncoder
from models.layers.sequences import AttentionView, SequenceEncoder
from utils.data.events import BLOCK, Events
from utils.data.splits import Splits
from utils.sampling.neighborhoods import occurrences

STATISTICS = ("entropy_bits", "entropy_share", "critical_mass", "top_critical_share", "base_rate", "padding_mass")
TOP_SHARE, MMD_SAMPLE = 0.05, 1000


def mmd(a: Tensor, b: Tensor) -> float:
    """The root of the unbiased estimate of MMD², with an RBF kernel as wide as the median distance."""
    both = torch.cat([a, b]).double()
    distance = torch.cdist(both, both).fill_diagonal_(0)
    bandwidth = distance[torch.ones_like(distance, dtype=torch.bool).triu(1)].median().clamp(min=1e-12)
    kernel, n, m = (-((distance / bandwidth) ** 2) / 2).exp().fill_diagonal_(0), len(a), len(b)
    within = kernel[:n, :n].sum() / max(n * (n - 1), 1) + kernel[n:, n:].sum() / max(m * (m - 1), 1)
    return float((within - 2 * kernel[:n, n:].mean()).clamp(min=0).sqrt())


def temporal_shift(scorer: Scorer, splits: Splits, seed: int) -> float:
    """MMD between the pair embeddings of training and of test events."""
    model, generator, samples = scorer.model, torch.Generator().manual_seed(seed), []
    assert isinstance(model, PairEncoder)
    for events in (splits.train, splits.test):
        some = events[torch.randperm(len(events), generator=generator)[:MMD_SAMPLE]]
        samples.append(
            scorer.map(lambda *q: torch.cat(model.embed(scorer.past, *q)[:2], 1), some.src, some.dst, some.time)
        )
    return mmd(*samples)


def critical_shares(key_nodes: Tensor, critical: Tensor) -> Tensor:
    """For tokens [P, ..., S], the share of their events whose node is among the critical ones [P, C]."""
    hit = (occurrences(key_nodes.flatten(1), critical) > 0).view(key_nodes.shape) & (key_nodes > 0)
    return hit.sum(-1) / (key_nodes > 0).sum(-1).clamp(min=1)


def attention_statistics(view: AttentionView, critical: Tensor) -> Tensor:
    """[P, STATISTICS], each the mean over a pair's heads and real query tokens; NaN where it has none.

    A signed map is clipped at zero. Each row is then renormalised over the real tokens that it can see.
    """
    clipped = view.maps.signed.clamp(min=0)
    seen = (view.key_nodes > 0).any(-1)[:, :, None, None] & (view.maps.first > 0)
    share = critical_shares(view.key_nodes, critical)[:, :, None, None].expand_as(clipped)
    mass, keys = (clipped * seen).sum(-1), seen.sum(-1)
    weights = clipped * seen / mass.clamp(min=1e-30)[..., None]
    entropy = torch.special.entr(weights).sum(-1) / np.log(2)
    top, most = (keys * TOP_SHARE + 1e-6).long().clamp(min=1), max(int(clipped.shape[-1] * TOP_SHARE), 1)
    best = share.gather(-1, weights.masked_fill(~seen, -1).topk(most).indices)
    values = [
        entropy,
        entropy / keys.log2(),  # NaN for a row with one key, which the mean leaves out
        (weights * share).sum(-1),
        (best * (torch.arange(most, device=top.device) < top[..., None])).sum(-1) / top,
        (share * seen).sum(-1) / keys,
        1 - mass / clipped.sum(-1),
    ]
    counted = (view.query_nodes > 0).any(-1)[:, :, None] & (mass > 0)
    rows = torch.stack(values, -1).nan_to_num(torch.nan, torch.nan, torch.nan)
    return rows.masked_fill(~counted[..., None], torch.nan).flatten(1, -2).nanmean(1)


class Diagnoser:
    def __init__(self, scorer: Scorer, evaluation: LinkEvaluation, history: int, max_events: int, seed: int) -> None:
        assert isinstance(scorer.model, SequenceEncoder)
        self.scorer, self.model, self.past = scorer, scorer.model, scorer.past
        self.evaluation, self.history, self.max_events, self.seed = evaluation, history, max_events, seed

    def _sample(self, part: str) -> tuple[Events, Tensor, np.ndarray]:
        """Whole batches, evenly spaced, up to the limit: their events, random negatives and batch numbers."""
        events = self.evaluation.asked(part)
        negatives = self.evaluation.negatives(("random", part)).dst
        rows = negatives.nonzero()[:, 0]
        rows = rows[in_even_batches(len(rows), self.max_events)]
        return events[rows], negatives[rows], (rows // BLOCK).numpy()

    def _average_precisions(self, part: str, function: Any) -> list[float]:
        events, negatives, batch = self._sample(part)
        scores = self.scorer.map(
            function, events.src.repeat(2), torch.cat([events.dst, negatives]), events.time.repeat(2)
        )
        return [
            paired_metrics(good, bad, batch)["average_precision"]
            for good, bad in scores.T.unflatten(1, (2, -1)).numpy()
        ]

    def average_precision(self, part: str) -> float | None:
        if not len(self.evaluation.events(part)):
            return None
        return self._average_precisions(part, lambda src, dst, time: self.model(self.past, src, dst[:, None], time))[0]

    def masking_curves(self) -> dict[str, list[float]]:
        """Test AP at each retention, with critical nodes masked and with the control."""

        def scores(src: Tensor, dst: Tensor, time: Tensor) -> Tensor:
            members, critical = critical_nodes(self.past, src, dst, time, self.history)
            slots, roots, times = self.model.sample(self.past, src, dst, time)
            columns = [self.model.decoder(*self.model.encode(self.past, slots, roots, times))]
            for control in (False, True):
                for retention in RETENTIONS[1:]:
                    hidden = nodes_to_mask(members, critical, (src, dst, time), retention, control, self.seed)
                    kept = slots.keep(occurrences(slots.node, hidden.repeat(2, 1)) == 0)
                    columns.append(self.model.decoder(*self.model.encode(self.past, kept, roots, times)))
            return torch.stack(columns, 1)

        full, *masked = self._average_precisions("test", scores)
        half = len(masked) // 2
        return {"retention": list(RETENTIONS), "critical": [full, *masked[:half]], "random": [full, *masked[half:]]}

    def fullest_test_event(self) -> int:
        """The first whose ends both have a full history, or as near to that as any comes."""
        test = self.evaluation.splits.test.to(self.past.device)
        sizes = self.past.history(torch.stack([test.src, test.dst], 1), test.time[:, None]).size
        return int(sizes.amin(1).clamp(max=self.history).argmax())

    def look_at(self, src: Tensor, dst: Tensor, time: Tensor) -> tuple[AttentionView, Tensor]:
        """The queries' attention, and their critical nodes with 0 elsewhere."""
        members, critical = critical_nodes(self.past, src, dst, time, self.history)
        return self.model.attention(self.past, *self.model.sample(self.past, src, dst, time)), members * critical

    def statistics(self) -> dict[str, Any]:
        """Means over the test events."""
        events = self._sample("test")[0]
        rows = self.scorer.map(
            lambda *query: attention_statistics(*self.look_at(*query)), events.src, events.dst, events.time
        )
        return {"events": len(events), **dict(zip(STATISTICS, rows.nanmean(0).nan_to_num().tolist(), strict=True))}
