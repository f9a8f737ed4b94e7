"""Delimited text as people save it: any usual separator, with or without a header, comments or a title."""

import bz2
import contextlib
import csv
import gc
import gzip
import io
import itertools
import lzma
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from preprocessing.heading import Line, find_heading
from preprocessing.table import BadRows, Source, Table, check_size
from utils.errors import DiffDyGError

_SEPARATORS = ("\t", ";", "|", ",", " ")  # on a tie the earlier wins: commas also occur inside numbers
_COMPRESSED = (".gz", ".bz2", ".xz", ".zst", ".zip")
_SAMPLE_LINES, _LONGEST_LINE, _CELLS_PER_CHUNK = 300, 2**22, 2**15
_COMMENT = re.compile(r"\s*([#%]+(\s|$)|//\s)")
_DATE_THEN_CLOCK = re.compile(
    r'(?<!\S)(\d+[-/.]\w+[-/.]\d+ +\d+:\d\d\S*(?: +(?:[AaPp][Mm]|UTC|Z)\b)?)(?!\S)(?=[^"]*("[^"]*"[^"]*)*$)'
)


def _open_binary(path: Path, stack: contextlib.ExitStack) -> Any:
    suffix = path.suffix.lower()
    if suffix == ".zip":
        archive = stack.enter_context(zipfile.ZipFile(path))
        members = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX" not in name]
        if len(members) != 1:
            raise DiffDyGError(f"{path} holds {len(members)} files. Unpack it, and name the one with the events.")
        return archive.open(members[0])
    openers: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
    return pa.input_stream(path, "zstd") if suffix == ".zst" else openers.get(suffix, open)(path, "rb")


@contextlib.contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Millions of short-lived rows would set off full collections, which take longer than the reading."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _line_count(row: list[str]) -> int:
    text = ",".join(row)
    return 1 + text.count("\n") + text.count("\r") - text.count("\r\n")


