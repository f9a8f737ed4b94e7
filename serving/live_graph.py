"""Every event and id that a predictor knows. Nothing here changes: new events make a new graph."""

import unicodedata
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from preprocessing.ids import NodeIds
from preprocessing.later_rows import NewEvents
from utils.data.datasets import Dataset, trim_zero_columns
from utils.data.events import Events
from utils.device.runtime import CPU
from utils.sampling.temporal_graph import TemporalGraph

Key = tuple[bool, str]  # whether an id is a bipartite graph's destination, and the id
# With fewer of its destinations ever acting as sources, a graph has two sides and a few clashes of ids.
_TWO_SIDED_BELOW = 0.05


class FirstTimes(NamedTuple):
    """For each node, when it first had a role; infinite if it never has."""

    source: Tensor
    destination: Tensor
    self_loop: Tensor

    def after(self, events: Events, kept: int, added: int) -> "FirstTimes":
        """A copy with the first `kept` rows, then `added` new ones, that has taken in the events."""
        never = torch.full((added,), torch.inf, dtype=torch.float64)
        copies = [torch.cat([times[:kept], never]) for times in self]
        loops = events[events.src == events.dst]
        roles = (events.src, events.time), (events.dst, events.time), (loops.src, loops.time)
        return FirstTimes(*(copy.scatter_reduce_(0, *role, "amin") for copy, role in zip(copies, roles, strict=True)))

    @property
    def active(self) -> Tensor:
        return torch.minimum(self.source, self.destination)


