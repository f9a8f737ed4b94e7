"""Opening a text file, compressed or not, as delimited rows or as JSON Lines."""

import bz2
import contextlib
import gzip
import io
import itertools
import json
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from preprocessing.delimited import LONGEST_LINE, read_delimited
from preprocessing.layout import Expected, find_layout
from preprocessing.settings import Reading
from preprocessing.table import Source, Table, check_size, duckdb_connection, matches
from utils.errors import DiffDyGError

_SAMPLE_LINES, _BLOCK = 300, 2**16


def _only_member(path: Path) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        members = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX" not in name]
        if len(members) != 1:
            raise DiffDyGError(f"{path} holds {len(members)} files. Unpack it, and name those with the events.")
        return archive.open(members[0])


_UNPACKERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open, ".zip": _only_member}
_UNPACKERS[".zst"] = lambda path: pa.input_stream(path, "zstd")


@contextlib.contextmanager
def opened(path: Path, encoding: str) -> Iterator[IO[str]]:
    unpack = _UNPACKERS.get(path.suffix.lower())
    try:
        with unpack(path) if unpack else path.open("rb") as binary, io.TextIOWrapper(binary, encoding) as file:
            yield file
    except UnicodeError as error:
        raise DiffDyGError(f"{path} is not {encoding} text. Give its --encoding, such as cp1252 or utf-16.") from error
    except LookupError as error:
        raise DiffDyGError(f"--encoding {encoding} is not known.") from error
    except (EOFError, OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, NotImplementedError) as error:
        raise DiffDyGError(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}.") from error


def open_text(path: Path, reading: Reading, expected: Expected, origin: str = "") -> Source:
    origin = origin or str(path)
    sample = _first_lines(path, reading.encoding)
    objects = [text for text in sample.values() if re.match(r'\s*\{\s*"', text)]
    if 2 * len(objects) > len(sample):
        names = list(dict.fromkeys(key for text in objects for key in _json_keys(text)))
        return Source(origin, names, lambda wanted: _read_json(path, reading.encoding, names, wanted), decimal=".")
    layout = find_layout(origin, sample, reading, expected)
    decided = {"separator": layout.separator, "header": bool(layout.header)}

    def read(wanted: Sequence[int]) -> Table:
        blocks = _blocks(path, reading.encoding, _BLOCK, layout.skipped)
        table, decided["quotes"] = read_delimited(origin, blocks, layout, reading, wanted)
        return table

    return Source(origin, layout.names, read, decided, first_line=sample[min(sample)])


def _first_lines(path: Path, encoding: str) -> dict[int, str]:
    """Those that are not empty, by their numbers."""
    with opened(path, encoding) as file:
        lines = iter(lambda: file.readline(LONGEST_LINE), "")
        filled = ((number, text.rstrip("\n")) for number, text in enumerate(lines, 1) if text.strip())
        sample = dict(itertools.islice(filled, _SAMPLE_LINES))
    if not sample:
        raise DiffDyGError(f"{path} is empty.")
    lengths = [len(text) + 1 for text in sample.values()]
    if "\0" in sample[min(sample)] or max(lengths) > LONGEST_LINE:
        raise DiffDyGError(f"{path} is not a table in {encoding} text. Save it as CSV, or give --encoding.")
    if path.suffix.lower() not in _UNPACKERS:
        # Later lines are often longer than the first, so only a clear excess is refused unread.
        check_size(str(path), path.stat().st_size / np.mean(lengths) / 1.5, 1)
    return sample


def _blocks(path: Path, encoding: str, size: int, skipped: int = 0) -> Iterator[str]:
    """Many whole lines at a time, without the last one's end."""
    with opened(path, encoding) as file:
        for _ in range(skipped):
            file.readline()
        while text := file.read(size) + file.readline():
            yield text.removesuffix("\n")


def _json_keys(text: str) -> list[str]:
    try:
        return list(json.loads(text))
    except ValueError:
        return []


def _read_json(path: Path, encoding: str, names: list[str], wanted: Sequence[int]) -> Table:
    pointers = ["/" + names[place].replace("~", "~0").replace("/", "~1") for place in wanted]
    query = "select number, case when json_valid(line) then json_extract_string(line, ?) end as cells from block"
    parts, count = [], 0
    with duckdb_connection() as database:
        for text in _blocks(path, encoding, 64 * _BLOCK):  # each takes a query
            lines = pa.array(text.split("\n"))
            block = pa.table({"number": count + 1 + np.arange(len(lines)), "line": lines})
            database.register("block", block.filter(matches(lines, r"\S")))
            parts.append(pa.table(database.sql(query, params=[pointers])))
            count += len(lines)
            check_size(str(path), count, len(wanted))
    rows = pa.concat_tables(parts)
    columns = {place: pc.utf8_trim_whitespace(pc.list_element(rows["cells"], k)) for k, place in enumerate(wanted)}
    table = Table(str(path), columns, np.asarray(rows["number"]), "line", count - len(rows))
    table.reject(np.asarray(pc.is_null(rows["cells"])), "it is not JSON")
    return table
