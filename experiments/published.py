"""Published figures, and which copies of a dataset are not the official one.

In published_tables, diffdyg.csv holds the DiffDyG paper's figures. dyglib.csv holds DyGLib's baselines and TPNet,
model-transcribed from the reprints that its source column names.
"""

import csv
from functools import cache
from pathlib import Path
from typing import Any

from experiments.grid import Exhibit, Measure, Row

# Nodes, events and distinct times, from the paper's Table 8.
OFFICIAL_SIZES = {
    "wikipedia": (9227, 157_474, 152_757), "reddit": (10_984, 672_447, 669_065), "mooc": (7144, 411_749, 345_600),
    "enron": (184, 125_235, 22_632), "uci": (1899, 59_835, 58_911), "CanParl": (734, 74_478, 14),
    "USLegis": (225, 60_396, 12), "UNtrade": (255, 507_497, 32), "UNvote": (201, 1_035_742, 72),
}  # fmt: skip
# From its Table 9.
OFFICIAL_SETTINGS = {
    "num_layers": 2, "num_heads": 2, "time_feat_dim": 100, "channel_embedding_dim": 36, "attention_dim": 45,
    "num_neighbors": 20, "dropout": 0.2, "learning_rate": 1e-4, "batch_size": 200, "weight_decay": 1e-4,
}  # fmt: skip
# By fingerprint: the copies behind this project's own results that have the official size, but are not the same.
_REBUILT = {
    "94a1886d22b0e439": "it lacks the 172 edge features",
    "0878da717b370ba7": "it was rebuilt from the upstream list",
    "ab773f67f1279db4": "it was rebuilt from the upstream list",
}


def difference_from_official(dataset: str, data: dict[str, Any]) -> str:
    """Why a result's copy of a benchmark is not the official one; empty if no reason is known."""
    if dataset in OFFICIAL_SIZES and data["events"] != OFFICIAL_SIZES[dataset][1]:
        return f"it has {data['events']:,} events, not {OFFICIAL_SIZES[dataset][1]:,}"
    return _REBUILT.get(data["fingerprint"], "")


@cache
def _figures() -> dict[tuple[str, ...], tuple[float, float]]:
    figures: dict[tuple[str, ...], tuple[float, float]] = {}
    for file in Path(__file__).with_name("published_tables").glob("*.csv"):
        for row in csv.DictReader(file.read_text("utf-8").splitlines()):
            what = row["task"], row["setting"], row["negatives"], row["metric"].lower(), row["dataset"], row["model"]
            figures[row.get("table", ""), *what, row.get("variant", "")] = float(row["mean"]), float(row["std"] or 0)
    return figures


def published_figure(exhibit: Exhibit, row: Row, measure: Measure, dataset: str) -> tuple[float, float] | None:
    """The mean and deviation in the paper's table, or else DyGLib's."""
    what = exhibit.task, measure.setting, measure.negatives, measure.metric.lower(), dataset
    key = *what, *(row.published_as or (row.model, ""))
    return _figures().get((exhibit.published_in, *key)) or _figures().get(("", *key))
