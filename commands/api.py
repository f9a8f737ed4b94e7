"""The functions that `import diffdyg` offers. Their keyword arguments are the scripts' flags."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from commands import evaluate_link_prediction, train_link_prediction
from commands.choices import named_checkpoint, named_model, new_setup, run_query
from commands.options import Seed, Target
from commands.parsing import Flags
from commands.preprocess_data import import_dataset
from serving.predictor import Predictor
from serving.saved_folder import from_model, open_checkpoint
from training.checkpoints import Checkpoint
from training.loop import Epoch
from training.runs import SeedFiles, find_run
from training.settings import Folders, Hardware
from utils.files import Result
from utils.progress import note
from utils.settings import build, check_known


def _given(flags: Flags, **named: Any) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if value is not None} | named


def preprocess(events: Any, dataset_name: str, node_features: Any = None, **flags: Any) -> Path:
    """Make a dataset from a file's path, a DataFrame or PyG's TemporalData, and return its folder."""
    folder, report = import_dataset(_given(flags, dataset_name=dataset_name), events, node_features)
    note(report)
    return folder


def train(
    model_name: str, dataset_name: str, on_epoch: Callable[[dict[str, Any]], object] | None = None, **flags: Any
) -> Predictor:
    """Train one seed, or `num_runs`, and return the first. Its `results` hold every seed's metrics.

    `on_epoch` is called with each epoch's seed, number, loss, validation metrics and seconds.
    """

    def tell(files: SeedFiles, number: int, epoch: Epoch) -> None:
        if on_epoch:
            on_epoch({"seed": files.seed, "epoch": number, **epoch})

    flags = {"num_runs": 1} | _given(flags, model_name=model_name, dataset_name=dataset_name)
    setup, results = train_link_prediction.train(flags, [tell])
    checkpoint, hardware = Checkpoint.open(setup.files(results[0]["seed"]).folder), Hardware(setup.hardware.gpu)
    known = open_checkpoint(checkpoint, build(Folders, flags), hardware, setup.data.dataset)
    predictor = Predictor(known, hardware, checkpoint.folder)
    predictor.results = results
    return predictor


def evaluate(model_name: str, dataset_name: str, **flags: Any) -> list[Result]:
    """What evaluate_link_prediction.py writes, for each seed."""
    return evaluate_link_prediction.evaluate(_given(flags, model_name=model_name, dataset_name=dataset_name))


def load(path: str | os.PathLike[str], **flags: Any) -> Predictor:
    """Open a folder that `Predictor.save` or training wrote. A model of your own also needs its `model_file`."""
    check_known(flags, Target, Seed, Folders, Hardware)
    return open_predictor(_given(flags, checkpoint=os.fspath(path) or "."))


def open_predictor(flags: Flags) -> Predictor:
    """From --checkpoint, or the best run that fits. A model that learns nothing needs neither."""
    folders, hardware = build(Folders, flags), build(Hardware, flags)
    checkpoint, dataset = named_checkpoint(flags), None
    if checkpoint is None:
        spec = named_model(flags)
        if spec and not spec.learns:
            setup, seed = new_setup(flags, spec, training=False), build(Seed, flags).seed or 0
            model = setup.fitted_scorer(seed).model
            return Predictor(
                from_model(setup.checkpoint_record(seed), model, setup.data.dataset, setup.runtime), hardware
            )
        (checkpoint, *_), dataset = find_run(run_query(flags, spec))
    return Predictor(open_checkpoint(checkpoint, folders, hardware, dataset), hardware, checkpoint.folder)
