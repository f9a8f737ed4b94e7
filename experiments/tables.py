"""Scores as tables to read: a line to a cell, and notes underneath."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

from experiments.grid import DATASET_SIZES, DIAGNOSIS, RANKING, SETTINGS
from experiments.jobs import changed
from experiments.published import ABOVE_ORACLE, VERDICTS
from experiments.scores import Block, Score
from experiments.significance import LEVEL
from training.recipe import SettingValues

NOTHING = "–"
WORSE, UNOFFICIAL, BELOW_DEFAULT, OLDER_CODE = "*", "†", "‡", "§"
_TEST = "a paired bootstrap over blocks of time, with the seeds' spread and Holm's correction"


@dataclass(frozen=True)
class Cell:
    text: str
    marks: str = ""
    place: int = 0  # 1 is shown bold, and 2 underlined


@dataclass
class Table:
    name: str  # for a LaTeX label
    title: str
    header: list[Cell] = field(default_factory=list)
    rows: list[list[Cell]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    not_run: str = ""
    is_detail: bool = False  # for the researcher, and not for the paper

    @property
    def has_places(self) -> bool:
        return any(cell.place for row in self.rows for cell in row)


def tables_of(block: Block) -> list[Table]:
    """Our scores; then, where there are any, the gaps to the best and the published figures."""
    if block.exhibit.task in (SETTINGS, DATASET_SIZES):
        return [replace(_beside_published(block), title=title_of(block), notes=[], is_detail=False)]
    tables = [_our_scores(block)]
    scores = [score for row in block.rows.values() for score in row.values() if score.by_seed]
    if any(score.gap is not None for score in scores):
        tables.append(_gaps(block))
    has_more = block.oracle or any(score.published for score in scores) or len(_main_labels(block)) < len(block.rows)
    if block.exhibit.published_in is not None and scores and has_more:
        tables.append(_beside_published(block))
    return tables


def title_of(block: Block) -> str:
    exhibit, measure, ranking = block.exhibit, block.measure, block.exhibit.ranking
    title = exhibit.title if exhibit.published_in is None else f"{exhibit.name}. {exhibit.title}"
    if exhibit.task in (DIAGNOSIS, SETTINGS, DATASET_SIZES):
        return title
    terms = [f"test {measure.metric} in percent", measure.setting]
    if exhibit.task == RANKING:
        candidates = {"all": "all destinations", "dataset": "the dataset's own negatives"}
        terms.append("against " + candidates.get(ranking.num_negatives, f"{ranking.num_negatives} negatives"))
        terms.append("without seen pairs" if ranking.exclude_seen else "")
        terms.append(f"re-ranking {ranking.shortlist}" if ranking.shortlist else "")
        terms.append(f"on at most {ranking.max_events:,} queries" if ranking.max_events else "")
    elif measure.negatives:
        terms.append(f"{measure.negatives} negatives")
    return f"{title}: {', '.join(filter(None, terms))}"


def _of_measure(block: Block) -> str:
    """Tells the details of an exhibit's measures apart."""
    measure, others = block.measure, block.exhibit.measures
    words = [measure.metric] if block.exhibit.task != DIAGNOSIS else []
    if len({other.setting for other in others}) > 1:
        words.append(measure.setting)
    if len({other.negatives for other in others}) > 1:
        words.append(f"{measure.negatives} negatives")
    return f" ({', '.join(words)})" if words else ""


def marks_of(score: Score) -> str:
    marked = {WORSE: score.significant, BELOW_DEFAULT: score.below_default, OLDER_CODE: score.older_code}
    return "".join(mark for mark, applies in marked.items() if applies)


def _number(block: Block, value: float | None) -> str:
    if value is None:
        return NOTHING
    if block.exhibit.task in (SETTINGS, DATASET_SIZES):
        return f"{value:,.10g}"
    return f"{value:.3f}" if block.exhibit.task == DIAGNOSIS else f"{value:.2f}"


