"""Finding a run among the CSV file's lines, and putting its figures into words."""

import re
import statistics
from collections.abc import Sequence

from experiments.grid import LINK, Measure, Row
from experiments.paper import choose_exhibits
from experiments.published import Published, published_figure
from experiments.results_page.csv_file import Line
from experiments.tables import NOTHING

DATASETS = ("uci", "enron", "CanParl", "USLegis", "UNvote", "wikipedia")
RULES = "Heuristic"
WITHOUT_DA, AS_PUBLISHED = "--differential_attention False", "--same_time_visible True"
_COPIES = {"CanParl": "rebuilt", "USLegis": "rebuilt", "UNvote": "stand-in", "wikipedia": "no features"}
Run = list[Line]  # a line for each seed


def _values(run: Run, column: str) -> list[float]:
    return [float(line[column]) for line in run if line[column]]


def mean(run: Run, column: str = "ap") -> float | None:
    return statistics.mean(values) if (values := _values(run, column)) else None


def number(value: float | None) -> str:
    return NOTHING if value is None else f"{value:.2f}"


def figure(run: Run, column: str = "ap") -> str:
    values = _values(run, column)
    return number(mean(run, column)) + (f" ± {statistics.stdev(values):.2f}" if len(values) > 1 else "")


def published_in(table: int, model: str, dataset: str, variant: str = "", metric: str = "AP") -> Published | None:
    (exhibit,) = choose_exhibits([str(table)], [])
    return published_figure(exhibit, Row(model, model, published_as=(model, variant)), Measure(metric), dataset)


def published_ap(model: str, dataset: str, variant: str = "") -> Published | None:
    if variant == WITHOUT_DA:
        return published_in(7, model, dataset, "w/o DA")
    return published_in(2 if model.endswith("+DA") else 6, model, dataset)


def limit(run: Run) -> str:
    """What cut a run short, in words."""
    limits = next((line["cut_short_by"] for line in run if line["cut_short_by"]), "")
    limits = re.sub(r"--num_epochs 1\b", "only 1 epoch", limits)
    return re.sub(r"--num_epochs (\d+)", r"only \1 epochs", limits).replace("--", "")


def label(name: str, runs: dict[str, Run]) -> str:
    """With what cut its runs short, so that a table needs no footnotes."""
    places: dict[str, list[str]] = {}
    for dataset, run in runs.items():
        if run:
            places.setdefault(limit(run), []).append(dataset)
    said = [words if len(places) == 1 else f"{words} on {', '.join(names)}" for words, names in places.items() if words]
    return f"{name} ({'; '.join(said)})" if said else name


class Results:
    def __init__(self, lines: Sequence[Line]) -> None:
        self.lines = lines

    def run(self, model: str, dataset: str, variant: str = "", task: str = LINK, ranked_with: str = "") -> Run:
        """The one that trained longest, then the one with most seeds. Its score has no say."""
        runs: dict[str, Run] = {}
        for line in self.lines:
            key = line["model"], line["dataset"], line["variant"], line["task"], line["ranked_with"]
            if key == (model, dataset, variant, task, ranked_with):
                runs.setdefault(line["run"], []).append(line)
        return max(runs.values(), key=lambda run: (not limit(run), mean(run, "epochs") or 0, len(run)), default=[])

    def on_benchmarks(self, model: str, variant: str = "") -> dict[str, Run]:
        return {dataset: self.run(model, dataset, variant) for dataset in DATASETS}

    def distinct(self, *columns: str, task: str = LINK) -> list[tuple[str, ...]]:
        return sorted({tuple(line[name] for name in columns) for line in self.lines if line["task"] == task})

    def oracle(self, dataset: str) -> float | None:
        usual = [line for line in self.lines if line["dataset"] == dataset and not line["variant"]]
        return next(iter(_values(usual, "oracle_ap")), None)

    def heading(self, dataset: str) -> str:
        is_unofficial = any(line["unofficial_data"] for line in self.lines if line["dataset"] == dataset)
        return f"{dataset} ({_COPIES.get(dataset, 'unofficial')})" if is_unofficial else dataset

    def comparable_with_published(self) -> list[tuple[str, str]]:
        """Each model that has published figures, with the variant that follows the published protocol."""
        measured = self.distinct("model", "variant")
        models = {name for name, variant in measured if variant in ("", AS_PUBLISHED) and published_ap(name, "uci")}
        return [(name, AS_PUBLISHED if (name, AS_PUBLISHED) in measured else "") for name in sorted(models)]
