"""What predict_links.py asks of a predictor, and how it writes the answer."""

import json
import re
from pathlib import Path
from typing import Any

import pandas as pd

from evaluate_models_utils.tables import plain_table
from preprocessing.settings import Reading
from serving.predictor import Predictor
from training.experiment import Flags, check_flags, chosen_model
from training.link_training import train_link_prediction
from training.saved_runs import NotTrained, find_checkpoints
from training.settings import TRAINING_ONLY, Prediction, Saved, Selection
from utils.errors import DiffDyGError
from utils.files import write_bytes
from utils.progress import note
from utils.settings import build, settings_of

_FILE_FLAGS = ("date_order", "decimal", "encoding")
# Text that a spreadsheet would run as a formula. A plain signed number is safe.
_FORMULA = re.compile(r"[=@\t\r]|[-+](?!\d+(\.\d+)?$)")


def predict_links(flags: Flags) -> str:
    """What to print."""
    options = build(Prediction, flags)
    requests = [options.input, options.source and not options.input, options.all_sources, options.embeddings]
    if sum(map(bool, requests)) > 1 or not (any(requests) or options.export):
        raise DiffDyGError("Ask for one of --source, --all_sources, --input and --embeddings, or for --export.")
    output = Path(options.output).expanduser()
    if options.output and output.exists() and not options.overwrite:
        raise DiffDyGError(f"{output} already exists. Give --overwrite to replace it.")
    ranks = not options.embeddings and ("top_k" in flags if options.input else not options.destination)
    idle = [*TRAINING_ONLY, "num_runs", "negative_sample_strategy", *([] if ranks else ["top_k", "exclude_seen"])]
    predictor = _predictor(flags)
    check_flags(flags, predictor.checkpoint.spec, Saved, Prediction, Reading, unused=idle)

    reading = {name: flags[name] for name in _FILE_FLAGS if name in flags}
    if options.observe:
        predictor.observe(options.observe, **reading)
    answer = _answer(predictor, options, ranks, reading) if any(requests) else None
    if options.export:
        note(f"Saved {predictor.save(options.export, options.overwrite)}")
    if answer is None:
        return ""
    by_ending = {".csv": "csv", ".json": "json"}.get(output.suffix.lower(), "table")
    text = render(answer, by_ending if options.format == "auto" else options.format)
    if not options.output:
        return text
    write_bytes(output, text.encode())
    note(f"Wrote {len(answer):,} rows to {output}")
    return ""


def _predictor(flags: Flags) -> Predictor:
    try:
        checkpoint = find_checkpoints(flags, one=True)[0]
    except NotTrained:
        if chosen_model(flags).learns:
            raise
        own = {
            name: value for name, value in flags.items() if name not in settings_of(Prediction) | settings_of(Reading)
        }
        train_link_prediction(own | {"num_runs": 1})
        checkpoint = find_checkpoints(flags, one=True)[0]
    return Predictor(checkpoint, build(Selection, flags))


def _answer(predictor: Predictor, options: Prediction, ranks: bool, reading: dict[str, Any]) -> pd.DataFrame:
    time = options.time or None
    if options.embeddings:
        return predictor.embeddings(time)
    if options.input and not ranks:
        answer = predictor.score_table(
            options.input,
            source="".join(options.source),
            destination="".join(options.destination),
            time=options.time,
            **reading,
        )
    elif not ranks:
        if options.all_sources:
            raise DiffDyGError("--destination goes with --source, not with --all_sources.")
        pairs = pd.MultiIndex.from_product([options.source, options.destination], names=["source", "destination"])
        answer = predictor.score_table(pairs.to_frame(index=False), at=time)
    else:
        sources = (
            predictor.sources_in(options.input, source="".join(options.source), **reading)
            if options.input
            else list(options.source)
        )
        answer = predictor.top_k(None if options.all_sources else sources, options.top_k, time, options.exclude_seen)
    for role in ("source", "destination"):
        if unknown := [name for name in answer[role].unique() if not predictor.ids.find(name, role == "destination")]:
            shown = ", ".join(map(repr, unknown[:5])) + f" and {len(unknown) - 5:,} more" * (len(unknown) > 5)
            note(f"Never seen as a {role}, and scored as new: {shown}")
    return answer


def render(table: pd.DataFrame, form: str) -> str:
    ids = [name for name in ("source", "destination", "node") if name in table]
    if form == "json":
        return json.dumps(table.to_dict("records"), ensure_ascii=False, indent=1) + "\n"
    if form == "csv":
        safe = {name: table[name].map(lambda text: "'" * bool(_FORMULA.match(text)) + text) for name in ids}
        return str(table.assign(**safe).to_csv(index=False, lineterminator="\n"))
    # Control characters in an id must not reach the terminal.
    safe = {name: table[name].map(lambda text: text if text.isprintable() else repr(text)) for name in ids}
    rows = [
        [f"{cell:.6g}" if isinstance(cell, float) else cell for cell in row]
        for row in table.assign(**safe).itertuples(False)
    ]
    return plain_table(rows, list(table.columns), labels=len(table.select_dtypes(exclude="floating").columns)) + "\n"