def _filled(block: Block, labels: Sequence[str], cell_of: Callable[[Score], Cell]) -> tuple[Table, list[str]]:
    """A table of those of the rows that have results, and the columns that it has."""
    labels = [label for label in labels if any(score.by_seed for score in block.rows[label].values())]
    columns = [name for name in block.columns if any(block.rows[label][name].by_seed for label in labels)]
    words = block.exhibit.stem, block.measure.metric, block.measure.setting, block.measure.negatives
    table = Table(re.sub(r"[^a-z0-9]+", "-", " ".join(words).lower()).strip("-"), title_of(block))
    table.header = [Cell(""), *(Cell(name, UNOFFICIAL if name in block.unofficial else "") for name in columns)]
    table.rows = [[Cell(label), *(cell_of(block.rows[label][name]) for name in columns)] for label in labels]
    return table, columns


def _main_labels(block: Block) -> list[str]:
    set_apart = [row.label for row in block.exhibit.rows if not row.ranked]
    return [label for label in block.rows if label not in set_apart]


def _our_scores(block: Block) -> Table:
    def cell_of(score: Score) -> Cell:
        spread = "" if score.deviation is None else f" ± {_number(block, score.deviation)}"
        return Cell(_number(block, score.mean) + spread, marks_of(score), score.place)

    labels = _main_labels(block)
    table, columns = _filled(block, labels, cell_of)
    if block.average_rank:
        table.header.append(Cell("Avg. rank"))
        for row in table.rows:
            row.append(Cell(_number(block, block.average_rank.get(row[0].text))))
    if table.rows and block.measure.metric.startswith("critical"):
        table.rows += _base_rates(block, columns)
    table.notes = _notes(block, [row[0].text for row in table.rows if row[0].text in block.rows])
    table.not_run = _not_run(block, [label for label in labels if label in (row.label for row in block.exhibit.rows)])
    return table


def _base_rates(block: Block, columns: Sequence[str]) -> list[list[Cell]]:
    """The share of tokens that are critical, without which attention on them means nothing."""
    rates = {
        dataset: score.series.first["attention"]["base_rate"]
        for scores in block.rows.values()
        for dataset, score in scores.items()
        if score.series
    }
    return [[Cell("Base rate"), *(Cell(_number(block, rates[name])) for name in columns)]]


def _gaps(block: Block) -> Table:
    def cell_of(score: Score) -> Cell:
        if score.gap is None:
            return Cell("best" if score.place == 1 else NOTHING)
        if score.p_value is None:
            return Cell(f"{score.gap:.2f} untested")
        p_value = "p < 0.001" if score.p_value < 0.001 else f"p = {score.p_value:.3f}"
        return Cell(f"{score.gap:.2f} {'yes' if score.significant else 'no'} ({p_value})")

    table, _ = _filled(block, [row.label for row in block.exhibit.rows if row.ranked], cell_of)
    table.header = [Cell(cell.text) for cell in table.header]
    if any(cell.text.endswith("untested") for row in table.rows for cell in row[1:]):
        table.notes.append("A test needs two seeds of each model that learns, and scores for two blocks of time.")
    title = f"The gap to the best{_of_measure(block)}, and whether it is significant"
    return replace(table, name=f"{table.name}-gaps", title=title, is_detail=True)


def _beside_published(block: Block) -> Table:
    def cell_of(score: Score) -> Cell:
        text = _number(block, score.mean)
        if score.published:
            text += f" / {_number(block, score.published.mean)}"
        said = "above oracle" if score.verdict == ABOVE_ORACLE else score.verdict
        return Cell(f"{text} {said}".strip(), marks_of(score).replace(WORSE, ""))

    table, columns = _filled(block, list(block.rows), cell_of)
    if block.oracle:
        table.rows.append([Cell("Oracle"), *(Cell(_number(block, block.oracle.get(name))) for name in columns)])
    if any(score.verdict for scores in block.rows.values() for score in scores.values()):
        table.notes.append(VERDICTS)
    if block.exhibit.task == DATASET_SIZES:
        table.not_run = _not_run(block, list(block.rows))
    table.header[0] = Cell("Ours / published")
    title = f"Beside the published figures{_of_measure(block)}"
    return replace(table, name=f"{table.name}-published", title=title, is_detail=True)


