"""Score links, or find each source's best destinations, in your own ids.

python predict_links.py --model_name HistoryRank --dataset_name shop --source alice --top_k 10
python predict_links.py --model_name HistoryRank --dataset_name shop --input queries.csv --output scores.csv
"""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from commands.options import Saved, Seed, Target
from commands.parsing import parse_flags
from preprocessing.settings import Reading
from training.settings import Folders, Hardware, Protocol, Training
from utils.errors import DiffDyGError
from utils.progress import note
from utils.settings import Option, build, parse_known

if TYPE_CHECKING:
    import pandas as pd

    from serving.predictor import Predictor


@dataclass(frozen=True)
class Question:
    """What to predict. With --input, --source, --destination and --time name its columns."""

    source: Annotated[tuple[str, ...], Option("the ids of sources to find destinations for")] = ()
    destination: Annotated[tuple[str, ...], Option("ids to score those sources against, in place of a top k")] = ()
    all_sources: Annotated[bool, Option("find destinations for every source")] = False
    input: Annotated[str, Option("a file of (source, destination[, time]) rows; with --top_k, of sources")] = ""
    time: Annotated[tuple[str, ...], Option("when to ask; unset, just after the last event")] = ()
    top_k: Annotated[int | None, Option("destinations for each source; unset, 10", minimum=1)] = None
    exclude_seen: Annotated[bool, Option("leave out destinations that the source has had before")] = False
    candidates: Annotated[str, Option("a file of the destinations to choose among, one id a row")] = ""
    shortlist: Annotated[int | None, Option("score only so many likely destinations a source", minimum=1)] = None
    explain: Annotated[bool, Option("say what raised the score of one --source and --destination")] = False
    embeddings: Annotated[bool, Option("give every node's embedding")] = False
    classify: Annotated[bool, Option("give the node classifier's predictions for the sources")] = False


@dataclass(frozen=True)
class Update:
    """What to do first."""

    observe: Annotated[tuple[str, ...], Option("files of further events to take in")] = ()
    batch_id: Annotated[str, Option("a name for those events; a name that was used before is skipped")] = ""
    allow_time_jump: Annotated[bool, Option("accept times that are far from the known ones")] = False
    skip_bad_rows: Annotated[bool, Option("drop their bad rows and count them")] = False
    refit: Annotated[bool, Option("train again on every event known, for as long as validation chose")] = False


@dataclass(frozen=True)
class Output:
    """Where the answer and the model go."""

    output: Annotated[str, Option("a .csv, .tsv, .parquet, .jsonl, .json or .txt file; unset, standard output")] = ""
    format: Annotated[
        Literal["auto", "table", "csv", "tsv", "json", "jsonl", "parquet"], Option("auto goes by --output's ending")
    ] = "auto"
    export: Annotated[str, Option("a folder to save the model and its events in, for use anywhere")] = ""
    overwrite: Annotated[bool, Option("replace --output or --export if it exists")] = False


GROUPS = (Question, Update, Output, Target, Saved, Seed, Reading, Folders, Hardware)
_LIST_FLAGS = ("top_k", "exclude_seen", "candidates", "shortlist")
_ROLES = ("source", "destination", "time")


def main(argv: Sequence[str] | None = None) -> None:
    flags = parse_flags(argv, __doc__, GROUPS)
    question, update, output = build(Question, flags), build(Update, flags), build(Output, flags)
    is_asked, path = _check(question, update, output), Path(output.output).expanduser() if output.output else None
    if path and path.exists() and not output.overwrite:
        raise DiffDyGError(f"{path} already exists. Give --overwrite to replace it.")

    from commands.api import open_predictor
    from commands.choices import check_flags
    from models.registry import find_model
    from serving.output import format_of, print_parts, write_parts

    form, predictor = format_of(path, output.format), open_predictor(flags)
    unused = () if _wants_lists(question) else _LIST_FLAGS
    check_flags(flags, find_model(predictor.model_name), (*GROUPS, Protocol, Training), unused)
    reading = {name: value for name, value in parse_known(Reading, flags).items() if name not in (*_ROLES, "input")}
    _update(predictor, update, reading)
    if output.export:
        note(f"Saved {predictor.save(output.export, output.overwrite)}")
    with warnings.catch_warnings(action="always"):
        warnings.showwarning = lambda message, *_: note(str(message))
        if is_asked and path:
            note(f"Wrote {write_parts(_answer(predictor, question, reading), path, form):,} rows to {path}")
        elif is_asked:
            print_parts(_answer(predictor, question, reading), form)


def _check(question: Question, update: Update, output: Output) -> bool:
    """Whether anything is asked."""
    named = question.source and not question.input
    requests = sum(map(bool, [question.input, named, question.all_sources, question.embeddings]))
    if requests > 1 or not (requests or output.export):
        raise DiffDyGError("Ask for one of --source, --all_sources, --input and --embeddings, or for --export.")
    if question.destination and not (named or question.input):
        raise DiffDyGError("--destination goes with --source or --input.")
    if question.explain and not (named and question.destination):
        raise DiffDyGError("--explain needs one --source and one --destination.")
    if update.batch_id and len(update.observe) != 1:
        raise DiffDyGError("--batch_id names one file given as --observe.")
    return bool(requests)


def _wants_lists(question: Question) -> bool:
    if question.embeddings or question.classify:
        return False
    return question.top_k is not None if question.input else not question.destination


def _update(predictor: "Predictor", update: Update, reading: dict[str, Any]) -> None:
    checks = {"allow_time_jump": update.allow_time_jump, "skip_bad_rows": update.skip_bad_rows}
    for file in update.observe:
        note(f"{file}: {predictor.observe(file, batch_id=update.batch_id or None, **checks, **reading)}")
    if update.refit:
        predictor.refit()


def _answer(predictor: "Predictor", question: Question, reading: dict[str, Any]) -> Iterable["pd.DataFrame"]:
    import pandas as pd

    time = " ".join(question.time) or None
    columns = {role: given if len(given) > 1 else given[0] for role in _ROLES if (given := getattr(question, role))}
    if question.embeddings:
        return [predictor.embeddings(time)]
    if question.explain:
        table = predictor.explain(question.source, question.destination, time)
        return [table.assign(events=table["events"].map(_first_few))]
    if not _wants_lists(question) and not question.classify:
        if question.input:
            return [predictor.score_table(question.input, **columns, **reading)]
        pairs = [(source, destination) for source in question.source for destination in question.destination]
        pairs_table = pd.DataFrame(pairs, columns=list(_ROLES[:2]))
        return [predictor.score_table(pairs_table, time, source="source", destination="destination")]

    sources = None if question.all_sources else list(question.source)
    if question.input:
        named = {"source": columns["source"]} if "source" in columns else {}
        sources = predictor.sources_in(question.input, **named, **reading)
    if question.classify:
        return [predictor.classify(sources, time)]
    candidates = predictor.sources_in(question.candidates) if question.candidates else None
    k, exclude_seen = question.top_k or 10, question.exclude_seen
    return predictor.top_k_in_parts(sources, k, time, exclude_seen, candidates, question.shortlist)


def _first_few(events: list[tuple[str, str, str]]) -> str:
    shown = "; ".join(f"{source} → {destination} at {time}" for source, destination, time in events[:2])
    return f"{shown}; and {len(events) - 2} more" if events[2:] else shown
