"""Epochs: which one is best, when to stop, and what lets training go on later."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import nn

from training.checkpoints import (
    LAST_EPOCH,
    RESUME,
    TENSORS,
    Tensors,
    copied,
    prefixed,
    read_tensors,
    section,
    write_tensors,
)
from training.settings import Training
from utils.errors import DiffDyGError

Epoch = dict[str, Any]  # its loss, validation metrics and seconds
_SHORT_NAMES = {"average_precision": "AP", "roc_auc": "AUC", "mrr": "MRR"}


def check_loss(loss: float, epoch: int) -> float:
    if not math.isfinite(loss):
        raise DiffDyGError(
            f"The training loss became {loss} in epoch {epoch}. Lower --learning_rate, scale down very large "
            "features, or try --precision float32."
        )
    return loss


def best_epoch(epochs: Sequence[Epoch]) -> int:
    """Counted from 1. An epoch is better if no validation metric is worse."""
    best = 0
    for number, epoch in enumerate(epochs, 1):
        metrics = epoch["validation"]
        if not best or all(metrics[name] >= epochs[best - 1]["validation"][name] for name in metrics):
            best = number
    return best


def stopped_early(epochs: Sequence[Epoch], training: Training) -> bool:
    return len(epochs) - best_epoch(epochs) >= training.patience


def is_over(epochs: Sequence[Epoch], training: Training) -> bool:
    return len(epochs) >= training.num_epochs or stopped_early(epochs, training)


def would_reach(epochs: Sequence[Epoch], training: Training) -> bool:
    """Whether training under these limits would have run all of these epochs."""
    return not any(is_over(epochs[:count], training) for count in range(1, len(epochs)))


def describe(epoch: Epoch) -> str:
    words = [f"loss {epoch['loss']:.4f}"]
    for part in ("validation", "test"):
        if part in epoch:
            words.append(part + "".join(f" {_SHORT_NAMES[name]} {value:.4f}" for name, value in epoch[part].items()))
    return ", ".join([*words, f"{epoch['seconds']:.1f} s"])


class Epochs:
    """Iterating gives each epoch's number until training is over. Each must be passed to `add`."""

    def __init__(self, module: nn.Module, optimizer: torch.optim.Optimizer, training: Training, folder: Path) -> None:
        self.module, self.optimizer, self.training, self.folder = module, optimizer, training, folder
        self.done: list[Epoch] = []
        self.best = Tensors()

    def __iter__(self) -> Iterator[int]:
        while not is_over(self.done, self.training):
            yield len(self.done) + 1

    def add(self, epoch: Epoch, captured: Tensors) -> str:
        """Saves the progress, keeping `captured` if the epoch is the best so far. Returns a line for the log."""
        self.done.append(epoch)
        is_best = best_epoch(self.done) == len(self.done)
        if is_best:
            self.best = captured
        self._save()
        if is_best:
            self._write_best()
        return f"Epoch {len(self.done)}: {describe(epoch)}{' *' if is_best else ''}"

    def finish(self) -> dict[str, Any]:
        """Leaves the best epoch in the folder, and returns what a result says of the epochs."""
        if not (self.folder / RESUME).exists():
            self._save()
        self._write_best()
        early = stopped_early(self.done, self.training)
        return {"epochs": self.done, "best_epoch": best_epoch(self.done), "stopped_early": early}

    def _write_best(self) -> None:
        write_tensors(self.folder / TENSORS, self.best, {"best_epoch": best_epoch(self.done)})

    def _save(self) -> None:
        moments = self.optimizer.state_dict()["state"]
        flat = {f"{index}/{name}": value for index, values in moments.items() for name, value in values.items()}
        tensors = copied(prefixed("weights", self.module.state_dict()) | prefixed("optimizer", flat))
        write_tensors(self.folder / RESUME, tensors | prefixed("best", self.best), {"epochs": self.done})

    def resume(self, path: Path) -> None:
        tensors, notes = read_tensors(path)
        moments: dict[int, Tensors] = {}
        for key, value in section("optimizer", tensors).items():
            index, name = key.split("/")
            moments.setdefault(int(index), {})[name] = value
        try:
            self.module.load_state_dict(section("weights", tensors))
        except RuntimeError as error:
            raise DiffDyGError(f"{path} does not fit this model: {error}") from error
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": moments})
        self.done, self.best = notes["epochs"], section("best", tensors)


def mark_finished(folder: Path) -> None:
    """The last epoch is kept under another name, so that a run with higher limits can go on from it."""
    if (folder / RESUME).exists():
        (folder / RESUME).replace(folder / LAST_EPOCH)
