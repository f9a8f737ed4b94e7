"""DyGLib's chronological split, with its held-out nodes."""

import random
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from utils.data.datasets import Dataset
from utils.data.events import Events
from utils.errors import DiffDyGError

HELD_OUT_SHARE, HELD_OUT_SEED = 0.1, 2020


@dataclass(frozen=True)
class Splits:
    everything: Events
    train: Events
    validation: Events
    test: Events
    new_node_validation: Events
    new_node_test: Events
    horizon: float = 0.0

    def asked(self, events: Events) -> Events:
        """The events with the times at which they are asked about. Windows are counted from each part's start."""
        if not self.horizon or not len(events):
            return events
        part = next(part for part in (self.train, self.validation, self.test) if events.edge[0] <= part.edge[-1])
        return replace(events, time=part.asked_at(self.horizon)[torch.searchsorted(part.edge, events.edge)])


def split_times(time: Tensor, val_ratio: float, test_ratio: float) -> tuple[float, float]:
    """The last times of training and of validation."""
    if val_ratio + test_ratio >= 1:
        raise DiffDyGError(f"--val_ratio {val_ratio} and --test_ratio {test_ratio} leave no events for training.")
    val_time, test_time = np.quantile(time.numpy(), [1 - val_ratio - test_ratio, 1 - test_ratio])
    return float(val_time), float(test_time)


def split_events(
    dataset: Dataset, val_ratio: float, test_ratio: float, hold_out_nodes: bool | None = None, horizon: float = 0.0
) -> Splits:
    """Unless told, nodes are held out as the dataset says."""
    events = dataset.events
    times = dataset.split_times or split_times(events.time, val_ratio, test_ratio)
    if times[0] < (dataset.description or {}).get("scaled_until", -np.inf):
        raise DiffDyGError(
            f"The features of {dataset.name} were scaled on events that these ratios would make validation events. "
            "Import it again with the same --val_ratio and --test_ratio."
        )
    val_start, test_start = np.searchsorted(events.time.numpy(), times, side="right")
    train, validation, test = events[:val_start], events[val_start:test_start], events[test_start:]
    for name, part in (("training", train), ("validation", validation), ("test", test)):
        if not len(part):
            raise DiffDyGError(
                f"The {name} split of {dataset.name} is empty: it has {len(events):,} events at "
                f"{len(events.time.unique()):,} distinct times, {val_start:,} of them for training. Events of one time "
                "stay together, so change --val_ratio or --test_ratio."
            )
    if dataset.hold_out_nodes if hold_out_nodes is None else hold_out_nodes:
        held_out = _held_out_nodes(events, events[val_start:])
        train = train[~_touches(train, held_out, dataset.num_nodes)]
        if not len(train):
            raise DiffDyGError(
                f"The training split of {dataset.name} is empty: every event in it touches one of the "
                f"{len(held_out)} nodes that are held out for the inductive test. Give --hold_out_nodes false."
            )
    new_nodes = torch.ones(dataset.num_nodes + 1, dtype=torch.bool).index_fill_(0, train.nodes(), False).nonzero()
    inductive = [part[_touches(part, new_nodes, dataset.num_nodes)] for part in (validation, test)]
    return Splits(events, train, validation, test, inductive[0], inductive[1], horizon)


def _held_out_nodes(events: Events, late: Events) -> Tensor:
    # The published splits depend on the iteration order of exactly this union of sets.
    population = tuple(set(pd.unique(late.src.numpy()).tolist()).union(set(pd.unique(late.dst.numpy()).tolist())))
    count = min(int(HELD_OUT_SHARE * len(events.nodes())), len(population))
    return torch.tensor(random.Random(HELD_OUT_SEED).sample(population, count), dtype=torch.long)


def _touches(events: Events, nodes: Tensor, num_nodes: int) -> Tensor:
    marked = torch.zeros(num_nodes + 1, dtype=torch.bool).index_fill_(0, nodes.flatten(), True)
    return marked[events.src] | marked[events.dst]
