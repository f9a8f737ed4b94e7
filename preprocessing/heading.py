"""Telling a table's header from a title above it and from its first row."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from preprocessing.table import OBVIOUS_NAMES, is_obvious, plain_name

# A number, or a date that starts with a digit, a month or a weekday.
_VALUE = re.compile(r"[-+.$€£]?\d|[A-Za-z]{3,9}\.?,? (\d|[A-Za-z]{3,9} +\d)")
_LAST_HEADER_LINE = 30


class Line(NamedTuple):
    number: int
    cells: list[str]  # of a comment, what follows its mark
    comment: bool

    @property
    def has_value(self) -> bool:
        return any(map(_VALUE.match, self.cells))


class Heading(NamedTuple):
    last_line: int  # the events start after it
    cells: list[str]  # empty without a header
    names: list[str]  # one for each column
    titles: int


def find_heading(lines: list[Line], width: int, typed_names: Sequence[str], only_ids: bool) -> Heading:
    """From a file's first lines that are not empty, and the number of fields that most of them have.

    Where rows may hold `only_ids`, a first line without numbers is no sign of a header.
    """
    rows = [line for line in lines if not line.comment and sum(map(bool, line.cells)) >= min(2, width)]
    data = [line for line in rows if line.has_value and len(line.cells) >= width - 1]
    header = _header(
        lines, rows, [] if only_ids else data, width, {plain_name(name) for name in typed_names if not name.isdecimal()}
    )
    # Without a header, only lines that cannot be a damaged event count as a title.
    start = header.number if header else rows[0].number if rows else 1
    titles = sum(line.number < start and not line.comment and any(line.cells) for line in lines)
    if header is None:
        return Heading(start - 1, [], [""] * width, titles)
    # R leaves out the name of its first column, which counts the rows. DyGLib's raw files leave out the last names.
    counts_rows = len(data) > 2 and [line.cells[0] for line in data] == [str(k + 1) for k in range(len(data))]
    names = [""] * (counts_rows and len(header.cells) == width - 1) + header.cells
    return Heading(start, header.cells, names + [""] * (width - len(names)), titles)


def _header(lines: list[Line], rows: list[Line], data: list[Line], width: int, typed: set[str]) -> Line | None:
    def known_names(line: Line) -> int:
        names = filter(plain_name, line.cells)
        return sum(plain_name(name) in typed or any(is_obvious(role, name) for role in OBVIOUS_NAMES) for name in names)

    first_data = data[0].number if data else lines[-1].number + 1
    for line in lines[:_LAST_HEADER_LINE]:
        # A title may hold a date and look like data, so a row of names wins further down too.
        # A header may number some of its columns, so with all three names it wins over being the first row of data.
        is_names = known_names(line) >= (3 if line.has_value else 2) and (
            not line.has_value or line.number == first_data
        )
        if is_names and (len(line.cells) == width or not line.comment):
            return line
    above = [line for line in rows if line.number < first_data and len(line.cells) == width]
    if data:
        return above[-1] if above else None
    return above[0] if above and known_names(above[0]) else None
