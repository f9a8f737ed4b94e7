"""Opening whatever holds a user's rows: files, folders, a DataFrame, a list or PyG's TemporalData."""

import dataclasses
import glob
import json
import os
import tempfile
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import dataset

from preprocessing.layout import Expected
from preprocessing.roles import plain_name
from preprocessing.settings import Reading
from preprocessing.table import Column, Source, Table, check_size
from preprocessing.text_files import open_text, opened
from utils.errors import DiffDyGError

_TYPED_FORMATS = {".parquet": "parquet", ".pq": "parquet", ".feather": "feather", ".arrow": "feather"}


def as_column(values: Any) -> Column:
    """Any one-dimensional values as numbers, moments, booleans or trimmed text. A list in a cell becomes its text."""
    if isinstance(getattr(values, "dtype", None), pd.PeriodDtype):
        values = values.dt.to_timestamp()
    if not isinstance(values, pa.ChunkedArray):
        try:
            converted = pa.array(values, from_pandas=True)
        except (pa.ArrowException, OverflowError, TypeError):  # mixed types, or integers beyond 64 bits
            converted = None
        if converted is None or pa.types.is_date(converted.type):  # a first date would cut the clock off the others
            converted = pa.array([None if pd.isna(value) is True else str(value) for value in values], pa.string())
        values = converted if isinstance(converted, pa.ChunkedArray) else pa.chunked_array([converted])
    kind = values.type
    if pa.types.is_dictionary(kind):
        parts = [as_column(pa.chunked_array([part.dictionary])).take(part.indices) for part in values.chunks]
        return pa.chunked_array([chunk for part in parts for chunk in part.chunks], None if parts else pa.string())
    if isinstance(kind, pa.BaseExtensionType) or pa.types.is_struct(kind) or "binary" in str(kind):
        values = pa.chunked_array([[_spelled(value) for value in values.to_pylist()]], pa.string())
    elif pa.types.is_nested(kind):
        values = pc.binary_join_element_wise("[", pc.binary_join(values.cast(pa.list_(pa.string())), ","), "]", "")
    elif pa.types.is_duration(kind):
        return pa.chunked_array([np.asarray(values) / np.timedelta64(1, "s")])
    elif not (pa.types.is_null(kind) or pa.types.is_time(kind) or "string" in str(kind)):
        return values
    return pc.utf8_trim_whitespace(values.cast(pa.string()))


def _spelled(value: Any) -> str | None:
    if isinstance(value, bytes):
        text = value.decode(errors="replace")
        return text if text.isprintable() and "\ufffd" not in text else value.hex()
    return None if value is None else str(value)


def _from_columns(origin: str, names: Sequence[Any], rows: int, column: Callable[[int], Any]) -> Source:
    def read(wanted: Sequence[int]) -> Table:
        check_size(origin, rows, len(wanted))
        try:
            return Table(origin, {place: as_column(column(place)) for place in wanted}, np.arange(1, rows + 1))
        except pa.ArrowException as error:
            raise DiffDyGError(f"{origin} has a column that cannot be read: {str(error)!r}") from error

    return Source(origin, ["" if str(name) == str(k) else str(name).strip() for k, name in enumerate(names)], read)


def open_source(rows: Any, reading: Reading, expected: Expected) -> Source:
    """`rows` is one path or several, or anything that makes a DataFrame."""
    paths = [rows] if isinstance(rows, str | os.PathLike) else rows
    if isinstance(paths, list | tuple) and paths and all(isinstance(path, str | os.PathLike) for path in paths):
        files = {file.resolve(): file for path in paths for file in _files(Path(path).expanduser())}
        parts = [_open_file(file, reading, expected) for file in files.values()]
        return parts[0] if len(parts) == 1 else _joined(parts)
    try:
        frame = temporal_data_frame(rows) if is_temporal_data(rows) else pd.DataFrame(rows)
    except (ValueError, TypeError) as error:
        raise DiffDyGError(f"Expected a path, a DataFrame or a list of rows, not {type(rows).__name__}.") from error
    return _from_columns("the table", list(frame.columns), len(frame), lambda place: frame.iloc[:, place])


def _files(path: Path) -> list[Path]:
    """What a folder or a glob holds, without such files as Spark's _SUCCESS. A folder of Parquet files stays whole."""
    if path.is_file():
        return [path]
    if path.is_dir():
        inside = [file for file in sorted(path.rglob("*")) if file.is_file() and file.stat().st_size]
        found = [file for file in inside if not any(part[0] in "._" for part in file.relative_to(path).parts)]
        found = [path] if {file.suffix for file in found} == {".parquet"} else found
    else:
        found = [file for match in sorted(glob.glob(str(path), recursive=True)) for file in _files(Path(match))]
    if not found:
        raise DiffDyGError(f"{path} {'holds no files' if path.exists() else 'does not exist'}.")
    return found


