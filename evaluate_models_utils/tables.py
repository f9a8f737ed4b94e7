"""The table that a run ends with."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from tabulate import tabulate

SETTINGS = {"test": "transductive", "new_node_test": "inductive"}


def mean_and_spread(values: Sequence[float]) -> str:
    """In percent, with the standard deviation (ddof=1) when there are several."""
    spread = f" ± {100 * np.std(values, ddof=1):.2f}" if len(values) > 1 else ""
    return f"{100 * np.mean(values):.2f}{spread}"


def plain_table(rows: Sequence[Sequence[Any]], headers: Sequence[str], labels: int = 1) -> str:
    """The first `labels` columns are aligned left, and the figures right."""
    align = ["left"] * labels + ["right"] * (len(headers) - labels)
    return str(tabulate(rows, headers, disable_numparse=True, colalign=align if rows else None))


def title(results: Sequence[dict[str, Any]], what: str) -> str:
    first, seeds = results[0], ", ".join(str(result["seed"]) for result in results)
    protocol = "; state sees events of the query's own time" if first["same_time_visible"] else ""
    return f"{first['model_name']} on {first['dataset_name']}: {what}, seed{'s' * (len(results) > 1)} {seeds}{protocol}"


def link_table(results: Sequence[dict[str, Any]]) -> str:
    rows, above_oracle = [], False
    for strategy, parts in results[0]["negatives"].items():
        for part in filter(parts.__contains__, SETTINGS):
            seeds, first = [result["negatives"][strategy][part] for result in results], parts[part]
            row = [strategy, SETTINGS[part]]
            for scope in (seeds, [seed["pooled"] for seed in seeds]):
                row += [mean_and_spread([seed[name] for seed in scope]) for name in ("average_precision", "roc_auc")]
            for name in ("repeated_pairs", "new_pairs"):
                values = [seed[name]["average_precision"] for seed in seeds if seed[name]["events"]]
                row.append(f"{100 * np.mean(values):.2f}" if values else "")
            row += [_both(first.get(name)) for name in ("edge_bank", "oracle")]
            rows.append([*row, f"{100 * first['real_negative_share']:.2f}" if "oracle" in first else ""])
            if "oracle" in first:
                above_oracle |= any(s["pooled"]["roc_auc"] > s["oracle"]["pooled"]["roc_auc"] + 0.005 for s in seeds)
    headers = [
        "negatives", "setting", "AP", "AUC", "pooled\nAP", "pooled\nAUC", "repeat\nAP", "new\nAP", "EdgeBank\nAP / AUC",
        "oracle\nAP / AUC", "real\nnegatives",
    ]  # fmt: skip
    lines = [title(results, "test results in percent"), plain_table(rows, headers, labels=2)]
    if not any("new_node_test" in parts for parts in results[0]["negatives"].values()):
        lines.append("There is no inductive result: the test events hold no new nodes to score.")
    if above_oracle:
        lines.append("A score is above the oracle's. Check the model for leaks with audit_model.py.")
    return "\n".join(lines)


def _both(metrics: dict[str, float] | None) -> str:
    return f"{100 * metrics['average_precision']:.2f} / {100 * metrics['roc_auc']:.2f}" if metrics else ""


def ranking_table(results: Sequence[dict[str, Any]]) -> str:
    first = results[0]["ranking"]
    names = [name for name in first["metrics"]["all"] if name != "events"]
    rows = [
        [subset.replace("_", " "), f"{metrics['events']:,}"]
        + [mean_and_spread([result["ranking"]["metrics"][subset][name] for result in results]) for name in names]
        for subset, metrics in first["metrics"].items()
    ]
    what = f"{first['split']} ranking in percent, against up to {first['most_negatives']:,} negatives"
    return f"{title(results, what)}\n{plain_table(rows, ['', 'events', 'MRR', *map(str.title, names[1:])])}"


def node_table(results: Sequence[dict[str, Any]]) -> str:
    parts = results[0]["metrics"]
    rows = [[part, mean_and_spread([result["metrics"][part]["roc_auc"] for result in results])] for part in parts]
    return f"{title(results, 'node classification in percent')}\n{plain_table(rows, ['', 'AUC'])}"
