"""Running what some tables lack."""

import time
from collections.abc import Callable, Iterable, Sequence

from experiments.grid import Exhibit
from experiments.jobs import Job
from experiments.plan import plan
from experiments.settings import JobSettings, Workers
from experiments.store import Store
from experiments.workers import run_jobs
from training.settings import Folders, Protocol
from utils.data.datasets import Dataset, processed_files
from utils.errors import DiffDyGError
from utils.progress import duration, note

DatasetLoader = Callable[[str, Folders, Protocol], Dataset]


class GridRun:
    def __init__(self, exhibits: Sequence[Exhibit], settings: JobSettings, load_dataset: DatasetLoader) -> None:
        self.exhibits, self.settings, self.load_dataset = exhibits, settings, load_dataset
        # Resolving every recipe refuses a bad setting before anything is downloaded or run.
        self.protocols = {name: row.recipe(name).protocol for exhibit in exhibits for row, name in exhibit.cells()}

    def results_on_disk(self) -> Store:
        """Nothing is downloaded or run."""
        store, folders = self._store(strict=False), self.settings.folders

        def is_here(name: str) -> bool:
            places = folders.data, folders.output / "processed_data"
            return name == "synthetic" or any(processed_files(place / name, name)[0].exists() for place in places)

        self._name_copies(store, [name for name in self.protocols if store.has_results_on(name) and is_here(name)])
        return store

    def complete(self, seeds: Sequence[int], where: Workers) -> tuple[Store, int]:
        """The results once the missing runs are done, and how many jobs and datasets failed."""
        store = self._store(strict=True)
        missing = self._name_copies(store, self.protocols)

        def jobs_left() -> list[Job]:
            return [job for job in plan(self.exhibits, seeds, self.settings, store) if job.dataset not in missing]

        if not (jobs := jobs_left()):
            return store, len(missing)
        failures = self._run(jobs, where)
        store.read()
        if not failures and (jobs := jobs_left()):
            failures = len(jobs)
            note(f"{jobs[-1].label} ended, but left no result for its row. Was the model's code edited meanwhile?")
        return store, len(missing) + failures

    def _store(self, strict: bool) -> Store:
        return Store(self.settings.folders.output / "saved_results", self.settings.hardware.precision, strict)

    def _name_copies(self, store: Store, names: Iterable[str]) -> set[str]:
        """Loads each dataset once, so that no two workers download it. Returns those that cannot be had."""
        missing = set()
        for name in names:
            try:
                store.use_copy(self.load_dataset(name, self.settings.folders, self.protocols[name]))
            except DiffDyGError as error:
                note(f"Nothing is run on {name}. {error}")
                missing.add(name)
        return missing

    def _run(self, jobs: Sequence[Job], where: Workers) -> int:
        log_dir = self.settings.folders.output / "logs" / "jobs"
        note(f"Jobs to run: {len(jobs)}. Their output goes to {log_dir}.")
        started, failures = time.monotonic(), 0
        for done, (job, failure) in enumerate(run_jobs(jobs, log_dir, where), 1):
            seconds_left = (time.monotonic() - started) / done * (len(jobs) - done)
            outcome = f"FAILED: {failure}" if failure else "done"
            left = f", about {duration(seconds_left)} left" if done < len(jobs) else ""
            note(f"[{done}/{len(jobs)}{left}] {job.label}: {outcome}")
            failures += bool(failure)
        return failures