def _open_file(path: Path, reading: Reading, expected: Expected) -> Source:
    suffix = ".parquet" if path.is_dir() else path.suffix.lower()
    if suffix in (".xls", ".ods"):
        raise DiffDyGError(f"{path} is in a format that is not read. Save it as .xlsx or CSV.")
    if suffix in (".xlsx", ".xlsm"):
        return _open_workbook(path, reading, expected)
    if suffix in _TYPED_FORMATS:
        try:
            file = dataset.dataset(path, format=_TYPED_FORMATS[suffix], partitioning="hive" if path.is_dir() else None)
            names, count = file.schema.names, file.count_rows()
        except (pa.ArrowException, OSError) as error:
            raise DiffDyGError(f"{path} is not a readable {_TYPED_FORMATS[suffix]} file: {error}") from error
        return _from_columns(str(path), names, count, lambda place: file.to_table([names[place]]).column(0))
    if {".json", ".jsonl"} & {ending.lower() for ending in path.suffixes}:
        with opened(path, reading.encoding) as text:
            content = text.read() if text.read(1) == "[" else ""
        if content:
            try:
                frame = pd.DataFrame(json.loads(f"[{content}"), dtype=object)
            except (ValueError, TypeError) as error:
                raise DiffDyGError(f"{path} is not a JSON list of rows: {error}.") from error
            return _from_columns(str(path), list(frame.columns), len(frame), lambda place: frame.iloc[:, place])
    return open_text(path, reading, expected)


def _open_workbook(path: Path, reading: Reading, expected: Expected) -> Source:
    """By way of text, since a sheet has titles and empty rows as a text file does."""
    try:
        sheets = pd.read_excel(path, sheet_name=None, header=None, dtype=object, na_filter=False, engine="openpyxl")
    except (ValueError, KeyError, OSError, zipfile.BadZipFile) as error:
        raise DiffDyGError(f"{path} is not a readable workbook: {error}.") from error
    tables = [name for name, sheet in sheets.items() if sheet.shape[1] >= expected.fewest_columns]
    chosen = [name for name in sheets if name == reading.sheet] if reading.sheet else tables
    if len(chosen) != 1:
        raise DiffDyGError(f"Say with --sheet which sheet of {path} to read: {', '.join(map(repr, sheets))}.")
    folder = tempfile.TemporaryDirectory()  # it lasts as long as the source does
    sheets[chosen[0]].to_csv(Path(folder.name, "sheet"), header=False, index=False)
    as_text = dataclasses.replace(reading, separator=",", quotes=True, escape="", encoding="utf-8")
    text = open_text(Path(folder.name, "sheet"), as_text, expected, str(path))
    return Source(str(path), text.names, lambda wanted: (text.read(wanted), folder)[0], decimal=".")


def _joined(parts: list[Source]) -> Source:
    """Files one after another. Their columns are matched by name, or by place if a file has no header."""
    first, origin = parts[0], f"{parts[0].origin} (with {len(parts) - 1} more)"

    def places_in(part: Source, wanted: Sequence[int]) -> list[int]:
        own, asked = [plain_name(name) for name in part.names], [plain_name(name) for name in first.names]
        if own == asked or (not any(own) and len(own) == len(asked)):
            return list(wanted)
        for place in wanted:
            if not asked[place] or own.count(asked[place]) != 1:
                raise DiffDyGError(
                    f"{part.origin} lacks {first.origin}'s column {first.name(place)!r}. {part.describe()}"
                )
        return [own.index(asked[place]) for place in wanted]

    def read(wanted: Sequence[int]) -> Table:
        joined, tables = Table(origin, {}, np.zeros(0)), list[Table]()
        for part, places in [(part, places_in(part, wanted)) for part in parts]:
            table, rows_before = part.read(places), sum(len(table.lines) for table in tables)
            check_size(origin, rows_before + len(table.lines), len(wanted))
            tables.append(table)
            joined.files.append((rows_before, part.origin))
            joined.causes += table.causes
            joined.examples += [(line, f"{part.origin}, {text}") for line, text in table.examples]
            joined.passed_over += table.passed_over
        for place, *pieces in zip(wanted, *(table.columns.values() for table in tables), strict=True):
            kind = pieces[0].type if len({piece.type for piece in pieces}) == 1 else pa.string()
            joined.columns[place] = pa.chunked_array([c for piece in pieces for c in piece.cast(kind).chunks], kind)
        joined.lines, joined.unit = np.concatenate([table.lines for table in tables]), tables[0].unit
        joined.good = np.concatenate([table.good for table in tables])
        return joined

    return dataclasses.replace(first, origin=origin, read=read)


def is_temporal_data(rows: Any) -> bool:
    """By its attributes, so that PyG need not be installed."""
    return not isinstance(rows, pd.DataFrame) and all(hasattr(rows, name) for name in ("src", "dst", "t"))


def temporal_data_frame(data: Any) -> pd.DataFrame:
    """The columns src, dst and t, then y and msg_0, msg_1, … where it has them."""
    present = [name for name in ("src", "dst", "t", "y") if getattr(data, name, None) is not None]
    columns = {name: getattr(data, name).detach().cpu().numpy().reshape(-1) for name in present}
    if (messages := getattr(data, "msg", None)) is not None:
        table = messages.detach().cpu().float().numpy().reshape(len(messages), -1)
        columns |= {f"msg_{index}": values for index, values in enumerate(table.T)}
    return pd.DataFrame(columns)
