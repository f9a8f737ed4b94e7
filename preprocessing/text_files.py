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
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from preprocessing.layout import COMMENT_MARK, DATE_THEN_CLOCK, Expected, Layout, find_layout
from preprocessing.settings import Reading
from preprocessing.table import Column, Source, Table, check_size, duckdb_connection, matches
from utils.errors import DiffDyGError

_SAMPLE_LINES, _LONGEST_LINE, _BLOCK, _SPARE_FIELDS = 300, 2**24, 2**23, 4
_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_OPENERS[".zst"] = lambda path, _: pa.input_stream(path, "zstd")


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
    if re.match(r'\s*\{\s*"', first):
        names = list(dict.fromkeys(key for text in sample.values() for key in _json_keys(text)))
        return Source(str(path), names, partial(_read_json, path, reading, names), decimal=".")
    layout = find_layout(origin, sample, reading, expected)
    decided = {"separator": layout.separator, "header": bool(layout.header)}
    return Source(origin, layout.names, partial(_read, origin, path, reading, layout, decided), decided, first)


def _blocks(path: Path, reading: Reading, columns: int, skipped: int = 0) -> Iterator[tuple[np.ndarray, pa.Array]]:
    """Line numbers and lines, many at a time."""
    with opened(path, reading.encoding) as file:
        count = sum(1 for _ in itertools.islice(file, skipped))
        while text := file.read(_BLOCK) + file.readline():
            lines = pc.split_pattern(pa.array([text.removesuffix("\n")]), "\n").flatten()
            yield np.arange(count + 1, count + len(lines) + 1), lines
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
        for numbers, lines in _blocks(path, reading, len(wanted)):
            database.register("block", pa.table({"number": numbers, "line": lines}).filter(matches(lines, r"\S")))
            parts.append(pa.table(database.sql(query, params=[pointers])))
            total += len(lines)
    rows = pa.concat_tables(parts)
    columns = {place: pc.utf8_trim_whitespace(pc.list_element(rows["cells"], k)) for k, place in enumerate(wanted)}
    table = Table(str(path), columns, np.asarray(rows["number"]), "line", total - len(rows))
    table.reject(np.asarray(pc.is_null(rows["cells"])), "it is not JSON")
    return table


def _with_one_separator(lines: pa.Array, layout: Layout) -> pa.Array:
    """DuckDB knows no runs of spaces, which become tabs, and allows one space before a quote."""
    if layout.separator != " ":
        padded = pc.any(pc.match_substring(lines, '  "')).as_py()
        return pc.replace_substring_regex(lines, rf'(^|{re.escape(layout.separator)}) +"', r'\1"') if padded else lines
    lines = pc.ascii_trim_whitespace(lines)
    if matches(lines, '"').any():
        lines = pc.utf8_rtrim(pc.replace_substring_regex(lines, r'("[^"]*"\S*|\S+)\s*', "\\1\t"), "\t")
    else:
        lines = pc.binary_join(pc.ascii_split_whitespace(lines), "\t")
    return pc.replace_substring_regex(lines, DATE_THEN_CLOCK, r"\1 \2 \3") if layout.joins_clocks else lines


def _numbered_copy(
    path: Path, copy: Path, reading: Reading, layout: Layout, separator: str, columns: int
) -> dict[str, np.ndarray]:
    """Write the rows as UTF-8, each line after its number. Returns which lines are of which sort."""
    mark, header = re.escape(separator), _with_one_separator(pa.array([layout.header]), layout)[0].as_py()
    field = rf' *"([^"]|"")*" *|( *[^" {mark}][^{mark}]*)?| +'
    comment = rf"{COMMENT_MARK}+( \D*$|$)" + (rf"|{COMMENT_MARK}+\t" if layout.separator == " " else "")
    comment = {"": comment, "none": "^$"}.get(reading.comment, rf"^\s*{re.escape(reading.comment)}")
    patterns = {
        "idle": rf'^[\s"{mark}]*$|{comment}|^\x{{feff}}?{re.escape(header)}\s*$',
        "marked": "^$" if reading.comment else COMMENT_MARK,
        "quoted": '"',
    }
    sorts: dict[str, list[np.ndarray]] = {sort: [np.zeros(0, bool)] for sort in (*patterns, "unpaired", "whole")}
    with copy.open("wb") as file:
        for numbers, lines in _blocks(path, reading, columns, layout.skipped):
            lines = _with_one_separator(lines, layout)
            found = {sort: matches(lines, pattern) for sort, pattern in patterns.items()}
            found["unpaired"] = found["quoted"]
            if found["quoted"].any():
                found["unpaired"] = found["quoted"] & ~matches(lines, rf"^({field})({mark}({field}))*$")
            found["whole"] = np.asarray(pc.count_substring(lines, separator)) == len(layout.names) - 1
            for sort, mask in found.items():
                sorts[sort].append(mask)
            numbered = pc.binary_join_element_wise(pa.array(numbers).cast(pa.string()), lines, separator)
            file.write(pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], numbered), "\n")[0].as_buffer())
            file.write(b"\n")
    return {sort: np.concatenate(masks) for sort, masks in sorts.items()}


