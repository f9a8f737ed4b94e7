"""Counts and ages that describe a pair's past, exact as of each query's time.

Every value comes from binary searches in the graph's indexes. So there is no table to keep up to date, nothing grows
with the square of the nodes, and every shape is fixed. Rows are ends of pairs: P sources, then their P destinations.
"""

import torch
from torch import Tensor, nn

from models.layers.sequences import partner
from utils.data.events import pair_key
from utils.sampling.event_index import Span
from utils.sampling.temporal_graph import Grouping, Neighbors, TemporalGraph

NUM_WINDOWS = 6
ENTRIES_PER_PARTNER = 8  # how far back distinct partners are looked for
_FRESH_PARTNERS = 4  # walks through these are counted apart
# The ages given to what never happened. They are constants, or they would tell a model which snapshot it is in.
_NEVER_IN_WINDOWS, _NEVER_IN_EVENTS = 16, 2**22

Groups = dict[str, Tensor]
END_WIDTHS = {"totals": 13, "windows": 3 * NUM_WINDOWS}
PARTNER_WIDTHS = {"contact": 5, "common_neighbors": 6, "activity": 2, "walks": 3}


def _log(values: Tensor) -> Tensor:
    # Rounded from float64, so that the last bit does not depend on the kernel: a tree's threshold would notice.
    return values.double().log1p().float()


def _columns(*values: Tensor) -> Tensor:
    return torch.stack([value.float() for value in values], -1)


def _last(span: Span) -> Tensor:
    return span.latest(1)[..., 0]


def latest_partners(past: TemporalGraph, roots: Tensor, time: Tensor, count: int) -> Neighbors:
    """The last event with each of a root's `count` latest distinct partners, oldest first and padded on the left."""
    entries = past.history(roots, time).latest(ENTRIES_PER_PARTNER * count)
    nodes, order = past.other_end(entries).sort(dim=1, stable=True)
    is_last = nodes.diff(dim=1, append=torch.zeros_like(nodes[:, :1])) != 0
    return past.read((entries.gather(1, order) * is_last).topk(count).values.flip(1))


def sample_pairs(train: TemporalGraph, most_events: int, seed: int) -> tuple[Tensor, Tensor, Tensor]:
    """Sources, destinations and times of some training events, then of the same with random destinations."""
    generator, events = torch.Generator().manual_seed(seed), train.events
    destinations = events.dst.unique()
    events = events[torch.randperm(len(events), generator=generator)[:most_events].sort().values.to(train.device)]
    wrong = destinations[torch.randint(len(destinations), (len(events),), generator=generator).to(train.device)]
    return events.src.repeat(2), torch.cat([events.dst, wrong]), events.time.repeat(2)


class HistoryFeatures(nn.Module):
    """Time is counted in ticks, the median gap between the training set's distinct times, so its unit is immaterial."""

    tick: Tensor
    windows: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("tick", torch.ones((), dtype=torch.float64))
        self.register_buffer("windows", 1.5 * 4 ** torch.arange(NUM_WINDOWS, dtype=torch.float64))

    def fit(self, train: TemporalGraph) -> None:
        times = train.events.time.unique_consecutive()
        if len(times) > 1:
            self.tick.copy_(times.diff().median())
            powers = torch.arange(NUM_WINDOWS, device=train.device).double() / NUM_WINDOWS
            # Half a tick spare, so that a leap year or a long month is still one snapshot.
            self.windows.copy_(1.5 * self.tick * ((times[-1] - times[0]) / self.tick) ** powers)

    def of_ends(self, past: TemporalGraph, roots: Tensor, time: Tensor) -> Groups:
        """Columns [2P, width] on each end's events to the other end, as a source, and as a destination."""
        others, now, starts = partner(roots), past.cutoff(time), past.cutoff(time[:, None] - self.windows)
        streams: list[tuple[Grouping, Tensor]]
        streams = [("pair", pair_key(roots, others)), ("role", 2 * roots), ("role", 2 * roots + 1)]
        totals, windows = [roots == others], []
        for grouping, keys in streams:
            span = past.find(grouping, keys, now)
            last = _last(span)
            totals += [span.size > 0, _log(span.size), self._age(past, last, time), _events_since(last, now)]
            windows.append(_log(span.size[:, None] - past.find(grouping, keys[:, None], starts).size))
        return {"totals": _columns(*totals), "windows": torch.cat(windows, 1)}

    def of_partners(self, past: TemporalGraph, nodes: Tensor, roots: Tensor, time: Tensor) -> Groups:
        """Columns [2P, K, width] on each end's partners [2P, K]. Those of padding mean nothing."""
        roots, others, time, now = (column[:, None] for column in (roots, partner(roots), time, past.cutoff(time)))
        met = _last(past.find("partner", pair_key(roots, nodes), now))
        was_sent = met % 2 == 0
        sent, received = (past.find("pair", key, now) for key in (pair_key(others, nodes), pair_key(nodes, others)))
        met_other, active = _last(sent).maximum(_last(received)), past.find("node", nodes, now)

        # Walks of three steps, source to partner to partner to destination, are the shortest in a bipartite graph.
        inner = nodes * ((nodes != roots) & (nodes != others))
        near_source, near_destination = inner.chunk(2)
        keys = pair_key(near_source[:, :, None], near_destination[:, None])
        linked = past.find("partner", keys, now.chunk(2)[0][..., None]).size > 0
        linked = torch.cat([linked, linked.transpose(1, 2)])
        walks, possible = linked.sum(2), partner((inner > 0).sum(1, keepdim=True)).clamp(min=1)
        return {
            "contact": _columns(
                self._age(past, met, time), _events_since(met, now), was_sent, nodes == roots, nodes == others
            ),
            "common_neighbors": _columns(
                met_other > 0,
                self._age(past, met_other, time),
                _log(sent.size),
                _log(received.size),
                was_sent & (sent.size > 0),
                ~was_sent & (received.size > 0),
            ),
            "activity": _columns(_log(active.size), self._age(past, _last(active), time)),
            "walks": _columns(_log(walks), walks / possible, linked[..., -_FRESH_PARTNERS:].sum(2)),
        }

    def _age(self, past: TemporalGraph, entries: Tensor, time: Tensor) -> Tensor:
        never = _NEVER_IN_WINDOWS * self.windows[-1]
        return _log(torch.where(entries > 0, time - past.time_of(entries), never) / self.tick)


def _events_since(entries: Tensor, now: Tensor) -> Tensor:
    """An age in events of the whole graph, which stays comparable when the stream speeds up or slows down."""
    return _log(torch.where(entries > 0, (now >> 1) - (entries >> 1), _NEVER_IN_EVENTS))
