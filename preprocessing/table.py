"""A user's rows before they mean anything, and the record of which rows are bad."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from utils.errors import DiffDyGError

Column: TypeAlias = pa.ChunkedArray
MAX_ROWS, MAX_CELLS = 100_000_000, 2**31
ENOUGH_ROWS = 20  # fewer show nothing about what a column or a graph is
_SHOWN = 5


def matches(column: Column, pattern: str) -> np.ndarray:
    return np.asarray(pc.fill_null(pc.match_substring_regex(column, pattern), False))


def at_rows(column: Column, rows: np.ndarray) -> Column:
    """Rows in rising order. `take` would first copy the whole column into one piece."""
    chosen = np.zeros(len(column), dtype=bool)
    chosen[rows] = True
    return column.filter(chosen)


def even_sample(column: Column, size: int = 2000) -> Column:
    return column if len(column) <= size else at_rows(column, np.linspace(0, len(column) - 1, size).astype(np.int64))


def check_size(origin: str, rows: float, columns: int) -> None:
    if rows > MAX_ROWS or rows * columns > MAX_CELLS:
        raise DiffDyGError(
            f"{origin} has about {rows:,.0f} rows with {columns:,} used columns. The limits are {MAX_ROWS:,} rows and "
            f"{MAX_CELLS:,} values: import a shorter period or fewer features."
        )


def duckdb_connection() -> Any:
    """A database in memory, which fetches no extension and writes no file."""
    import duckdb

    config: dict[str, Any] = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    # DuckDB's own limit would be nothing where Slurm says 0 for all of a node's memory.
    return duckdb.connect(config=config | {"temp_directory": "", "memory_limit": "16GB"})


@dataclass
class Table:
    """The wanted columns of an input, by position."""

    origin: str
    columns: dict[int, Column]
    lines: np.ndarray  # where each row starts
    unit: str = "row"
    passed_over: int = 0  # lines that are neither a row nor bad
    causes: Counter[str] = field(default_factory=Counter)
    examples: list[tuple[int, str]] = field(default_factory=list)
    files: list[tuple[int, str]] = field(default_factory=list)  # of several, each one's first row and name

    def __post_init__(self) -> None:
        self.good = np.ones(len(self.lines), dtype=bool)

    def _line(self, row: int) -> str:
        files = [f"{name}, " for first_row, name in self.files if first_row <= row]
        return f"{files[-1] if files else ''}{self.unit} {self.lines[row]}"

    def place(self, row: int) -> str:
        return self._line(row) if self.files else f"{self.origin}, {self._line(row)}"

    def reject(self, mask: np.ndarray, cause: str, column: int | None = None) -> None:
        """Mark rows as bad. A row counts once, under its first cause."""
        rows = np.flatnonzero(mask & self.good)
        self.good[rows] = False
        self.causes += Counter({cause: len(rows)})
        for row in rows[:_SHOWN]:
            value = "" if column is None else f": {str(self.columns[column][row].as_py())[:60]!r}"
            self.examples.append((int(self.lines[row]), f"{self._line(row)}: {cause}{value}"))

    def check(self, advice: str = "") -> None:
        """Refuse the input if any row is bad."""
        if total := self.causes.total():
            shown = [text for _, text in sorted(self.examples)[:_SHOWN]]
            shown += [f"and {total - len(shown):,} more"] if total > len(shown) else []
            listed = "\n  ".join(shown)
            raise DiffDyGError(f"{self.origin} has {total:,} bad row{'s' * (total > 1)}:\n  {listed}\n{advice}".strip())


@dataclass
class Source:
    """Something with rows. Its columns are known before it is read, so that only the wanted ones are kept."""

    origin: str
    names: list[str]  # "" where a column has none
    read: Callable[[Sequence[int]], Table]
    layout: dict[str, Any] = field(default_factory=dict)  # of text: the values of the flags that say how it was read
    first_line: str = ""
    decimal: str = "auto"  # where the format itself has a decimal mark

    def name(self, position: int) -> str:
        return self.names[position] or str(position)

    def describe(self) -> str:
        if not any(self.names):
            return f"It has no header; its columns are 0 to {len(self.names) - 1}."
        return "Its columns are: " + ", ".join(map(repr, self.names[:30])) + ", …" * (len(self.names) > 30) + "."
