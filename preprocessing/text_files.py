"""Delimited text and JSON Lines. DuckDB parses them; this file keeps account of every line."""

import bz2
import contextlib
import gzip
import io
import itertools
import json
import lzma
import re
import tempfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from preprocessing.layout import COMMENT_MARK, DATE_THEN_CLOCK, Expected, Layout, find_layout
from preprocessing.settings import Reading
from preprocessing.table import Column, Source, Table, check_size, duckdb_connection, matches
from utils.errors import DiffDyGError

_SAMPLE_LINES, _LONGEST_LINE, _BLOCK, _SPARE_FIELDS = 300, 2**24, 2**20, 4
_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_OPENERS[".zst"] = lambda path, _: pa.input_stream(path, "zstd")


class _Lines(NamedTuple):
    """Which of a file's lines are of which sort."""

    idle: np.ndarray  # empty, a comment, or the header again
    marked: np.ndarray  # it starts as comments do, and is one unless it has a row's fields
    unpaired: np.ndarray  # a quote opens a field, and does not close it on this line
    partial: np.ndarray  # it has more or fewer separators than a row; looked for from the first unpaired quote on
    odd: np.ndarray  # it has an odd number of quotes; likewise

    def has_plain_quotes(self, layout: Layout) -> bool:
        """Whether quotes enclose nothing, and yet the lines are whole rows."""
        is_row = ~self.partial | self.idle
        stray = self.unpaired & is_row & np.append(is_row, True)[1:]
        if layout.separator == "," and (self.odd.any() or not is_row.all()):  # text has commas too
            return False
        return bool(not layout.encloses and 2 * stray.sum() > self.unpaired.sum())


@contextlib.contextmanager
def opened(path: Path, encoding: str) -> Iterator[IO[str]]:
    try:
        if path.suffix.lower() == ".zip":
            with zipfile.ZipFile(path) as archive:
                members = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX" not in name]
                if len(members) != 1:
                    raise DiffDyGError(f"{path} holds {len(members)} files. Unpack it, and name those with the events.")
                binary = archive.open(members[0])
        else:
            binary = _OPENERS.get(path.suffix.lower(), open)(path, "rb")
        with binary, io.TextIOWrapper(binary, encoding) as file:
            yield file
    except UnicodeError as error:
        raise DiffDyGError(f"{path} is not {encoding} text. Give its --encoding, such as cp1252 or utf-16.") from error
    except LookupError as error:
        raise DiffDyGError(f"--encoding {encoding} is not known.") from error
    except (EOFError, OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, NotImplementedError) as error:
        raise DiffDyGError(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}.") from error


def open_text(path: Path, reading: Reading, expected: Expected, origin: str = "") -> Source:
    origin = origin or str(path)
    with opened(path, reading.encoding) as file:
        numbered = enumerate(iter(lambda: file.readline(_LONGEST_LINE), ""), 1)
        sample = dict(itertools.islice(((n, text.rstrip("\n")) for n, text in numbered if text.strip()), _SAMPLE_LINES))
    first = next(iter(sample.values()), "")
    if "\0" in first or any(len(text) == _LONGEST_LINE for text in sample.values()):
        raise DiffDyGError(f"{path} is not a table in {reading.encoding} text. Save it as CSV, or give --encoding.")
    if sample and path.suffix.lower() not in (*_OPENERS, ".zip"):
        # Later lines are often longer than the first, so only a clear excess is refused unread.
        estimate = path.stat().st_size / np.mean([len(text) + 1 for text in sample.values()])
        check_size(str(path), estimate / 1.5, 1)
    if 2 * sum(bool(re.match(r'\s*\{\s*"', text)) for text in sample.values()) > len(sample):
        names = list(dict.fromkeys(key for text in sample.values() for key in _json_keys(text)))
        return Source(str(path), names, partial(_read_json, path, reading, names), decimal=".")
    layout = find_layout(origin, sample, reading, expected)
    decided = {"separator": layout.separator, "header": bool(layout.header)}
    return Source(origin, layout.names, partial(_read, origin, path, reading, layout, decided), decided, first)


def _blocks(path: Path, reading: Reading, columns: int, skipped: int = 0) -> Iterator[tuple[pa.Array, pa.Array, str]]:
    """Many lines at a time: their numbers, themselves, and their text in one piece."""
    with opened(path, reading.encoding) as file:
        count = sum(1 for _ in itertools.islice(file, skipped))
        while text := file.read(_BLOCK) + file.readline():
            lines = pc.split_pattern(pa.array([text.removesuffix("\n")]), "\n").flatten()
            yield pa.array(np.arange(count + 1, count + len(lines) + 1)), lines, text
            count += len(lines)
            check_size(str(path), count - skipped, columns)


