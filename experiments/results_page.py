"""Rewrite the figures in README.md and docs/results.md from docs/results.csv, after adding results to it if asked.

    python -m experiments.results_page --add saved_results --commit 4003adc

A page marks each place with a pair of comments, and the text outside them is left alone.
"""

import argparse
import re
import statistics
import textwrap
from collections.abc import Sequence
from pathlib import Path

from experiments.formats import markdown_table
from experiments.grid import DIAGNOSIS, LINK, RANKING, Measure, Row
from experiments.paper import choose_exhibits
from experiments.published import ABOVE_ORACLE, Published, published_figure, verdict
from experiments.results_csv import Line, add_results, read_lines
from experiments.tables import NOTHING, joined
from utils.errors import DiffDyGError
from utils.files import write_bytes

ROOT = Path(__file__).resolve().parents[1]
PAGES = ("README.md", "docs/results.md")
DATASETS = ("uci", "enron", "CanParl", "USLegis", "UNvote", "wikipedia")
_COPIES = {"CanParl": "rebuilt", "USLegis": "rebuilt", "UNvote": "stand-in", "wikipedia": "no features"}
_OURS = ("HistoryRank", "DiffDyGPlus", "HistoryBoost", "DiffDyG")
_HEADLINE = (*_OURS, "TGN", "EdgeBank")
_RULES = "Heuristic"
_WITHOUT_DA, _AS_PUBLISHED = "--differential_attention False", "--same_time_visible True"
_OTHER_PROTOCOLS = {
    "Pooled": "pooled_ap",
    "Inductive": "inductive_ap",
    "Historical negatives": "historical_negatives_ap",
}
_VERDICTS = {
    "matches": "reproduced on",
    "higher": "we measure more on",
    "lower": "we measure less on",
    ABOVE_ORACLE: "the published figure is above the oracle's on",
}
_PLACE = re.compile(r"(<!-- from saved_results: ([\w ]+) -->\n).*?(<!-- end -->)", re.DOTALL)
Run = list[Line]  # a line for each seed


def _wrapped(text: str, indent: str = "") -> str:
    return textwrap.fill(text, 120, subsequent_indent=indent, break_on_hyphens=False)


def _values(run: Run, column: str) -> list[float]:
    return [float(line[column]) for line in run if line[column]]


def _mean(run: Run, column: str = "ap") -> float | None:
    return statistics.mean(values) if (values := _values(run, column)) else None


def _number(value: float | None) -> str:
    return NOTHING if value is None else f"{value:.2f}"


def _figure(run: Run, column: str = "ap") -> str:
    values = _values(run, column)
    return _number(_mean(run, column)) + (f" ± {statistics.stdev(values):.2f}" if len(values) > 1 else "")


def _published(table: int, model: str, dataset: str, variant: str = "", metric: str = "AP") -> Published | None:
    (exhibit,) = choose_exhibits([str(table)], [])
    return published_figure(exhibit, Row(model, model, published_as=(model, variant)), Measure(metric), dataset)


def _limit(run: Run) -> str:
    """What cut a run short, in words."""
    limits = next((line["cut_short_by"] for line in run if line["cut_short_by"]), "")
    words = re.sub(r"--num_epochs (\d+)", r"\1 epochs", limits).replace("--", "")
    return re.sub(r"\b1 epochs", "1 epoch", words)


def _label(name: str, runs: dict[str, Run]) -> str:
    """With what cut its runs short, so that a table needs no footnotes."""
    places: dict[str, list[str]] = {}
    for dataset, run in runs.items():
        if run:
            places.setdefault(_limit(run), []).append(dataset)
    said = [limit if len(places) == 1 else f"{limit} on {', '.join(names)}" for limit, names in places.items() if limit]
    return f"{name} (only {'; '.join(said)})" if said else name


