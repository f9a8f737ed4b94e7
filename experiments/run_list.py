"""The trained runs on disk as a table."""

import shlex
from collections.abc import Sequence

from tabulate import tabulate

from experiments.jobs import as_words, unlike_preset
from models.registry import all_models
from training.runs import Run
from utils.progress import printable

_METRICS = ("AP", "MRR")


def run_table(runs: Sequence[Run]) -> str:
    """By dataset and model, the best validation score first."""
    metrics = [name for name in _METRICS if any(name in run.validation for run in runs)]

    def order(run: Run) -> tuple[str, str, float]:
        return run.first.record["dataset_name"], run.first.record["model_name"], -run.validation.get("AP", 0)

    rows = []
    for run in sorted(runs, key=order):
        names = [run.first.record[key] for key in ("dataset_name", "model_name", "run")]
        scores = [f"{100 * run.validation[name]:.2f}" if name in run.validation else "" for name in metrics]
        rows.append([*names, ",".join(map(str, run.finished)), *scores, printable(_description(run))])
    headers = [
        "dataset",
        "model",
        "run",
        "seeds",
        *(f"val. {name}" for name in metrics),
        "settings, if not the defaults",
    ]
    return str(tabulate(rows, headers, disable_numparse=True))


def _description(run: Run) -> str:
    record, remarks = run.first.record, []
    if unfinished := sorted(run.seeds.keys() - set(run.finished)):
        remarks.append(f"unfinished seeds: {','.join(map(str, unfinished))}")
    if record["model_name"] in all_models():
        flags = unlike_preset(run.first.values, run.first.spec, record["dataset_name"], False, record["data"])
        remarks += [] if run.has_present_code else ["older code"]
    else:
        flags = {name: value for name, value in run.first.values.items() if value not in (None, "")}
        remarks.append("all its settings; its defaults need its --model_file")
    return " ".join([shlex.join(as_words(flags)), *(f"({remark})" for remark in remarks)]).strip()