def _parse(copy: Path, separator: str, quotes: bool, width: int, wanted: Sequence[int], needed: int) -> pa.Table:
    """Each row's line, its wanted cells, how many further lines it takes, and whether it has the right fields."""
    fields = [f"c{k}" for k in range(width + _SPARE_FIELDS)]
    whole = f"concat({', '.join(fields)})"
    further = f"case when contains({whole}, chr(10)) then len(string_split({whole}, chr(10))) - 1 else 0 end"
    fits = f"c{needed - 1} is not null and trim(concat({', '.join(fields[width:])})) = ''"
    with duckdb_connection() as database:
        # With one thread, since DuckDB pads short rows only then if a value spans lines.
        rows = database.read_csv(
            str(copy), columns={"line": "INTEGER"} | dict.fromkeys(fields, "VARCHAR"), header=False, auto_detect=False,
            sep=separator, quotechar='"' * quotes, escapechar='"' * quotes, na_values="\0", null_padding=True,
            ignore_errors=True, parallel=False, max_line_size=_LONGEST_LINE,
        )  # fmt: skip
        cells = ", ".join(fields[place] for place in wanted)
        return pa.table(rows.project(f"line, {cells}, ({further})::int as further, {fits} as fits"))


def _read(
    origin: str, path: Path, reading: Reading, layout: Layout, decided: dict[str, Any], wanted: Sequence[int]
) -> Table:
    separator, width = layout.separator.replace(" ", "\t"), len(layout.names)
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "rows")
        sorts = _numbered_copy(path, copy, reading, layout, separator, len(wanted))
        # Where whole rows hold quotes that enclose nothing, quotes are text. Between commas, the rows prove too little.
        stray = sorts["unpaired"] & sorts["whole"] & np.append(sorts["whole"][1:] | sorts["idle"][1:], True)
        is_text = separator != "," and stray.any() and 2 * (sorts["quoted"] & ~stray).sum() < len(stray)
        decided["quotes"] = quotes = not is_text if reading.quotes is None else reading.quotes
        # A row may lack unused fields at its end, unless spaces separate them and any one could be missing.
        rows = _parse(copy, separator, quotes, width, wanted, width if layout.separator == " " else max(wanted) + 1)

    first_line = layout.skipped + 1
    starts, further = np.asarray(rows["line"]) - first_line, np.asarray(rows["further"])
    fits, continues = np.zeros((2, len(stray)), dtype=bool)
    fits[starts] = rows["fits"]
    for start, count in zip(starts[further > 0], further[further > 0], strict=True):
        continues[start + 1 : start + count + 1] = True
        fits[start] &= not sorts["whole"][start : start + max(count, 2) + 1].all()  # it has swallowed rows
    kept = np.flatnonzero(~continues & ~sorts["idle"] & (fits | ~sorts["marked"]))
    unclosed = np.flatnonzero(quotes & sorts["unpaired"] & ~fits & ~continues)
    if len(unclosed := unclosed[~np.append(fits | sorts["idle"], True)[unclosed + 1]]):
        raise DiffDyGError(
            f"{path}, line {unclosed[0] + first_line}: a quote is never closed, and takes in the next rows. "
            "Correct it, or give --quotes false if quotes are plain text."
        )
    if not np.array_equal(kept, starts):
        rows = rows.take(pc.index_in(pa.array(kept), pa.array(starts, pa.int64())))
    columns = {place: _cleaned(rows[f"c{place}"], separator, bool(continues.any())) for place in wanted}
    table = Table(origin, columns, kept + first_line, "line", layout.skipped + len(fits) - len(kept))
    table.reject((quotes & sorts["unpaired"] & ~fits)[kept], "a quote is out of place (see --quotes false)")
    table.reject(~fits[kept], f"it does not have the table's {width} fields")
    return table


def _cleaned(cells: Column, separator: str, spans_lines: bool) -> Column:
    if spans_lines:  # such a value holds the numbers of its lines
        cells = pc.replace_substring_regex(cells, rf"\n\d+{re.escape(separator)}", "\n")
    return pc.utf8_trim_whitespace(cells)
