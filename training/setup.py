"""A recipe on a dataset and a device: all that training or scoring a run needs."""

import platform
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from evaluate_models_utils.scoring import Scorer
from models.base import LinkPredictor, Stateful
from training.checkpoints import Checkpoint
from training.code_identity import code_fingerprint
from training.link_trainer import LinkTrainer
from training.recipe import Recipe
from training.runs import SeedFiles
from training.settings import LIMITS, Hardware, Protocol
from training.split_data import SplitData, dataset_defaults
from utils.data.datasets import Dataset
from utils.device.cuda_graphs import Replayer
from utils.device.runtime import Runtime
from utils.files import FORMAT_VERSIONS, Result, digest
from utils.progress import note
from utils.version import VERSION

DYGLIB_KEYS = {
    "validation": "validate metrics",
    "new_node_validation": "new node validate metrics",
    "test": "test metrics",
    "new_node_test": "new node test metrics",
}


def runtime_for(model_class: type[LinkPredictor], hardware: Hardware, training: bool) -> Runtime:
    """Unless told, scores are in float32: in bfloat16, rounding can move a score with the size of its call."""
    precision = hardware.precision if model_class.trainable else "float32"
    precision = "float32" if precision == "auto" and not training else precision
    return Runtime.choose(hardware.gpu if model_class.runs_on_gpu else -1, precision, model_class.gains_from_bfloat16)


@dataclass(frozen=True)
class Setup:
    recipe: Recipe
    data: SplitData
    hardware: Hardware
    runtime: Runtime
    output_dir: Path

    @staticmethod
    def create(recipe: Recipe, dataset: Dataset, hardware: Hardware, output_dir: Path, training: bool) -> "Setup":
        typed = {name: value for name, value in asdict(recipe.protocol).items() if value is not None}
        protocol = Protocol(**dataset_defaults(dataset) | typed)
        ratios = protocol.val_ratio, protocol.test_ratio
        if dataset.split_times and ratios != (Protocol.val_ratio, Protocol.test_ratio):
            note(f"{dataset.name} has its own split times, so --val_ratio and --test_ratio do not move them.")
        runtime = runtime_for(recipe.spec.model_class, hardware, training)
        data = SplitData(dataset, protocol, runtime.device)
        return Setup(replace(recipe, protocol=protocol), data, hardware, runtime, output_dir)

    @cached_property
    def code(self) -> str:
        return code_fingerprint(self.recipe.spec)

    @cached_property
    def lineage(self) -> str:
        """Shared by runs that differ only in when they stop. The hardware is no part of it."""
        settings = self.recipe.record()
        settings["training"] = {name: value for name, value in settings["training"].items() if name not in LIMITS}
        settings["protocol"]["horizon"] = self.data.horizon
        precision = self.hardware.precision if self.recipe.training else "auto"
        return digest([settings, precision, self.data.dataset.fingerprint, self.code])

    @cached_property
    def run_id(self) -> str:
        return digest([self.lineage, [getattr(self.recipe.training, name, None) for name in LIMITS]])

    def files(self, seed: int) -> SeedFiles:
        return SeedFiles(self.output_dir, self.recipe.spec.name, self.data.dataset.name, self.run_id, seed)

    @property
    def _replays(self) -> bool:
        can = self.runtime.on_gpu and self.recipe.spec.model_class.trainable
        return can and self.hardware.cuda_graphs and not self.data.full_graph.features_on_host

    def trainer(self, seed: int, compiled: bool = False) -> LinkTrainer:
        return LinkTrainer(self.recipe, self.data, self.runtime, seed, compiled, self._replays)

    def scorer(self, model: LinkPredictor, seed: int) -> Scorer:
        """The model on the full graph, with the seed's own draws."""
        replay = Replayer() if self._replays and isinstance(model, Stateful) else None
        return Scorer(model, self.data.full_graph.seeded(seed), self.runtime, self.data.dataset.undirected, replay)

    def saved_scorer(self, checkpoint: Checkpoint) -> Scorer:
        return self.scorer(checkpoint.model(self.runtime.device), checkpoint.seed)

    def fitted_scorer(self, seed: int) -> Scorer:
        """A model without gradient training, fitted to the training events and with those in its state."""
        trainer = self.trainer(seed)
        trainer.observe_training_events()
        return self.scorer(trainer.model, seed)

    def in_float32(self) -> "Setup":
        return replace(self, runtime=replace(self.runtime, precision="float32"))

    def settings_record(self) -> dict[str, Any]:
        return self.recipe.record() | {"precision": self.runtime.precision}

    def checkpoint_record(self, seed: int) -> dict[str, Any]:
        dataset = self.data.dataset
        folder = str(dataset.folder.resolve()) if dataset.folder else None
        return {
            "format_version": FORMAT_VERSIONS["checkpoint"],
            "model_name": self.recipe.spec.name,
            "dataset_name": dataset.name,
            "seed": seed,
            "run": self.run_id,
            "lineage": self.lineage,
            "model_code": self.code,
            "settings": self.settings_record(),
            "shape": asdict(self.data.shape),
            "data": self.data.record() | {"folder": folder},
        }

    def result(self, record: dict[str, Any], task: str, headline: dict[str, Any]) -> Result:
        """DyGLib's keys, with four-decimal strings, then what identifies the result. `record` is the checkpoint's."""
        names = ("average_precision", "roc_auc")
        if task == "link_prediction":  # a part without events is nan, as it is in DyGLib
            headline = {part: headline.get(part, dict.fromkeys(names, np.nan)) for part in DYGLIB_KEYS}
        result: Result = {
            DYGLIB_KEYS[part]: {name: f"{metrics[name]:.4f}" for name in names if name in metrics}
            for part, metrics in headline.items()
        }
        versions = {"python": platform.python_version(), "torch": torch.__version__, "numpy": np.__version__}
        return result | {
            "format_version": FORMAT_VERSIONS["result"],
            "task": task,
            **{name: record[name] for name in ("model_name", "dataset_name", "seed", "run", "settings")},
            "same_time_visible": self.recipe.protocol.same_time_visible,
            "scoring_precision": self.runtime.precision,
            "data": self.data.record(),
            "versions": {"diffdyg": VERSION, "model_code": record.get("model_code"), **versions},
            "hardware": self.runtime.hardware(),
        }
