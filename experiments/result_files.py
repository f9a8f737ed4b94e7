"""Reading a saved_results folder: our results, kept apart by run, and DyGLib's own files."""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from evaluate_models_utils.settings import Diagnosis
from experiments.grid import DIAGNOSIS, LINK, NODE, RANKING, Measure
from training.recipe import stored_values
from training.setup import DYGLIB_KEYS
from utils.files import Result, check_version, digest
from utils.progress import note

_DYGLIB_NAME = re.compile(r"(?:(?P<negatives>\w+?)_negative_sampling_|(?P<nodes>node_classification)_)?.+_seed(\d+)")
_PARTS = {"transductive": "test", "inductive": "new_node_test", "": "test"}
_LINK_METRICS = {"AP": "average_precision", "AUC": "roc_auc"}
_ATTENTION = {
    "attention_entropy": "entropy_bits",
    "critical_mass": "critical_mass",
    "critical_top5": "top_critical_share",
}
_UNREADABLE = (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError, AttributeError)


@dataclass
class Series:
    """One measurement of one run, by seed. Different settings, data or code are never in one series."""

    task: str
    model: str
    dataset: str
    values: dict[str, Any]  # the run's settings
    fingerprint: str  # of its data
    code: str | None
    trained: dict[int, Result]  # the run's training results, by seed
    seeds: dict[int, Result] = field(default_factory=dict)
    written: float = 0.0

    @property
    def first(self) -> Result:
        return self.seeds[min(self.seeds)]

    def stopped_early(self, seed: int) -> bool:
        return bool(self.trained.get(seed, self.seeds[seed]).get("stopped_early"))


def read_series(folder: Path) -> list[Series]:
    """From the runs' own folders, so the models need not be kept. A file that cannot be read is named and left out."""
    found: dict[str, Series] = {}
    trained: dict[tuple[str, str, str], dict[int, Result]] = {}
    for path in sorted(folder.glob("*/*/*/*_seed*.json")):
        try:
            result = json.loads(path.read_bytes())
            check_version(result["format_version"], "result", path)
            if not _belongs_in_tables(result):
                continue
            task, model, dataset = result["task"], result["model_name"], result["dataset_name"]
            training = trained.setdefault((model, dataset, result["run"]), {})
            identity = (
                stored_values(result["settings"]),
                result["data"]["fingerprint"],
                result["versions"]["model_code"],
            )
            key = digest([task, model, dataset, result["run"], _how_it_was_measured(result)])
            seed = int(result["seed"])
        except _UNREADABLE:
            note(f"Left out {path}: it is not a result that can be read.")
            continue
        series = found.setdefault(key, Series(task, model, dataset, *identity, training))
        series.seeds[seed] = result
        series.written = max(series.written, path.stat().st_mtime)
        if task == LINK:
            training[seed] = result
    return list(found.values())


def _belongs_in_tables(result: Result) -> bool:
    if result["task"] == DIAGNOSIS:  # of a finished run, and with the default sample and history
        options = result["diagnosis"]
        is_usual = (options["history_size"], options["max_events"]) == (Diagnosis.history_size, Diagnosis.max_events)
        return is_usual and "stopped_early" in result
    if result["task"] == RANKING:
        return result["scoring_precision"] == "float32" and bool(result["ranking"]["metrics"])
    return "epochs" in result  # an evaluation lacks them, and would count its model twice


def _how_it_was_measured(result: Result) -> Any:
    if result["task"] != RANKING:
        return result.get("diagnosis"), result.get("classifier")
    ranking = result["ranking"]
    return [ranking[name] for name in ranking if name != "metrics"], ranking["metrics"]["all"]["queries"]


def read_dyglib(folder: Path, model: str, dataset: str, measure: Measure) -> dict[int, float]:
    """Scores by seed, from the files that DyGLib itself writes. Ours stand at the same paths, and have a version."""
    scores = {}
    for path in sorted((folder / model / dataset).glob("*_seed*.json")):
        name = _DYGLIB_NAME.fullmatch(path.stem)
        if not name or ("" if name["nodes"] else name["negatives"] or "random") != measure.negatives:
            continue
        try:
            result = json.loads(path.read_bytes())
            part = {} if "format_version" in result else result.get(DYGLIB_KEYS[_PARTS[measure.setting]], {})
            score = _percent(part, measure)
        except (*_UNREADABLE, ValueError):
            note(f"Left out {path}: it is not a result that can be read.")
            continue
        if score is not None:
            scores[int(name[3])] = score
    return scores


def _metrics(result: Result, measure: Measure) -> Result:
    if result["task"] == RANKING:
        return result["ranking"]["metrics"]["all"]
    if result["task"] == NODE:
        return result["metrics"]["test"]
    return result.get("negatives", {}).get(measure.negatives, {}).get(_PARTS[measure.setting], {})


def _key(measure: Measure) -> str:
    return _LINK_METRICS.get(measure.metric, measure.metric.lower())


def _percent(metrics: Result, measure: Measure) -> float | None:
    value = metrics.get(_key(measure))
    return None if value is None else 100 * float(value)


def score_of(result: Result, measure: Measure) -> float | None:
    """In percent, but for the diagnosis. None if the result lacks it."""
    if result["task"] == DIAGNOSIS:
        return result["mmd"] if measure.metric == "MMD" else result["attention"][_ATTENTION[measure.metric]]
    return _percent(_metrics(result, measure), measure)


def oracle_of(result: Result, measure: Measure) -> float | None:
    return _percent(_metrics(result, measure).get("oracle", {}), measure)


def blocks_of(result: Result, measure: Measure) -> list[float]:
    """The score in consecutive stretches of time. Empty for a result that has none."""
    return [100 * value for value in _metrics(result, measure).get("blocks", {}).get(_key(measure), [])]
