"""Compare models in a table that can go into a paper. What is not yet on disk is run first.

python compare_models.py --models HistoryBoost "Heuristic --heuristic recency" EdgeBank --datasets synthetic

Every model starts from its tuned settings. Its own flags go with it, inside the quotes, and so do:
  --label TEXT         the name of its row
  --dataset_name NAME  to give that row other flags on one dataset
"""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from commands.grids import GRID_GROUPS, SPLITS, ModelFiles, files_by_model, listed, names_in, part_of, run_and_report
from commands.parsing import Flags, parse_flags
from evaluate_models_utils.settings import Ranking
from training.settings import LIMITS, Protocol, Training
from utils.errors import DiffDyGError, unknown_name
from utils.files import check_name
from utils.settings import Option, build, parse_known

if TYPE_CHECKING:
    from experiments.grid import Exhibit, Row


@dataclass(frozen=True)
class Comparison:
    """What to compare."""

    models: Annotated[tuple[str, ...], Option('names or model files, each with its flags: "Mine.py --dropout 0"')] = ()
    datasets: Annotated[tuple[str, ...], Option("synthetic, benchmarks, or folders in --data_dir", commas=True)] = ()
    metric: Annotated[
        tuple[str, ...], Option("AP, AUC, MRR, Hits@K, Recall@K or NDCG@K, a table each; unset, AP", commas=True)
    ] = ()


@dataclass(frozen=True)
class Pairs:
    """For AP and AUC."""

    setting: Annotated[Literal["transductive", "inductive"], Option("inductive scores only new nodes")] = "transductive"
    negative_sample_strategy: Annotated[Literal["random", "historical", "inductive"], Option("the negatives")] = (
        "random"
    )


@dataclass(frozen=True)
class Candidates:
    """For the other metrics, which rank."""

    num_negatives: Annotated[str, Option("a number, all, or dataset for a TGB set's own")] = "100"


@dataclass(frozen=True)
class Entry:
    """What an entry of --models says besides its model's settings."""

    label: Annotated[str, Option("the name of its row")] = ""
    dataset_name: Annotated[str, Option("the one dataset that these flags are for")] = ""


_LIMITS = part_of(Training, "Limits for every model. Unset, each has its own.", *LIMITS)
_STATE = part_of(Protocol, "State.", "same_time_visible")
_RANKING = part_of(Ranking, "Ranking at less cost, or of new pairs.", "max_events", "shortlist", "exclude_seen")
GROUPS = (Comparison, Pairs, Candidates, _RANKING, *GRID_GROUPS, _LIMITS, SPLITS)
_AT_K = re.compile(r"(hits|recall|ndcg)@([1-9]\d{0,5})")
_SPELLING = {"ap": "AP", "auc": "AUC", "mrr": "MRR", "hits": "Hits", "recall": "Recall", "ndcg": "NDCG"}


def main(argv: Sequence[str] | None = None) -> int:
    flags = parse_flags(argv, __doc__, GROUPS)
    comparison = build(Comparison, flags)
    if others := flags.keys() - names_in(*GROUPS) - {"load_best_configs"}:
        raise DiffDyGError(
            f"{listed(others)} cannot be given to every model at once. A model's own flags go with it, inside the "
            'quotes: --models "TGN --dropout 0.2" EdgeBank'
        )
    if not comparison.models or not comparison.datasets:
        raise DiffDyGError("Say what to compare, with --models and --datasets.")
    datasets = tuple(check_name("dataset", name) for name in dict.fromkeys(comparison.datasets))
    rows = _rows(comparison.models, datasets, flags)
    return run_and_report("A comparison of models", _exhibits(rows, datasets, flags), flags)


def _metric(typed: str) -> str:
    if at_k := _AT_K.fullmatch(typed.lower()):
        return f"{_SPELLING[at_k[1]]}@{at_k[2]}"
    if typed.lower() not in ("ap", "auc", "mrr"):
        raise unknown_name("metric", typed, ["AP", "AUC", "MRR", "Hits@10", "Recall@10", "NDCG@10"])
    return _SPELLING[typed.lower()]


