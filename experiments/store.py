"""Which of the results on disk belongs in a table's cell."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from evaluate_models_utils.settings import Ranking
from experiments.grid import DIAGNOSIS, NODE, RANKING, Exhibit, Row
from experiments.result_files import Series, read_series, score_of
from training.code_identity import code_fingerprint
from training.recipe import SettingValues, differences
from training.settings import LIMITS
from training.split_data import dataset_defaults
from utils.data.datasets import Dataset
from utils.files import Result


class Store:
    """A strict store holds only what the present code would write for a row.

    Otherwise older code, or lower limits on training, will do where there is nothing better. Tables mark those.
    """

    def __init__(self, folder: Path, precision: str = "auto", strict: bool = True) -> None:
        self.folder, self.precision, self.strict = folder, precision, strict
        self._codes: dict[str, str] = {}
        self._fingerprints: dict[str, str] = {}
        self._defaults: dict[str, dict[str, Any]] = {}
        self.read()

    def read(self) -> None:
        self._series = read_series(self.folder)

    def has_results_on(self, dataset: str) -> bool:
        return any(series.dataset == dataset for series in self._series)

    def use_copy(self, dataset: Dataset) -> None:
        """Results count only on this copy of the dataset. Until one is named, the latest result's copy is taken."""
        self._fingerprints[dataset.name] = dataset.fingerprint
        self._defaults[dataset.name] = dataset_defaults(dataset)

    def has_present_code(self, series: Series, row: Row) -> bool:
        if row.model not in self._codes:
            self._codes[row.model] = code_fingerprint(row.spec)
        return series.code == self._codes[row.model]

    def settings_of(self, row: Row, dataset: str) -> dict[str, Any]:
        """With the dataset's own defaults, where the row leaves those unset."""
        values = row.recipe(dataset).values()
        return values | {name: value for name, value in self._defaults.get(dataset, {}).items() if values[name] is None}

    def find(self, exhibit: Exhibit, row: Row, dataset: str) -> Series | None:
        """Never by its score."""
        on_dataset = [series for series in self._series if series.dataset == dataset]
        if not on_dataset:
            return None
        fingerprint = self._fingerprints.get(dataset) or max(on_dataset, key=lambda each: each.written).fingerprint
        wanted = self.settings_of(row, dataset)
        fitting = [
            series
            for series in on_dataset
            if (series.task, series.model, series.fingerprint) == (exhibit.result_task, row.model, fingerprint)
            and self._was_trained_as(series, row, wanted)
            and _was_measured_as(series, exhibit)
        ]

        def merit(series: Series) -> tuple[float, ...]:
            limits = [series.values.get(name, 0) for name in LIMITS]
            return *limits, self.has_present_code(series, row), len(series.seeds), series.written

        return max(fitting, key=merit, default=None)

    def _was_trained_as(self, series: Series, row: Row, wanted: SettingValues) -> bool:
        if row.spec.model_class.trainable and self.precision not in ("auto", series.first["settings"]["precision"]):
            return False
        # A setting that is newer than the result was at its default there.
        unlike = differences(asdict(row.spec.config_class()) | series.values, wanted)
        if series.task == NODE:
            unlike |= differences(series.first["classifier"] | {"dropout": None}, wanted)
        if self.strict:
            return not unlike and self.has_present_code(series, row)
        return all(name in LIMITS and value < wanted[name] for name, value in unlike.items())


def _was_measured_as(series: Series, exhibit: Exhibit) -> bool:
    if series.task == DIAGNOSIS:
        return exhibit.mmd_model in ("", series.first["diagnosis"]["mmd_model"] or series.model)
    if series.task == RANKING:
        has_metrics = all(score_of(series.first, measure) is not None for measure in exhibit.measures)
        return has_metrics and _ranked_as(series.first["ranking"], exhibit.ranking)
    return True


def _ranked_as(stored: Result, wanted: Ranking) -> bool:
    queries = stored["metrics"]["all"]["queries"]
    population = stored["sampled_from"] or queries
    same_queries = stored["split"] == wanted.ranking_split and queries == min(
        wanted.max_events or population, population
    )
    names = ("num_negatives", "exclude_seen", "shortlist")
    return same_queries and all(stored[name] == getattr(wanted, name) for name in names)
