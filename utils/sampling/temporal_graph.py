"""The view of the past that models read: every look-up takes a time and returns only what came strictly before."""

import copy
import threading
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, Literal, NamedTuple, TypeVar, cast

import torch
from torch import Tensor
from torch.nn import functional as F

from utils.data.events import Events, pair_key
from utils.device.host_table import HostTable
from utils.device.runtime import CPU
from utils.hashing import below, derive_seed, mix, time_bits
from utils.sampling.event_index import EventIndex, Reader, SortedRun, Span

Strategy = Literal["recent", "uniform", "time_interval_aware"]
Grouping = Literal["node", "role", "partner", "pair"]
T = TypeVar("T")

EVALUATION_EPOCH = -1
_BUILDING = threading.RLock()  # so that threads which need the same index build it once


class Neighbors(NamedTuple):
    """Slots of history, [..., K] each. An empty slot is all zeros."""

    node: Tensor
    edge: Tensor
    time: Tensor

    @property
    def valid(self) -> Tensor:
        return self.node > 0

    def map(self, function: Callable[[Tensor], Tensor]) -> "Neighbors":
        return Neighbors(function(self.node), function(self.edge), function(self.time))

    def keep(self, mask: Tensor) -> "Neighbors":
        """The same slots, emptied outside the mask."""
        return self.map(lambda field: torch.where(mask, field, 0))

    def gather(self, slots: Tensor) -> "Neighbors":
        return self.map(lambda field: field.gather(-1, slots))

    @staticmethod
    def join(parts: list["Neighbors"], dim: int = -1) -> "Neighbors":
        return Neighbors(*(torch.cat([part[field] for part in parts], dim) for field in range(3)))

    @staticmethod
    def root(nodes: Tensor, time: Tensor) -> "Neighbors":
        """One slot that holds the node itself, at the query's time and with no edge."""
        return Neighbors(nodes[..., None], torch.zeros_like(nodes)[..., None], time[..., None])