@dataclass(frozen=True)
class LiveGraph:
    """Ids that came after the dataset are numbered by their first event's time, whenever that event arrived."""

    dataset: Dataset
    ids: NodeIds  # the dataset's, with two unnamed nodes that stand in for an unknown source and destination
    stand_in: int
    later_ids: list[Key]
    later_numbers: dict[Key, int]
    past: TemporalGraph
    first: FirstTimes

    @staticmethod
    def of(dataset: Dataset, ids: NodeIds, device: torch.device, seed: int) -> "LiveGraph":
        if "" not in ids.names:
            ids = NodeIds([*ids.names, "", ""], ids.is_destination and [*ids.is_destination, False, False])
        (past,) = dataset.graphs(device, dataset.events)
        past.reseed(seed)
        past.add_nodes(len(ids) - dataset.num_nodes)
        empty = torch.zeros(0, dtype=torch.float64)
        first = FirstTimes(empty, empty, empty).after(dataset.events, kept=0, added=len(ids) + 1)
        return LiveGraph(dataset, ids, ids.names.index("") + 1, [], {}, past, first)

    @property
    def num_nodes(self) -> int:
        return len(self.ids) + len(self.later_ids)

    @cached_property
    def span(self) -> tuple[float, float]:
        time = self.past.events.time
        return float(time[0]), float(time[-1])

    def _key(self, name: str, destination: bool) -> Key:
        return destination and self.ids.bipartite, unicodedata.normalize("NFC", name)

    def find(self, name: str, destination: bool) -> int:
        """0 for an id that is not known."""
        return self.ids.find(name, destination) or self.later_numbers.get(self._key(name, destination), 0)

    def nodes(self, names: list[str], destination: bool, time: Tensor) -> Tensor:
        """An id that is unknown gets a stand-in. So does one that only a later event brought, as it did before."""
        nodes = torch.tensor([self.find(name, destination) for name in names], dtype=torch.long)
        not_yet = (self.first.source[nodes] >= time) & (self.first.destination[nodes] >= time)
        return nodes.masked_fill((nodes == 0) | ((nodes > len(self.ids)) & not_yet), self.stand_in + destination)

    def names(self, nodes: Tensor) -> list[str]:
        own, later = self.ids.names, self.later_ids
        return [own[node - 1] if node <= len(own) else later[node - len(own) - 1][1] for node in nodes.tolist()]

    @cached_property
    def is_destination(self) -> Tensor:
        """By node; all false unless the graph is bipartite."""
        own = self.ids.is_destination or [False] * len(self.ids)
        return torch.from_numpy(np.array([False, *own, *(side for side, _ in self.later_ids)]))

    def all_ids(self) -> NodeIds:
        sides = self.is_destination[1:].tolist() if self.ids.bipartite else None
        return NodeIds([*self.ids.names, *(name for _, name in self.later_ids)], sides)

    def destinations(self, time: float) -> Tensor:
        """Which nodes may be offered: those active before the time or with features, on a two-sided graph one side."""
        return self._present_destinations if time > self.span[1] else self._destinations(time)

    @cached_property
    def _present_destinations(self) -> Tensor:
        return self._destinations(torch.inf)

    def _destinations(self, time: float) -> Tensor:
        has_sent, has_received = self.first.source < time, self.first.destination < time
        described = torch.zeros_like(has_sent)
        described[: self.dataset.num_nodes + 1] = self.dataset.node_features.any(1)
        if self.ids.bipartite:
            return has_received | (described & self.is_destination if described.any() else False)
        if self.dataset.undirected or (has_sent & has_received).sum() >= _TWO_SIDED_BELOW * has_received.sum():
            return has_sent | has_received | described
        return has_received | (described & ~has_sent)

    def with_events(self, new: NewEvents) -> tuple["LiveGraph", int]:
        """The graph with these events too, and how many of the known ones come before them all."""
        if not len(new.time):
            return self, len(self.past)
        earliest, known = float(new.time.min()), self.past.events
        just_after = torch.tensor([np.nextafter(earliest, np.inf)], dtype=torch.float64)
        place = int(self.past.count_before(just_after.to(self.past.device)))
        added, keys = self._numbered(new)
        tail = Events.join(known[place:].to(CPU), added)
        tail = tail[tail.time.argsort(stable=True)]

        # The nodes that first appear in the tail are numbered again, in its order.
        settled = len(self.ids) + int((self.first.active[len(self.ids) + 1 :] <= earliest).sum())
        ends = torch.stack([tail.src, tail.dst], 1).flatten()
        moved = torch.from_numpy(pd.unique(ends[ends > settled].numpy()).copy())
        number = torch.arange(settled + len(moved) + 1)
        number[moved] = number[settled + 1 :].clone()
        tail = replace(tail, src=number[tail.src], dst=number[tail.dst])

        later_ids, later_numbers = self.later_ids, self.later_numbers
        if len(moved):
            moved_ids = [keys[node - len(self.ids) - 1] for node in moved.tolist()]
            later_ids = later_ids[: settled - len(self.ids)] + moved_ids
            later_numbers = later_numbers | {key: node for node, key in enumerate(moved_ids, settled + 1)}
        first = self.first.after(tail, kept=settled + 1, added=len(moved))
        features = trim_zero_columns(torch.tensor(new.features))
        past = self.past.rewritten_from(place, tail.to(self.past.device), features, len(number) - 1 - self.num_nodes)
        return replace(self, later_ids=later_ids, later_numbers=later_numbers, past=past, first=first), place

    def _numbered(self, new: NewEvents) -> tuple[Events, list[Key]]:
        """The events, with the next free numbers for unknown ids; and all later ids in the order of their numbers."""
        fresh: dict[Key, int] = {}

        @cache
        def number(name: str, destination: bool) -> int:
            known = self.find(name, destination)
            return known or fresh.setdefault(self._key(name, destination), self.num_nodes + len(fresh) + 1)

        src = torch.tensor([number(name, False) for name in new.sources])
        dst = torch.tensor([number(name, True) for name in new.destinations])
        edge = len(self.past) + 1 + torch.arange(len(src))  # feature rows stay in the order of arrival
        return Events(src, dst, torch.tensor(new.time, dtype=torch.float64), edge), [*self.later_ids, *fresh]

    def events_after(self, count: int) -> tuple[Events, Tensor]:
        """The events that arrived after the first so many, in time order, and their features."""
        events = self.past.events.to(CPU)
        events = events[events.edge > count]
        return events, self.past.stored_edge_features.cpu()[events.edge]