def _json_keys(text: str) -> list[str]:
    try:
        return list(dict(json.loads(text)))
    except (ValueError, TypeError):
        return []


def _read_json(path: Path, reading: Reading, names: list[str], wanted: Sequence[int]) -> Table:
    pointers = ["/" + names[place].replace("~", "~0").replace("/", "~1") for place in wanted]
    query = "select number, case when json_valid(line) then json_extract_string(line, ?) end as cells from block"
    parts, total = [], 0
    with duckdb_connection() as database:
        for numbers, lines, _ in _blocks(path, reading, len(wanted)):
            database.register("block", pa.table({"number": numbers, "line": lines}).filter(matches(lines, r"\S")))
            parts.append(pa.table(database.sql(query, params=[pointers])))
            total += len(lines)
    rows = pa.concat_tables(parts)
    columns = {place: pc.utf8_trim_whitespace(pc.list_element(rows["cells"], k)) for k, place in enumerate(wanted)}
    table = Table(str(path), columns, np.asarray(rows["number"]), "line", total - len(rows))
    table.reject(np.asarray(pc.is_null(rows["cells"])), "it is not JSON")
    return table


def _delimited(lines: pa.Array, text: str, layout: Layout) -> pa.Array:
    """With one character between fields, and no padding before a quote, as DuckDB needs them."""
    if layout.separator != " ":
        if layout.separator != layout.delimiter:
            lines = pc.replace_substring(lines, layout.separator, layout.delimiter)
        padding = rf'(^|{re.escape(layout.delimiter)}) +"'
        return pc.replace_substring_regex(lines, padding, r'\1"') if '"' in text and '  "' in text else lines
    lines = pc.ascii_trim_whitespace(lines)
    if '"' in text:
        lines = pc.utf8_rtrim(pc.replace_substring_regex(lines, r'("[^"]*"\S*|\S+)\s*', "\\1\t"), "\t")
    else:
        lines = pc.binary_join(pc.ascii_split_whitespace(lines), "\t")
    return pc.replace_substring_regex(lines, DATE_THEN_CLOCK, r"\1 \2 \3") if layout.joins_clocks else lines


def _numbered_copy(path: Path, copy: Path, reading: Reading, layout: Layout, columns: int) -> _Lines:
    """Write the rows as UTF-8, each line after its number, so that none can go missing unnoticed."""
    header = _delimited(pa.array([layout.header]), layout.header, layout)[0].as_py()
    between, mark = re.escape(layout.delimiter), "^$" if reading.comment else COMMENT_MARK
    idle = [rf'^[\s"{between}]*$', rf"^\x{{feff}}?{re.escape(header)}\s*$", rf'{mark}+( [^\d"]*)?$']
    idle += [rf"{mark}+\t"] if layout.separator == " " else []
    idle += [rf"^\s*{re.escape(reading.comment)}"] if reading.comment not in ("", "none") else []
    field = rf' *"([^"]|"")*" *|( *[^" {between}][^{between}]*)?| +'
    well_quoted = rf"^({field})({between}({field}))*$"
    found, any_unpaired = [np.zeros((len(_Lines._fields), 0), dtype=bool)], False
    with copy.open("wb") as file, ThreadPoolExecutor(1) as beside:
        written = beside.submit(file.flush)
        for numbers, lines, text in _blocks(path, reading, columns, layout.skipped):
            lines = _delimited(lines, text, layout)
            found.append(np.zeros((len(_Lines._fields), len(lines)), dtype=bool))
            block = _Lines(*found[-1])
            block.idle[:] = matches(lines, "^(" + "|".join(pattern[1:] for pattern in idle) + ")")
            if "#" in text or "%" in text or "/" in text:
                block.marked[:] = matches(lines, mark)
            if "\\" in text and '\\"' in text:  # as some databases escape a quote
                doubled = pc.replace_substring(lines, '\\"', '""')
                lines = pc.if_else(matches(doubled, well_quoted) & ~matches(lines, well_quoted), doubled, lines)
            if '"' in text:
                block.unpaired[:] = ~matches(lines, well_quoted)
            if any_unpaired := any_unpaired or bool(block.unpaired.any()):
                block.odd[:] = np.asarray(pc.count_substring(lines, '"')) % 2
                block.partial[:] = np.asarray(pc.count_substring(lines, layout.delimiter)) != len(layout.names) - 1
            written.result()  # one block is written while the next is looked at
            written = beside.submit(_write_numbered, file, numbers, lines, layout.delimiter)
        written.result()
    return _Lines(*np.concatenate(found, axis=1))


