"""Where each event's destination ranks among candidates that are not real events of its source and time."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from evaluate_models_utils.metrics import ranking_metrics
from evaluate_models_utils.scoring import Scorer
from evaluate_models_utils.settings import Ranking
from evaluate_models_utils.state_feed import equal_runs, even_parts
from evaluate_models_utils.wide_scoring import (
    has_shortlist,
    own_shortlist,
    reranked_shortlist,
    score_against,
    score_rows,
)
from utils.data.events import Events, number_rows, pair_key
from utils.data.splits import Splits
from utils.errors import DiffDyGError
from utils.files import Result
from utils.progress import meter
from utils.sampling.negatives import AllowedDestinations
from utils.sampling.seen_pairs import ranges, seen_pairs

_BYTES_PER_CANDIDATE, _SHORTLISTS_AT_ONCE = 200, 1024
_ADVICE = "--max_events takes a sample, and --shortlist scores fewer destinations."


@dataclass(frozen=True)
class StoredNegatives:
    """A dataset's own, as ragged rows: event k's are `ids[offsets[k] : offsets[k + 1]]`."""

    ids: np.ndarray
    offsets: np.ndarray

    def rows(self, events: Tensor) -> Tensor:
        starts, ends = self.offsets[events.numpy(), None], self.offsets[events.numpy() + 1, None]
        places = starts + np.arange(int((ends - starts).max()))
        return torch.from_numpy(self.ids[places.clip(max=len(self.ids) - 1)] * (places < ends)).long()


def ranks(positive: Tensor, negative: Tensor) -> Tensor:
    """TGB's rule: a tie counts half. A NaN among the negatives [B, C] is no candidate."""
    higher, at_least = negative > positive[:, None], negative >= positive[:, None]
    return 1 + (higher.sum(1) + at_least.sum(1)).double() / 2


