"""Where a run keeps its files, and the one way to find a run."""

import contextlib
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from models.registry import all_models
from training.checkpoints import RECORD, RESUME, TENSORS, Checkpoint
from training.code_identity import code_fingerprint
from training.recipe import SettingValues, as_typed, differences
from training.settings import Folders, Protocol
from training.stored_events import OtherData, checked_dataset, dataset_of
from utils.data.datasets import Dataset
from utils.errors import DiffDyGError
from utils.files import Damaged, Result, check_name, read_json, write_json
from utils.progress import Log, note


class NotTrained(DiffDyGError):
    pass


@dataclass(frozen=True)
class SeedFiles:
    """One seed of a run. Every run has its own folders, and DyGLib's paths hold the latest results."""

    output_dir: Path
    model_name: str
    dataset_name: str
    run_id: str
    seed: int

    @staticmethod
    def of(record: dict[str, Any], output_dir: Path) -> "SeedFiles":
        """From a checkpoint's record."""
        return SeedFiles(output_dir, record["model_name"], record["dataset_name"], record["run"], record["seed"])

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

    def result(self, prefix: str = "") -> Result | None:
        try:
            return read_json(self.result_path(prefix), "result")
        except (FileNotFoundError, Damaged):
            return None

    def publish(self, result: Result, prefix: str = "", keep_as: str | None = None) -> Path:
        """Write a result into the run's own folder and to DyGLib's path, which is returned."""
        latest = self._under("saved_results") / self.result_path(prefix).name
        write_json(self.result_path(prefix if keep_as is None else keep_as), result)
        write_json(latest, result)
        return latest

    def clear(self) -> None:
        """Remove the checkpoint and all that was made from it."""
        results = self.result_path().parent.glob(f"*_seed{self.seed}")
        paths = [*self.folder.glob("[!.]*"), *results, *self.result_path().parent.glob(f"*_seed{self.seed}.json")]
        for path in paths:
            shutil.rmtree(path) if path.is_dir() else path.unlink()


@contextlib.contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Hold a seed's folder. The system frees the lock if the process dies."""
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


@dataclass(frozen=True)
class Run:
    """One model with one recipe, code and copy of the data: its checkpoints by seed."""

    output_dir: Path
    seeds: dict[int, Checkpoint]

    @property
    def first(self) -> Checkpoint:
        return self.seeds[min(self.seeds)]

    @property
    def finished(self) -> list[int]:
        return [seed for seed, saved in sorted(self.seeds.items()) if not (saved.folder / RESUME).exists()]

    def with_classifiers(self) -> "Run":
        """Only the seeds that have a node classifier."""
        seeds = {seed: saved for seed, saved in self.seeds.items() if any(saved.folder.glob(f"*/{TENSORS}"))}
        return Run(self.output_dir, seeds)

    @cached_property
    def validation(self) -> dict[str, float]:
        """AP under random negatives and, where it was measured, MRR: means over the finished seeds."""
        results = [SeedFiles.of(self.seeds[seed].record, self.output_dir).result() or {} for seed in self.finished]
        metrics = [result.get("negatives", {}).get("random", {}).get("validation", {}) for result in results]
        found = {
            "AP": [each["average_precision"] for each in metrics if each],
            "MRR": [result["validation_mrr"] for result in results if "validation_mrr" in result],
        }
        return {name: float(np.mean(values)) for name, values in found.items() if values}

    @cached_property
    def has_present_code(self) -> bool:
        return self.first.record.get("model_code") == code_fingerprint(self.first.spec)


def runs_on_disk(output_dir: Path, model_name: str | None = None, dataset_name: str | None = None) -> list[Run]:
    """A damaged seed is named and left out."""
    runs: dict[Path, dict[int, Checkpoint]] = {}
    for path in sorted((output_dir / "saved_models").glob(f"*/*/*/seed*/{RECORD}")):
        model, dataset = path.parts[-5:-3]
        if model_name in (None, model) and dataset_name in (None, dataset) and path.with_name(TENSORS).exists():
            try:
                checkpoint = Checkpoint.open(path.parent)
                runs.setdefault(path.parents[1], {})[checkpoint.seed] = checkpoint
            except DiffDyGError as error:
                note(f"Left out: {error}" + (" Training it again repairs it." if isinstance(error, Damaged) else ""))
    return [Run(output_dir, seeds) for seeds in runs.values()]