def _write_numbered(file: IO[bytes], numbers: pa.Array, lines: pa.Array, delimiter: str) -> None:
    numbered = pc.binary_join_element_wise(numbers.cast(pa.string()), lines, delimiter)
    file.write(pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], numbered), "\n")[0].as_buffer())
    file.write(b"\n")


def _parse(copy: Path, layout: Layout, wanted: Sequence[int], quotes: bool, may_span_lines: bool) -> pa.Table:
    """Each row's line, its wanted cells, how many further lines it takes, and whether it has the right fields."""
    width = len(layout.names)
    fields = [f"c{place}" for place in range(width + _SPARE_FIELDS)]
    further = f"len(string_split(concat({', '.join(fields)}), chr(10))) - 1" if may_span_lines else "0"
    # A row may lack unused fields at its end, unless spaces separate them and any one could be missing.
    last = width - 1 if layout.separator == " " else max(wanted)
    fits = f"c{last} is not null and trim(concat({', '.join(fields[width:])})) = ''"
    with duckdb_connection() as database:
        rows = database.read_csv(
            str(copy), columns={"line": "INTEGER"} | dict.fromkeys(fields, "VARCHAR"), header=False, auto_detect=False,
            sep=layout.delimiter, quotechar='"' * quotes, escapechar='"' * quotes, na_values="\0",
            null_padding=True, ignore_errors=True, parallel=not may_span_lines, max_line_size=_LONGEST_LINE,
        )  # fmt: skip
        cells = ", ".join(fields[place] for place in wanted)
        return pa.table(rows.project(f"line, {cells}, ({further})::int as further, {fits} as fits"))


def _read(
    origin: str, path: Path, reading: Reading, layout: Layout, decided: dict[str, Any], wanted: Sequence[int]
) -> Table:
    with tempfile.TemporaryDirectory() as folder:
        lines = _numbered_copy(path, Path(folder, "rows"), reading, layout, len(wanted))
        decided["quotes"] = quotes = not lines.has_plain_quotes(layout) if reading.quotes is None else reading.quotes
        misquoted = lines.unpaired & quotes
        rows = _parse(Path(folder, "rows"), layout, wanted, quotes, may_span_lines=bool(misquoted.any()))

    # DuckDB leaves out what it cannot parse, so each line is looked for among its rows. These masks are over lines.
    first_line = layout.skipped + 1
    starts, further = np.asarray(rows["line"]) - first_line, np.asarray(rows["further"])
    fits, continues, swallows = np.zeros((3, len(misquoted)), dtype=bool)
    fits[starts] = rows["fits"]
    for start, end in zip(starts[further > 0], (starts + further + 1)[further > 0], strict=True):
        continues[start + 1 : end], misquoted[start:end] = True, False
        swallows[start] = (lines.idle[start:end] | ~lines.partial[start:end]).all()
    swallows |= misquoted & lines.odd & ~np.append(fits | lines.idle, True)[1:]
    if swallows.any():
        raise DiffDyGError(
            f"{origin}, line {swallows.argmax() + first_line}: a quote is never closed, and takes in the next rows. "
            "Correct it, or give --quotes false if quotes are plain text."
        )
    kept = np.flatnonzero(~continues & ~lines.idle & (fits | misquoted | ~lines.marked))
    if not np.array_equal(kept, starts):
        row_of_line = np.full(len(fits), -1)
        row_of_line[starts] = np.arange(len(starts))
        rows = rows.take(pa.array(row_of_line[kept], mask=row_of_line[kept] < 0))

    columns = {place: _restored(rows[f"c{place}"], layout, spans_lines=bool(continues.any())) for place in wanted}
    table = Table(origin, columns, kept + first_line, "line", layout.skipped + len(fits) - len(kept))
    table.reject(misquoted[kept], "a quote is out of place (--quotes false takes quotes as plain text)")
    table.reject(~fits[kept], f"it does not have the table's {len(layout.names)} fields")
    return table


def _restored(cells: Column, layout: Layout, spans_lines: bool) -> Column:
    """A value in quotes may hold the copy's line numbers and delimiters."""
    if spans_lines:
        cells = pc.replace_substring_regex(cells, rf"\n\d+{re.escape(layout.delimiter)}", "\n")
    if len(layout.separator) > 1:
        cells = pc.replace_substring(cells, layout.delimiter, layout.separator)
    return pc.utf8_trim_whitespace(cells)
