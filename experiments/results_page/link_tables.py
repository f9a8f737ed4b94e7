"""The tables of average precision on the benchmarks, and of the attention diagnosis."""

from collections.abc import Sequence

from experiments.formats import markdown_table
from experiments.grid import DIAGNOSIS
from experiments.paper import choose_exhibits
from experiments.results_page.runs import (
    AS_PUBLISHED,
    DATASETS,
    RULES,
    WITHOUT_DA,
    Results,
    figure,
    label,
    mean,
    number,
    published_ap,
    published_in,
)
from experiments.tables import NOTHING

_OWN = ("DiffDyGPlus", "HistoryBoost", "HistoryRank", RULES)
_HEADLINE = ("DiffDyGPlus", "HistoryBoost", "DiffDyG")
_OTHER_PROTOCOLS = {
    "Pooled": "pooled_ap",
    "Inductive": "inductive_ap",
    "Historical negatives": "historical_negatives_ap",
}
_VARIANTS = {"": "", AS_PUBLISHED: ", same time visible", WITHOUT_DA: " without DA"}
Rows = list[list[str]]


def _row(results: Results, name: str, model: str, variant: str = "", column: str = "ap") -> Rows:
    """No row for a model without results."""
    runs = results.on_benchmarks(model, variant)
    figures = [figure(run, column) for run in runs.values()]
    return [[label(name, runs), *figures]] if any(runs.values()) else []


def _published_row(name: str, model: str, variant: str = "") -> Rows:
    figures = [published_ap(model, dataset, variant) for dataset in DATASETS]
    return [[f"*{name}, published*", *(number(each and each.mean) for each in figures)]] if any(figures) else []


def _table(results: Results, rows: Sequence[Sequence[str]], with_oracle: bool = False) -> str:
    oracle = ["*An oracle that knows the test events*", *(number(results.oracle(name)) for name in DATASETS)]
    return markdown_table(["Test AP, %", *map(results.heading, DATASETS)], [*rows, *[oracle] * with_oracle])


def headline(results: Results) -> str:
    rows = [row for model in (*_HEADLINE, "TGN", "EdgeBank") for row in _row(results, model, model)]
    return _table(results, rows + _published_row("DiffDyG", "DiffDyG"), with_oracle=True)


def other_protocols(results: Results) -> str:
    rows = []
    for name, column in _OTHER_PROTOCOLS.items():
        rows += [row for model in _HEADLINE for row in _row(results, f"{name}: {model}", model, column=column)]
    return _table(results, rows)


def _name(model: str, variant: str) -> str:
    return model + _VARIANTS.get(variant, f" `{variant}`")


def _published_models(results: Results) -> list[tuple[str, str]]:
    """The models from papers, with each of their variants but for those that were trained for ranking."""
    measured = results.distinct("model", "variant")
    return [(model, variant) for model, variant in measured if model not in _OWN and "--hold_out_nodes" not in variant]


def _is_compared(results: Results, model: str, variant: str) -> bool:
    return variant == WITHOUT_DA or (model, variant) in results.comparable_with_published()


def on_uci(results: Results) -> str:
    rows = []
    for model, variant in _published_models(results):
        run, published = results.run(model, "uci", variant), published_ap(model, "uci", variant)
        if run and (not published or _is_compared(results, model, variant)):
            gap = f"{(mean(run) or 0) - published.mean:+.2f}" if published else NOTHING
            figures = [figure(run), number(published and published.mean), gap, f"{mean(run, 'epochs'):.0f}"]
            rows.append([label(_name(model, variant), {"uci": run}), *figures])
    return markdown_table(["Test AP on uci, %", "Ours", "Published", "Difference", "Epochs"], rows)


def reproduction(results: Results) -> str:
    """The models that have been run on more than uci."""
    rows = []
    for model, variant in _published_models(results):
        if not any(run for dataset, run in results.on_benchmarks(model, variant).items() if dataset != "uci"):
            continue
        name = _name(model, variant)
        rows += _row(results, name, model, variant)
        if _is_compared(results, model, variant):
            rows += _published_row(name if variant == WITHOUT_DA else model, model, variant)
    return _table(results, rows, with_oracle=True)


def heuristics(results: Results) -> str:
    rows = []
    for model, variant in results.distinct("model", "variant"):
        if model == RULES:
            rows += _row(results, variant.removeprefix("--heuristic ") or "the default rule", model, variant)
    return _table(results, rows)


def diagnosis(results: Results) -> str:
    kinds = {"": ("with", "Differential Attention"), WITHOUT_DA: ("without", "Standard Attention")}
    measures = {"entropy_bits": 3, "critical_mass": 4, "top_critical_share": 5}
    plain = ("base_rate", "mmd", "unmasked_ap", "critical_masked_ap", "random_masked_ap")
    rows = []
    for dataset in DATASETS:
        for variant, (word, published_as) in kinds.items():
            if not (run := results.run("DiffDyG", dataset, variant, DIAGNOSIS)):
                continue
            row = [label(f"{dataset}, {word} DA", {dataset: run})]
            for column, table in measures.items():
                metric = choose_exhibits([str(table)], [])[0].measures[0].metric
                published = published_in(table, published_as, dataset, metric=metric)
                row.append(f"{figure(run, column)} ({number(published and published.mean)})")
            rows.append(row + [figure(run, column) for column in plain])
    header = ["", "Entropy, bits", "Mass on critical", "Critical in top 5%", "Base rate", "MMD", "AP"]
    return markdown_table([*header, "Critical masked", "Random masked"], rows)
