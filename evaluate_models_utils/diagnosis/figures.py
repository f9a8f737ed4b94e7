"""The diagnosis figures. Each is written as PDF and PNG."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from torch import Tensor

from evaluate_models_utils.diagnosis.measures import critical_shares
from models.layers.sequences import AttentionView
from utils.files import Result
from utils.plotting import COLOURS, panels, style

_LONGEST_ID = 16


def _distinct(results: Sequence[Result], key: str) -> list[str]:
    return list(dict.fromkeys(result[key] for result in results))


def masking_figure(results: Sequence[Result], kinds: Sequence[str] = ("critical", "random")) -> Figure:
    """The paper's Figures 3 and 4 in one: a panel per dataset, and two curves per model."""
    datasets, models = _distinct(results, "dataset_name"), _distinct(results, "model_name")
    figure, axes = panels(len(datasets), width=4.2, height=3.2)
    for result in results:
        plot, curves, name = axes[datasets.index(result["dataset_name"])], result["masking"], result["model_name"]
        for kind, line in zip(kinds, ("-", "--"), strict=False):
            look = style(models.index(name))
            look["markerfacecolor"] = "white" if kind == "random" else look["color"]
            plot.plot(
                curves["retention"], 100 * np.array(curves[kind]), linestyle=line, label=f"{name}, {kind}", **look
            )
    for plot, dataset in zip(axes, datasets, strict=True):
        plot.set(title=dataset, xlabel="Critical nodes kept (%)", ylabel="Test AP (%)", xlim=(104, -4))
        plot.legend(title="Masked nodes", fontsize=7, title_fontsize=7, frameon=False)
    return figure


def pearson(x: Sequence[float], y: Sequence[float]) -> float | None:
    """None for fewer than three points, or where one side is constant."""
    return float(np.corrcoef(x, y)[0, 1]) if len(x) >= 3 and np.ptp(x) and np.ptp(y) else None


def shift_points(results: Sequence[Result], model: str, setting: str) -> tuple[list[float], list[float], list[str]]:
    own = [r for r in results if r["model_name"] == model and r["average_precision"][setting] is not None]
    return (
        [r["mmd"] for r in own],
        [100 * r["average_precision"][setting] for r in own],
        [r["dataset_name"] for r in own],
    )


def shift_figure(results: Sequence[Result]) -> Figure:
    """The paper's Figure 1: AP against MMD."""
    figure, axes = panels(2, width=4.4, height=3.3)
    for plot, setting in zip(axes, ("transductive", "inductive"), strict=True):
        for index, model in enumerate(_distinct(results, "model_name")):
            shifts, scores, datasets = shift_points(results, model, setting)
            r = pearson(shifts, scores)
            plot.plot(shifts, scores, linestyle="", label=model + (f" (R = {r:.2f})" if r else ""), **style(index))
            if r is not None:
                plot.plot(
                    sorted(shifts),
                    np.polyval(np.polyfit(shifts, scores, 1), sorted(shifts)),
                    color=style(index)["color"],
                    alpha=0.4,
                )
            for x, y, dataset in zip(shifts, scores, datasets, strict=True) if index == 0 else ():
                plot.annotate(dataset, (x, y), xytext=(4, 4), textcoords="offset points", fontsize=7)
        plot.set(title=setting.capitalize(), xlabel="MMD between training and test", ylabel="Test AP (%)")
        plot.margins(0.15)
        plot.legend(fontsize=7)
    return figure


def query_figure(view: AttentionView, critical: Tensor, title: str, names: Sequence[str]) -> Figure:
    """One pair's last layer, averaged over heads: a row per group of tokens, with critical tokens in green."""
    maps = {"A₁": view.maps.first, "λA₂": view.maps.second, "A₁ − λA₂": view.maps.signed}
    shown = {"A": view.maps.first} if view.maps.second is None else {k: v for k, v in maps.items() if v is not None}
    groups = [group for group in range(view.key_nodes.shape[1]) if view.query_nodes[0, group].any()][-2:]
    side = max(3.6, 0.1 * view.key_nodes.shape[2])
    figure = Figure(figsize=(max(side * len(shown) + 1, 5.6), (side + 0.2) * len(groups) + 0.6), layout="constrained")
    figure.suptitle(
        f"{title}\nTokens are labelled by node; critical ones are green and starred", fontsize=9, parse_math=False
    )
    for row, group in zip(figure.subplots(len(groups), len(shown), squeeze=False), groups, strict=True):
        tokens = [nodes[0, group] for nodes in (view.query_nodes, view.key_nodes)]
        queries, keys = (nodes.any(-1).numpy() for nodes in tokens)
        images = {name: full[0, group].mean(0).numpy()[queries][:, keys] for name, full in shown.items()}
        # One token often takes most of the mass, and would wash out the rest of the scale.
        limit = max(float(np.quantile(np.abs(image), 0.95)) for image in images.values())
        colours, lowest = ("Reds", 0.0) if view.maps.second is None else ("RdBu_r", -limit)
        for plot, (name, image) in zip(row, images.items(), strict=True):
            drawn = plot.imshow(image, cmap=colours, vmin=lowest, vmax=limit, aspect="auto")
            plot.set_title(f"{name}, {view.group_names[group]}", fontsize=9)
            for axis, nodes in ((plot.yaxis, tokens[0]), (plot.xaxis, tokens[1])):
                _label_tokens(axis, nodes[nodes.any(-1)], critical, names)
            plot.tick_params(labelsize=6, length=0)
            plot.tick_params("x", rotation=90)
            plot.set_xlabel("Key", fontsize=8)
        row[0].set_ylabel("Query", fontsize=8)
        figure.colorbar(drawn, ax=row, shrink=0.8, pad=0.02, extend="max").ax.tick_params(labelsize=7)
    return figure


def _label_tokens(axis: Any, nodes: Tensor, critical: Tensor, names: Sequence[str]) -> None:
    marked = (critical_shares(nodes[None], critical)[0] >= 0.5).tolist()
    real = [[names[node][:_LONGEST_ID] for node in token if node] for token in nodes.tolist()]
    labels = [
        "/".join(token[:2]) + "…" * (len(token) > 2) + "*" * mark for token, mark in zip(real, marked, strict=True)
    ]
    axis.set_ticks(range(len(labels)), labels, parse_math=False)
    for label, mark in zip(axis.get_ticklabels(), marked, strict=True):
        label.set(color=COLOURS[2] if mark else "black", fontweight="bold" if mark else "normal")
