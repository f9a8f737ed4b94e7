"""Each source's best destinations. A tie goes to the node that the graph has known longer."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from evaluate_models_utils.scoring import Scorer
from evaluate_models_utils.state_feed import even_parts
from evaluate_models_utils.wide_scoring import has_shortlist, own_shortlist, reranked_shortlist, score_against
from serving.live_graph import LiveGraph
from utils.sampling.seen_pairs import seen_pairs

_SHORTLISTS_AT_ONCE, _RERANKED_AT_ONCE = 1024, 64


class Lists(NamedTuple):
    """For a stretch of the sources: destinations [rows, k], best first, and their scores; −∞ past a list's end."""

    rows: slice
    nodes: Tensor
    scores: Tensor


@dataclass(frozen=True)
class ListMaker:
    scorer: Scorer
    graph: LiveGraph
    time: float
    k: int
    offered: Tensor  # by node: whether it is a candidate
    exclude_seen: bool
    shortlist: int | None  # how many likely destinations to score, in place of all

    def lists(self, src: Tensor) -> Iterator[Lists]:
        if self.shortlist or has_shortlist(self.scorer):
            size = _RERANKED_AT_ONCE if self.shortlist else _SHORTLISTS_AT_ONCE
            for rows in even_parts(slice(0, len(src)), size):
                yield Lists(rows, *self._from_shortlists(src[rows]))
        else:
            yield from self._from_all(src)

    @cached_property
    def _candidates(self) -> Tensor:
        return self.offered.nonzero()[:, 0]

    def _times(self, src: Tensor) -> Tensor:
        return torch.full(src.shape, self.time, dtype=torch.float64)

    def _from_all(self, src: Tensor) -> Iterator[Lists]:
        if not len(self._candidates):
            yield Lists(slice(0, len(src)), *_best(src.new_zeros(len(src), 0), torch.zeros(len(src), 0), self.k))
            return
        for rows, scores in score_against(self.scorer, src, self._candidates, self._times(src)):
            scores = scores.masked_fill(self._left_out(src[rows], self._candidates), -torch.inf)
            yield Lists(rows, *_best(self._candidates.expand_as(scores), scores, self.k))

    def _from_shortlists(self, src: Tensor) -> tuple[Tensor, Tensor]:
        if self.shortlist:
            nodes, scores = reranked_shortlist(self.scorer, src, self._times(src), self.shortlist)
        else:
            nodes, scores = own_shortlist(self.scorer, src, self._times(src))
        scores = scores.masked_fill(~self.offered[nodes] | self._left_out(src, nodes), -torch.inf)
        nodes, order = nodes.sort(1)
        nodes, scores = _best(nodes, scores.gather(1, order), self.k)
        # A list that its shortlist cannot fill is made from every candidate.
        short = scores[:, -1].isinf().nonzero()[:, 0]
        if len(short) and not self.shortlist:
            for found in self._from_all(src[short]):
                nodes[short[found.rows]], scores[short[found.rows]] = found.nodes, found.scores
        return nodes, scores

    def _left_out(self, src: Tensor, nodes: Tensor) -> Tensor:
        has_looped = self.graph.first.self_loop[src] < self.time
        left_out = (nodes == src[:, None]) & ~has_looped[:, None]
        if self.exclude_seen:
            left_out |= seen_pairs(self.scorer.past, src, nodes, self._times(src), self.scorer.undirected)
        return left_out


def _best(nodes: Tensor, scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """The k highest of each row. Of equal scores, the leftmost come first."""
    if scores.shape[1] < k:
        missing = 0, k - scores.shape[1]
        nodes = torch.nn.functional.pad(nodes, missing)
        scores = torch.nn.functional.pad(scores.double(), missing, value=-torch.inf)
    if scores.shape[1] > 32 * k:  # too wide to sort
        lowest = scores.topk(k).values[:, -1:]
        higher, tied = scores > lowest, scores == lowest
        taken = higher | (tied & (tied.cumsum(1) <= k - higher.sum(1, keepdim=True)))
        nodes, scores = nodes[taken].view(-1, k), scores[taken].view(-1, k)
    scores, order = scores.sort(descending=True, stable=True)
    return nodes.gather(1, order[:, :k]), scores[:, :k]
