"""The one training loop: epochs, early stopping, and resuming after an interruption."""

import math
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import nn

from training.checkpoints import TENSORS, Tensors, copied, prefixed, read_tensors, section, write_tensors
from training.settings import Training
from utils.errors import DiffDyGError
from utils.hashing import derive_seed
from utils.progress import Log

RESUME = "resume.safetensors"
_SHORT_NAMES = {"average_precision": "AP", "roc_auc": "AUC"}


@dataclass
class History:
    epochs: list[dict[str, Any]] = field(default_factory=list)
    best_epoch: int = 0  # counted from 1
    stopped_early: bool = False


@dataclass(frozen=True)
class Task:
    """What the loop needs to know about the thing being trained."""

    module: nn.Module
    optimizer: torch.optim.Optimizer
    train_epoch: Callable[[int], float]  # from the epoch's number to its mean loss
    capture: Callable[[], Tensors]  # what to keep if this epoch turns out best
    validate: Callable[[], dict[str, float]]
    test: Callable[[], dict[str, float]]


def is_finished(folder: Path, result: Path) -> bool:
    """A result may be left from an earlier training whose weights were deleted, so it is not enough by itself."""
    return result.exists() and (folder / TENSORS).exists() and not (folder / RESUME).exists()


def check_loss(loss: float, epoch: int) -> float:
    if not math.isfinite(loss):
        raise DiffDyGError(
            f"The training loss became {loss} in epoch {epoch}. Lower --learning_rate, scale down very large "
            "features, or try --precision float32."
        )
    return loss


def train_until_stopped(
    task: Task, training: Training, test_interval: int, folder: Path, seed: int, log: Log
) -> tuple[Tensors, History]:
    """The best epoch's capture, which is also saved in the folder. An epoch is better if no metric is worse."""
    history, best = History(), Tensors()
    if (folder / RESUME).exists():
        history, best = _resume(task, folder / RESUME)
        log(f"Resuming after epoch {len(history.epochs)}.")
    while len(history.epochs) < training.num_epochs and not history.stopped_early:
        epoch, started = len(history.epochs) + 1, time.perf_counter()
        torch.manual_seed(derive_seed(seed, epoch))  # so that a resumed run draws what an unbroken one does
        loss = check_loss(task.train_epoch(epoch), epoch)
        seconds, captured, metrics = time.perf_counter() - started, task.capture(), task.validate()
        entry = {"loss": loss, "validation": metrics, "train_seconds": seconds}
        if not best or all(
            metrics[name] >= history.epochs[history.best_epoch - 1]["validation"][name] for name in metrics
        ):
            history.best_epoch, best = epoch, captured
        if epoch % test_interval == 0:
            entry["test"] = task.test()
        entry["seconds"] = time.perf_counter() - started
        history.epochs.append(entry)
        history.stopped_early = epoch - history.best_epoch >= training.patience
        _save_progress(task, folder / RESUME, history, best)
        if history.best_epoch == epoch:
            write_tensors(folder / TENSORS, best)
        log(f"Epoch {epoch}: {_describe(entry)}{' *' if history.best_epoch == epoch else ''}")
    write_tensors(folder / TENSORS, best)  # a kill may have come between the two writes above
    return best, history


def _describe(entry: dict[str, Any]) -> str:
    words = [f"loss {entry['loss']:.4f}"]
    for part in filter(entry.__contains__, ("validation", "test")):
        words.append(part + "".join(f" {_SHORT_NAMES[name]} {value:.4f}" for name, value in entry[part].items()))
    return ", ".join([*words, f"{entry['seconds']:.1f} s"])


def _save_progress(task: Task, path: Path, history: History, best: Tensors) -> None:
    moments = task.optimizer.state_dict()["state"]
    flat = {f"{index}/{name}": value for index, values in moments.items() for name, value in values.items()}
    tensors = copied(prefixed("weights", task.module.state_dict()) | prefixed("optimizer", flat))
    write_tensors(path, tensors | prefixed("best", best), asdict(history))


def _resume(task: Task, path: Path) -> tuple[History, Tensors]:
    tensors, history = read_tensors(path)
    task.module.load_state_dict(section("weights", tensors))
    moments: dict[int, Tensors] = {}
    for key, value in section("optimizer", tensors).items():
        index, name = key.split("/")
        moments.setdefault(int(index), {})[name] = value
    task.optimizer.load_state_dict(task.optimizer.state_dict() | {"state": moments})
    return History(**history), section("best", tensors)
