"""The numbers of a table: our scores, their order and gaps, and the published figures beside them."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy.stats import rankdata

from experiments.grid import DATASET_SIZES, DIAGNOSIS, SETTINGS, Exhibit, Measure, Row
from experiments.published import (
    OFFICIAL_SETTINGS,
    OFFICIAL_SIZES,
    Published,
    difference_from_official,
    published_figure,
    verdict,
)
from experiments.result_files import Series, blocks_of, oracle_of, read_dyglib, score_of
from experiments.significance import LEVEL, holm_adjusted, p_value
from experiments.store import Store
from training.settings import LIMITS, Protocol
from utils.settings import settings_of

_DYGLIB_NOTE = "Rows by DyGLib come from its own result files, which do not record their settings."


@dataclass
class Score:
    """One row on one dataset."""

    by_seed: dict[int, float] = field(default_factory=dict)
    series: Series | None = None
    varies: bool = False  # with the seed
    below_default: dict[str, float] = field(default_factory=dict)
    older_code: bool = False
    published: Published | None = None
    verdict: str = ""
    place: int = 0  # 1 for the best of its column, 2 for the second
    gap: float | None = None  # to the best
    p_value: float | None = None
    significant: bool | None = None  # None where that cannot be told

    @property
    def mean(self) -> float | None:
        return statistics.mean(self.by_seed.values()) if self.by_seed else None

    @property
    def deviation(self) -> float | None:
        return statistics.stdev(self.by_seed.values()) if len(self.by_seed) > 1 else None


@dataclass
class Block:
    """One measure of an exhibit: scores by row and column."""

    exhibit: Exhibit
    measure: Measure
    columns: Sequence[str]
    rows: dict[str, dict[str, Score]] = field(default_factory=dict)
    oracle: dict[str, float] = field(default_factory=dict)
    unofficial: dict[str, str] = field(default_factory=dict)  # why a dataset's copy is not the official one
    average_rank: dict[str, float] = field(default_factory=dict)
    notes: dict[str, str] = field(default_factory=dict)  # by row


def blocks_of_exhibit(exhibit: Exhibit, store: Store, seeds: Sequence[int] | None) -> list[Block]:
    """With `seeds`, only those count."""
    if exhibit.task == SETTINGS:
        return [_settings(exhibit)]
    if exhibit.task == DATASET_SIZES:
        return [_dataset_sizes(exhibit, store)]
    return [_measured(exhibit, measure, store, seeds) for measure in exhibit.measures]


def _measured(exhibit: Exhibit, measure: Measure, store: Store, seeds: Sequence[int] | None) -> Block:
    block = Block(exhibit, measure, exhibit.datasets)
    for row in exhibit.rows:
        block.rows[row.label] = {name: _our_score(block, row, name, store, seeds) for name in exhibit.datasets}
        block.notes[row.label] = row.note
        if exhibit.published_in is not None and exhibit.task != DIAGNOSIS and not row.variant:
            _add_dyglibs_row(block, row, store)
    for scores in block.rows.values():
        for dataset, score in scores.items():
            _note_the_data(block, dataset, score.series)
    if exhibit.task == DIAGNOSIS:  # the paper names neither its MMD's kernel nor its entropy's base
        return block
    for scores in block.rows.values():
        for dataset, score in scores.items():
            score.verdict = verdict(score.mean, score.published, block.oracle.get(dataset))
    _rank(block)
    return block


def _our_score(block: Block, row: Row, dataset: str, store: Store, seeds: Sequence[int] | None) -> Score:
    score = Score(varies=row.spec.learns, published=published_figure(block.exhibit, row, block.measure, dataset))
    series = store.find(block.exhibit, row, dataset)
    if series is None:
        return score
    for seed, result in sorted(series.seeds.items()):
        value = score_of(result, block.measure)
        if value is not None and (seeds is None or seed in seeds):
            score.by_seed[seed] = value
    if score.by_seed:
        score.series = series
        score.below_default = settings_below_default(series, row, list(score.by_seed))
        score.older_code = not store.has_present_code(series, row)
    return score


def settings_below_default(series: Series, row: Row, seeds: Sequence[int]) -> dict[str, float]:
    """Without a limit on training that no seed reached. The protocol is the whole table's, and is stated there."""
    lower = {}
    for name, default in row.default_recipe(series.dataset).values().items():
        value = series.values.get(name, default)
        are_numbers = isinstance(value, int | float) and isinstance(default, int | float)
        if are_numbers and value < default and name not in settings_of(Protocol):
            lower[name] = value
    stops = [series.stopped_early(seed) for seed in seeds]
    limit_on_epochs, patience = LIMITS
    if all(stops):
        lower.pop(limit_on_epochs, None)
    if not any(stops):
        lower.pop(patience, None)
    return lower


