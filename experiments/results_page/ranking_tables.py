"""The tables of rankings. The next event's, against all destinations, has one for all events and one for a sample."""

from experiments.formats import markdown_table
from experiments.grid import RANKING
from experiments.results_page.runs import DATASETS, RULES, Results, Run, figure, label, mean, number

SAMPLE_SIZE = 500
ALL_EVENTS, SAMPLE = "--num_negatives all", f"--num_negatives all --max_events {SAMPLE_SIZE}"
_LOGS = ("wikipedia", "enron-bipartite", "uci", "bitcoin-otc", "amazon-beauty", "online-retail")
# Each row's model, and its own settings.
_ENTRANTS = {name: (name, "") for name in ("HistoryRank", "HistoryBoost", "DiffDyGPlus", "CRAFT", "DiffDyG", "TGN")} | {
    "rule: latest_then_popular": (RULES, ""),
    "rule: co_occurrence": (RULES, "--heuristic co_occurrence"),
    "rule: recent_popularity": (RULES, "--heuristic recent_popularity"),
}


def _variant(settings: str, log: str) -> str:
    """No nodes are held out, which a benchmark has to be told."""
    return f"--hold_out_nodes False {settings}".strip() if log in DATASETS else settings


def next_event_runs(results: Results, ranked_with: str) -> dict[str, dict[str, Run]]:
    """By entrant and log."""
    runs = {
        name: {log: results.run(model, log, _variant(settings, log), RANKING, ranked_with) for log in _LOGS}
        for name, (model, settings) in _ENTRANTS.items()
    }
    return {name: by_log for name, by_log in runs.items() if any(by_log.values())}


def _table(results: Results, runs: dict[str, dict[str, Run]], *last_rows: list[str]) -> str:
    rows = [[label(name, by_log), *(figure(run, "mrr") for run in by_log.values())] for name, by_log in runs.items()]
    return markdown_table(["Test MRR, %", *map(results.heading, _LOGS)], [*rows, *last_rows])


def on_all_events(results: Results) -> str:
    return _table(results, next_event_runs(results, ALL_EVENTS))


def on_sampled_events(results: Results) -> str:
    runs, largest = next_event_runs(results, SAMPLE), []
    for log in _LOGS:
        errors = [mean(by_log[log], "mrr_error") for by_log in runs.values()]
        largest.append(number(max(filter(None, errors), default=None)))
    return _table(results, runs, ["*The largest standard error*", *largest])


def others(results: Results) -> str:
    rows = []
    for dataset, ranked_with, model, variant in results.distinct(
        "dataset", "ranked_with", "model", "variant", task=RANKING
    ):
        entrants = [(name, _variant(settings, dataset)) for name, settings in _ENTRANTS.values()]
        if dataset in _LOGS and ranked_with in (ALL_EVENTS, SAMPLE) and (model, variant) in entrants:
            continue
        run = results.run(model, dataset, variant, RANKING, ranked_with)
        name = label(f"{model} `{variant}`" if variant else model, {dataset: run})
        figures = [figure(run, column) for column in ("mrr", "hits@10", "ndcg@10")]
        rows.append([f"{results.heading(dataset)}: {name}", f"`{ranked_with}`", *figures])
    return markdown_table(["", "Ranked with", "MRR", "Hits@10", "NDCG@10"], rows)
