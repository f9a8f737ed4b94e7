"""Scoring sources against one long list of destinations, or against their shortlists."""

from collections.abc import Iterator
from functools import cached_property

import torch
from torch import Tensor

from evaluate_models_utils.scoring import Scorer, check_finite
from evaluate_models_utils.state_feed import equal_runs, even_parts
from models.base import NodeEncoder, Shortlister

CELLS_AT_ONCE = 2**21
_TILE = 64  # the decoder's hidden layer for a tile of 64 × 64 pairs stays in the cache
_CALLS_AT_ONCE = 16  # a slow model's rows come this often, so that progress shows


def has_shortlist(scorer: Scorer) -> bool:
    """On an undirected graph a score is the mean of two directions, which one end's shortlist does not bound."""
    return isinstance(scorer.model, Shortlister) and not scorer.undirected


def own_shortlist(scorer: Scorer, src: Tensor, time: Tensor) -> tuple[Tensor, Tensor]:
    """Destinations [B, S], padded with 0, and their scores. Every other destination scores lower."""
    model = scorer.model
    assert isinstance(model, Shortlister)
    nodes, scores = (part.cpu() for part in scorer.run(lambda *query: model.shortlist(scorer.past, *query), src, time))
    return nodes, check_finite(scores.double().masked_fill(nodes == 0, 0), src[:, None], nodes, time[:, None])


def reranked_shortlist(scorer: Scorer, src: Tensor, time: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """The same for any model, on destinations that a walk from the source finds likely."""
    from models.layers.shortlist import likely_destinations

    nodes = likely_destinations(scorer.past.on_cpu(), src, time, size)
    return nodes, score_rows(scorer, src, nodes, time)


def score_rows(scorer: Scorer, src: Tensor, candidates: Tensor, time: Tensor) -> Tensor:
    """Scores [B, C] of each row's own candidates, with 0 at the padding."""
    scores = torch.zeros(candidates.shape, dtype=torch.float64)
    row, column = candidates.nonzero().unbind(1)
    if len(row):
        scores[row, column] = scorer.pairs(src[row], candidates[row, column], time[row])
    return scores


def score_against(
    scorer: Scorer, src: Tensor, candidates: Tensor, time: Tensor, cells: int = CELLS_AT_ONCE
) -> Iterator[tuple[slice, Tensor]]:
    """Stretches of the sources, each with its scores [rows, C] against the candidates [C]."""
    embeds_alone = type(scorer.model).forward is NodeEncoder.forward
    if not embeds_alone and not isinstance(scorer.model, Shortlister):
        cells = min(cells, _CALLS_AT_ONCE * scorer.pairs_per_call())
    for run in equal_runs(time) if embeds_alone or scorer.undirected else [slice(0, len(src))]:
        destinations = _Ends(scorer, candidates, time[run.start])
        for rows in even_parts(run, max(cells // len(candidates), 1)):
            if embeds_alone:
                sources = _Ends(scorer, src[rows], time[run.start])
                scores = _decoded(scorer, sources.as_sources, destinations.as_destinations)
                if scorer.undirected:
                    scores = (scores + _decoded(scorer, destinations.as_sources, sources.as_destinations).T) / 2
            else:
                scores = _forwarded(scorer, src[rows], candidates, time[rows])
                if scorer.undirected:
                    back = _forwarded(scorer, candidates, src[rows], time[run.start].repeat(len(candidates)))
                    scores = (scores + back.T) / 2
            yield rows, check_finite(scores, src[rows, None], candidates, time[rows, None])


def _forwarded(scorer: Scorer, src: Tensor, candidates: Tensor, time: Tensor) -> Tensor:
    # A shortlist's cost is in its row, so cutting the row would repeat it.
    most = CELLS_AT_ONCE + len(candidates) if isinstance(scorer.model, Shortlister) else scorer.pairs_per_call()

    def tiles(src: Tensor, candidates: Tensor, time: Tensor) -> Tensor:
        columns = candidates.expand(len(src), -1).split(most, 1)
        return torch.cat([scorer.forward(src, some.contiguous(), time) for some in columns], 1)

    parts = even_parts(slice(0, len(src)), max(most // len(candidates), 1))
    return torch.cat([scorer.run(tiles, src[rows], candidates, time[rows]) for rows in parts]).cpu().double()


class _Ends:
    """Nodes at one time, each embedded once."""

    def __init__(self, scorer: Scorer, nodes: Tensor, time: Tensor) -> None:
        self.scorer, self.nodes, self.time = scorer, nodes, time

    @cached_property
    def as_sources(self) -> Tensor:
        return embed_nodes(self.scorer, self.nodes, self.time, as_sources=True)

    @cached_property
    def as_destinations(self) -> Tensor:
        return embed_nodes(self.scorer, self.nodes, self.time, as_sources=False)


def embed_nodes(scorer: Scorer, nodes: Tensor, time: Tensor, as_sources: bool) -> Tensor:
    """Embeddings at one time, left on the device."""
    model = scorer.model
    assert isinstance(model, NodeEncoder)

    def embed(nodes: Tensor, time: Tensor) -> Tensor:
        return model.embed_ends(scorer.past, nodes, time.repeat(len(nodes)), len(nodes) * as_sources)

    return torch.cat([scorer.run(embed, some, time) for some in nodes.split(scorer.pairs_per_call())])


def _decoded(scorer: Scorer, sources: Tensor, destinations: Tensor) -> Tensor:
    model = scorer.model
    assert isinstance(model, NodeEncoder)
    side = _TILE * (4 if scorer.runtime.on_gpu else 1)

    def strip(sources: Tensor) -> Tensor:
        tiles = destinations.split(side * side // len(sources))
        return torch.cat([model.decoder(sources[:, None], some[None]) for some in tiles], 1)

    return torch.cat([scorer.run(strip, some) for some in sources.split(side)]).cpu().double()
