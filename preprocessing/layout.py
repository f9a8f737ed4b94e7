"""A text file's separator, header and titles, from its first lines."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from preprocessing.roles import ROLES, means, plain_name
from preprocessing.settings import Reading
from utils.errors import DiffDyGError

COMMENT_MARK = r"^\s*(#|%|//)"
DATE_THEN_CLOCK = r"(\d+[-/.]\w+[-/.]\d+)\s+(\d+:\d\d\S*)(?:\s+([AaPp][Mm]|UTC|Z)\b)?"
_SEPARATORS = ("\t", "::", ";", "|", ",", " ")  # on a tie the earlier wins: commas also occur inside numbers
_SPELLED = {"tab": "\t", "\\t": "\t", "space": " "}
# A number, or a date that starts with a digit, a month or a weekday.
_VALUE = re.compile(r"[-+.$€£]?\d|[A-Za-z]{3,9}\.?,? (\d|[A-Za-z]{3,9} +\d)")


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

    @property
    def delimiter(self) -> str:
        """The one character that stands for the separator in what DuckDB reads."""
        return "\t" if self.separator == " " else self.separator if len(self.separator) == 1 else "\x1f"


class _Line(NamedTuple):
    number: int
    text: str
    cells: list[str]  # of a comment, what follows its mark
    comment: bool

    @property
    def has_value(self) -> bool:
        return any(map(_VALUE.match, self.cells))


def _cells(text: str, separator: str, joins_clocks: bool = False) -> list[str]:
    if separator == " " and joins_clocks:
        text = re.sub(rf'(?<!\S){DATE_THEN_CLOCK}(?=[^"]*("[^"]*"[^"]*)*$)', r'"\1 \2 \3"', text)
    text = " ".join(text.split()) if separator == " " else text
    text = re.sub(r"(\w{100})\w+", r"\1", text)  # the csv module refuses long fields
    reader = csv.reader([text.replace(separator, "\x1f")], delimiter="\x1f", skipinitialspace=True, strict=True)
    try:
        cells = next(reader)
    except csv.Error:
        cells = [cell.strip(' "') for cell in text.split(separator)]
    return [cell.replace("\x1f", separator).strip() for cell in cells]


def find_layout(origin: str, sample: dict[int, str], reading: Reading, expected: Expected) -> Layout:
    """From the first lines that are not empty, by their numbers."""
    if re.search(r'["\d\n\r]', reading.separator):
        raise DiffDyGError(f"--separator {reading.separator!r} cannot hold a quote, a digit or a line's end.")
    body = [text for text in sample.values() if not re.match(COMMENT_MARK, text)] or list(sample.values())
    # A header may name the date and the clock as two columns.
    joins = not body or not {"date", "time"} <= set(body[0].lower().split())
    joins &= any(re.search(DATE_THEN_CLOCK, text[:1000]) for text in body)
    separator, width = _separator(origin, body, joins, _SPELLED.get(reading.separator, reading.separator), expected)
    encloses = 2 * sum(any(re.fullmatch('".*"', cell) for cell in text.split(separator)) for text in body) > len(body)
    lines = []
    for number, text in sample.items():
        cells = _cells(text, separator, joins)
        holds_data = text[1:2] != " " if expected.only_ids else any(map(_VALUE.match, cells[1:]))
        is_row = len(cells) == width and holds_data and cells[0].strip("#%/")
        comment = reading.comment != "none" and bool(re.match(COMMENT_MARK, text)) and not is_row
        if comment:
            cells = _cells(re.sub(r"^#fields\t|^[#%/ ]+", "", text), separator)
        lines.append(_Line(number, text, cells, comment))
    rows = [line for line in lines if not line.comment and sum(map(bool, line.cells)) >= min(2, width)]
    header = None if reading.header is False or not rows else _header(origin, lines, rows, width, reading, expected)
    if header is None:
        # Only lines that cannot be a damaged event count as a title.
        return Layout(separator, joins, encloses, [""] * width, "", rows[0].number - 1 if rows else 0)
    below = [line.cells for line in rows if line.number > header.number]
    # R leaves out the name of its first column, which counts the rows. DyGLib's raw files leave out the last names.
    counts_rows = len(below) > 2 and [cells[0] for cells in below] == [str(k + 1) for k in range(len(below))]
    names = [""] * (counts_rows and len(header.cells) == width - 1) + header.cells
    while width > len(names) and not any(any(cells[width - 1 :]) for cells in below):
        width -= 1  # a separator that ends each row opens no column
    names = [""] * width if _counts_columns(header) else names + [""] * (width - len(names))
    return Layout(separator, joins, encloses, names, header.text, header.number)


def _separator(origin: str, body: list[str], joins: bool, typed: str, expected: Expected) -> tuple[str, int]:
    """The one that gives the most rows, and best of all a header, the same number of fields; and that number."""
    usual = _SEPARATORS if expected.fewest_columns > 1 else _SEPARATORS[:-1]  # a lone id may hold spaces
    best = (0.0, typed or "\t", 1)
    for separator in [typed] if typed else filter(None, [expected.separator, *usual]):
        rows = [_cells(text, separator, joins) for text in body]
        # Later rows first, so that in a short file a tie goes to the data and not to a title.
        widths = Counter(len(row) for row in rows[::-1] if len(row) >= max(expected.fewest_columns, 2) and any(row))
        for width, count in widths.most_common(1):
            weight = 0.5 if separator == " " else 1  # spaces also occur inside values, so they have to win clearly
            weight *= 3 if any(len(row) == width and expected.names_in(row) > 1 for row in rows[:30]) else 1
            if count * weight > best[0] and (expected.fewest_columns > 1 or 2 * count > len(body)):
                best = count * weight, separator, width
    if not body:
        raise DiffDyGError(f"{origin} is empty.")
    if not best[0] and expected.fewest_columns > 1:
        raise DiffDyGError(
            f"{origin} has no rows of {expected.fewest_columns} or more fields, such as {body[-1][:60]!r}. "
            "Give --separator, if it is not a comma, semicolon, tab, |, :: or space."
        )
    return best[1:]


def _counts_columns(line: _Line) -> bool:
    """As pandas writes the header of columns without names."""
    return len(line.cells) > 1 and line.cells == [str(k) for k in range(len(line.cells))]


def _header(
    origin: str, lines: list[_Line], rows: list[_Line], width: int, reading: Reading, expected: Expected
) -> _Line | None:
    data = [line for line in rows if line.has_value and len(line.cells) >= width - 1 and not expected.only_ids]
    full = [line for line in data if all(line.cells) and len(line.cells) == width]
    # A title may hold a date and look like data, so a row of names wins further down too, but not below three events.
    for line in lines[: lines.index(full[2]) if len(full) > 2 else 30]:
        is_names = expected.names_in(line.cells) >= (3 if line.has_value else 2) and line not in data[1:]
        if line.text.startswith("#fields\t") or (is_names and (len(line.cells) == width or not line.comment)):
            return line
    above = [line for line in rows if len(line.cells) == width and (not data or line.number < data[0].number)]
    if above and (data or expected.names_in(above[0].cells)):
        return above[-1] if data else above[0]
    if reading.header is None and _counts_columns(rows[0]):
        if not all(re.fullmatch(r"\d{1,8}", cell) for line in rows[1:] for cell in line.cells):
            return rows[0]
        raise DiffDyGError(
            f"{origin}, line {rows[0].number}: {rows[0].text!r} could number the columns or be an event. "
            "Give --header true or --header false."
        )
    return rows[0] if reading.header else None