class Results:
    """Each public method writes the place that bears its name."""

    def __init__(self, lines: Sequence[Line]) -> None:
        self.lines = lines

    def _run(self, model: str, dataset: str, variant: str = "", task: str = LINK, ranked_with: str = "") -> Run:
        """The one that trained longest, then the one with most seeds. Its score has no say."""
        runs: dict[str, Run] = {}
        for line in self.lines:
            key = line["model"], line["dataset"], line["variant"], line["task"], line["ranked_with"]
            if key == (model, dataset, variant, task, ranked_with):
                runs.setdefault(line["run"], []).append(line)
        return max(runs.values(), key=lambda run: (not _limit(run), _mean(run, "epochs") or 0, len(run)), default=[])

    def _runs(self, model: str, variant: str = "") -> dict[str, Run]:
        return {dataset: self._run(model, dataset, variant) for dataset in DATASETS}

    def _distinct(self, *columns: str, task: str = LINK) -> list[tuple[str, ...]]:
        return sorted({tuple(line[name] for name in columns) for line in self.lines if line["task"] == task})

    def _row(self, name: str, model: str, variant: str = "", column: str = "ap") -> list[list[str]]:
        """No row for a model without results."""
        runs = self._runs(model, variant)
        figures = [_figure(run, column) for run in runs.values()]
        return [[_label(name, runs), *figures]] if any(runs.values()) else []

    def _published_row(self, name: str, table: int, model: str, variant: str = "") -> list[list[str]]:
        figures = [_published(table, model, dataset, variant) for dataset in DATASETS]
        return [[f"*{name}, published*", *(_number(each and each.mean) for each in figures)]] if any(figures) else []

    def _oracle(self, dataset: str) -> float | None:
        usual = [line for line in self.lines if line["dataset"] == dataset and not line["variant"]]
        return next(iter(_values(usual, "oracle_ap")), None)

    def _heading(self, dataset: str) -> str:
        is_unofficial = any(line["unofficial_data"] for line in self.lines if line["dataset"] == dataset)
        return f"{dataset} ({_COPIES.get(dataset, 'unofficial')})" if is_unofficial else dataset

    def _table(self, rows: Sequence[Sequence[str]], with_oracle: bool = False) -> str:
        oracle = ["*An oracle that knows the test events*", *(_number(self._oracle(name)) for name in DATASETS)]
        return markdown_table(["Test AP, %", *map(self._heading, DATASETS)], [*rows, *[oracle] * with_oracle])

    def answers(self) -> str:
        return f"{self._does_attention_help()}\n\n**Which published figures hold?**\n\n{self._verdicts()}"

    def _does_attention_help(self) -> str:
        gains, published_gains, said = {}, [], []
        for dataset in DATASETS:
            on, off = self._run("DiffDyG", dataset), self._run("DiffDyG", dataset, _WITHOUT_DA)
            theirs, theirs_off = _published(7, "DiffDyG", dataset), _published(7, "DiffDyG", dataset, "w/o DA")
            if on and off and theirs and theirs_off:
                gains[dataset] = (_mean(on) or 0) - (_mean(off) or 0)
                published_gains.append(theirs.mean - theirs_off.mean)
                seeds = min(len(on), len(off))
                said.append(f"{gains[dataset]:+.2f} on {dataset} ({f'{seeds} seeds' if seeds > 1 else 'one seed'})")
        helped = [name for name, gain in gains.items() if gain >= 1]
        answer = f"By a point or more only on {joined(helped)}." if helped else "Not by as much as a point."
        return _wrapped(
            f"**Does differential attention help?** {answer} It moves DiffDyG's test AP by {joined(said)}. That is "
            f"{statistics.mean(gains.values()):+.2f} on average, where the paper has "
            f"{statistics.mean(published_gains):+.2f}."
        )

    def _published_models(self) -> list[tuple[str, str]]:
        """Each model that has published figures, with the variant that follows the published protocol."""
        measured = self._distinct("model", "variant")
        models = [name for (name,) in self._distinct("model") if _published(6, name, DATASETS[0])]
        return [(name, _AS_PUBLISHED if (name, _AS_PUBLISHED) in measured else "") for name in models]

    def _verdicts(self) -> str:
        lines = []
        for model, variant in self._published_models():
            places: dict[str, list[str]] = {}
            runs = self._runs(model, variant)
            for dataset, run in runs.items():
                published = _published(6, model, dataset)
                said = verdict(_mean(run), published, self._oracle(dataset))
                differs = run and published and said != "matches"
                figures = f" ({_number(_mean(run))} against {published.mean:.2f})" if differs and published else ""
                places.setdefault(said, []).append(dataset + figures)
            clauses = [f"{words} {joined(places[said])}" for said, words in _VERDICTS.items() if said in places]
            lead = "" if "matches" in places else "not reproduced; "
            lines.append(_wrapped(f"- {_label(f'**{model}**', runs)}: {lead}{'; '.join(clauses)}.", indent="  "))
        return "\n".join(lines)

    def headline(self) -> str:
        rows = [row for model in _HEADLINE for row in self._row(model, model)]
        return self._table(rows + self._published_row("DiffDyG", 6, "DiffDyG"), with_oracle=True)

    def other_protocols(self) -> str:
        rows = []
        for name, column in _OTHER_PROTOCOLS.items():
            rows += [row for model in _OURS for row in self._row(f"{name}: {model}", model, column=column)]
        return self._table(rows)

    def reproduction(self) -> str:
        """Every model and variant that the tables above and below leave out."""
        rows = []
        for model, variant in self._distinct("model", "variant"):
            if model == _RULES or (model in _OURS and not variant and not _published(6, model, DATASETS[0])):
                continue
            words = {"": "", _WITHOUT_DA: " without DA", _AS_PUBLISHED: ", same time visible"}
            name = model + words.get(variant, f" `{variant}`")
            rows += self._row(name, model, variant)
            if variant == _WITHOUT_DA:
                rows += self._published_row(name, 7, model, "w/o DA")
            elif (model, variant) in self._published_models():
                rows += self._published_row(model, 6, model)
        return self._table(rows, with_oracle=True)

    def heuristics(self) -> str:
        variants = [variant for model, variant in self._distinct("model", "variant") if model == _RULES]
        names = [variant.removeprefix("--heuristic ") or "the default rule" for variant in variants]
        return self._table(
            [row for pair in zip(names, variants, strict=True) for row in self._row(pair[0], _RULES, pair[1])]
        )

    def ranking(self) -> str:
        rows = []
        for dataset, ranked_with, model, variant in self._distinct(
            "dataset", "ranked_with", "model", "variant", task=RANKING
        ):
            run = self._run(model, dataset, variant, RANKING, ranked_with)
            name = _label(f"{model} `{variant}`" if variant else model, {dataset: run})
            figures = [_figure(run, column) for column in ("mrr", "hits@10", "ndcg@10")]
            rows.append([f"{self._heading(dataset)}: {name}", f"`{ranked_with}`", *figures])
        link = "[HistoryRank's page](history_rank.md) gives the method, and sets it beside other recommenders."
        table = markdown_table(["", "Ranked with", "MRR", "Hits@10", "NDCG@10"], rows)
        return f"{link}\n\n{table}" if rows else link

    def diagnosis(self) -> str:
        kinds = {"": ("with", "Differential Attention"), _WITHOUT_DA: ("without", "Standard Attention")}
        measures = {"entropy_bits": 3, "critical_mass": 4, "top_critical_share": 5}
        plain = ("base_rate", "mmd", "unmasked_ap", "critical_masked_ap", "random_masked_ap")
        rows = []
        for dataset in DATASETS:
            for variant, (word, published_as) in kinds.items():
                if not (run := self._run("DiffDyG", dataset, variant, DIAGNOSIS)):
                    continue
                row = [_label(f"{dataset}, {word} DA", {dataset: run})]
                for column, table in measures.items():
                    metric = choose_exhibits([str(table)], [])[0].measures[0].metric
                    published = _published(table, published_as, dataset, metric=metric)
                    row.append(f"{_figure(run, column)} ({_number(published and published.mean)})")
                rows.append(row + [_figure(run, column) for column in plain])
        header = ["", "Entropy, bits", "Mass on critical", "Critical in top 5%", "Base rate", "MMD", "AP"]
        return markdown_table([*header, "Critical masked", "Random masked"], rows)


