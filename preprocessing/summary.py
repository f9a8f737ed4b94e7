"""What an import found, and how hard the dataset is."""

import dataclasses
from pathlib import Path

import numpy as np
import torch
from matplotlib.dates import ConciseDateFormatter

from evaluate_models_utils.baselines import edge_bank_metrics
from evaluate_models_utils.link_evaluation import LinkEvaluation
from evaluate_models_utils.tables import plain_table
from models.EdgeBank import EdgeBankConfig
from preprocessing.times import Clock, clock_of
from utils.data.datasets import Dataset
from utils.data.events import Events, pair_key
from utils.data.splits import Splits, split_events
from utils.errors import DiffDyGError
from utils.plotting import COLOURS, panels, save_figure

_LONG_TEST, _SCORED_OF_A_LONG_TEST = 100_000, 20_000


def summarise(dataset: Dataset, val_ratio: float, test_ratio: float, folder: Path) -> str:
    """A table. The plot of activity is written into the folder."""
    events, clock = dataset.events, clock_of(dataset)
    first_of_pair = _first_of_each_pair(events, dataset.undirected)
    sources, destinations = (int(torch.bincount(end).count_nonzero()) for end in (events.src, events.dst))
    per_time = events.time.unique_consecutive(return_counts=True)[1]
    node_count = len(events.nodes())
    rows = [
        ("nodes", f"{node_count:,} ({sources:,} sources, {destinations:,} destinations)"),
        ("events", f"{len(events):,}"),
        ("span", f"{clock.describe(float(events.time[0]))} to {clock.describe(float(events.time[-1]))}"),
        ("ties", f"{int(per_time[per_time > 1].sum()) / len(events):.1%} of events share their time with another"),
        ("repeats", f"{1 - len(first_of_pair) / len(events):.1%} of events repeat an earlier pair"),
        ("features", f"{dataset.edge_features.shape[1]} per event, {dataset.node_features.shape[1]} per node"),
    ]
    if dataset.labels.any():
        rows.append(("labels", f"{int((dataset.labels != 0).sum()):,} events are not labelled 0"))
    try:
        splits: Splits | None = split_events(dataset, val_ratio, test_ratio)
    except DiffDyGError as error:
        splits = None
        rows.append(("split", f"It cannot be trained on as it is. {error}"))
    if splits is not None:
        rows += _split_rows(splits, node_count) + _baseline_rows(splits, dataset)
    _plot_activity(events, first_of_pair, splits, clock, folder / "activity")
    return "\n".join(line.rstrip() for line in plain_table(rows, ["", ""], labels=2).splitlines()[2:])


def _first_of_each_pair(events: Events, undirected: bool) -> np.ndarray:
    keys = pair_key(events.src, events.dst)
    if undirected:
        keys = keys.minimum(pair_key(events.dst, events.src))
    keys, order = keys.sort(stable=True)
    return order.numpy()[np.diff(keys.numpy(), prepend=-1) != 0]


def _split_rows(splits: Splits, node_count: int) -> list[tuple[str, str]]:
    sizes = f"{len(splits.train):,} training, {len(splits.validation):,} validation, {len(splits.test):,} test"
    before = splits.everything[: int(splits.validation.edge[0]) - 1]
    if held_out := len(before) - len(splits.train):
        sizes += f"; {held_out:,} more are held out with a tenth of the nodes"
    new = node_count - len(before.nodes())
    return [("split", sizes), ("new nodes", f"{new:,} first appear after the training period")]


def _baseline_rows(splits: Splits, dataset: Dataset) -> list[tuple[str, str]]:
    test, scope = splits.test, "the test events"
    if len(test) > _LONG_TEST:
        test, scope = test[:_SCORED_OF_A_LONG_TEST], f"the first {_SCORED_OF_A_LONG_TEST:,} test events"
    # The bank takes in everything before the test at once, less the pairs that it is never asked about.
    is_asked = torch.bincount(test.src, minlength=dataset.num_nodes + 1) > 0
    earlier = [splits.train, splits.validation[:-1]]
    asked = [part[is_asked[part.src] | (is_asked[part.dst] & dataset.undirected)] for part in earlier]
    scored = dataclasses.replace(splits, train=Events.join(*asked), validation=splits.validation[-1:], test=test)
    evaluation, case = LinkEvaluation(scored, same_time_visible=False), ("random", "test")
    edge_bank = edge_bank_metrics(evaluation, [case], EdgeBankConfig(), dataset.undirected)[case]
    oracle = evaluation.oracle(case)
    real = oracle["real_negative_share"]
    return [
        ("EdgeBank", f"{_ap_and_auc(edge_bank)} on {scope}: what remembering pairs achieves"),
        ("oracle", f"{_ap_and_auc(oracle['oracle'])}; {real:.2%} of the random negatives are real events"),
    ]


def _ap_and_auc(metrics: dict[str, float]) -> str:
    return f"AP {100 * metrics['average_precision']:.2f}, AUC {100 * metrics['roc_auc']:.2f}"


def _plot_activity(events: Events, first_of_pair: np.ndarray, splits: Splits | None, clock: Clock, stem: Path) -> None:
    def shown(times: np.ndarray) -> np.ndarray:
        return clock.as_dates(times) if dated else times * clock.scale + clock.origin

    time, dated = events.time.numpy(), clock.dates or clock.unix
    edges = np.histogram_bin_edges(time, bins=min(100, int(np.count_nonzero(np.diff(time))) + 1))
    figure, (plot,) = panels(1, width=8, height=3.2)
    for times, label, colour in ((time, "repeated pairs", COLOURS[0]), (time[first_of_pair], "new pairs", COLOURS[4])):
        plot.stairs(np.histogram(times, edges)[0], shown(edges), fill=True, label=label, color=colour)
    for part, line in (("validation", "--"), ("test", ":")) if splits else ():
        start = shown(getattr(splits, part).time[:1].numpy())[0]
        plot.axvline(start, color="black", linestyle=line, label=f"{part} starts")
    plot.set(xlabel="Time (UTC)" if dated else "Time", ylabel="Events")
    if dated:
        plot.xaxis.set_major_formatter(ConciseDateFormatter(plot.xaxis.get_major_locator()))
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    save_figure(figure, stem, ["png"])
