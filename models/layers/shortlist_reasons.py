"""A shortlist's columns in plain words, with the past events behind them."""

from typing import NamedTuple

import torch
from torch import Tensor

from models.layers import shortlist_walk as walk
from models.layers.shortlist import Shortlists
from utils.sampling.temporal_graph import TemporalGraph

_MOST_ENTRIES = 10
GROUPS = {
    "pair": slice(0, walk.COVISITS),
    "covisits": slice(walk.COVISITS, walk.SHARED),
    "neighbors": slice(walk.SHARED, walk.PEERS_CHOICE),
    "peers": slice(walk.PEERS_CHOICE, walk.POPULAR),
    "popularity": slice(walk.POPULAR, walk.COLUMNS),
}


class Fact(NamedTuple):
    what: str
    value: float
    entries: list[int]  # the latest first


def popularity_fact(past: TemporalGraph, dst: int, time: float) -> Fact:
    history = past.history(torch.tensor(dst), torch.tensor(time, dtype=torch.float64))
    what = "earlier events of the destination with anyone, and how recent they are"
    return Fact(what, float(history.size), _listed(history.latest(_MOST_ENTRIES).flip(0)))


def facts(past: TemporalGraph, lists: Shortlists, src: int, time: float, place: int) -> dict[str, Fact]:
    """For one place on a single list, a fact for each group of columns that says anything."""
    dst, columns, seeds = int(lists.nodes[0, place]), lists.columns[0, place], lists.seeds[0]
    own = past.history(torch.tensor(src), torch.tensor(time, dtype=torch.float64)).latest(walk.OWN_ENTRIES).flip(0)
    met = own[past.other_end(own) == dst]
    met = (met if dst != src else met[met % 2 == 0]).tolist()  # a self-loop has two entries
    covisited, shared, through_peers = (
        _listed(seeds * (bits >> torch.arange(walk.SEEDS) & 1)) for bits in lists.led_by[0, place]
    )
    found = {
        "pair": Fact("earlier events between the source and the destination", len(met), met[:_MOST_ENTRIES]),
        "covisits": Fact(
            "times that others met the destination just before or after one of the source's latest partners",
            float(columns[walk.COVISITS]),
            covisited,
        ),
        "neighbors": Fact("of the source's latest partners also met the destination", len(shared), shared),
        "peers": Fact(
            "of the source's latest partners are shared with others who met the destination lately",
            len(through_peers),
            through_peers,
        ),
        "popularity": popularity_fact(past, dst, time),
    }
    return {group: fact._replace(value=float(fact.value)) for group, fact in found.items() if fact.value}


def _listed(entries: Tensor) -> list[int]:
    return entries[entries > 0][:_MOST_ENTRIES].tolist()