def filled(page: str, lines: Sequence[Line]) -> str:
    """The page's text, with each marked place rewritten by the method of `Results` that it names."""

    def rewritten(place: re.Match[str]) -> str:
        write = getattr(Results(lines), place[2].replace(" ", "_"))
        return f"{place[1]}\n{write()}\n\n{place[3]}"

    return _PLACE.sub(rewritten, page)


def main(argv: Sequence[str] | None = None, root: Path = ROOT) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--add", type=Path, metavar="FOLDER", help="a saved_results folder, all of which is added")
    parser.add_argument("--commit", default="", metavar="HASH", help="the commit whose code made those results")
    typed, table = parser.parse_args(argv), root / "docs" / "results.csv"
    if bool(typed.add) != bool(re.fullmatch("[0-9a-f]{7,40}", typed.commit)):
        parser.error("--add and --commit go together, and a commit is 7 to 40 hexadecimal digits")
    try:
        if typed.add:
            print(f"Rows added or replaced: {add_results(table, typed.add, typed.commit)}")
        lines = read_lines(table)
    except DiffDyGError as error:
        parser.exit(1, f"Error: {error}\n")
    for page in PAGES:
        write_bytes(root / page, filled((root / page).read_text("utf-8"), lines).encode())


if __name__ == "__main__":
    main()
