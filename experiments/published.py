"""Published figures, whether ours match them, and which copies of a dataset are not the official one.

In published_tables, diffdyg.csv holds the DiffDyG paper's figures. dyglib.csv holds DyGLib's baselines and TPNet,
model-transcribed from the reprints that its source column names.
"""

import csv
from functools import cache
from pathlib import Path
from typing import NamedTuple

from experiments.grid import Exhibit, Measure, Row
from utils.files import Result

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
ABOVE_ORACLE = "published above oracle"
VERDICTS = (
    "A figure matches if it is within 1 point, or two published deviations, of the published one. "
    "Above the oracle means by more than 2 points."
)


class Published(NamedTuple):
    mean: float
    deviation: float = 0.0


def difference_from_official(dataset: str, data: Result) -> str:
    """Why a result's copy of a benchmark is not the official one; empty if no reason is known."""
    if dataset in OFFICIAL_SIZES and data["events"] != OFFICIAL_SIZES[dataset][1]:
        return f"it has {data['events']:,} events, not {OFFICIAL_SIZES[dataset][1]:,}"
    return _REBUILT.get(data["fingerprint"], "")


@cache
def _figures() -> dict[tuple[str, ...], Published]:
    figures: dict[tuple[str, ...], Published] = {}
    for file in Path(__file__).with_name("published_tables").glob("*.csv"):
        for line in csv.DictReader(file.read_text("utf-8").splitlines()):
            measured = line["task"], line["setting"], line["negatives"], line["metric"].lower(), line["dataset"]
            key = line.get("table", ""), *measured, line["model"], line.get("variant", "")
            figures[key] = Published(float(line["mean"]), float(line["std"] or 0))
    return figures


def published_figure(exhibit: Exhibit, row: Row, measure: Measure, dataset: str) -> Published | None:
    """The one in the paper's table, or else DyGLib's."""
    if exhibit.published_in is None:
        return None
    measured = exhibit.task, measure.setting, measure.negatives, measure.metric.lower(), dataset
    key = *measured, *(row.published_as or (row.model, ""))
    return _figures().get((exhibit.published_in, *key)) or _figures().get(("", *key))


def verdict(ours: float | None, published: Published | None, oracle: float | None, tolerance: float = 1) -> str:
    """Empty where there is nothing to compare."""
    if published is None:
        return ""
    if oracle is not None and published.mean > oracle + 2:
        return ABOVE_ORACLE
    if ours is None:
        return ""
    if abs(ours - published.mean) <= max(tolerance, 2 * published.deviation):
        return "matches"
    return "higher" if ours > published.mean else "lower"
