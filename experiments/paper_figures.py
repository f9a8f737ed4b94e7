"""The paper's Figures 1, 3, 4 and 5, from the results on disk."""

import json
from collections import Counter

import numpy as np
from matplotlib.figure import Figure

from evaluate_models_utils.diagnosis.figures import masking_figure, shift_figure
from experiments.grid import DIAGNOSIS, Exhibit
from experiments.store import Group, Store
from utils.plotting import panels, style


def draw(exhibit: Exhibit, store: Store) -> Figure | None:
    """None if none of its runs is on disk."""
    found = (
        store.find(exhibit.task, row, name, exhibit.mmd_model) for name in exhibit.datasets for row in exhibit.rows
    )
    groups = [group for group in found if group and (exhibit.task == DIAGNOSIS or group.first["epochs"])]
    if not groups:
        return None
    if exhibit.task != DIAGNOSIS:
        return _efficiency(groups)
    results = [group.first for group in groups]
    if exhibit.mmd_model:
        return shift_figure(results)
    return masking_figure(results, ["critical" if exhibit.name == "Figure 3" else "random"])


def _efficiency(groups: list[Group]) -> Figure:
    """Times compare only on one kind of machine, so the commonest is shown."""

    def machine(group: Group) -> str:
        return json.dumps([group.first["hardware"], group.first["settings"]["precision"]])

    commonest = Counter(map(machine, groups)).most_common(1)[0][0]
    groups = [group for group in groups if machine(group) == commonest]
    datasets, models = (
        list(dict.fromkeys(group.first[key] for group in groups)) for key in ("dataset_name", "model_name")
    )
    figure, axes = panels(len(datasets), width=5.2, height=3.8)
    for group in groups:
        results, first = group.seeds.values(), group.first
        seconds = float(np.median([epoch["train_seconds"] for result in results for epoch in result["epochs"]]))
        score = 100 * float(np.mean([result["negatives"]["random"]["test"]["average_precision"] for result in results]))
        megabytes, plot = 4 * first["parameters"] / 2**20, axes[datasets.index(first["dataset_name"])]
        plot.scatter(seconds, score, 60 * megabytes, style(models.index(first["model_name"]))["color"], alpha=0.6)
        label = f"{first['model_name']}\n{megabytes:.1f} MB"
        plot.annotate(
            label, (seconds, score), xytext=(0, -9), textcoords="offset points", fontsize=7, ha="center", va="top"
        )
    hardware = groups[0].first["hardware"]
    for plot, dataset in zip(axes, datasets, strict=True):
        plot.set(title=dataset, xscale="log", ylabel="Test AP (%)")
        plot.set_xlabel(f"Seconds per training epoch ({hardware['device']}, {hardware['processor']})")
        plot.margins(0.25)
    return figure
