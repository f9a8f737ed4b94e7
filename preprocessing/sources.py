"""Opening whatever holds a user's rows: a text file, a Parquet file, a DataFrame or PyG's TemporalData."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import parquet

from preprocessing.table import BadRows, Source, Table, check_size
from preprocessing.text_files import TextFile
from utils.errors import DiffDyGError


class _Columns(Source):
    """Columns that already have types."""

    def __init__(self, origin: str, names: Sequence[Any], rows: int, column: Callable[[int], Any]) -> None:
        self.origin, self.names, self.remarks = origin, [str(name).strip() for name in names], []
        self.has_header = list(names) != list(range(len(names)))
        self._rows, self._column = rows, column

    def read(self, positions: Sequence[int]) -> Table:
        check_size(self.origin, self._rows, len(positions))
        columns = {position: as_column(self._column(position)) for position in positions}
        return Table(columns, np.arange(1, self._rows + 1), BadRows(self.origin, "row"))


def as_column(values: Any) -> pa.ChunkedArray:
    """Any one-dimensional values, with their text trimmed."""
    if not isinstance(values, pa.Array | pa.ChunkedArray):
        try:
            values = pa.array(values, from_pandas=True)
        except (pa.ArrowException, OverflowError):  # mixed types, or integers beyond 64 bits
            values = pa.array([None if pd.isna(value) is True else str(value) for value in values], pa.string())
    column = values if isinstance(values, pa.ChunkedArray) else pa.chunked_array([values])
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if pa.types.is_nested(column.type):
        raise DiffDyGError(f"A column holds values of the type {column.type}. Give each number its own column.")
    is_text = column.type in (pa.string(), pa.large_string(), pa.null())
    return pc.utf8_trim_whitespace(column.cast(pa.string())) if is_text else column


def open_source(
    rows: Any,
    encoding: str = "utf-8-sig",
    expected: Sequence[str] = (),
    fewest_columns: int = 3,
    only_ids: bool = False,
) -> Source:
    if isinstance(rows, str | os.PathLike):
        path = Path(rows).expanduser()
        if not path.is_file():
            raise DiffDyGError(f"{path} {'is not a file' if path.exists() else 'does not exist'}.")
        if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".json", ".jsonl"):
            raise DiffDyGError(f"{path} is not a delimited text or Parquet file. Save it as CSV.")
        if path.suffix.lower() not in (".parquet", ".pq"):
            return TextFile(path, encoding, expected, fewest_columns, only_ids)
        try:
            file = parquet.ParquetFile(path)
        except pa.ArrowException as error:
            raise DiffDyGError(f"{path} is not a readable Parquet file: {error}") from error
        names = file.schema_arrow.names
        return _Columns(str(path), names, file.metadata.num_rows, lambda k: file.read([names[k]]).column(0))
    try:
        frame = rows if isinstance(rows, pd.DataFrame) else pd.DataFrame(rows)
    except (ValueError, TypeError) as error:
        raise DiffDyGError(
            f"Expected a file's path, a DataFrame or a list of rows, not {type(rows).__name__}."
        ) from error
    return _Columns("the table", list(frame.columns), len(frame), lambda k: frame.iloc[:, k])


def is_temporal_data(rows: Any) -> bool:
    """By its attributes, so that PyG need not be installed."""
    return not isinstance(rows, pd.DataFrame) and all(hasattr(rows, name) for name in ("src", "dst", "t"))


def temporal_data_frame(data: Any) -> pd.DataFrame:
    """The columns src, dst and t, then y and msg_0, msg_1, … where it has them."""
    columns = {name: getattr(data, name, None) for name in ("src", "dst", "t", "y")}
    columns = {
        name: values.detach().cpu().numpy().reshape(-1) for name, values in columns.items() if values is not None
    }
    if (messages := getattr(data, "msg", None)) is not None:
        table = messages.detach().cpu().float().numpy().reshape(len(messages), -1)
        columns |= {f"msg_{index}": values for index, values in enumerate(table.T)}
    return pd.DataFrame(columns)
