"""The events that a checkpoint was trained on: inside a saved predictor's folder, or in their dataset's."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from preprocessing.ids import IDS_FILE, NodeIds
from training.checkpoints import TENSORS, Checkpoint, Tensors, read_tensors, section
from training.settings import Folders
from utils.data.catalog import load_dataset
from utils.data.datasets import Dataset, processed_files, read_dataset, trim_zero_columns
from utils.data.events import Events
from utils.errors import DiffDyGError

EVENTS_FILE = "history.safetensors"  # where format 1 keeps them


class OtherData(DiffDyGError):
    """The dataset is no longer the one that a model was trained on."""


def events_as_tensors(dataset: Dataset, later: Events, later_features: Tensor) -> tuple[Tensors, dict[str, Any]]:
    """The dataset's events and then the observed ones, with the notes that go with them."""
    features = F.pad(dataset.edge_features, (0, later_features.shape[1] - dataset.edge_features.shape[1]))
    tensors = vars(Events.join(dataset.events, later)) | {"edge_features": torch.cat([features, later_features])}
    tensors |= {"node_features": dataset.node_features, "labels": dataset.labels}
    notes = {"node_width": dataset.node_width, "edge_width": dataset.edge_width, "description": dataset.description}
    return tensors, notes


def stored_events(checkpoint: Checkpoint, tensors: Tensors, notes: Any) -> tuple[Dataset, Events, Tensor]:
    """From a saved predictor's file: its dataset, and the observed events with their features."""
    if notes is None:
        tensors, notes = read_tensors(checkpoint.folder / EVENTS_FILE)
    else:
        tensors, notes = section("events", tensors), notes["events"]
    events = Events(tensors["src"], tensors["dst"], tensors["time"], tensors["edge"])
    count, features = len(tensors["labels"]), tensors["edge_features"]
    tables = tensors["labels"], tensors["node_features"], trim_zero_columns(features[: count + 1])
    dataset = Dataset(checkpoint.record["dataset_name"], events[:count], *tables, **notes)
    return dataset, events[count:], features[count + 1 :]


def dataset_of(checkpoint: Checkpoint, folders: Folders) -> Dataset:
    record = checkpoint.record
    name, recorded = record["dataset_name"], record["data"].get("folder")
    if checkpoint.holds_events:
        return stored_events(checkpoint, *read_tensors(checkpoint.folder / TENSORS))[0]
    if not folders.data_dir and recorded and processed_files(Path(recorded), name)[0].exists():
        dataset = read_dataset(Path(recorded), name)
    else:
        dataset = load_dataset(name, folders.data, folders.output, checkpoint.values["synthetic_drift"])
    return checked_dataset(checkpoint, dataset)


def checked_dataset(checkpoint: Checkpoint, dataset: Dataset) -> Dataset:
    if dataset.fingerprint != checkpoint.record["data"]["fingerprint"]:
        raise OtherData(
            f"{checkpoint.folder} was trained on another copy of {dataset.name} than the one in {dataset.folder}: the "
            "events or features differ. Point --data_dir at that copy, or train again."
        )
    return dataset


def ids_of(dataset: Dataset) -> NodeIds:
    """A benchmark's ids are its node numbers. An import's never are."""
    if dataset.description is None or dataset.folder is None:
        return NodeIds([str(node) for node in range(1, dataset.num_nodes + 1)])
    if not (dataset.folder / IDS_FILE).exists():
        raise DiffDyGError(f"{dataset.folder / IDS_FILE} is missing, so the ids are unknown. Import the dataset again.")
    return NodeIds.read(dataset.folder)