class TextFile(Source):
    def __init__(self, path: Path, encoding: str, expected: Sequence[str], fewest_columns: int, only_ids: bool) -> None:
        """`expected` holds the column names that the user typed, which help to tell the header from a title."""
        self.path, self.origin, self.encoding, self.remarks = path, str(path), encoding, []
        with self._opened() as file:
            lines = (file.readline(_LONGEST_LINE) for _ in itertools.count())
            sample = list(
                itertools.islice(
                    ((n, s) for n, s in enumerate(itertools.takewhile(bool, lines), 1) if s.strip()), _SAMPLE_LINES
                )
            )
        if any(len(line) == _LONGEST_LINE or "\0" in line for _, line in sample):
            raise DiffDyGError(
                f"{path} is not a table in {encoding} text. Save it as CSV in UTF-8, or give --encoding."
            )
        self._bytes_per_line = sum(len(line) for _, line in sample) / max(len(sample), 1)
        self.konect = bool(sample) and sample[0][1].startswith("%")
        body = [(number, line) for number, line in sample if not _COMMENT.match(line)]
        self._join_clocks = any(_DATE_THEN_CLOCK.search(line) for _, line in body)
        self._separator, width = self._choose_separator([line for _, line in body], fewest_columns)
        heading = find_heading([self._split(*line) for line in sample], width, expected, only_ids)
        self._skip, self._header, self.names = heading.last_line, heading.cells, heading.names
        self.has_header = bool(heading.cells)
        if heading.titles:
            self.remarks.append(f"Skipped {heading.titles} line{'s' * (heading.titles > 1)} above the table.")

    @contextlib.contextmanager
    def _opened(self) -> Iterator[IO[str]]:
        try:
            with contextlib.ExitStack() as stack:
                yield stack.enter_context(io.TextIOWrapper(_open_binary(self.path, stack), self.encoding, newline=""))
        except UnicodeError as error:
            raise DiffDyGError(
                f"{self.path} is not {self.encoding} text. Give its --encoding, such as cp1252 or utf-16."
            ) from error
        except LookupError as error:
            if type(error) is not LookupError:
                raise
            raise DiffDyGError(f"--encoding {self.encoding} is not known.") from error
        except (EOFError, OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, NotImplementedError) as error:
            raise DiffDyGError(f"{self.path} cannot be read: {getattr(error, 'strerror', None) or error}.") from error

    def _reader(self, lines: Iterable[str], separator: str) -> Any:
        if separator == " ":
            lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
            if self._join_clocks:
                lines = (_DATE_THEN_CLOCK.sub(r'"\1"', line) for line in lines)
        return csv.reader(lines, delimiter=separator, skipinitialspace=True)

    def _cells(self, line: str, separator: str) -> list[str]:
        try:
            return [cell.strip() for cell in next(self._reader([line], separator), [])]
        except csv.Error:
            return []

    def _choose_separator(self, lines: list[str], fewest_columns: int) -> tuple[str, int]:
        """The one that gives the most rows the same number of fields."""
        best = (0, ",", 1)
        for separator in _SEPARATORS if fewest_columns > 1 else _SEPARATORS[:-1]:  # a lone id may hold spaces
            rows = [self._cells(line, separator) for line in lines]
            # Later rows first, so that in a short file a tie goes to the data and not to a title.
            widths = Counter(len(row) for row in rows[::-1] if len(row) >= max(fewest_columns, 2) and any(row))
            for width, count in widths.most_common(1):
                # Spaces also occur inside values and titles, so they have to win clearly.
                if count > best[0] * (2 if separator == " " else 1):
                    best = count, separator, width
        if not lines or (not best[0] and fewest_columns > 1):
            found = "is empty" if not lines else f"has no rows of {fewest_columns} or more fields"
            raise DiffDyGError(
                f"{self.path} {found}. Fields may be separated by commas, semicolons, tabs, | or spaces."
            )
        return best[1:]

    def _split(self, number: int, text: str) -> Line:
        comment = bool(_COMMENT.match(text))
        return Line(number, self._cells(text.lstrip("#%/ ") if comment else text, self._separator), comment)

    def read(self, positions: Sequence[int]) -> Table:
        if self.path.suffix.lower() not in _COMPRESSED:
            # Later lines are often longer than the sample's, so only a clear excess is refused unread.
            estimate = self.path.stat().st_size / self._bytes_per_line
            if estimate > 2e6:
                check_size(self.origin, estimate / 1.5, len(positions))
        bad, chunks = BadRows(self.origin), {position: list[pa.Array]() for position in positions}
        lines, total, chunk_rows = [np.empty(0, np.int64)], 0, max(_CELLS_PER_CHUNK // len(self.names), 1)
        with self._opened() as file, _without_garbage_collection():
            reader = self._reader(itertools.islice(file, self._skip, None), self._separator)
            while True:
                first, rows = self._skip + reader.line_num + 1, list[list[str]]()
                try:
                    rows.extend(itertools.islice(reader, chunk_rows))
                except csv.Error as error:
                    raise self._unclosed_quote(first + sum(map(_line_count, rows))) from error
                if not rows:
                    break
                starts = np.arange(first, self._skip + reader.line_num + 1)
                if len(starts) != len(rows) or not self._all_regular(rows):
                    rows, starts = self._sift(rows, first, max(positions) + 1, bad)
                total += len(rows)
                check_size(self.origin, total, len(positions))
                lines.append(starts)
                for position, column in chunks.items():
                    column.append(pc.utf8_trim_whitespace(pa.array([row[position] for row in rows], pa.string())))
        columns = {position: pa.chunked_array(column, pa.string()) for position, column in chunks.items()}
        return Table(columns, np.concatenate(lines), bad)

    def _all_regular(self, rows: list[list[str]]) -> bool:
        """Whether all rows are full, and none can be empty, a comment or the header again."""
        if set(map(len, rows)) != {len(self.names)}:
            return False
        firsts = pc.utf8_trim_whitespace(pa.array([row[0] for row in rows]))
        suspect = pc.or_(pc.match_substring_regex(firsts, "^([#%/]|$)"), pc.equal(firsts, (self._header or [""])[0]))
        return not pc.any(suspect).as_py()

    def _sift(self, rows: list[list[str]], line: int, needed: int, bad: BadRows) -> tuple[list[list[str]], np.ndarray]:
        """The rows that hold events, and the line that each starts on."""
        kept, starts = [], []
        for row in rows:
            if (count := _line_count(row)) > 1:
                self._check_quotes(row, line)
            if cells := self._event_cells(row, line, needed, bad):
                kept.append(cells)
                starts.append(line)
            line += count
        return kept, np.array(starts, dtype=np.int64)

    def _check_quotes(self, row: list[str], line: int) -> None:
        """A value may span lines. One that holds whole rows is a stray quote that has swallowed them."""
        for cell in row:
            inner = cell.splitlines()[1:]
            widths = {len(self._cells(text, self._separator)) for text in inner[:-1] or inner}
            if widths == {len(self.names)}:
                raise self._unclosed_quote(line)

    def _unclosed_quote(self, line: int) -> DiffDyGError:
        return DiffDyGError(f"{self.path}, line {line}: a quote is never closed, and takes in the next rows.")

    def _event_cells(self, row: list[str], line: int, needed: int, bad: BadRows) -> list[str]:
        """The row with the table's width; or nothing if it is empty, a comment, a repeated header or bad."""
        cells, width = [cell.strip() for cell in row], len(self.names)
        if not any(cells) or cells == self._header:
            return []
        marked = cells[0].startswith(("#", "%", "//"))
        if marked and (len(cells) != width or _COMMENT.match(cells[0] + " ")):
            return []
        if not any(cells[width:]) and (len(cells) >= width or (len(cells) >= needed and self._separator != " ")):
            return cells[:width] + [""] * (width - len(cells))
        if any("\n" in cell for cell in cells):
            raise self._unclosed_quote(line)
        bad.add([line], f"it does not have the table's {width} fields", lambda _: self._separator.join(row))
        return []
