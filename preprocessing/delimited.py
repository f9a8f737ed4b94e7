"""Delimited text. DuckDB parses it, and each of its lines ends up as a row, as a bad row or passed over."""

import re
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from preprocessing.layout import COMMENT_MARK, Layout, delimited, delimiter_for
from preprocessing.settings import Reading
from preprocessing.table import Column, Table, check_size, duckdb_connection
from utils.errors import DiffDyGError

LONGEST_LINE, _SPARE_FIELDS = 2**24, 4
# A record is a line, or several that a quote joins. Its fate is one of these, from the best to the worst.
_ROW, _IDLE, _MISFIT, _MISQUOTED, _ESCAPED, _SWALLOWS_ROWS = range(6)
_IDLE_MARK = "\x1e"  # put before each line that holds no row, so that DuckDB has a record for an empty one too


def read_delimited(
    origin: str, blocks: Iterable[str], layout: Layout, reading: Reading, wanted: Sequence[int]
) -> tuple[Table, bool]:
    """The rows in the blocks of lines, and whether quotes enclosed fields."""
    idle, count, quotes = _idle_lines(layout, reading.comment), 0, reading.quotes is not False
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "rows")  # DuckDB reads few encodings and archives, and no runs of spaces or mixed line ends
        with copy.open("w", encoding="utf-8", newline="") as file:
            for text in blocks:
                count += text.count("\n") + 1
                check_size(origin, count, len(wanted))
                text = delimited(text, layout.separator, layout.joins_clocks)
                file.write(idle.sub(f"\n{_IDLE_MARK}", f"\n{text}\n")[1:])
            file.write('the"end\n')  # without a later quote, DuckDB drops an unclosed one's text and reports nothing
        records = _parse(copy, layout, reading, wanted, quotes)
        if reading.quotes is None and not reading.escape and _quotes_may_be_text(np.asarray(records["fate"]), layout):
            plain = _parse(copy, layout, reading, wanted, quotes=False)
            if _MISFIT not in np.asarray(plain["fate"])[:-1]:
                records, quotes = plain, False

    fate, lines = np.asarray(records["fate"]), np.asarray(records["line_count"])
    starts = layout.skipped + 1 + np.cumsum(lines) - lines
    if _SWALLOWS_ROWS in fate or lines.sum() != count + 1:
        raise DiffDyGError(
            f"{origin}, line {starts[fate.argmax()]}: a quote is never closed, and takes in the next rows. Correct it, "
            "or give --quotes false if quotes are plain text, or --quotes true if those lines are one value."
        )
    kept = np.append(fate[:-1] != _IDLE, False)
    records = records.filter(kept) if _IDLE in fate else records[:-1]  # a slice copies nothing
    columns = {place: _restored(records[f"c{place}"], layout, spans_lines=lines.max() > 1) for place in wanted}
    table = Table(origin, columns, starts[kept], "line", passed_over=layout.skipped + count - int(kept.sum()))
    table.reject(fate[kept] == _MISFIT, f"it does not have the table's {len(layout.names)} fields")
    table.reject(fate[kept] == _MISQUOTED, "a quote is out of place (--quotes false takes quotes as plain text)")
    table.reject(fate[kept] == _ESCAPED, "a quote follows a backslash (--escape '\\' takes it as part of the value)")
    return table, quotes


def _restored(cells: Column, layout: Layout, spans_lines: bool) -> Column:
    """A value in quotes may hold the copy's marks and delimiters."""
    if spans_lines:
        cells = pc.replace_substring(cells, _IDLE_MARK, "")
    if len(layout.separator) > 1:
        cells = pc.replace_substring(cells, delimiter_for(layout.separator), layout.separator)
    return pc.utf8_trim_whitespace(cells)


def _idle_lines(layout: Layout, comment: str) -> re.Pattern[str]:
    """The line's end before an empty row, the header again, or a comment that is one even with a row's fields."""
    header = delimited(layout.header, layout.separator, layout.joins_clocks)
    patterns = [rf'(?:[ \t{re.escape(delimiter_for(layout.separator))}]|"")*', rf"\ufeff?{re.escape(header)}[ \t]*"]
    if not comment:
        words = r"\t.*" if layout.separator == " " else r' [^\d"\n]*'
        patterns.append(rf" *{COMMENT_MARK}+(?:{words})?")
    elif comment != "none":
        patterns.append(rf"[ \t]*{re.escape(comment)}.*")
    first_letter = rf"[\W{re.escape(header[:1] + comment[:1])}]"  # rules out most lines at a glance
    return re.compile(rf"\n(?={first_letter})(?=(?:{'|'.join(patterns)})\n)")


