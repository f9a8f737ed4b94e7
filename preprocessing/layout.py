"""A text file's separator, header and titles, from its first lines."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from preprocessing.roles import ROLES, means, plain_name
from preprocessing.settings import Reading
from utils.errors import DiffDyGError

COMMENT_MARK = r"(?:#|%|//)"
_DATE_THEN_CLOCK = r"(\d+[-/.]\w+[-/.]\d+)[ \t]+(\d+:\d\d\S*)(?:[ \t]+([AaPp][Mm]|UTC|Z)\b)?"
_SEPARATORS = ("\t", "::", ";", "|", ",", " ")  # on a tie the earlier wins: commas also occur inside numbers
_SPELLED = {"tab": "\t", "\\t": "\t", "space": " "}
# A number, or a date that starts with a digit, a month or a weekday.
_VALUE = re.compile(r"[-+.$€£]?\d|[A-Za-z]{3,9}\.?,? (\d|[A-Za-z]{3,9} +\d)")
_LAST_HEADER_LINE = 30


class Expected(NamedTuple):
    """What is known of a file before it is opened."""

    names: Sequence[str] = ()  # they help to tell the header from a title
    fewest_columns: int = 3
    only_ids: bool = False  # if so, a first line without numbers is no sign of a header
    separator: str = ""  # tried first

    def names_in(self, cells: Sequence[str]) -> int:
        known = {plain_name(name) for name in self.names if name and not name.isdecimal()}
        return sum(plain_name(cell) in known or means(cell, *ROLES, "node") for cell in cells)


class Layout(NamedTuple):
    separator: str  # a space stands for any run of spaces and tabs
    joins_clocks: bool  # whether a date and the clock after it are one field, though spaces separate fields
    encloses: bool  # whether most rows have a field in quotes
    names: list[str]
    header: str
    skipped: int  # lines above the first row


class _Line(NamedTuple):
    number: int
    text: str
    cells: list[str]  # of a comment, what follows its mark
    comment: bool

    @property
    def has_value(self) -> bool:
        return any(map(_VALUE.match, self.cells))

    @property
    def counts_columns(self) -> bool:
        """As pandas writes the header of columns without names."""
        return len(self.cells) > 1 and self.cells == [str(k) for k in range(len(self.cells))]


def delimiter_for(separator: str) -> str:
    """The one character that stands for the separator in what DuckDB reads."""
    return "\t" if separator == " " else separator if len(separator) == 1 else "\x1f"


def delimited(text: str, separator: str, joins_clocks: bool) -> str:
    """Lines with that character between their fields, and no padding before a quote."""
    if separator != " ":
        text = text.replace(separator, delimiter_for(separator))
        is_padded = '"' in text and '  "' in text  # DuckDB allows one space
        return re.sub(rf'(?m)(^|{re.escape(delimiter_for(separator))}) +"', r'\1"', text) if is_padded else text
    lines = pc.ascii_trim_whitespace(pc.split_pattern(pa.array([text]), "\n").flatten())
    if '"' in text:
        lines = pc.utf8_rtrim(pc.replace_substring_regex(lines, r'("[^"]*"\S*|\S+)\s*', "\\1\t"), "\t")
    else:
        lines = pc.binary_join(pc.ascii_split_whitespace(lines), "\t")
    if joins_clocks:
        lines = pc.replace_substring_regex(lines, _DATE_THEN_CLOCK, r"\1 \2 \3")
    return str(pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")[0].as_py())


def _cells(text: str, separator: str, joins_clocks: bool = False) -> list[str]:
    text = re.sub(r"(\w{100})\w+", r"\1", text)  # the csv module refuses long fields
    text, delimiter = delimited(text, separator, joins_clocks), delimiter_for(separator)
    try:
        cells = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:
        cells = [cell.strip(' "') for cell in text.split(delimiter)]
    return [cell.replace("\x1f", separator).strip() for cell in cells]


def _is_marked(text: str) -> bool:
    return bool(re.match(COMMENT_MARK, text.lstrip()))


def find_layout(origin: str, sample: dict[int, str], reading: Reading, expected: Expected) -> Layout:
    """From the first lines that are not empty, by their numbers."""
    if re.search(r'["\d\n\r]', reading.separator):
        raise DiffDyGError(f"--separator {reading.separator!r} cannot hold a quote, a digit or a line's end.")
    body = [text for text in sample.values() if not _is_marked(text)] or list(sample.values())
    names_date_and_clock = {"date", "time"} <= set(body[0].lower().split())
    joins = not names_date_and_clock and any(re.search(_DATE_THEN_CLOCK, text[:1000]) for text in body)
    separator, width = _separator(origin, body, joins, _SPELLED.get(reading.separator, reading.separator), expected)
    with_quotes = [text for text in body if any(re.fullmatch('".*"', cell) for cell in text.split(separator))]
    encloses = 2 * len(with_quotes) > len(body)

    lines = []
    for number, text in sample.items():
        cells = _cells(text, separator, joins)
        holds_data = text[1:2] != " " if expected.only_ids else any(map(_VALUE.match, cells[1:]))
        is_row = len(cells) == width and holds_data and cells[0].strip("#%/")
        is_comment = reading.comment != "none" and _is_marked(text) and not is_row
        if is_comment:
            cells = _cells(re.sub(r"^#fields\t|^[#%/ ]+", "", text), separator)
        lines.append(_Line(number, text, cells, is_comment))
    rows = [line for line in lines if not line.comment and sum(map(bool, line.cells)) >= min(2, width)]
    header = None if reading.header is False or not rows else _header(origin, lines, rows, width, reading, expected)
    if header is None:
        # Only lines that cannot be a damaged event count as a title.
        return Layout(separator, joins, encloses, [""] * width, "", rows[0].number - 1 if rows else 0)
    below = [line.cells for line in rows if line.number > header.number]
    return Layout(separator, joins, encloses, _names(header, below, width), header.text.rstrip(), header.number)


def _separator(origin: str, body: list[str], joins: bool, typed: str, expected: Expected) -> tuple[str, int]:
    """The one that gives the most rows, and best of all a header, the same number of fields; and that number."""
    may_be_one_column = expected.fewest_columns == 1
    usual = _SEPARATORS[:-1] if may_be_one_column else _SEPARATORS  # a lone id may hold spaces
    best, best_votes = (typed or "\t", 1), 0.0
    for separator in [typed] if typed else filter(None, [expected.separator, *usual]):
        rows = [_cells(text, separator, joins) for text in body]
        # Later rows first, so that in a short file a tie goes to the data and not to a title.
        widths = [len(row) for row in reversed(rows) if len(row) >= max(expected.fewest_columns, 2) and any(row)]
        if not widths:
            continue
        width, count = Counter(widths).most_common(1)[0]
        votes = count / 2 if separator == " " else count  # spaces also occur inside values
        if any(len(row) == width and expected.names_in(row) > 1 for row in rows[:_LAST_HEADER_LINE]):
            votes *= 3
        if votes > best_votes and (not may_be_one_column or 2 * count > len(body)):
            best, best_votes = (separator, width), votes
    if not best_votes and not may_be_one_column:
        raise DiffDyGError(
            f"{origin} has no rows of {expected.fewest_columns} or more fields, such as {body[-1][:60]!r}. "
            "Give --separator, if it is not a comma, semicolon, tab, |, :: or space."
        )
    return best


def _header(
    origin: str, lines: list[_Line], rows: list[_Line], width: int, reading: Reading, expected: Expected
) -> _Line | None:
    data = [line for line in rows if line.has_value and len(line.cells) >= width - 1 and not expected.only_ids]
    full = [line for line in data if all(line.cells) and len(line.cells) == width]
    # A title may hold a date and look like data, so a row of names wins further down too, but not below three events.
    for line in lines[: lines.index(full[2]) if len(full) > 2 else _LAST_HEADER_LINE]:
        is_names = expected.names_in(line.cells) >= (3 if line.has_value else 2) and line not in data[1:]
        if line.text.startswith("#fields\t") or (is_names and (len(line.cells) == width or not line.comment)):
            return line
    above = [line for line in rows if len(line.cells) == width and (not data or line.number < data[0].number)]
    if above and data:
        return above[-1]
    if above and expected.names_in(above[0].cells):
        return above[0]
    if reading.header is None and rows[0].counts_columns:
        if not all(re.fullmatch(r"\d{1,8}", cell) for line in rows[1:] for cell in line.cells):
            return rows[0]
        raise DiffDyGError(
            f"{origin}, line {rows[0].number}: {rows[0].text!r} could number the columns or be an event. "
            "Give --header true or --header false."
        )
    return rows[0] if reading.header else None


def _names(header: _Line, below: list[list[str]], width: int) -> list[str]:
    """R leaves out the name of its first column, which counts the rows. DyGLib's raw files leave out the last names."""
    counts_rows = len(below) > 2 and all(cells[0] == str(k) for k, cells in enumerate(below, 1))
    names = ["", *header.cells] if counts_rows and len(header.cells) == width - 1 else header.cells
    while width > len(names) and not any(any(cells[width - 1 :]) for cells in below):
        width -= 1  # a separator that ends each row opens no column
    return [""] * width if header.counts_columns else names + [""] * (width - len(names))
