"""A report's pictures: accuracy against time, learning curves, and the paper's figures."""

import math
import statistics
from collections import Counter
from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, StrMethodFormatter

from evaluate_models_utils.diagnosis.figures import masking_figure, shift_figure
from experiments.grid import DIAGNOSIS, Exhibit
from experiments.scores import Block, blocks_of_exhibit
from experiments.store import Store
from utils.files import Result
from utils.plotting import panels, style

Trainings = dict[str, list[Result]]  # each row's training results, a seed each
_CURVES = {"average_precision": "AP", "mrr": "MRR"}
_WIDTH, _HEIGHT, _LEGEND_LINE = 4.9, 3.2, 0.17  # inches


def trainings_of(block: Block, dataset: str) -> Trainings:
    found = {}
    for row in block.exhibit.rows:
        score = block.rows[row.label][dataset]
        trained = score.series.trained if score.series and row.ranked else {}
        if results := [trained[seed] for seed in score.by_seed if seed in trained]:
            found[row.label] = results
    return found


def accuracy_against_time(block: Block, per_epoch: bool = False) -> list[Figure]:
    """A figure for each dataset. With `per_epoch` it is the paper's, in which a mark's area is the model's size."""
    figures = []
    for dataset in block.columns:
        trainings = trainings_of(block, dataset)
        if per_epoch:
            trainings = {label: results for label, results in trainings.items() if results[0]["epochs"]}
        if not trainings:
            continue
        # Times compare only on one kind of machine.
        machine = Counter(_machine(results[0]) for results in trainings.values()).most_common(1)[0][0]
        figure, (plot,) = panels(1, _WIDTH, _HEIGHT)
        for label, results in trainings.items():
            score, look = block.rows[label][dataset], _look(block, label, markersize=7)
            seconds = statistics.mean(result["timings"]["train_seconds"] for result in results)
            if per_epoch:
                seconds = statistics.median(epoch["train_seconds"] for each in results for epoch in each["epochs"])
                megabytes = 4 * results[0]["parameters"] / 2**20
                look["markersize"], label = max(8 * megabytes**0.5, 3), f"{label}, {megabytes:.1f} MB"
            if _machine(results[0]) != machine:
                look["markerfacecolor"], label = "white", f"{label} ({_machine(results[0])})"
            plot.errorbar(seconds, score.mean or 0, score.deviation, linestyle="", label=_literal(label), **look)
        plot.set(xscale="log", ylabel=f"Test {block.measure.metric} (%)")
        plot.set_xlabel(f"Seconds {'per training epoch' if per_epoch else 'to train a seed'} ({machine})")
        plot.margins(0.12)
        _label_seconds(plot)
        figures.append(_finished(figure, dataset))
    return figures


def learning_curves(block: Block) -> list[Figure]:
    """A figure for each dataset and validation metric, with a line for each seed and a mark on its best epoch."""
    figures = []
    for dataset in block.columns:
        for metric, name in _CURVES.items():
            figure, (plot,) = panels(1, _WIDTH, _HEIGHT)
            for label, results in trainings_of(block, dataset).items():
                curves = [each for each in results if each["epochs"] and metric in each["epochs"][0]["validation"]]
                for number, result in enumerate(curves):
                    scores = [100 * epoch["validation"][metric] for epoch in result["epochs"]]
                    look = _look(block, label, markevery=[result["best_epoch"] - 1], linewidth=1)
                    plot.plot(range(1, len(scores) + 1), scores, label="" if number else _literal(label), **look)
            if plot.lines:
                plot.set(xlabel="Epoch", ylabel=f"Validation {name} (%)")
                plot.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
                figures.append(_finished(figure, dataset))
    return figures


def paper_figures(exhibit: Exhibit, store: Store, seeds: Sequence[int] | None) -> list[Figure]:
    """Empty if none of its runs is on disk."""
    if exhibit.task != DIAGNOSIS:
        return accuracy_against_time(blocks_of_exhibit(exhibit, store, seeds)[0], per_epoch=True)
    found = [store.find(exhibit, row, dataset) for row, dataset in exhibit.cells()]
    results = [series.first for series in found if series]
    if not results:
        return []
    if exhibit.figure == "shift":
        return [shift_figure(results)]
    return [masking_figure(results, [exhibit.figure.removesuffix("_masking")])]


def _machine(result: Result) -> str:
    hardware = result["hardware"]
    return f"CPU, {hardware['processor']}" if hardware["device"] == "cpu" else hardware["processor"]


def _look(block: Block, label: str, **more: Any) -> dict[str, Any]:
    """The same in every picture. Colours and marks repeat after eight rows, but not together."""
    index = [row.label for row in block.exhibit.rows if row.ranked].index(label)
    return style(index) | {"marker": style(index + index // 8)["marker"]} | more


def _literal(text: str) -> str:
    """Matplotlib reads dollars as mathematics, and leaves out a label that starts with an underscore."""
    return " " + text.replace("$", r"\$")


def _label_seconds(plot: Axes) -> None:
    low, high = plot.get_xlim()
    if high < 5 * low:
        plot.set_xscale("linear")
        return
    plot.xaxis.set_major_locator(LogLocator(subs=(1, 3) if high < 1000 * low else (1,)))
    plot.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    plot.xaxis.set_minor_formatter(NullFormatter())


def _finished(figure: Figure, dataset: str) -> Figure:
    figure.axes[0].set_title(dataset)
    labels = figure.axes[0].get_legend_handles_labels()[1]
    columns = max(1, min(3, 72 // (7 + max(map(len, labels)))))
    figure.legend(loc="outside lower center", ncols=columns, fontsize=8, frameon=False)
    figure.set_figheight(_HEIGHT + _LEGEND_LINE * math.ceil(len(labels) / columns))
    return figure