class RankingEvaluation:
    """One part's events. With a horizon, the events of a source within a window are the answers to one list."""

    def __init__(
        self, splits: Splits, settings: Ranking, same_time_visible: bool = False, stored: StoredNegatives | None = None
    ) -> None:
        self.splits, self.settings, self.same_time_visible, self.stored = splits, settings, same_time_visible, stored
        self.events: Events = getattr(splits, settings.ranking_split)
        self.asked, self.destinations = splits.asked(self.events), splits.everything.dst.unique()
        self.lists = number_rows(self.asked.time, self.asked.src)
        self._answers = pair_key(self.lists, self.asked.dst).unique()
        self._allowed = AllowedDestinations(self.asked, self.asked, self.destinations)
        most = int(np.diff(stored.offsets).max() if stored else self._allowed.count.max())
        self.width = min(int(settings.num_negatives), most) if settings.num_negatives.isdecimal() else most
        if not self.width:
            raise DiffDyGError("There are no negatives to score against: every possible one is a real event.")

    def measure(self, scorer: Scorer) -> Result:
        """The state must be the one at the end of training, and is left so."""
        settings, asked, trained = self.settings, self.asked, scorer.snapshot()
        repeated = seen_pairs(scorer.past, asked.src, asked.dst[:, None], asked.time, scorer.undirected)[:, 0]
        rows, units, population = self._sample(scorer, repeated)
        scorer.model.eval()
        if settings.ranking_split == "test":
            scorer.feed(self.splits.validation).finish()
        rank = self.rank(scorer, rows)
        scorer.restore(trained)

        subsets = {"all": torch.ones_like(repeated), "repeated_pairs": repeated, "new_pairs": ~repeated}
        share = len(units.unique()) / max(population, 1)
        metrics = {
            name: ranking_metrics(rank, units, chosen[rows], settings.hits_at, share)
            for name, chosen in subsets.items()
            if chosen[rows].any()
        }
        described = {name: getattr(settings, name) for name in ("num_negatives", "exclude_seen", "shortlist")}
        return described | {
            "split": settings.ranking_split,
            "by_list": bool(self.splits.horizon),
            "most_negatives": self.width,
            "sampled_from": population if share < 1 else None,
            "metrics": metrics,
        }

    def _sample(self, scorer: Scorer, repeated: Tensor) -> tuple[Tensor, Tensor, int]:
        """The events to rank; the unit, an event or a list, that each counts toward; and how many units there are."""
        asked, settings = self.asked, self.settings
        kept = ~repeated if settings.exclude_seen else torch.ones_like(repeated)
        units = torch.arange(len(asked))
        if self.splits.horizon:
            first = np.unique(pair_key(self.lists, asked.dst).numpy(), return_index=True)[1]
            kept &= torch.isin(units, torch.from_numpy(first))
            kept &= scorer.run(scorer.past.history, asked.src, asked.time).size.cpu() > 0
            units = self.lists
        everyone = units[kept].unique()
        if settings.max_events and settings.max_events < len(everyone):
            places = torch.linspace(0, len(everyone) - 1, settings.max_events, dtype=torch.float64)
            kept &= torch.isin(units, everyone[places.round().long()])
        return kept.nonzero()[:, 0], units[kept], len(everyone)

    def rank(self, scorer: Scorer, rows: Tensor) -> Tensor:
        """The ranks of some events, given in time order."""
        feed, found = scorer.feed(self.events), torch.zeros(len(self.events), dtype=torch.float64)
        visible = feed.visible(self.asked.time, self.same_time_visible)[rows] * scorer.has_state
        against = self._against_all if self.settings.num_negatives == "all" else self._against_some
        with meter("Ranking", len(rows), advice=_ADVICE) as advance:
            for run in equal_runs(visible):
                feed.advance(int(visible[run.start]))
                for events, rank in against(scorer, rows[run]):
                    found[events] = rank
                    advance(len(events))
        return found[rows]

    @property
    def _cells_at_once(self) -> int:
        return self.settings.ranking_memory_mb * 2**20 // _BYTES_PER_CANDIDATE

    def negatives(self, rows: Tensor) -> Tensor:
        """Each event's sample [rows, width], padded with 0. It does not depend on which other events are ranked."""
        if self.stored:
            return self.stored.rows(rows)
        numbers = np.tile(np.arange(self.width), (len(rows), 1))
        seeds = self.lists[rows] if self.splits.horizon else self.asked.edge[rows]
        for row, (size, seed) in enumerate(zip(self._allowed.count[rows].tolist(), seeds.tolist(), strict=True)):
            if size > self.width:
                numbers[row] = np.random.default_rng(seed).choice(size, self.width, replace=False)
        return self._allowed.at(rows, torch.from_numpy(numbers))

    def _against_some(self, scorer: Scorer, rows: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        cells = min(self._cells_at_once, 64 * scorer.pairs_per_call())
        for some in rows.split(max(cells // (self.width + 1), 1)):
            asked, negatives = self.asked[some], self.negatives(some)
            if self.settings.exclude_seen:
                negatives *= ~seen_pairs(scorer.past, asked.src, negatives, asked.time, scorer.undirected)
            scores = score_rows(scorer, asked.src, torch.cat([asked.dst[:, None], negatives], 1), asked.time)
            yield some, ranks(scores[:, 0], scores[:, 1:].masked_fill(negatives == 0, torch.nan))

    def _against_all(self, scorer: Scorer, rows: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        rows = rows[self.lists[rows].argsort(stable=True)]
        if not (has_shortlist(scorer) or self.settings.shortlist):
            yield from self._in_full_rows(scorer, rows)
            return
        lists, starts = self._lists_of(rows)
        for part in even_parts(slice(0, len(lists)), _SHORTLISTS_AT_ONCE // (16 if self.settings.shortlist else 1)):
            yield from self._in_shortlists(scorer, rows[starts[part.start] : starts[part.stop]])

    def _lists_of(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """For events sorted by list: the first event of each list, and where each list starts and the last ends."""
        sizes = self.lists[rows].unique_consecutive(return_counts=True)[1]
        starts = torch.cat([sizes.new_zeros(1), sizes.cumsum(0)])
        return rows[starts[:-1]], starts

    def _in_shortlists(self, scorer: Scorer, rows: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        firsts, starts = self._lists_of(rows)
        asked, size, line = self.asked[firsts], self.settings.shortlist, ranges(starts.diff())[0]
        if size:
            nodes, scores = reranked_shortlist(scorer, asked.src, asked.time, size)
        else:
            nodes, scores = own_shortlist(scorer, asked.src, asked.time)
        is_answer = nodes[line] == self.asked.dst[rows, None]
        inside, positive = is_answer.any(1), (scores[line] * is_answer).sum(1)

        is_negative = torch.isin(nodes, self.destinations)
        is_negative &= ~torch.isin(pair_key(self.lists[firsts, None], nodes), self._answers_to(firsts))
        if self.settings.exclude_seen:
            is_negative &= ~seen_pairs(scorer.past, asked.src, nodes, asked.time, scorer.undirected)
        negative = scores.masked_fill(~is_negative, torch.nan)
        yield rows[inside], ranks(positive[inside], negative[line[inside]])
        if size:  # the others tie behind the shortlist
            everyone = torch.cat([(~self._left_out(scorer, some)).sum(1) for some in firsts.split(8)])
            yield rows[~inside], (1 + (is_negative.sum(1) + everyone).double() / 2)[line[~inside]]
        elif not inside.all():
            yield from self._in_full_rows(scorer, rows[~inside])

    def _in_full_rows(self, scorer: Scorer, rows: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        firsts, starts = self._lists_of(rows)
        asked, step = self.asked[firsts], max(self._cells_at_once // len(self.destinations), 1)
        for part, scores in score_against(scorer, asked.src, self.destinations, asked.time, self._cells_at_once):
            events = rows[starts[part.start] : starts[part.stop]]
            line = ranges(starts[part.start : part.stop + 1].diff())[0]
            positive = scores[line, torch.searchsorted(self.destinations, self.asked.dst[events])]
            scores.masked_fill_(self._left_out(scorer, firsts[part]), torch.nan)
            for some in even_parts(slice(0, len(events)), step):
                yield events[some], ranks(positive[some], scores[line[some]])

    def _answers_to(self, firsts: Tensor) -> Tensor:
        """The keys (list, destination) of the real events of some lists."""
        start, end = (torch.searchsorted(self._answers, (self.lists[firsts] + step) << 32) for step in (0, 1))
        row, place = ranges(end - start)
        return self._answers[start[row] + place]

    def _left_out(self, scorer: Scorer, firsts: Tensor) -> Tensor:
        """[lists, destinations]: those that are no negatives."""
        asked, answers = self.asked[firsts], self._answers_to(firsts)
        if self.settings.exclude_seen:
            left_out = seen_pairs(scorer.past, asked.src, self.destinations, asked.time, scorer.undirected)
        else:
            left_out = torch.zeros(len(firsts), len(self.destinations), dtype=torch.bool)
        row = torch.searchsorted(self.lists[firsts], answers >> 32)
        left_out[row, torch.searchsorted(self.destinations, answers & (2**32 - 1))] = True
        return left_out