def _exhibits(rows: tuple["Row", ...], datasets: tuple[str, ...], flags: Flags) -> list["Exhibit"]:
    from experiments.grid import RANKING, Exhibit, Measure

    metrics = list(dict.fromkeys(map(_metric, build(Comparison, flags).metric))) or ["AP"]
    of_pairs = [name for name in metrics if name in ("AP", "AUC")]
    of_ranks = [name for name in metrics if name not in of_pairs]
    for used, groups, needed in (
        (of_pairs, [Pairs], "AP or AUC"),
        (of_ranks, [Candidates, _RANKING], "MRR, Hits@K, Recall@K or NDCG@K"),
    ):
        if not used and (idle := flags.keys() & names_in(*groups)):
            raise DiffDyGError(f"{listed(idle)} would change nothing here. It goes with --metric {needed}.")

    exhibits, pairs = [], build(Pairs, flags)
    if of_pairs:
        measures = tuple(Measure(name, pairs.setting, pairs.negative_sample_strategy) for name in of_pairs)
        exhibits.append(Exhibit("Comparison", "Link prediction", rows, datasets, measures))
    if of_ranks:
        cutoffs = {*Ranking.hits_at, *(int(name.partition("@")[2]) for name in of_ranks if "@" in name)}
        negatives = build(Candidates, flags).num_negatives or Candidates.num_negatives
        ranking = build(Ranking, flags, {"num_negatives": negatives, "hits_at": sorted(cutoffs)})
        measures = tuple(Measure(name, "", "") for name in of_ranks)
        exhibits.append(Exhibit("Ranking", "Ranking", rows, datasets, measures, RANKING, ranking=ranking))
    return exhibits


def _rows(entries: Sequence[str], datasets: Sequence[str], flags: Flags) -> tuple["Row", ...]:
    """A model that stands twice without labels is told apart by its flags."""
    from experiments.jobs import as_words

    files = files_by_model(build(ModelFiles, flags).model_file)
    parsed = [each for text in entries for each in _parse_entry(text, files)]
    unlabelled = [row.model for row, entry in parsed if entry == Entry()]
    shared = parse_known(_LIMITS, flags) | parse_known(SPLITS, flags)
    rows: dict[str, Row] = {}
    given = set()
    for row, entry in parsed:
        needs_flags = entry == Entry() and unlabelled.count(row.model) > 1
        label = " ".join(entry.label.split()) or " ".join([row.model, *(as_words(row.changes) if needs_flags else ())])
        known = rows.setdefault(label, replace(row, label=label, changes=shared))
        if (label, entry.dataset_name) in given or known.model != row.model:
            raise DiffDyGError(f"--models has {label} twice. Give one of them other flags or its own --label.")
        given.add((label, entry.dataset_name))
        if row.changes.get("same_time_visible"):
            known = replace(known, note=f"{label} sees events of the query's own time.")
        if not entry.dataset_name:
            rows[label] = replace(known, changes={**shared, **row.changes})
        elif entry.dataset_name in datasets:
            rows[label] = replace(known, changes_on={**known.changes_on, entry.dataset_name: row.changes})
        else:
            raise DiffDyGError(f"{label} has flags for {entry.dataset_name}, which is not among --datasets.")
    return tuple(rows.values())


def _parse_entry(text: str, files: dict[str, str]) -> list[tuple["Row", Entry]]:
    """A row for the model that it names, or for each in its file. `files` gains the models that were loaded."""
    from experiments.grid import Row
    from models.base import Stateful
    from models.registry import find_model

    try:
        first, *words = [text] if text.endswith(".py") and Path(text).is_file() else shlex.split(text)
        if first.endswith(".py"):
            loaded = files_by_model([first])
            files |= loaded
            names = list(loaded)
        else:
            names = first.split(",")
        parsed = []
        for spec in map(find_model, names):
            groups: list[type] = [spec.config_class, SPLITS]
            groups += [Training] if spec.model_class.trainable else []
            groups += [_STATE] if issubclass(spec.model_class, Stateful) else []
            own = parse_flags(words, f"The flags of {spec.name} in --models.", [Entry, *groups], models=False)
            if splits := own.keys() & names_in(SPLITS):
                raise DiffDyGError(f"{listed(splits)} must be the same for every model. Give it outside the quotes.")
            changes: dict[str, Any] = {}
            for group in groups:
                changes |= parse_known(group, own)
            row = Row(spec.name, spec.name, changes=changes, model_file=files.get(spec.name, ""))
            parsed.append((row, build(Entry, own)))
    except ValueError as error:  # ours, and those of quotes that do not close
        raise DiffDyGError(f"In --models {text!r}: {error}") from error
    return parsed
