"""A search for a model's best settings, in this process or spread over workers."""

import shlex
import threading
from dataclasses import asdict, replace
from typing import Any

from optuna.trial import FrozenTrial, Trial, TrialState

from evaluate_models_utils.tables import plain_table
from experiments.jobs import Job, as_words, changed, unlike_preset
from experiments.search_space import Space
from experiments.settings import Search, Workers
from experiments.study import Study
from experiments.trials import Trials
from experiments.workers import run_jobs
from training.settings import LIMITS, Folders, Protocol
from utils.device.heap import release_freed_memory
from utils.errors import DiffDyGError
from utils.files import digest
from utils.progress import duration, note
from utils.settings import settings_of

_SECONDS_BETWEEN_LOOKS, _TRIALS_LISTED = 2, 5


class Tuning:
    """The same model, data, fixed settings, ranges, metric and seed are the same search, which goes on."""

    def __init__(self, trials: Trials, space: Space, search: Search, folders: Folders) -> None:
        self.trials, self.space, self.search, self.folders = trials, space, search, folders
        self.dataset = trials.setup.data.dataset.name
        self.ranges = [f"{name}={values}" for name, values in space.items()]
        name = digest([trials.setup.run_id, self.ranges, trials.metric, trials.seed])
        folder = folders.output / "saved_results" / "tuning" / trials.row.model / self.dataset / name
        self.study = Study(folder, space, trials.setup.recipe.values(), trials.seed)
        self._shown = {trial.number for trial in self.study.finished()}

    def announce(self) -> None:
        note(f"Tuning {self.trials.row.model} on {self.dataset} for validation {self.trials.metric}.")
        note(f"Ranges: {' '.join(self.ranges)}")
        if self._shown:
            note(f"Trials already finished: {len(self._shown)}.")

    def run_here(self) -> None:
        while True:
            with self.study.next_trial(self.search.num_trials) as trial:
                if trial is None:
                    return
                self._run(trial)
            self._show_progress()
            release_freed_memory()

    def _run(self, trial: Trial) -> None:
        def is_behind(epoch: int, score: float) -> bool:
            trial.report(score, epoch)
            return self.search.prune and trial.should_prune()

        try:
            score = self.trials.score(self.study.values_of(trial), is_behind)
        except OSError:
            raise
        except Exception as error:  # some settings do not go together, and only the model's code knows which
            reason = str(error) if isinstance(error, DiffDyGError) else f"{type(error).__name__}: {error}"
            self.study.fail(trial, reason.partition("\n")[0])
            return
        if score is None:
            self.study.prune(trial)
        else:
            self.study.complete(trial, score)

    def run_on_workers(self, count: int, where: Workers) -> None:
        """Each is this same command, which loads the data once and takes trials until none is left."""
        numbers = range(1, min(count, self.study.lacks(self.search.num_trials)) + 1)
        jobs = [Job((self._worker_command(),), f"Worker {number}", self.dataset) for number in numbers]
        if not jobs:
            return
        log_dir, is_over = self.folders.output / "logs" / "jobs", threading.Event()
        note(f"Workers: {len(jobs)}. Their output goes to {log_dir}.")

        def watch() -> None:
            while not is_over.wait(_SECONDS_BETWEEN_LOOKS):
                self._show_progress()

        watcher = threading.Thread(target=watch)
        watcher.start()
        try:
            failures = [f"{job.label} FAILED: {failure}" for job, failure in run_jobs(jobs, log_dir, where) if failure]
        finally:
            is_over.set()
            watcher.join()
        self._show_progress()
        for failure in failures:
            note(failure)

    def _worker_command(self) -> tuple[str, ...]:
        row, hardware = self.trials.row, replace(self.trials.setup.hardware, gpu=0)
        values: dict[str, Any] = {"model_name": row.model, "dataset_name": self.dataset}
        values |= {"model_file": row.model_file} if row.model_file else {}
        values |= {name: value for name, value in row.changes.items() if name != "stop_on"}
        values |= asdict(replace(self.search, search=tuple(self.ranges), max_parallel=1)) | {
            "metric": self.trials.metric
        }
        return "tune_model", *as_words(values | changed(hardware) | changed(self.folders))

    def _show_progress(self) -> None:
        for trial in self.study.finished():
            if trial.number not in self._shown:
                self._shown.add(trial.number)
                flags = shlex.join(as_words(self.study.values_of(trial)))
                note(
                    f"[{len(self._shown)}/{self.study.at_most(self.search.num_trials)}] {flags}: {self._outcome(trial)}"
                )

    def _outcome(self, trial: FrozenTrial) -> str:
        seconds = duration(trial.duration.total_seconds() if trial.duration else 0)
        if trial.state == TrialState.PRUNED:
            return f"pruned after epoch {trial.last_step}, {seconds}"
        if trial.value is None:
            return f"FAILED: {_failure(trial)}"
        return f"{self.trials.metric} {100 * trial.value:.2f}, {seconds}"

    def summary(self) -> str:
        """The best trials, and the one that the search started from."""
        best_first, finished = self.study.best_first(), self.study.finished()
        if not best_first:
            cause = f" The last one failed with: {_failure(finished[-1])}" if finished else ""
            raise DiffDyGError(f"No trial trained to its end.{cause}")
        rows = []
        for place, trial in enumerate(best_first, 1):
            is_start = "is_start" in trial.user_attrs
            if place <= _TRIALS_LISTED or is_start:
                values = [str(value) for _, value in sorted(self.study.values_of(trial).items())]
                rows.append([f"{place}{' (default)' * is_start}", f"{100 * (trial.value or 0):.2f}", *values])
        pruned = sum(trial.state == TrialState.PRUNED for trial in finished)
        counts = f"{len(best_first)} complete, {pruned} pruned, {len(finished) - len(best_first) - pruned} failed"
        table = plain_table(rows, ["", f"validation {self.trials.metric}", *self.space])
        return f"\n{table}\n\nTrials: {counts}. They are kept in {self.study.folder}."

    def best_flags(self) -> str:
        """They hold with or without --load_best_configs. The protocol and limits on training are left to the user."""
        searched, spec = self.study.values_of(self.study.best_first()[0]), self.trials.row.spec
        values = self.trials.recipe(searched).values()
        needed = unlike_preset(values, spec, self.dataset, tuned=False) | unlike_preset(values, spec, self.dataset)
        fixed = {name: value for name, value in needed.items() if name not in (*LIMITS, *settings_of(Protocol))}
        return shlex.join(as_words(dict(sorted((fixed | searched).items()))))


def _failure(trial: FrozenTrial) -> str:
    return trial.user_attrs.get("failure", "its process was killed twice")
