"""A table's cells: our figure, the published one, the oracle's, and a verdict."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from experiments.grid import DIAGNOSIS, NODE, Exhibit, Measure, Row
from experiments.published import OFFICIAL_SETTINGS, OFFICIAL_SIZES, difference_from_official, published_figure
from experiments.store import Group, Result, Store, resolved
from training.setup import DYGLIB_KEYS

_KEYS = {"AP": "average_precision", "AUC": "roc_auc"}
_ATTENTION = {
    "attention_entropy": "entropy_bits",
    "critical_mass": "critical_mass",
    "critical_top5": "top_critical_share",
}
_PARTS = {"transductive": "test", "inductive": "new_node_test", "": "test"}
ABOVE_ORACLE, NOT_RUN = "published above oracle", "not run"
VERDICTS = (
    "A figure matches if it is within 1 point, or two published deviations, of the published one. "
    f"'{ABOVE_ORACLE}' means by more than 2 points."
)


@dataclass
class Cell:
    values: list[float] = field(default_factory=list)
    seeds: list[int] = field(default_factory=list)
    published: float | None = None
    oracle: float | None = None
    verdict: str = ""
    marks: str = ""  # keys of the block's notes
    remark: str = ""
    place: int = 0  # 1 for the best of its column, 2 for the second

    @property
    def mean(self) -> float:
        return statistics.mean(self.values)


@dataclass
class Block:
    """One grid of a table."""

    title: str
    columns: list[str]
    rows: dict[str, list[Cell]]
    decimals: int | None = 2  # None prints a number as short as it can be
    average_rank: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def verdict(cell: Cell, published_spread: float) -> str:
    if cell.published is not None and cell.oracle is not None and cell.published > cell.oracle + 2:
        return ABOVE_ORACLE
    if not cell.values or cell.published is None:
        return "" if cell.values else NOT_RUN
    difference = cell.mean - cell.published
    return "matches" if abs(difference) <= max(1, 2 * published_spread) else "higher" if difference > 0 else "lower"


def _link_metrics(result: Result, measure: Measure) -> Result:
    return dict(result.get("negatives", {}).get(measure.negatives, {}).get(_PARTS[measure.setting], {}))


def _value(result: Result, task: str, measure: Measure) -> float | None:
    if task == DIAGNOSIS:
        return float(result["mmd"] if measure.metric == "MMD" else result["attention"][_ATTENTION[measure.metric]])
    if "format_version" not in result:
        metrics = result.get(DYGLIB_KEYS[_PARTS[measure.setting]], {})
    else:
        metrics = result["metrics"]["test"] if task == NODE else _link_metrics(result, measure)
    return _percent(metrics, measure)


def _percent(metrics: Result, measure: Measure) -> float | None:
    pooled, _, name = measure.metric.rpartition(" ")
    value = (metrics.get("pooled", {}) if pooled else metrics).get(_KEYS[name])
    return None if value is None else 100 * float(value)


def _cell(group: Group | None, task: str, measure: Measure, seeds: Sequence[int] | None) -> Cell:
    values = {seed: _value(result, task, measure) for seed, result in sorted(group.seeds.items())} if group else {}
    kept = {seed: value for seed, value in values.items() if value is not None and (seeds is None or seed in seeds)}
    return Cell(list(kept.values()), list(kept))


def _block(exhibit: Exhibit, measure: Measure, store: Store, seeds: Sequence[int] | None) -> Block:
    what = [measure.metric, measure.setting, measure.negatives and f"{measure.negatives} negatives"]
    title = f"{exhibit.name}. {exhibit.title}" + f" ({', '.join(filter(None, what))})" * (exhibit.task != DIAGNOSIS)
    block, ranked, notes = Block(title, list(exhibit.datasets), {}, 3 if exhibit.task == DIAGNOSIS else 2), [], {}
    groups = {
        (row.label, name): store.find(exhibit.task, row, name) for row in exhibit.rows for name in exhibit.datasets
    }

    def oracle(dataset: str, own: Group | None) -> float | None:
        """The row's own, or else any row's: it depends on the data alone."""
        others = (group for (_, name), group in groups.items() if name == dataset)
        found = (_link_metrics(group.first, measure).get("oracle") for group in ([own] if own else others) if group)
        return next((_percent(metrics, measure) for metrics in found if metrics), None)

    def filled(row: Row, dataset: str, group: Group | None, ours: bool) -> Cell:
        cell, (mean, spread) = (
            _cell(group, exhibit.task, measure, seeds),
            published_figure(exhibit, row, measure, dataset) or (None, 0),
        )
        cell.published, cell.oracle = mean, oracle(dataset, group if ours else None)
        # The paper names neither the kernel of its MMD nor the base of its entropy, so these get no verdict.
        cell.verdict = NOT_RUN * (not cell.values) if exhibit.task == DIAGNOSIS else verdict(cell, spread)
        if group and ours and cell.values:
            if reason := difference_from_official(dataset, group.first["data"]):
                cell.marks, notes[dataset] = "†", f"† Not the official {dataset}: {reason}."
            limit = group.settings.get("num_epochs", 0)
            if limit < resolved(row.model, dataset, {}).get("num_epochs", 0) and not all(
                group.seeds[seed].get("stopped_early") for seed in cell.seeds
            ):
                cell.marks, cell.remark = cell.marks + "‡", f"at most {limit} epoch{'s' * (limit > 1)}"
                notes["‡"] = "‡ Trained under a lower limit on epochs than the default, and cut short by it."
            if measure.metric.startswith("critical"):
                cell.remark = ", ".join(
                    filter(None, [f"base rate {group.first['attention']['base_rate']:.3f}", cell.remark])
                )
        return cell

    for row in exhibit.rows:
        block.rows[row.label] = [filled(row, name, groups[row.label, name], True) for name in exhibit.datasets]
        ranked += [row.label] * row.ranked
        theirs = [store.from_dyglib(exhibit.task, row.model, name, measure.negatives) for name in exhibit.datasets]
        if any(theirs) and not row.flags and exhibit.task != DIAGNOSIS:
            block.rows[f"{row.label}, by DyGLib"] = [
                filled(row, *pair, False) for pair in zip(exhibit.datasets, theirs, strict=True)
            ]
            notes["DyGLib"] = "Rows by DyGLib come from its own result files, which do not record their settings."
        if row.model.startswith("TIDFormer"):
            notes["TIDFormer"] = "TIDFormer is our leak-free variant."
    if exhibit.task != DIAGNOSIS:
        _rank(block, ranked)
    return replace(block, notes=list(notes.values()))


def _rank(block: Block, labels: list[str]) -> None:
    """Marks each column's best two. The average rank is over the datasets that all rows with results have."""
    rows = {label: block.rows[label] for label in labels if any(cell.values for cell in block.rows[label])}
    ranks: dict[str, list[float]] = {label: [] for label in rows}
    for column in range(len(block.columns)):
        means = {label: round(cells[column].mean, 2) for label, cells in rows.items() if cells[column].values}
        for label, mean in means.items() if len(means) > 1 else ():
            better, tied = sum(other > mean for other in means.values()), sum(other == mean for other in means.values())
            rows[label][column].place = better + 1 if better < 2 else 0
            ranks[label] += [better + (tied + 1) / 2] * (len(means) == len(rows))
    block.average_rank = {label: statistics.mean(own) for label, own in ranks.items() if own}


