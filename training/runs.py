"""Where a run keeps its files. Every configuration has its own folder; DyGLib's paths hold the latest."""

import contextlib
import platform
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import FileLock, Timeout

from training.experiment import Experiment
from utils.files import FORMAT_VERSIONS, write_json
from utils.progress import Log, note
from utils.version import VERSION

DYGLIB_KEYS = {
    "validation": "validate metrics",
    "new_node_validation": "new node validate metrics",
    "test": "test metrics",
    "new_node_test": "new node test metrics",
}


@dataclass(frozen=True)
class Run:
    output_dir: Path
    model_name: str
    dataset_name: str
    run_id: str
    seed: int

    @staticmethod
    def of(experiment: Experiment, seed: int) -> "Run":
        return Run(experiment.output_dir, experiment.spec.name, experiment.data.dataset.name, experiment.run_id, seed)

    def _under(self, top: str) -> Path:
        return self.output_dir / top / self.model_name / self.dataset_name

    @property
    def folder(self) -> Path:
        """The checkpoint's."""
        return self._under("saved_models") / self.run_id / f"seed{self.seed}"

    @property
    def log(self) -> Log:
        return Log(self._under("logs") / self.run_id / f"seed{self.seed}.log")

    def result_path(self, prefix: str = "") -> Path:
        return self._under("saved_results") / self.run_id / f"{prefix}{self.model_name}_seed{self.seed}.json"

    def publish(self, result: dict[str, Any], prefix: str = "", keep_as: str | None = None) -> None:
        """Write a result into the run's own folder and to DyGLib's path."""
        write_json(self.result_path(prefix if keep_as is None else keep_as), result)
        write_json(self._under("saved_results") / self.result_path(prefix).name, result)


@contextlib.contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Hold a run's folder. The system frees the lock if the process dies."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / ".lock")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        note(f"Another process is working in {folder}. Waiting for it.")
        lock.acquire()
    try:
        for left_by_a_kill in folder.glob(".*.partial"):
            left_by_a_kill.unlink()
        yield
    finally:
        lock.release()


def result_record(
    experiment: Experiment, run: Run, task: str, headline: dict[str, Any], trained: dict[str, Any] | None = None
) -> dict[str, Any]:
    """DyGLib's keys, with four-decimal strings, followed by what identifies the result.

    `trained` holds a saved model's settings, when the experiment only scores it.
    """
    names = ("average_precision", "roc_auc")
    return {
        **{
            DYGLIB_KEYS[part]: {name: f"{metrics[name]:.4f}" for name in names if name in metrics}
            for part, metrics in headline.items()
        },
        "format_version": FORMAT_VERSIONS["result"],
        "task": task,
        "model_name": run.model_name,
        "dataset_name": run.dataset_name,
        "seed": run.seed,
        "run": run.run_id,
        "same_time_visible": experiment.data.protocol.same_time_visible,
        "settings": trained or experiment.settings(),
        "scoring_precision": experiment.runtime.precision if trained else "float32",
        "data": experiment.data.record(),
        "versions": {
            "diffdyg": VERSION,
            "model_code": experiment.spec.code_fingerprint,
            "python": platform.python_version(),
            "torch": torch.__version__,
            "numpy": np.__version__,
        },
        "hardware": experiment.runtime.hardware(),
    }