def _add_dyglibs_row(block: Block, row: Row, store: Store) -> None:
    scores = {
        dataset: Score(read_dyglib(store.folder, row.model, dataset, block.measure), published=ours.published)
        for dataset, ours in block.rows[row.label].items()
    }
    if any(score.by_seed for score in scores.values()):
        label = f"{row.label}, by DyGLib"
        block.rows[label], block.notes[label] = scores, _DYGLIB_NOTE


def _note_the_data(block: Block, dataset: str, series: Series | None) -> None:
    """What depends on the data alone is taken from any row."""
    if series is None:
        return
    if reason := difference_from_official(dataset, series.first["data"]):
        block.unofficial[dataset] = reason
    if oracle := oracle_of(series.first, block.measure):
        block.oracle[dataset] = oracle


def _rank(block: Block) -> None:
    """The average rank is over the datasets that all rows with results have."""
    labels = [row.label for row in block.exhibit.rows if row.ranked]
    labels = [label for label in labels if any(score.by_seed for score in block.rows[label].values())]
    full_columns = []
    for dataset in block.columns:
        column = [block.rows[label][dataset] for label in labels if block.rows[label][dataset].by_seed]
        if len(column) < 2:
            continue
        shown = [-round(score.mean or 0, 2) for score in column]  # figures that look equal share a place
        for score, place in zip(column, rankdata(shown, "min"), strict=True):
            score.place = int(place) if place <= 2 else 0
        _test_gaps(column, block.measure)
        if len(column) == len(labels):
            full_columns.append(rankdata(shown))
    if full_columns:
        block.average_rank = dict(zip(labels, np.mean(full_columns, 0).tolist(), strict=True))


def _test_gaps(column: Sequence[Score], measure: Measure) -> None:
    best, *others = sorted(column, key=lambda score: -(score.mean or 0))
    tested, p_values = [], []
    for score in others:
        score.gap = (best.mean or 0) - (score.mean or 0)
        blocks = [_blocks(each, seed, measure) for each in (best, score) for seed in each.by_seed]
        if len(blocks[0]) > 1 and len(set(map(len, blocks))) == 1:
            of_best, of_score = np.split(np.array(blocks), [len(best.by_seed)])
            tested.append(score)
            p_values.append(p_value(score.gap, of_best, of_score))
    for score, adjusted in zip(tested, holm_adjusted(p_values), strict=True):
        lacks_seeds = any(each.varies and len(each.by_seed) < 2 for each in (best, score))
        # More seeds could only add to the noise, so one seed is enough to say no.
        if adjusted >= LEVEL or not lacks_seeds:
            score.p_value, score.significant = adjusted, adjusted < LEVEL


def _blocks(score: Score, seed: int, measure: Measure) -> list[float]:
    return blocks_of(score.series.seeds[seed], measure) if score.series else []


def _exact(ours: float | None, official: float | None) -> Score:
    published = None if official is None else Published(official)
    by_seed = {} if ours is None else {0: ours}
    return Score(by_seed, published=published, verdict=verdict(ours, published, None, tolerance=0))


def _settings(exhibit: Exhibit) -> Block:
    ours = exhibit.rows[0].recipe("").values()
    rows = {name: {"value": _exact(ours[name], value)} for name, value in OFFICIAL_SETTINGS.items()}
    return Block(exhibit, exhibit.measures[0], ["value"], rows)


def _dataset_sizes(exhibit: Exhibit, store: Store) -> Block:
    block = Block(exhibit, exhibit.measures[0], ["nodes", "events", "times"])
    for dataset in exhibit.datasets:
        series = store.find(exhibit, exhibit.rows[0], dataset)
        ours = series.first["data"] if series else {}
        official = dict(zip(block.columns, OFFICIAL_SIZES.get(dataset, ()), strict=False))
        block.rows[dataset] = {size: _exact(ours.get(size), official.get(size)) for size in block.columns}
    return block