def _parse(copy: Path, layout: Layout, reading: Reading, wanted: Sequence[int], quotes: bool) -> pa.Table:
    """Each record's wanted cells, its fate, and its number of lines."""
    width, delimiter = len(layout.names), f"chr({ord(delimiter_for(layout.separator))})"
    fields = [f"c{place}" for place in range(width + _SPARE_FIELDS)]
    every, spare, cells = ", ".join(fields), ", ".join(fields[width:]), ", ".join(fields[place] for place in wanted)
    lines = f"case when contains(concat({every}), chr(10)) then split(concat_ws({delimiter}, {every}), chr(10)) end"
    widths = f"[len(split(line, {delimiter})) for line in lines if not starts_with(line, '{_IDLE_MARK}')]"
    holds_rows = f"lines is not null and len({widths}) > 1 and list_distinct({widths}) = [{width}]"
    # A row may lack unused fields at its end, unless spaces separate them and any one could be missing.
    last = width - 1 if layout.separator == " " else max(wanted)
    fits = f"c{last} is not null and (c{width} is null or trim(concat({spare})) = '')"
    if not quotes and reading.quotes is None:  # as a guess, plain quotes have to leave every row whole
        fits = f"c{width - 1} is not null and c{width} is null"
    is_comment = "false" if reading.comment else rf"regexp_matches(c0, '^\s*{COMMENT_MARK}')"
    of_rows = f"""{cells}, coalesce(len(lines), 1)::int as line_count, case
        when {"false" if reading.quotes else holds_rows} then {_SWALLOWS_ROWS}
        when starts_with(c0, '{_IDLE_MARK}') then if(lines is null, {_IDLE}, {_SWALLOWS_ROWS})
        when {fits} then {_ROW}
        when lines is not null then {_SWALLOWS_ROWS}
        when {is_comment} then {_IDLE}
        else {_MISFIT} end::tinyint as fate"""
    of_rejects = rf"""select line::bigint as record, any_value(csv_line) as c0, 1 as line_count, case
        when contains(c0, chr(10)) then {_SWALLOWS_ROWS}
        when starts_with(c0, '{_IDLE_MARK}') then {_IDLE}
        when bool_or(error_type = 'UNQUOTED VALUE') then if(contains(c0, '\"'), {_ESCAPED}, {_MISQUOTED})
        when {is_comment} then {_IDLE}
        else {_MISFIT} end::tinyint as fate from reject_errors group by line order by line"""
    quote, escape = ('"', reading.escape or '"') if quotes else ("", "")
    with duckdb_connection() as database:
        parsed = database.read_csv(
            str(copy), columns=dict.fromkeys(fields, "VARCHAR"), header=False, auto_detect=False,
            sep=delimiter_for(layout.separator), quotechar=quote, escapechar=escape, na_values="\0", null_padding=True,
            store_rejects=True, parallel=False, max_line_size=LONGEST_LINE, buffer_size=2 * LONGEST_LINE,
        )  # fmt: skip
        rows = pa.table(parsed.project(f"*, {lines} as lines").project(of_rows))
        rejects = pa.table(database.sql(of_rejects))
    if not len(rejects):
        return rows
    numbers = np.arange(len(rejects))
    order = np.insert(np.arange(len(rows)), np.asarray(rejects["record"]) - 1 - numbers, len(rows) + numbers)
    return pa.concat_tables([rows, rejects.select(["line_count", "fate"])], promote_options="default").take(order)


def _quotes_may_be_text(fate: np.ndarray, layout: Layout) -> bool:
    """Whether quotes break rows, in a file that does not otherwise use them."""
    if layout.encloses or _ESCAPED in fate:
        return False
    # Text has commas too, so there a value's lines can look like rows.
    return layout.separator != "," if _SWALLOWS_ROWS in fate else _MISQUOTED in fate
