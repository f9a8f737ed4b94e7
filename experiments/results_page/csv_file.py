"""The project's own results as one CSV file: a row for each run, seed and command."""

import csv
import io
import shlex
from pathlib import Path
from typing import Any

from experiments.grid import DIAGNOSIS, LINK, RANKING, Measure, Row
from experiments.jobs import as_words, unlike_preset
from experiments.published import difference_from_official
from experiments.result_files import Series, oracle_of, read_series, score_of
from experiments.scores import settings_below_default
from models.registry import all_models
from training.settings import LIMITS
from utils.errors import DiffDyGError
from utils.files import Result, write_bytes
from utils.progress import note

Line = dict[str, str]
_VERSION = "1"
_SCRIPTS = {LINK: "train_link_prediction", RANKING: "evaluate_link_prediction", DIAGNOSIS: "diagnose_attention"}
_LINK_MEASURES = {
    "ap": Measure("AP"),
    "auc": Measure("AUC"),
    "inductive_ap": Measure("AP", "inductive"),
    "inductive_auc": Measure("AUC", "inductive"),
    "historical_negatives_ap": Measure("AP", negatives="historical"),
    "historical_negatives_auc": Measure("AUC", negatives="historical"),
    "inductive_negatives_ap": Measure("AP", negatives="inductive"),
    "inductive_negatives_auc": Measure("AUC", negatives="inductive"),
}
_RANKING_METRICS = ("mrr", "hits@10", "ndcg@10")
_ATTENTION = ("entropy_bits", "critical_mass", "top_critical_share", "base_rate")
COLUMNS = (
    "model", "dataset", "task", "variant", "seed", *_LINK_MEASURES, "pooled_ap", "validation_ap", "oracle_ap",
    "ranked_with", *_RANKING_METRICS, "mrr_error", "mmd", *_ATTENTION, "unmasked_ap", "critical_masked_ap",
    "random_masked_ap", "epochs", "cut_short_by", "train_seconds", "train_cpu_seconds", "ranking_cpu_seconds",
    "precision", "processor", "unofficial_data", "run", "command", "commit", "format_version",
)  # fmt: skip


def read_lines(path: Path) -> list[Line]:
    lines = list(csv.DictReader(path.read_text("utf-8").splitlines())) if path.exists() else []
    if any(line["format_version"] != _VERSION for line in lines):
        raise DiffDyGError(f"{path} is not in format {_VERSION}, which this DiffDyG reads.")
    return lines


def add_results(path: Path, folder: Path, commit: str) -> int:
    """From a saved_results folder. A row takes the place of one with the same command. Returns how many it found."""
    added = []
    for series in sorted(read_series(folder), key=lambda each: each.written):
        borrows_mmd = series.first.get("diagnosis", {}).get("mmd_model")
        if series.task in _SCRIPTS and series.model in all_models() and not borrows_mmd:
            added += [_line(series, seed, commit) for seed in sorted(series.seeds)]
        else:
            note(f"Left out the {series.task} of {series.model} on {series.dataset}: the table has no place for it.")
    if not added:
        raise DiffDyGError(f"{folder} holds no results to add. Give a saved_results folder.")
    lines = {line["command"]: line for line in [*read_lines(path), *added]}
    output = io.StringIO()
    writer = csv.DictWriter(output, COLUMNS, lineterminator="\n")
    writer.writeheader()
    writer.writerows(sorted(lines.values(), key=lambda line: (line["model"], line["dataset"], line["command"])))
    write_bytes(path, output.getvalue().encode())
    return len(added)


def _line(series: Series, seed: int, commit: str) -> Line:
    result, row = series.seeds[seed], Row(series.model, series.model)
    settings = unlike_preset(series.values, row.spec, series.dataset, data=result["data"])
    lower = settings_below_default(series, row, [seed])
    measured = {LINK: _link_columns, RANKING: _ranking_columns, DIAGNOSIS: _diagnosis_columns}[series.task](result)

    target = {"model_name": series.model, "dataset_name": series.dataset, **settings, "seed": seed}
    own_words = ["--num_runs", "1"] if series.task == LINK else shlex.split(measured.get("ranked_with", ""))
    command = ["python", f"{_SCRIPTS[series.task]}.py", "--load_best_configs", *as_words(target), *own_words]
    line = measured | _training_columns(series.trained.get(seed))
    line |= {
        "model": series.model,
        "dataset": series.dataset,
        "task": series.task,
        "variant": shlex.join(as_words({name: value for name, value in settings.items() if name not in LIMITS})),
        "seed": seed,
        "cut_short_by": shlex.join(as_words({name: lower[name] for name in LIMITS if name in lower})),
        "precision": result["settings"]["precision"],
        "processor": result["hardware"]["processor"],
        "unofficial_data": difference_from_official(series.dataset, result["data"]),
        "run": result["run"],
        "command": shlex.join(command),
        "commit": commit,
        "format_version": _VERSION,
    }
    return {name: _as_text(line.get(name)) for name in COLUMNS}


def _as_text(value: Any) -> str:
    if value is None:
        return ""
    return f"{value:.6f}" if isinstance(value, float) else str(value)


def _training_columns(result: Result | None) -> dict[str, Any]:
    """A rule can be ranked without a result of training."""
    if result is None:
        return {}
    seconds = {name: round(value) for name, value in result["timings"].items() if name.startswith("train_")}
    return {"epochs": len(result["epochs"]), **seconds}


def _link_columns(result: Result) -> dict[str, Any]:
    random = result["negatives"]["random"]
    return {name: score_of(result, measure) for name, measure in _LINK_MEASURES.items()} | {
        "pooled_ap": 100 * random["test"]["pooled"]["average_precision"],
        "validation_ap": 100 * random["validation"]["average_precision"],
        "oracle_ap": oracle_of(result, Measure("AP")),
    }


def _ranking_columns(result: Result) -> dict[str, Any]:
    ranking = result["ranking"]
    settings = {name: ranking[name] for name in ("num_negatives", "exclude_seen", "shortlist") if ranking[name]}
    if ranking["sampled_from"]:
        settings["max_events"] = ranking["metrics"]["all"]["queries"]
    if ranking["split"] != "test":
        settings["ranking_split"] = ranking["split"]
    scores = {name: score_of(result, Measure(name)) for name in _RANKING_METRICS}
    errors = ranking["metrics"]["all"].get("standard_error")
    return scores | {
        "ranked_with": shlex.join(as_words(settings)),
        "mrr_error": errors and 100 * errors["mrr"],
        "ranking_cpu_seconds": result["timings"].get("evaluation_cpu_seconds"),
    }


def _diagnosis_columns(result: Result) -> dict[str, Any]:
    masking = result["masking"]
    return {name: result["attention"][name] for name in _ATTENTION} | {
        "mmd": result["mmd"],
        "unmasked_ap": 100 * masking["critical"][0],
        "critical_masked_ap": 100 * masking["critical"][-1],
        "random_masked_ap": 100 * masking["random"][-1],
    }
