"""The events inside a saved predictor, which make its folder complete without the dataset's."""

from pathlib import Path

from torch import Tensor

from training.checkpoints import Checkpoint, copied, read_tensors, write_tensors
from utils.data.datasets import Dataset, trim_zero_columns
from utils.data.events import Events
from utils.sampling.temporal_graph import TemporalGraph

HISTORY = "history.safetensors"


def write_history(folder: Path, dataset: Dataset, past: TemporalGraph) -> None:
    """`past` holds the dataset's events, then those observed since."""
    tables = {
        "edge_features": past.stored_edge_features,
        "node_features": dataset.node_features,
        "labels": dataset.labels,
    }
    notes = {"node_width": dataset.node_width, "edge_width": dataset.edge_width, "description": dataset.description}
    write_tensors(folder / HISTORY, copied(vars(past.events) | tables), notes)


def read_history(checkpoint: Checkpoint) -> tuple[Dataset, tuple[Events, Tensor]]:
    """The dataset that the model was trained on, and the later events with their features."""
    tensors, notes = read_tensors(checkpoint.folder / HISTORY)
    events = Events(tensors["src"], tensors["dst"], tensors["time"], tensors["edge"])
    count, features = len(tensors["labels"]), tensors["edge_features"]
    tables = tensors["labels"], tensors["node_features"], trim_zero_columns(features[: count + 1])
    dataset = Dataset(checkpoint.record["dataset_name"], events[:count], *tables, **notes)
    return dataset, (events[count:], features[count + 1 :])