class _Growing:
    """Rows that can be appended to in amortised constant time."""

    def __init__(self, rows: Tensor) -> None:
        self._storage = self.rows = rows

    def append(self, rows: Tensor) -> None:
        size, needed = len(self.rows), len(self.rows) + len(rows)
        if needed > len(self._storage):
            self._storage = self.rows.new_empty(needed * 3 // 2, *self.rows.shape[1:])
            self._storage[:size] = self.rows
        self._storage[size:needed] = rows
        self.rows = self._storage[:needed]

    def first(self, count: int) -> "_Growing":
        """A copy to append to. It writes past these rows' end, or else to storage of its own, so they never change."""
        return copy.copy(self) if count == len(self.rows) else _Growing(self.rows[:count])


class TemporalGraph:
    """Events, their features, and indexes over them.

    Event number p (from 1) has two entries: 2p under its source and 2p + 1 under its destination. Entries 0 and 1
    are padding. Feature tables leave out trailing columns that are all zero, so they may be 0 wide.
    """

    def __init__(self, events: Events, node_features: Tensor, edge_features: Tensor) -> None:
        self._ends = _Growing(F.pad(torch.stack([events.src, events.dst], 1), (0, 0, 1, 0)))
        self._time = _Growing(F.pad(events.time, (1, 0)))
        # Searched whole: compiled for a GPU, torch 2.11 and 2.12 lose the offset of a slice such as `_time.rows[1:]`.
        self._sorted_times = _Growing(events.time.contiguous())
        self._edge = _Growing(F.pad(events.edge, (1, 0)))
        self._node_features, self._edge_features = _Growing(node_features), _Growing(edge_features)
        self._indexes: dict[Grouping, EventIndex] = {}
        self._derived: dict[Hashable, Any] = {}
        self._salt = torch.zeros((), dtype=torch.long, device=events.src.device)
        self.reseed(0)

    @staticmethod
    def without_features(events: Events) -> "TemporalGraph":
        nothing = torch.empty(0, 0, device=events.src.device)
        return TemporalGraph(events, nothing, nothing)

    def __len__(self) -> int:
        return self._time.rows.shape[0] - 1

    @property
    def events(self) -> Events:
        """Every event, later ones too. For building tables that are read as of a time; never for a score itself."""
        return Events(self._ends.rows[1:, 0], self._ends.rows[1:, 1], self._time.rows[1:], self._edge.rows[1:])

    @property
    def tables(self) -> tuple[Tensor, Tensor, Tensor]:
        """For kernels: the node that each entry is listed under, and each event number's time and edge id."""
        return self._ends.rows.view(-1), self._time.rows, self._edge.rows

    @property
    def node_features(self) -> Tensor:
        return self._node_features.rows

    @property
    def edge_features(self) -> Tensor:
        rows = self._edge_features.rows
        return cast(Tensor, HostTable(rows)) if self.features_on_host else rows

    @property
    def device(self) -> torch.device:
        return self._salt.device

    @property
    def features_on_host(self) -> bool:
        return self._edge_features.rows.device != self._salt.device

    @property
    def stored_edge_features(self) -> Tensor:
        """The whole table, wherever it is kept."""
        return self._edge_features.rows

    def reseed(self, seed: int, epoch: int = EVALUATION_EPOCH) -> None:
        self._salt.fill_(derive_seed(seed, epoch))  # in place: a CUDA graph holds its address

    def seeded(self, seed: int) -> "TemporalGraph":
        """The same events and indexes, with random draws of its own."""
        view = copy.copy(self)
        view._salt = self._salt.clone()
        view.reseed(seed)
        return view

    def on_cpu(self) -> "TemporalGraph":
        """For kernels that only the CPU runs. A copy has no features."""
        if self.device.type == "cpu":
            return self
        return self.derived("on the CPU", lambda graph: TemporalGraph.without_features(graph.events.to(CPU)))

    def append(self, events: Events, edge_features: Tensor | None = None) -> None:
        """Add events no older than the last one, and their feature rows. Indexes catch up at the next look-up."""
        self._ends.append(torch.stack([events.src, events.dst], 1))
        self._time.append(events.time)
        self._sorted_times.append(events.time)
        self._edge.append(events.edge)
        if edge_features is not None:
            wider = edge_features.shape[1] - self.edge_features.shape[1]
            if wider > 0:
                self._edge_features = _Growing(F.pad(self.stored_edge_features, (0, wider)))
            self._edge_features.append(F.pad(edge_features, (0, max(-wider, 0))))
        self._derived.clear()

    def rewritten_from(self, place: int, tail: Events, edge_features: Tensor, new_nodes: int) -> "TemporalGraph":
        """A graph whose events from `place` on are the tail's, with more feature rows. This one stays as it is.

        The two share spare storage, so only one graph made from this one may be kept.
        """
        graph = copy.copy(self)
        graph._ends, graph._time, graph._edge = (rows.first(place + 1) for rows in (self._ends, self._time, self._edge))
        graph._sorted_times = self._sorted_times.first(place)
        graph._node_features, graph._edge_features = copy.copy(self._node_features), copy.copy(self._edge_features)
        graph._derived = {}
        graph.append(tail, edge_features)
        graph.add_nodes(new_nodes)
        graph._indexes = {
            grouping: index.updated(graph._reader(grouping), len(graph), min(place, index.size))
            for grouping, index in dict(self._indexes).items()
        }
        return graph

    def add_nodes(self, count: int) -> None:
        """Make room for nodes without features."""
        self._node_features.append(self.node_features.new_zeros(count, self.node_features.shape[1]))

    def derived(self, name: Hashable, build: Callable[["TemporalGraph"], T]) -> T:
        """A table computed from the whole graph, kept until events are added."""
        if name not in self._derived:
            self._derived[name] = build(self)
        table: T = self._derived[name]
        return table

    def count_before(self, time: Tensor) -> Tensor:
        """How many events came strictly before each time."""
        return torch.searchsorted(self._sorted_times.rows, time.contiguous())

    def cutoff(self, time: Tensor) -> Tensor:
        """The first entry that a query at this time must not see."""
        return 2 * self.count_before(time) + 2

    def find(self, grouping: Grouping, keys: Tensor, cutoff: Tensor) -> Span:
        """Keys are a node; for "role", 2n for node n as a source and 2n + 1 as a destination; else a `pair_key`."""
        return self.index(grouping).find(keys, cutoff)

    def history(self, nodes: Tensor, time: Tensor) -> Span:
        """Each node's entries before the time. A self-loop counts twice."""
        return self.find("node", nodes, self.cutoff(time))

    def shared_history(self, nodes: Tensor, partners: Tensor, time: Tensor) -> Span:
        """The part of each node's history in which it met the partner, in either direction."""
        return self.find("partner", pair_key(nodes, partners), self.cutoff(time))

    def pair_history(self, src: Tensor, dst: Tensor, time: Tensor) -> Span:
        """The events from a source to a destination before the time."""
        return self.find("pair", pair_key(src, dst), self.cutoff(time))

    def read(self, entries: Tensor) -> Neighbors:
        return Neighbors(self.other_end(entries), self._edge.rows[entries >> 1], self.time_of(entries))

    def time_of(self, entries: Tensor) -> Tensor:
        return self._time.rows[entries >> 1]

    def other_end(self, entries: Tensor) -> Tensor:
        return self._ends.rows.view(-1)[entries ^ 1]

    def neighbors(
        self,
        nodes: Tensor,
        time: Tensor,
        count: int,
        strategy: Strategy = "recent",
        *,
        hop: int = 0,
        time_scaling_factor: float = 1e-6,
    ) -> Neighbors:
        """`count` slots of each node's history, oldest first and padded on the left.

        The random strategies draw with replacement, from a hash of (seed, epoch, node, time, hop, slot).
        """
        if strategy == "recent":
            return self.read(self.history(nodes, time).latest(count))
        slots = torch.arange(count, device=nodes.device)
        bits = mix(mix(self._salt, nodes, time_bits(time), hop)[..., None], slots)
        if strategy == "uniform":
            history = self.history(nodes, time)
            ranks = below(bits, history.size.clamp(min=1)[..., None])
        else:
            total = self.derived((strategy, time_scaling_factor), partial(_cumulative_weights, time_scaling_factor))
            history = self.history(nodes, time)
            _, start, size = history.parts[0]  # building the weights merged the index into one run
            low, high = total[start][..., None], total[start + size][..., None]
            drawn = low + below(bits, (high - low).clamp(min=1))
            ranks = torch.searchsorted(total, drawn, right=True) - 1 - start[..., None]
        return self.read(history.at(ranks.sort(-1).values))

    def merged_histories(self) -> SortedRun:
        """From here on the index by node has this one run."""
        if len(self.index("node").runs) > 1:
            with _BUILDING:
                self._indexes["node"] = EventIndex.of(self._reader("node"), len(self))
        return self.index("node").runs[0]

    def index(self, grouping: Grouping) -> EventIndex:
        """All entries, later ones too, for kernels that apply the cutoff themselves."""
        if grouping not in self._indexes or self._indexes[grouping].size < self._time.rows.shape[0] - 1:
            with _BUILDING:
                if (index := self._indexes.get(grouping)) is None:
                    self._indexes[grouping] = EventIndex.of(self._reader(grouping), len(self))
                elif index.size < len(self):
                    self._indexes[grouping] = index.updated(self._reader(grouping), len(self), index.size)
        return self._indexes[grouping]

    def _reader(self, grouping: Grouping) -> Reader:
        return partial(_grouped_entries, self._ends.rows, grouping)


def _grouped_entries(endpoints: Tensor, grouping: Grouping, first: int, end: int) -> tuple[Tensor, Tensor]:
    ends = endpoints[first + 1 : end + 1]
    entries = torch.arange(2 * first + 2, 2 * end + 2, device=ends.device)
    if grouping == "pair":
        return pair_key(ends[:, 0], ends[:, 1]), entries[::2]
    if grouping == "role":
        return 2 * ends.flatten() + (entries & 1), entries
    return (ends if grouping == "node" else pair_key(ends, ends.flip(1))).flatten(), entries


def _cumulative_weights(scale: float, graph: TemporalGraph) -> Tensor:
    """Running totals of DyGLib's weights exp(s), where s = exp(αt) / Σ exp(αt') over the node's entries so far."""
    run = graph.merged_histories()
    places = torch.arange(2 * len(graph), device=run.keys.device)
    first = run.starts[run.keys[:-1] >> 32]
    time = graph.read(run.entries(places)).time
    exponent, rank = scale * (time - time[first]), places - first
    # A doubling scan: unlike a shift by the node's last event, it lets no later time into an entry's weight.
    log_sum = exponent
    for power in range(int(rank.max()).bit_length() if len(graph) else 0):
        log_sum = torch.where(rank >= 2**power, torch.logaddexp(log_sum, log_sum.roll(2**power)), log_sum)
    # Whole numbers add exactly, so other nodes' events cannot move a draw by rounding.
    weights = ((exponent - log_sum).exp().exp() * 2**20).round().long()
    return F.pad(weights.cumsum(0), (1, 0))
