"""A checkpoint is a folder: model.json says how to build the model, and model.safetensors holds only tensors."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from evaluate_models_utils.scoring import Scorer
from models.base import DataShape, LinkPredictor, Stateful
from models.registry import ModelSpec, all_models
from training.experiment import Experiment, as_flags
from training.migrations import migrated
from utils.errors import DiffDyGError
from utils.files import FORMAT_VERSIONS, check_name, check_version, read_json, write_bytes, write_json
from utils.progress import note
from utils.settings import build

RECORD, TENSORS = "model.json", "model.safetensors"
Tensors = dict[str, Tensor]


def prefixed(prefix: str, tensors: Tensors) -> Tensors:
    return {f"{prefix}/{name}": tensor for name, tensor in tensors.items()}


def section(prefix: str, tensors: Tensors) -> Tensors:
    return {
        name.removeprefix(f"{prefix}/"): tensor for name, tensor in tensors.items() if name.startswith(f"{prefix}/")
    }


def copied(tensors: Tensors) -> Tensors:
    return {name: t.detach().to("cpu", copy=True, memory_format=torch.contiguous_format) for name, t in tensors.items()}


def write_tensors(path: Path, tensors: Tensors, notes: Any = None) -> None:
    metadata = {"format_version": str(FORMAT_VERSIONS["checkpoint"]), "notes": json.dumps(notes)}
    write_bytes(path, safetensors.torch.save({name: t.contiguous() for name, t in tensors.items()}, metadata))


def read_tensors(path: Path) -> tuple[Tensors, Any]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            version = int(metadata["format_version"])
            check_version(version, "checkpoint", path)
            tensors = {name: file.get_tensor(name).clone() for name in list(file.keys())}
            return migrated(tensors, version), json.loads(metadata["notes"])
    except (safetensors.SafetensorError, KeyError, FileNotFoundError) as error:
        raise DiffDyGError(f"{path} is missing or damaged ({error}).") from error


def capture(scorer: Scorer) -> Tensors:
    """The weights, and the state as it stands."""
    return copied(prefixed("weights", scorer.model.state_dict()) | prefixed("state", scorer.snapshot()))


def load_into(model: LinkPredictor, tensors: Tensors) -> None:
    try:
        model.load_state_dict(section("weights", tensors))
        if isinstance(model, Stateful):
            model.restore(section("state", tensors))
    except (RuntimeError, KeyError) as error:
        raise DiffDyGError(f"The saved weights do not fit the model as its code now stands: {error}") from error


def write_record(folder: Path, experiment: Experiment, seed: int) -> None:
    dataset = experiment.data.dataset
    record = {
        "format_version": FORMAT_VERSIONS["checkpoint"],
        "model_name": experiment.spec.name,
        "dataset_name": dataset.name,
        "seed": seed,
        "run": experiment.run_id,
        "model_code": experiment.spec.code_fingerprint,
        "settings": experiment.settings(),
        "shape": asdict(experiment.data.shape),
        "data": experiment.data.record() | {"folder": dataset.folder and str(dataset.folder.resolve())},
    }
    write_json(folder / RECORD, record)


@dataclass(frozen=True)
class Checkpoint:
    """Its state is the one at the end of training; later events are observed again whenever it is used."""

    folder: Path
    record: dict[str, Any]

    @staticmethod
    def open(folder: Path) -> "Checkpoint":
        folder = folder.parent if folder.name in (RECORD, TENSORS) else folder
        if not (folder / RECORD).is_file():
            raise DiffDyGError(f"{folder} is not a saved model: it has no {RECORD}.")
        record = read_json(folder / RECORD, "checkpoint")
        if missing := {"model_name", "dataset_name", "seed", "run", "settings", "shape", "data"} - record.keys():
            raise DiffDyGError(f"{folder / RECORD} is damaged: it lacks {', '.join(sorted(missing))}.")
        for kind in ("model_name", "dataset_name", "run"):  # they become folder names
            check_name(kind.removesuffix("_name"), str(record[kind]))
        return Checkpoint(folder, record | {"seed": int(record["seed"])})

    @property
    def seed(self) -> int:
        return int(self.record["seed"])

    @property
    def flags(self) -> dict[str, Any]:
        """The settings that it was trained with."""
        return as_flags(self.record["settings"])

    @property
    def spec(self) -> ModelSpec:
        name = self.record["model_name"]
        if name not in all_models():
            raise DiffDyGError(
                f"{self.folder} holds a model called {name}, which is not registered. Loading never runs code from a "
                "saved model: name its Python file with --model_file."
            )
        return all_models()[name]

    def model(self, device: torch.device) -> LinkPredictor:
        if self.record.get("model_code") != self.spec.code_fingerprint:
            note(f"The code of {self.spec.name} has changed since {self.folder} was trained.")
        config: Any = build(self.spec.config_class, self.record["settings"]["model"])
        with torch.random.fork_rng([]):  # building draws initial weights, which must not disturb the caller's stream
            model = self.spec.model_class(config, DataShape(**self.record["shape"])).to(device)
        load_into(model, read_tensors(self.folder / TENSORS)[0])
        return model.eval()