def _notes(block: Block, labels: Sequence[str]) -> list[str]:
    scores = {(label, name): block.rows[label][name] for label in labels for name in block.columns}
    scores = {place: score for place, score in scores.items() if score.by_seed}
    notes = [_seeds_note(scores), _protocol_note(block) if scores else ""]
    if block.average_rank and len(scores) < len(block.average_rank) * len({dataset for _, dataset in scores}):
        notes.append("The average rank is over the datasets that every row has.")
    if any(score.significant for score in scores.values()):
        notes.append(f"{WORSE} Significantly below the best (p < {LEVEL}), by {_TEST}.")
    notes += [f"{UNOFFICIAL} Not the official {name}: {reason}." for name, reason in block.unofficial.items()]
    lowered = {place: _in_words(score.below_default) for place, score in scores.items() if score.below_default}
    if lowered:
        notes.append(f"{BELOW_DEFAULT} Settings below their defaults: {_who_has_what(lowered, scores)}.")
    if any(score.older_code for score in scores.values()):
        notes.append(f"{OLDER_CODE} Made by an earlier version of the code.")
    notes += [block.notes[label] for label in labels]
    return [text for text in dict.fromkeys(notes) if text]


def _seeds_note(scores: dict[tuple[str, str], Score]) -> str:
    counts = {place: len(score.by_seed) for place, score in scores.items() if score.varies or score.deviation}
    if not counts:
        return ""
    if set(counts.values()) == {1}:
        return "One seed."
    usual = Counter(count for count in counts.values() if count > 1).most_common(1)[0][0]
    others = {place: str(count) for place, count in counts.items() if count != usual}
    exceptions = f" ({_who_has_what(others, scores)})" if others else ""
    return f"Mean ± standard deviation over {usual} seeds{exceptions}."


def _protocol_note(block: Block) -> str:
    """Changes that hold for the whole table. A row's own are in its label."""
    protocols = [changed(row.recipe(dataset).protocol) for row, dataset in block.exhibit.cells() if row.ranked]
    shared = {name: value for protocol in protocols for name, value in protocol.items() if name != "same_time_visible"}
    return f"With {_in_words(shared)}." if shared else ""


def _in_words(values: SettingValues) -> str:
    return ", ".join(f"{name} = {value}" for name, value in values.items())


def _who_has_what(texts: dict[tuple[str, str], str], scores: dict[tuple[str, str], Score]) -> str:
    """A row is named without its datasets where all of them have the same text."""
    holders: dict[str, list[str]] = {}
    for (label, dataset), text in texts.items():
        is_whole_row = all(texts.get(place) == text for place in scores if place[0] == label)
        holders.setdefault(text, []).append(label if is_whole_row else f"{label} on {dataset}")
    return "; ".join(f"{text} for {joined(dict.fromkeys(names))}" for text, names in holders.items())


def joined(items: Iterable[str]) -> str:
    *first, last = items
    return f"{', '.join(first)} and {last}" if first else last


def _not_run(block: Block, labels: Sequence[str]) -> str:
    lacking = {label: [name for name, score in block.rows[label].items() if not score.by_seed] for label in labels}
    empty_rows = [label for label, names in lacking.items() if len(names) == len(block.columns)]
    if len(empty_rows) == len(labels):
        return "Not run."
    empty_columns = [name for name in block.columns if all(name in names for names in lacking.values())]
    parts = [", ".join(empty_rows), f"anything on {', '.join(empty_columns)}" if empty_columns else ""]
    for label, names in lacking.items():
        others = [name for name in names if name not in empty_columns]
        if others and label not in empty_rows:
            parts.append(f"{label} on {', '.join(others)}")
    return f"Not run: {'; '.join(filter(None, parts))}." if any(parts) else ""