@dataclass(frozen=True)
class RunQuery:
    """Which run is meant."""

    folders: Folders
    dataset_name: str
    model_name: str | None = None
    required: SettingValues = field(default_factory=dict)
    preferred: SettingValues = field(default_factory=dict)
    seeds: Sequence[int] | None = None  # None for those that are finished
    with_classifier: bool = False


def find_run(query: RunQuery, dataset: Dataset | None = None) -> tuple[list[Checkpoint], Dataset]:
    """The wanted seeds of the finished run with the best validation score among those that fit, and its data."""
    runs, mismatch = _fitting_runs(query), None
    metric = "MRR" if all("MRR" in run.validation for run in runs) else "AP"

    def merit(run: Run) -> tuple[float, ...]:
        # Scores under another protocol, such as the leaky published one, do not compare.
        usual = Protocol(**run.first.record["data"].get("defaults", {}))
        return (
            bool(run.finished),
            -len(differences(run.first.values, query.preferred)),
            -len(differences(run.first.values, asdict(usual))),
            run.has_present_code,
            run.validation.get(metric, -1),
            (run.first.folder / RECORD).stat().st_mtime,
        )

    runs.sort(key=merit, reverse=True)
    while runs:
        try:
            found = checked_dataset(runs[0].first, dataset) if dataset else dataset_of(runs[0].first, query.folders)
        except OtherData as error:
            stale, mismatch = runs[0].first.record["data"], mismatch or error
            runs = [run for run in runs if run.first.record["data"] != stale]
            continue
        rivals = [run for run in runs if merit(run)[:4] == merit(runs[0])[:4]]
        note(_why(runs[0], len(rivals), len(runs), metric, query))
        seeds = query.seeds or runs[0].finished or sorted(runs[0].seeds)
        if unfinished := [seed for seed in seeds if seed not in runs[0].finished]:
            note(f"Training has not finished for the seeds {unfinished}. Their best epoch so far is used.")
        return [runs[0].seeds[seed] for seed in seeds], found
    raise mismatch or NotTrained("No run fits.")


def _fitting_runs(query: RunQuery) -> list[Run]:
    output, name = query.folders.output, check_name("dataset", query.dataset_name)
    runs = runs_on_disk(output, query.model_name, name)
    runs = [run for run in runs if run.first.record["model_name"] in all_models()]
    if query.with_classifier:
        runs = [classified for run in runs if (classified := run.with_classifiers()).seeds]
    if not runs:
        others = sorted({" on ".join(path.parts[-5:-3]) for path in output.glob(f"saved_models/*/*/*/*/{TENSORS}")})
        listed = f" It holds {', '.join(others)}." if others else ""
        what = f"{query.model_name or 'model'} on {name} in {output / 'saved_models'}"
        if query.with_classifier:
            raise NotTrained(f"There is no trained {what} with a classifier. Run train_node_classification.py first.")
        raise NotTrained(f"There is no trained {what}.{listed} Run train_link_prediction.py first.")
    fitting = [run for run in runs if not differences(run.first.values, query.required)]
    if not fitting:
        raise NotTrained(
            f"None of the {len(runs)} trained runs on {name} has {as_typed(query.required)}. Leave those out, or "
            "train it."
        )
    complete = [run for run in fitting if run.seeds.keys() >= set(query.seeds or ())]
    if not complete:
        most = max(fitting, key=lambda run: len(run.seeds))
        missing = [seed for seed in query.seeds or () if seed not in most.seeds]
        where = most.first.folder.parent
        raise NotTrained(f"{where} has the seeds {sorted(most.seeds)}, but not {missing}. Train them first.")
    return complete


def _why(run: Run, rivals: int, fitting: int, metric: str, query: RunQuery) -> str:
    score = f"validation {metric} {100 * run.validation[metric]:.2f}" if metric in run.validation else "no score yet"
    reason = "the only run that fits" if fitting == 1 else f"the best of {rivals} that fit" if rivals > 1 else ""
    sentences = [f"Using {run.first.folder.parent}: {score}, {reason or 'the nearest to the flags'}."]
    if rivals < fitting:
        sentences.append(f"Passed over {fitting - rivals} that are unfinished or have other settings or older code.")
    if other := differences(run.first.values, query.preferred):
        sentences.append(f"It was trained with {as_typed(other)}.")
    if not run.has_present_code:
        sentences.append(f"The code of {run.first.spec.name} has changed since.")
    return " ".join(sentences)
