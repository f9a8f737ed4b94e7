"""Why a destination got its score, in plain words and with the past events behind it."""

import torch
from torch import Tensor

from models.base import Reason
from models.layers import shortlist_walk as walk
from models.layers.shortlist import Shortlists
from models.layers.shortlist_network import Inputs, ShortlistNetwork
from utils.sampling.temporal_graph import TemporalGraph

_MOST_ENTRIES = 10
_PAIR = "earlier events between the source and the destination"
_COVISITS = "times that someone met the destination just before or after one of the source's latest partners"
_NEIGHBORS = "latest partners of the source that also met the destination"
_PEERS = "latest partners of the source shared with someone who met the destination lately"
_POPULARITY = "earlier events of the destination, and how recent they are"
_EVENT_FEATURES = "related events, by their features"
_NODE_FEATURES = "features of the destination, and how they suit the source and its latest partners"
_UNLISTED = "destinations are closer to the source's past or more popular, so this one missed the shortlist"


def listed_reasons(
    network: ShortlistNetwork, past: TemporalGraph, lists: Shortlists, src: int, dst: int, time: float
) -> list[Reason]:
    """An effect is how far the log-odds would fall without the evidence, or with the list's median popularity."""
    place, whole_list = lists.nodes[0].tolist().index(dst), Inputs.of(torch.tensor([src]), lists)
    inputs = whole_list.keep(torch.tensor([[place]]))
    logit = float(network(past, inputs)[0, 0])

    def effect(changed: Inputs) -> float:
        return logit - float(network(past, changed)[0, 0])

    usual = whole_list.columns[lists.nodes > 0].median(0).values
    met, popular, seeds = _meetings(past, src, dst, time), _history(past, dst, time, _MOST_ENTRIES), lists.seeds[0]
    covisited, shared, through_peers = (
        seeds[bits >> torch.arange(walk.SEEDS) & 1 > 0] for bits in lists.led_by[0, place]
    )
    evidence = {
        "pair": (_PAIR, len(met), met),
        "covisits": (_COVISITS, int(lists.columns[0, place, walk.COVISITS]), covisited),
        "neighbors": (_NEIGHBORS, len(shared), shared),
        "peers": (_PEERS, len(through_peers), through_peers),
        "popularity": (_POPULARITY, int(lists.columns[0, place, walk.EVENTS]), popular),
    }
    reasons = []
    for group, (what, count, entries) in evidence.items():
        if count:
            columns = inputs.columns.clone()
            columns[..., walk.GROUPS[group]] = usual[walk.GROUPS[group]] if group == "popularity" else 0
            reasons.append(_reason(what, count, effect(inputs._replace(columns=columns)), entries))
    if past.edge_features.shape[1]:
        related = (inputs.evidence[inputs.evidence > 0] & ~1).unique().flip(0)  # one entry an event
        without = inputs._replace(evidence=torch.zeros_like(inputs.evidence))
        reasons.append(_reason(_EVENT_FEATURES, len(related), effect(without), related))
    if past.node_features.shape[1]:
        without = inputs._replace(nodes=torch.tensor([[len(past.node_features)]]))  # a node that has no features
        reasons.append(_reason(_NODE_FEATURES, past.node_features.shape[1], effect(without), seeds[seeds > 0]))
    return reasons


def unlisted_reasons(past: TemporalGraph, lists: Shortlists, src: int, dst: int, time: float) -> list[Reason]:
    """The network does not see such a destination, so no evidence has an effect on its log-odds."""
    events = past.history(torch.tensor(dst), torch.tensor(time, dtype=torch.float64)).size
    reasons = [
        Reason(_UNLISTED, float(lists.nodes.count_nonzero()), 0.0, []),
        _reason(_POPULARITY, int(events), 0.0, _history(past, dst, time, _MOST_ENTRIES)),
    ]
    if len(met := _meetings(past, src, dst, time)):
        reasons.append(_reason(_PAIR, len(met), 0.0, met))
    return reasons


def _reason(what: str, count: int, effect: float, entries: Tensor) -> Reason:
    return Reason(what, float(count), effect, entries[:_MOST_ENTRIES].tolist())


def _history(past: TemporalGraph, node: int, time: float, count: int) -> Tensor:
    """A node's latest entries, the latest first."""
    entries = past.history(torch.tensor(node), torch.tensor(time, dtype=torch.float64)).latest(count).flip(0)
    return entries[entries > 0]


def _meetings(past: TemporalGraph, src: int, dst: int, time: float) -> Tensor:
    own = _history(past, src, time, walk.OWN_ENTRIES)
    met = own[past.other_end(own) == dst]
    return met[met % 2 == 0] if src == dst else met  # a self-loop has two entries
