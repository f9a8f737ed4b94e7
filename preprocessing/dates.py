"""Dates in any usual spelling, as nanoseconds since 1970 in UTC."""

import calendar
import contextlib
import re
from collections import Counter
from collections.abc import Sequence
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from preprocessing.table import Column, Table, at_rows, duckdb_connection, even_sample, matches
from utils.errors import DiffDyGError

NO_DATE = np.iinfo(np.int64).min
COMPACT = r"^(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(([01]\d|2[0-3])([0-5]\d){0,2})?(\.0)?$"
_ORDERS = {"day_first": "dmy", "month_first": "mdy", "year_first": "ymd"}
_IMPLIED_ORDERS = {"year_first": "%y.%m.%d", "day_first": "%d.%m.%[yY]", "month_first": "%m.%d..?%[yY]"}
_UNCLEAR = r"(^|\s)\d\d?[-/. ]+(\d\d?[-/. ,]+\d|[A-Za-z]+[-/. ]+\d\d($|\s))"  # 01/02/2024, or 24-Jan-05
_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_LIMIT = 9_214_560_000 * 10**9  # the years 1678 to 2261 fit into 64 bits
_WORDS = {name.lower(): "%B" for name in calendar.month_name[1:]} | {name.lower(): "%A" for name in calendar.day_name}
_WORDS |= {name[:3]: code.lower() for name, code in _WORDS.items()} | {"sept": "%bt"}
# Other zones' abbreviations are not here, since several places share each.
_LITERALS = {"t", "z", "utc", "gmt", "at", "of", "st", "nd", "rd", "th"}
_CLOCK = re.compile(
    r"(?<!\d)(?P<hour>\d\d?(?=:\d\d(?!\d)| ?[AaPp][Mm]))(?P<minute>:\d\d)?(?P<second>:\d\d)?"
    r"(?P<fraction>[.,]\d+)?(?P<half> ?[AaPp][Mm])?(?P<zone> ?(UTC|GMT)?[-+]\d\d(:?\d\d)?(?![-/\d]))?"
)
_database = cache(duckdb_connection)


