"""A search's trials on disk, shared by its workers: an Optuna study in a journal, which is lines of JSON."""

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import optuna
from filelock import FileLock, Timeout
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.samplers import RandomSampler, TPESampler
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import FrozenTrial, Trial, TrialState

from experiments.search_space import Between, Choices, Space
from training.recipe import SettingValues
from utils.errors import DiffDyGError
from utils.files import Damaged

_VERSION = 1
_RANDOM_TRIALS, _TRIALS_BEFORE_PRUNING, _EPOCHS_BEFORE_PRUNING = 8, 5, 2
_REDRAWS = 200


class Study:
    def __init__(self, folder: Path, space: Space, start: SettingValues, seed: int) -> None:
        """The first trial is of `start`, if the space holds it."""
        self.folder, self.space, self.seed = folder, space, seed
        folder.mkdir(parents=True, exist_ok=True)
        # The system frees such a lock when its process dies, where Optuna's own would stay for half a minute.
        self._lock = FileLock(folder / ".lock")
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        with self._lock:
            self._study = self._open(folder / "trials.jsonl")
            if not self._study.trials and all(start[name] in space[name] for name in space):
                self._study.enqueue_trial({name: start[name] for name in space}, {"is_start": True})

    def _open(self, journal: Path) -> optuna.Study:
        if journal.exists():
            with journal.open("rb+") as file:  # a full disk can leave half a line
                file.truncate(file.read().rfind(b"\n") + 1)
        pruner = optuna.pruners.MedianPruner(_TRIALS_BEFORE_PRUNING, _EPOCHS_BEFORE_PRUNING)
        try:
            storage = JournalStorage(JournalFileBackend(str(journal), self._lock))  # type: ignore[arg-type]
            if storage.get_all_studies():
                study = optuna.load_study(study_name="search", storage=storage, pruner=pruner)
            else:
                study = optuna.create_study(study_name="search", storage=storage, pruner=pruner, direction="maximize")
        except (ValueError, KeyError, TypeError, AssertionError) as error:
            raise Damaged(f"{journal} is damaged ({error}). Move it away to start this search again.") from error
        if "format_version" not in study.user_attrs:
            study.set_user_attr("format_version", _VERSION)
        if study.user_attrs["format_version"] != _VERSION:
            raise DiffDyGError(f"{journal} is in a format that is newer than this DiffDyG. Upgrade DiffDyG.")
        return study

    def _retried(self) -> set[int]:
        return {trial.user_attrs["retries"] for trial in self._study.trials if "retries" in trial.user_attrs}

    def _trials(self) -> list[FrozenTrial]:
        """Those that count: not one that was drawn before, nor one that was stopped and is tried again."""
        trials, retried = self._study.get_trials(deepcopy=False), self._retried()
        started = [trial for trial in trials if trial.state != TrialState.WAITING]
        return [trial for trial in started if trial.number not in retried and "is_repeat" not in trial.user_attrs]

    def finished(self) -> list[FrozenTrial]:
        return [trial for trial in self._trials() if trial.state.is_finished()]

    def best_first(self) -> list[FrozenTrial]:
        """Those that trained to their end. Of equals, the earliest leads."""
        complete = [trial for trial in self.finished() if trial.state == TrialState.COMPLETE]
        return sorted(complete, key=lambda trial: -(trial.value or 0))

    def running(self) -> int:
        return len(self._trials()) - len(self.finished())

    def at_most(self, num_trials: int) -> int:
        """A small space has no more trials than combinations."""
        return int(min(num_trials, math.prod(values.size for values in self.space.values())))

    def lacks(self, num_trials: int) -> int:
        """How many are yet to be started."""
        with self._lock:
            self._take_back_abandoned_trials()
            return max(self.at_most(num_trials) - len(self._trials()), 0)

    def _mark_of_life(self, number: int) -> FileLock:
        return FileLock(self.folder / f".trial{number}.lock", timeout=0)

    def _take_back_abandoned_trials(self) -> None:
        """Each gets one more try, since it may itself be what kills its worker."""
        for trial in self._study.get_trials(deepcopy=False, states=[TrialState.RUNNING]):
            with contextlib.suppress(Timeout), self._mark_of_life(trial.number):
                if not trial.user_attrs.get("was_killed") and trial.number not in self._retried():
                    self._enqueue_again(trial, was_killed=True)
                self._study.tell(trial.number, state=TrialState.FAIL)

    def _enqueue_again(self, trial: Trial | FrozenTrial, was_killed: bool) -> None:
        self._study.enqueue_trial(trial.params, trial.user_attrs | {"retries": trial.number, "was_killed": was_killed})

    @contextlib.contextmanager
    def next_trial(self, num_trials: int) -> Iterator[Trial | None]:
        """None once there are enough. The block must end the trial with `complete`, `prune` or `fail`."""
        with contextlib.ExitStack() as held:
            with self._lock:
                trial = self._ask() if self.lacks(num_trials) else None
                if trial:
                    held.enter_context(self._mark_of_life(trial.number))
            try:
                yield trial
            except KeyboardInterrupt:
                if trial:
                    self._enqueue_again(trial, was_killed=False)
                raise

    def _ask(self) -> Trial:
        """Seeded by the count of trials, so that a resumed search draws what an unbroken one does."""
        tried = [self.values_of(trial) for trial in self._trials()]
        distributions = {name: _distribution(values) for name, values in self.space.items()}
        seeds = np.random.SeedSequence([self.seed, len(tried)]).generate_state(_REDRAWS).tolist()
        self._study.sampler = TPESampler(n_startup_trials=_RANDOM_TRIALS, seed=seeds.pop(), constant_liar=True)
        trial = self._study.ask(distributions)
        while seeds and self.values_of(trial) in tried:  # TPE likes to draw its best choices again
            trial.set_user_attr("is_repeat", True)
            self._study.tell(trial, state=TrialState.FAIL)
            self._study.sampler = RandomSampler(seeds.pop())
            trial = self._study.ask(distributions)
        return trial

    def values_of(self, trial: Trial | FrozenTrial) -> dict[str, Any]:
        """The settings that a trial's draws stand for."""
        if "is_start" in trial.user_attrs:
            return dict(trial.params)
        return {name: self.space[name].rounded(value) for name, value in trial.params.items()}

    def complete(self, trial: Trial, score: float) -> None:
        self._study.tell(trial, score)

    def prune(self, trial: Trial) -> None:
        self._study.tell(trial, state=TrialState.PRUNED)

    def fail(self, trial: Trial, reason: str) -> None:
        trial.set_user_attr("failure", reason)
        self._study.tell(trial, state=TrialState.FAIL)


def _distribution(values: Between | Choices) -> BaseDistribution:
    if isinstance(values, Choices):
        return CategoricalDistribution(values)
    if isinstance(values.low, int):
        return IntDistribution(values.low, int(values.high), log=values.log)
    return FloatDistribution(values.low, values.high, log=values.log)
