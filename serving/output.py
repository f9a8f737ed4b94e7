"""Writing a predictor's tables, a part at a time, in the format that a file's name says."""

import json
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import pandas as pd
import pyarrow as pa
from pyarrow import parquet
from tabulate import tabulate

from utils.errors import DiffDyGError
from utils.files import replacing
from utils.progress import printable

_FORMATS = {
    ".csv": "csv", ".tsv": "tsv", ".json": "json", ".jsonl": "jsonl", ".ndjson": "jsonl", ".parquet": "parquet",
    ".pq": "parquet", ".txt": "table", "": "table",
}  # fmt: skip
_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
_ID_COLUMNS = ("source", "destination", "node", "events")
# Text that a spreadsheet would run as a formula, and such text behind the mark that disarms it. A number is safe.
_FORMULA = re.compile(r"'*([=@\t\r]|[-+](?!\d+(\.\d+)?$))")


def format_of(path: Path | None, typed: str) -> str:
    if typed == "parquet" and path is None:
        raise DiffDyGError("Parquet needs --output.")
    if typed != "auto" or path is None:
        return "table" if typed == "auto" else typed
    ending = (path.with_suffix("") if path.suffix.lower() in _COMPRESSIONS else path).suffix.lower()
    if ending not in _FORMATS:
        raise DiffDyGError(f"Cannot write {ending} files. End --output in {', '.join(filter(None, _FORMATS))}.")
    return _FORMATS[ending]


def print_parts(parts: Iterable[pd.DataFrame], form: str) -> None:
    for text in _as_text(parts, form):
        print(printable(text) if sys.stdout.isatty() else text, end="", flush=True)


def write_parts(parts: Iterable[pd.DataFrame], path: Path, form: str) -> int:
    """How many rows were written. They go to a hidden file beside the path, which takes its place at the end."""
    sizes: list[int] = []

    def counted() -> Iterator[pd.DataFrame]:
        for part in parts:
            sizes.append(len(part))
            yield part

    with replacing(path) as partial, pa.output_stream(partial, _COMPRESSIONS.get(path.suffix.lower())) as file:
        if form == "parquet":
            _write_parquet(counted(), file)
        else:
            for text in _as_text(counted(), form):
                file.write(text.encode())
    return sum(sizes)


def _write_parquet(parts: Iterator[pd.DataFrame], file: pa.NativeFile) -> None:
    first = next(parts)
    ids = {name: "string" for name in _ID_COLUMNS if name in first}  # an empty part's have no type
    table = pa.Table.from_pandas(first.astype(ids), preserve_index=False)
    with parquet.ParquetWriter(file, table.schema) as writer:
        writer.write_table(table)
        for part in parts:
            writer.write_table(pa.Table.from_pandas(part.astype(ids), table.schema, preserve_index=False))


def _as_text(parts: Iterable[pd.DataFrame], form: str) -> Iterator[str]:
    if form in ("csv", "tsv"):
        for number, part in enumerate(parts):
            safe = part.assign(**{name: part[name].map(_disarmed) for name in _ID_COLUMNS if name in part})
            yield safe.to_csv(sep="," if form == "csv" else "\t", header=not number, index=False, lineterminator="\n")
    elif form == "jsonl":
        yield from ("".join(f"{line}\n" for line in _json_rows(part)) for part in parts)
    elif form == "json":
        yield "[\n" + ",\n".join(line for part in parts for line in _json_rows(part)) + "\n]\n"
    else:
        table = pd.concat(parts)
        rows = [[_shown(cell) for cell in row] for row in table.itertuples(index=False)]
        align = ["right" if pd.api.types.is_numeric_dtype(kind) else "left" for kind in table.dtypes]
        yield tabulate(rows, list(table.columns), disable_numparse=True, colalign=align if rows else None) + "\n"


def _disarmed(text: str) -> str:
    return f"'{text}" if _FORMULA.match(text) else text


def _json_rows(table: pd.DataFrame) -> list[str]:
    return [json.dumps(row) for row in table.to_dict("records")]


def _shown(cell: object) -> str:
    text = f"{cell:.6g}" if isinstance(cell, float) else str(cell)
    return text if text.isprintable() else repr(text)