def _nanoseconds(column: Column) -> np.ndarray:
    column = column.cast(pa.timestamp("ms")) if pa.types.is_date(column.type) else column
    counts, factor = np.asarray(pc.fill_null(column.cast(pa.int64()), NO_DATE)), _NANOSECONDS[column.type.unit]
    return np.where((counts > -_LIMIT // factor) & (counts < _LIMIT // factor), counts * factor, NO_DATE)


def _parsed(text: Column, spelling: str) -> np.ndarray:
    import duckdb

    parse = duckdb.FunctionExpression(
        "try_strptime", duckdb.ColumnExpression("text"), duckdb.ConstantExpression(spelling)
    )
    with _database().cursor() as database:
        try:
            parsed = pa.table(database.from_arrow(pa.table({"text": text})).select(parse))
        except duckdb.InvalidInputException as error:
            raise DiffDyGError(f"--time_format {spelling!r} is not a format such as '%d.%m.%Y %H:%M'.") from error
    moments = _nanoseconds(parsed[0])
    if (moments == 0).any():  # DuckDB takes this word in any format
        moments[matches(text, "(?i)^epoch$")] = NO_DATE
    return moments


def _format_of(value: str, order: str) -> str | None:
    """The strptime format of a value, with `order` for the numbers that could be the day, the month or the year."""
    if compact := re.fullmatch(r"\d{8}([T _]?)(\d{2}|\d{4}|\d{6})?(Z|\.0|)", value):
        return "%Y%m%d" + compact[1] + "%H%M%S"[: len(compact[2] or "")] + compact[3]
    codes = {"hour": "%H", "minute": ":%M", "second": ":%S", "half": "%p", "fraction": "%n", "zone": "%z"}
    clock = ""
    if found := _CLOCK.search(value):
        for part, text in found.groupdict().items():
            clock += re.sub(r"[-+:\d].*|(?i:[ap]m)", codes[part], text or "")
        clock = clock.replace("%H", "%I") if found["half"] else clock
        value = value[: found.start()] + "\0" + value[found.end() :]
    tokens = re.findall(r"\([^)%]*\)$|\d+|[A-Za-z]+|.", value)
    if "%" in tokens or any(token.isalpha() and token.lower() not in _WORDS.keys() | _LITERALS for token in tokens):
        return None
    tokens = [_WORDS.get(token.lower(), token) for token in tokens]
    slots = [k for k, token in enumerate(tokens) if token.isdecimal() or token[:2] in ("%b", "%B")]
    shape = "".join("m" if "%" in tokens[k] else {4: "y", 8: "8"}.get(len(tokens[k]), "?") for k in slots)
    if shape == "8":
        tokens[slots[0]] = "%Y%m%d"
    else:
        orders = (_ORDERS[order], "dmy", "mdy", "ymd", *(("ym", "my") if "y" in shape else ()))
        fitting = [parts for parts in orders if re.fullmatch(shape.replace("?", "."), parts)]
        if not fitting:  # such as a clock without a date
            return None
        for k, part, known in zip(slots, fitting[0], shape, strict=True):
            tokens[k] = {"?": f"%{part}", "y": "%Y", "m": tokens[k]}[known]
    return "".join(tokens).replace("\0", clock)


def _formats_to_try(text: Column, order: str) -> list[str]:
    found = Counter(_format_of(value[:100], order) for value in pc.unique(text)[:1000].to_pylist())
    return [spelling for spelling, _ in found.most_common() if spelling]


def _read_in_order(text: Column, order: str, formats: Sequence[str]) -> tuple[np.ndarray, list[str]]:
    """The moments and the formats that read them: `formats`, then a sample's, then those of what is still unread."""
    moments, rows, used = np.full(len(text), NO_DATE), np.arange(len(text)), list[str]()
    for stage in ("given", "sample", "rest"):
        if stage != "given":
            examples = even_sample(text, 50) if stage == "sample" else pc.replace_substring_regex(text, r"\d", "1")
            formats = _formats_to_try(examples, order)
        for spelling in formats:
            if spelling in used or not len(rows):
                continue
            moments[rows] = parsed = _parsed(text, spelling)
            unread = parsed == NO_DATE
            if not unread.all():
                used.append(spelling)
                rows, text = rows[unread], text.filter(unread)
    return moments, used


def read_dates(table: Table, position: int, formats: Sequence[str], order: str) -> tuple[np.ndarray, list[str], str]:
    """The moments, with NO_DATE where there is none; the formats that read them; and the order, if it came up."""
    column = table.columns[position]
    if pa.types.is_temporal(column.type):
        return _nanoseconds(column), [], order
    text = pc.fill_null(column.cast(pa.string()), "")
    for zone in () if any("%Y-%d" in spelling for spelling in formats) else (None, "UTC"):
        with contextlib.suppress(pa.ArrowInvalid):  # clean ISO dates, all without offsets or all with, take one cast
            text[:100].cast(pa.timestamp("ns", zone))
            return _nanoseconds(text.cast(pa.timestamp("ns", zone))), [], order
    if order == "auto":
        implied = [name for name, pattern in _IMPLIED_ORDERS.items() if re.search(pattern, " ".join(formats))]
        order = implied[0] if implied else _settle_order(table, text, formats)
    moments, used = _read_in_order(text, "day_first" if order == "auto" else order, formats)
    # Dates such as 01/01/2024 say nothing about the order of later ones.
    return moments, [spelling for spelling in used if order != "auto" or not re.search("%d.%m", spelling)], order


def _settle_order(table: Table, text: Column, formats: Sequence[str]) -> str:
    """The one order that the values allow, or "auto" if all orders read them alike."""
    all_unclear = matches(even_sample(text), _UNCLEAR).all()
    unclear = np.arange(len(text)) if all_unclear else np.flatnonzero(matches(text, _UNCLEAR))
    for rows in (unclear[:: len(unclear) // 2000 + 1], unclear):  # all of them only if a sample leaves it open
        values = at_rows(text, rows)
        readings = _possible_readings(table, rows, values, formats)
        if len(readings) == 1:
            return next(iter(readings))
        moments = np.stack(list(readings.values()))
        differs = (moments != moments[0]).any(0)
        months_have_names = not matches(values, r"\d[-/. ]+\d+[-/. ,]").any()
        if months_have_names and not differs.any():
            break
    if not differs.any():
        return "auto"
    row = int(differs.argmax())
    days = dict(zip(readings, _days(moments[:, row]), strict=True))
    shown = " or ".join(f"{day} ({order})" for order, day in days.items() if not np.isnat(day))
    raise DiffDyGError(
        f"{table.place(rows[row])}: {values[row].as_py()!r} could be {shown}, and no other row settles it. "
        "Give --date_order, or --time_format."
    )


def _possible_readings(table: Table, rows: np.ndarray, values: Column, formats: Sequence[str]) -> dict[str, np.ndarray]:
    """The moments in each order that the values, those of the table's `rows`, do not rule out."""
    readings = {order: _read_in_order(values, order, formats)[0] for order in _ORDERS}
    day, month, year = (moments != NO_DATE for moments in readings.values())
    year &= not np.array_equal(readings["year_first"], readings["day_first"])  # four digits show the year
    if year.sum() > 2 * max(day.sum(), month.sum()):
        return {"year_first": readings["year_first"]}
    only_day, only_month = np.flatnonzero(day & ~month), np.flatnonzero(month & ~day)
    if len(only_day) and len(only_month):
        one, other = only_day[0], only_month[0]
        raise DiffDyGError(
            f"{table.place(rows[one])} has the day first ({values[one].as_py()!r}), but {table.place(rows[other])} has "
            f"the month first ({values[other].as_py()!r}). Correct the dates, or give --date_order or --time_format."
        )
    orders = ["day_first"] if len(only_day) else ["month_first"] if len(only_month) else ["day_first", "month_first"]
    if year.sum() >= (day | month).sum() > 0 and not _is_far_fetched(readings["year_first"], readings[orders[0]]):
        orders.append("year_first")
    return {order: readings[order] for order in orders}


def _days(moments: np.ndarray) -> np.ndarray:
    return moments.astype("M8[ns]").astype("M8[D]")


def _is_far_fetched(year_first: np.ndarray, other: np.ndarray) -> bool:
    """Days read as years scatter a log over decades, and put its rows out of order."""
    both = (year_first != NO_DATE) & (other != NO_DATE)
    days, other = _days(year_first[both]), _days(other[both])
    if (days == days.astype("M8[M]")).all():  # a monthly log
        return False
    is_sorted = [(moments[1:] >= moments[:-1]).all() for moments in (days, other)]
    return bool(np.ptp(days) > np.ptp(other) and is_sorted[1] >= is_sorted[0])
