"""The functions that `import diffdyg` offers. Their keyword arguments are the scripts' flags."""

import os
from pathlib import Path
from typing import Any

from commands.preprocess_data import import_dataset
from serving.predictor import Predictor
from training.checkpoints import Checkpoint
from training.link_rescoring import evaluate_link_prediction
from training.link_training import train_link_prediction
from training.saved_runs import find_checkpoints
from training.settings import Selection
from utils.progress import note
from utils.settings import build, check_known


def _given(flags: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if value is not None}


def preprocess(events: Any, dataset_name: str, node_features: Any = None, **flags: Any) -> Path:
    """Make a dataset from a file's path, a DataFrame or PyG's TemporalData, and return its folder."""
    folder, report = import_dataset(_given(flags) | {"dataset_name": dataset_name}, events, node_features)
    note(report)
    return folder


def train(model_name: str, dataset_name: str, **flags: Any) -> Predictor:
    """Train one seed, or `num_runs`, and return the first. Its `results` hold every seed's metrics."""
    flags = {"num_runs": 1} | _given(flags) | {"model_name": model_name, "dataset_name": dataset_name}
    runs, results = train_link_prediction(flags)
    predictor = Predictor(Checkpoint.open(runs[0].folder), build(Selection, flags | {"precision": "auto"}))
    predictor.results = results
    return predictor


def evaluate(model_name: str, dataset_name: str, **flags: Any) -> list[dict[str, Any]]:
    """What evaluate_link_prediction.py writes, for each seed."""
    return evaluate_link_prediction(_given(flags) | {"model_name": model_name, "dataset_name": dataset_name})


def load(path: str | os.PathLike[str], **flags: Any) -> Predictor:
    """Open a folder that `Predictor.save` or training wrote. A model of your own also needs its `model_file`."""
    check_known(flags, Selection)
    flags = _given(flags) | {"checkpoint": os.fspath(path)}
    return Predictor(find_checkpoints(flags)[0], build(Selection, flags))