def _plain_cell(ours: float | None, published: float | None) -> Cell:
    compared = (
        NOT_RUN
        if ours is None
        else ""
        if published is None
        else "matches"
        if ours == published
        else "higher"
        if ours > published
        else "lower"
    )
    return Cell([] if ours is None else [ours], published=published, verdict=compared)


def blocks_of(exhibit: Exhibit, store: Store, seeds: Sequence[int] | None) -> list[Block]:
    """With `seeds`, only those count."""
    title = f"{exhibit.name}. {exhibit.title}"
    if exhibit.task == "settings":
        ours = resolved("DiffDyG", "", store.flags)
        return [
            Block(
                title,
                ["value"],
                {name: [_plain_cell(ours[name], value)] for name, value in OFFICIAL_SETTINGS.items()},
                None,
            )
        ]
    if exhibit.task == "datasets":
        columns, rows = ["nodes", "events", "times"], {}
        for name in exhibit.datasets:
            group = store.find("link_prediction", exhibit.rows[0], name)
            official = dict(zip(columns, OFFICIAL_SIZES.get(name, ()), strict=False))
            rows[name] = [
                _plain_cell(group.first["data"].get(key) if group else None, official.get(key)) for key in columns
            ]
        return [Block(title, columns, rows, None)]
    return [_block(exhibit, measure, store, seeds) for measure in exhibit.measures]
