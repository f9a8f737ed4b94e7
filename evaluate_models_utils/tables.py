"""The table that a run ends with."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from tabulate import tabulate

from utils.files import Result

SETTINGS = {"test": "transductive", "new_node_test": "inductive"}


def mean_and_spread(values: Sequence[float]) -> str:
    """In percent, with the standard deviation (ddof=1) when there are several."""
    spread = f" ± {100 * np.std(values, ddof=1):.2f}" if len(values) > 1 else ""
    return f"{100 * np.mean(values):.2f}{spread}"


def plain_table(rows: Sequence[Sequence[Any]], headers: Sequence[str], labels: int = 1) -> str:
    """The first `labels` columns are aligned left, and the figures right."""
    align = ["left"] * labels + ["right"] * (len(headers) - labels)
    return str(tabulate(rows, headers, disable_numparse=True, colalign=align if rows else None))


def title(results: Sequence[Result], what: str) -> str:
    first, seeds = results[0], ", ".join(str(result["seed"]) for result in results)
    protocol = "; state sees events of the query's own time" if first["same_time_visible"] else ""
    return f"{first['model_name']} on {first['dataset_name']}: {what}, seed{'s' * (len(results) > 1)} {seeds}{protocol}"


def link_table(results: Sequence[Result]) -> str:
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
    if sampled := next(iter(results[0]["negatives"].values()))["test"].get("sampled_events"):
        lines.append(f"These are for {sampled:,} test events, evenly spaced. --evaluation_events 0 scores them all.")
    if above_oracle:
        lines.append("A score is above the oracle's. Check the model for leaks with audit_model.py.")
    return "\n".join(lines)


def _both(metrics: dict[str, float] | None) -> str:
    return f"{100 * metrics['average_precision']:.2f} / {100 * metrics['roc_auc']:.2f}" if metrics else ""


def _ranking_columns(ranking: Result) -> dict[str, str]:
    """Titles by key. With one answer to a query, Recall is the same as Hits."""
    hits = [name for name in ranking["metrics"]["all"] if name.startswith("hits@")]
    k = max((int(name.removeprefix("hits@")) for name in hits), default=0)
    columns = {"mrr": "MRR"} | {name: name.title() for name in hits}
    if hits and ranking["by_list"]:
        columns[f"recall@{k}"] = f"Recall@{k}"
    return columns | ({f"ndcg@{k}": f"NDCG@{k}"} if hits else {})


def _ranking_row(label: str, seeds: Sequence[Result], columns: dict[str, str]) -> list[list[str]]:
    rows = [[label, f"{seeds[0]['queries']:,}", *(mean_and_spread([s[name] for s in seeds]) for name in columns)]]
    if errors := seeds[0].get("standard_error"):
        rows.append(["(standard error)", "", *(f"{100 * errors[name]:.2f}" for name in columns)])
    return rows


def _ranking_terms(ranking: Result) -> str:
    terms = [f"against up to {ranking['most_negatives']:,} negatives"]
    if ranking["exclude_seen"]:
        terms.append("without seen pairs")
    if ranking["sampled_from"]:
        terms.append(f"sampled evenly from {ranking['sampled_from']:,}")
    return ", ".join(terms)


def _ranking_grid(rows: list[list[str]], ranking: Result) -> str:
    return plain_table(rows, ["", "lists" if ranking["by_list"] else "events", *_ranking_columns(ranking).values()])


def ranking_table(results: Sequence[Result]) -> str:
    first, rows = results[0]["ranking"], []
    if not first["metrics"]:
        return "There is nothing to rank: every event repeats a pair, or has a source without history."
    for subset in first["metrics"]:
        seeds = [result["ranking"]["metrics"][subset] for result in results]
        rows += _ranking_row(subset.replace("_", " "), seeds, _ranking_columns(first))
    what = f"{first['split']} ranking in percent, {_ranking_terms(first)}"
    what += f", re-ranking {first['shortlist']}" if first["shortlist"] else ""
    return f"{title(results, what)}\n{_ranking_grid(rows, first)}"


def top_ten_table(results: Sequence[Result]) -> str:
    """Empty unless every result has a top 10."""
    rankings = [result.get("top_ten") for result in results]
    if not all(rankings) or not (first := results[0]["top_ten"]["model"])["metrics"]:
        return ""
    name, rows = results[0]["model_name"] + (f", re-ranking {first['shortlist']}" if first["shortlist"] else ""), []
    for key in results[0]["top_ten"]:
        seeds = [result["top_ten"][key]["metrics"]["all"] for result in results[: None if key == "model" else 1]]
        row, *error = _ranking_row(name if key == "model" else f"rule: {key}", seeds, _ranking_columns(first))
        rows += [row, *error] if key == "model" else [row]
    return f"Top 10 on test events in percent, {_ranking_terms(first)}\n{_ranking_grid(rows, first)}"


def node_table(results: Sequence[Result]) -> str:
    parts = results[0]["metrics"]
    rows = [[part, mean_and_spread([result["metrics"][part]["roc_auc"] for result in results])] for part in parts]
    return f"{title(results, 'node classification in percent')}\n{plain_table(rows, ['', 'AUC'])}"
