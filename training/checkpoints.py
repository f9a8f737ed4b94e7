"""A checkpoint is a folder: model.json says how to build the model, and model.safetensors holds only tensors."""

import contextlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from models.base import DataShape, LinkPredictor, Stateful
from models.registry import ModelSpec, all_models
from training.migrations import migrated
from training.recipe import Recipe, stored_values
from utils.errors import DiffDyGError
from utils.files import FORMAT_VERSIONS, Damaged, check_name, check_version, read_json, write_bytes

RECORD, TENSORS = "model.json", "model.safetensors"
RESUME, LAST_EPOCH = "resume.safetensors", "last_epoch.safetensors"  # one file, before and after training ends
Tensors = dict[str, Tensor]


def prefixed(prefix: str, tensors: Tensors) -> Tensors:
    return {f"{prefix}/{name}": tensor for name, tensor in tensors.items()}


def section(prefix: str, tensors: Tensors) -> Tensors:
    start = f"{prefix}/"
    return {name.removeprefix(start): tensor for name, tensor in tensors.items() if name.startswith(start)}


def copied(tensors: Tensors) -> Tensors:
    return {name: t.detach().to("cpu", copy=True, memory_format=torch.contiguous_format) for name, t in tensors.items()}


def write_tensors(path: Path, tensors: Tensors, notes: Any = None) -> None:
    metadata = {"format_version": str(FORMAT_VERSIONS["checkpoint"]), "notes": json.dumps(notes)}
    write_bytes(path, safetensors.torch.save({name: t.contiguous() for name, t in tensors.items()}, metadata))


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[tuple[Any, int, Any]]:
    """The file, its format version and its notes. Opening checks that it is as long as its header says."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            version = int(metadata["format_version"])
            check_version(version, "checkpoint", path)
            yield file, version, json.loads(metadata["notes"])
    except (safetensors.SafetensorError, KeyError, FileNotFoundError, json.JSONDecodeError) as error:
        raise Damaged(f"{path} is missing or damaged ({error}).") from error


def read_notes(path: Path) -> Any:
    with _opened(path) as (_, _, notes):
        return notes


def read_tensors(path: Path) -> tuple[Tensors, Any]:
    with _opened(path) as (file, version, notes):
        return migrated({name: file.get_tensor(name).clone() for name in list(file.keys())}, version), notes


def capture(model: LinkPredictor) -> Tensors:
    """The weights, and the state as it stands."""
    state = model.snapshot() if isinstance(model, Stateful) else {}
    return copied(prefixed("weights", model.state_dict()) | prefixed("state", state))


def load_into(model: LinkPredictor, tensors: Tensors) -> None:
    try:
        model.load_state_dict(section("weights", tensors))
        if isinstance(model, Stateful):
            model.restore(section("state", tensors))
    except (RuntimeError, KeyError) as error:
        raise DiffDyGError(f"The saved weights do not fit the model as its code now stands: {error}") from error


def _read_record(path: Path) -> dict[str, Any]:
    if not path.exists():
        raise Damaged(f"{path} is missing.")
    return read_json(path, "checkpoint")


@dataclass(frozen=True)
class Checkpoint:
    """Its state is the one at the end of training; later events are observed again whenever it is used."""

    folder: Path
    record: dict[str, Any]

    @staticmethod
    def open(folder: Path) -> "Checkpoint":
        folder = folder.parent if folder.name in (RECORD, TENSORS) else folder
        if not (folder / RECORD).is_file() and not (folder / TENSORS).is_file():
            raise Damaged(f"{folder} is not a saved model: it has no {RECORD}.")
        # A saved predictor's record is inside its one file.
        record = (read_notes(folder / TENSORS) or {}).get("record") or _read_record(folder / RECORD)
        if missing := {"model_name", "dataset_name", "seed", "run", "settings", "shape", "data"} - record.keys():
            raise Damaged(f"{folder / RECORD} is damaged: it lacks {', '.join(sorted(missing))}.")
        for kind in ("model_name", "dataset_name", "run"):  # they become folder names
            check_name(kind.removesuffix("_name"), str(record[kind]))
        return Checkpoint(folder, record)

    @property
    def seed(self) -> int:
        return int(self.record["seed"])

    @property
    def holds_events(self) -> bool:
        """Whether it is a saved predictor, and not a seed of a run."""
        is_cut_off = self.record["data"].get("folder") is None and self.record["dataset_name"] != "synthetic"
        return "revision" in self.record or is_cut_off or (self.folder / "node_ids.json").exists()

    @property
    def values(self) -> dict[str, Any]:
        """The settings that it was trained with."""
        return stored_values(self.record["settings"])

    @property
    def spec(self) -> ModelSpec:
        name = self.record["model_name"]
        if name not in all_models():
            raise DiffDyGError(
                f"{self.folder} holds a model called {name}, which is not registered. Loading never runs code from a "
                "saved model: name its Python file with --model_file."
            )
        return all_models()[name]

    @property
    def recipe(self) -> Recipe:
        return Recipe.from_record(self.spec, self.record["settings"])

    def model(self, device: torch.device, tensors: Tensors | None = None) -> LinkPredictor:
        """`tensors` are those of its file, if that has been read already."""
        with torch.random.fork_rng([]):  # building draws initial weights, which must not disturb the caller's stream
            model = self.spec.model_class(self.recipe.config, DataShape(**self.record["shape"])).to(device)
        load_into(model, tensors or read_tensors(self.folder / TENSORS)[0])
        return model.eval()
