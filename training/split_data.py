"""A dataset made ready for training: its splits, graphs and evaluation queries, each built on first use."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch

from evaluate_models_utils.link_evaluation import LinkEvaluation
from models.base import EMBEDDING_DIM, DataShape
from preprocessing.times import clock_of
from training.settings import Protocol
from utils.data.datasets import Dataset
from utils.data.events import Events
from utils.data.splits import Splits, split_events
from utils.sampling.temporal_graph import TemporalGraph


def dataset_defaults(dataset: Dataset) -> dict[str, Any]:
    """The protocol's settings that go by the dataset when they are unset. A benchmark keeps the published protocol."""
    is_imported = dataset.description is not None
    return {"hold_out_nodes": dataset.hold_out_nodes, "evaluation_events": 30_000 if is_imported else 0}


@dataclass(frozen=True)
class SplitData:
    dataset: Dataset
    protocol: Protocol
    device: torch.device
    all_for_training: bool = False  # for a refit, which is never evaluated

    @cached_property
    def horizon(self) -> float:
        """On the dataset's clock."""
        return clock_of(self.dataset).duration(self.protocol.horizon) if self.protocol.horizon else 0.0

    @cached_property
    def splits(self) -> Splits:
        protocol, events, nothing = self.protocol, self.dataset.events, Events.empty()
        if self.all_for_training:
            return Splits(events, events, nothing, nothing, nothing, nothing, self.horizon)
        return split_events(
            self.dataset, protocol.val_ratio, protocol.test_ratio, protocol.hold_out_nodes, self.horizon
        )

    @cached_property
    def full_graph(self) -> TemporalGraph:
        return self.dataset.graphs(self.device, self.dataset.events)[0]

    @cached_property
    def training_graph(self) -> TemporalGraph:
        """Without later events' features too, since `fit` could put those into the weights."""
        train, full = self.splits.train, self.full_graph
        features = full.stored_edge_features[: int(train.edge[-1]) + 1]
        return TemporalGraph(train.to(self.device), full.node_features, features)

    @cached_property
    def evaluation(self) -> LinkEvaluation:
        return LinkEvaluation(self.splits, self.protocol.same_time_visible, self.protocol.evaluation_events or 0)

    @cached_property
    def shape(self) -> DataShape:
        dataset, train = self.dataset, self.splits.train
        node_dim, edge_dim = max(dataset.node_width, EMBEDDING_DIM), max(dataset.edge_width, EMBEDDING_DIM)
        return DataShape(dataset.num_nodes, len(train.nodes()), len(train), node_dim, edge_dim, horizon=self.horizon)

    def record(self) -> dict[str, Any]:
        dataset = self.dataset
        sizes = {"nodes": dataset.num_nodes, "events": len(dataset.events)}
        sizes["times"] = len(dataset.events.time.unique_consecutive())
        return {"fingerprint": dataset.fingerprint, **sizes, "defaults": dataset_defaults(dataset)}
