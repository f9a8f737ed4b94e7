"""Times as numbers of any unit or as dates, and the clock that turns them into a dataset's own times."""

import contextlib
import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from preprocessing.numbers import Column, is_missing, is_text, looks_numeric, matches, plain_numbers
from utils.data.datasets import Dataset
from utils.errors import DiffDyGError

_DAY_AND_MONTH = r"^(?P<a>\d{1,2})[-/. ]+(?P<b>\d{1,2})[-/. ]+(?P<year>\d{4}|\d\d)(?P<rest>$|[ T,].*)"
_COMPACT = r"^(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(([01]\d|2[0-3])[0-5]\d[0-5]\d)?$"
_ZONED = r":\d\d(\.\d+)? ?([zZ]|[-+]\d\d(:?\d\d)?)$"
# Without a year, or with only a clock time, the parser would fill in today's date.
_HAS_YEAR = r"^\d{4}[-/.]\d|^\d{8}(T|\d{6})?|[A-Za-z]{3}.*\b\d{4}\b|^\d{1,2}[- ][A-Za-z]{3,9}[- ]\d\d\b"
_RANGE = pd.Timestamp("1678-01-01", tz="UTC"), pd.Timestamp("2262-01-01", tz="UTC")
_NOT_A_TIME = np.iinfo(np.int64).min
_SECONDS = {"d": 86400, "h": 3600, "min": 60, "s": 1}
Place = Callable[[int], str]


@dataclass(frozen=True)
class Clock:
    """A dataset's time is the user's less `origin`: in seconds for dates, and in the user's unit for numbers."""

    dates: bool = False
    origin: int | float = 0  # for dates, nanoseconds since 1970 in UTC
    date_order: str = "auto"

    @staticmethod
    def for_column(column: Column, date_order: str) -> "Clock":
        """A clock of the column's kind, with no origin yet."""
        if pa.types.is_temporal(column.type):
            return Clock(True, 0, date_order)
        present = column.filter(pa.array(~is_missing(column)))
        parts = present[:50], present  # the first few rule out most columns
        compact = len(present) > 0 and all(matches(part.cast(pa.string()), _COMPACT).all() for part in parts)
        return Clock(compact or not looks_numeric(column), 0, date_order)

    def read(self, column: Column, decimal: str, place: Place) -> tuple[np.ndarray, np.ndarray, "Clock"]:
        """The user's values, whole numbers kept exact; which are valid; and the clock with any date order learnt."""
        if self.dates:
            nanoseconds, order = _read_dates(column, self.date_order, place)
            return nanoseconds, nanoseconds != _NOT_A_TIME, replace(self, date_order=order)
        if pa.types.is_temporal(column.type):
            return np.zeros(len(column)), np.zeros(len(column), dtype=bool), self
        column = plain_numbers(column, decimal, place) if is_text(column) else column
        try:
            values = np.asarray(pc.fill_null(pc.cast(column, pa.int64()), 0))
        except pa.ArrowInvalid:
            values = np.asarray(pc.cast(column, pa.float64(), safe=False), dtype=np.float64)
        return values, np.asarray(pc.is_valid(column)) & np.isfinite(values), self

    def elapsed(self, values: np.ndarray) -> np.ndarray:
        """Subtracted before they become float64, which cannot tell nanoseconds since 1970 apart."""
        rough = values.astype(np.float64) - self.origin
        difference = np.where(np.abs(rough) < 2**62, (values - self.origin).astype(np.float64), rough)
        return difference / 1e9 if self.dates else difference

    def show(self, time: float) -> str:
        """A dataset's time as the user would write it."""
        if self.dates:
            moment = pd.Timestamp(int(self.origin), tz="UTC") + pd.Timedelta(round(time * 1e6), "us")
            return str(moment.isoformat()).replace("+00:00", "Z")
        whole = isinstance(self.origin, int) and float(time).is_integer()
        return str(int(self.origin) + int(time)) if whole else repr(float(self.origin + time))

    def duration(self, text: str) -> float:
        """A length of time on the dataset's clock, from "7d", "12h", "30min" or a number in the user's unit."""
        typed = re.fullmatch(r"(\d+\.?\d*(?:e[-+]?\d+)?) *([a-z]*)", text.strip().lower())
        if not typed or typed[2] not in ("", *_SECONDS):
            raise DiffDyGError(f"{text!r} is not a length of time. Write a number, or one like 7d, 12h or 30min.")
        return float(typed[1]) * _SECONDS.get(typed[2], 1)

    def show_duration(self, duration: float) -> str:
        """A length of time as the user would write it."""
        unit = next((unit for unit, seconds in _SECONDS.items() if duration >= seconds), "s")
        return f"{duration / _SECONDS[unit]:.4g}{unit}" if self.dates else f"{duration:.6g}"

    @property
    def kind(self) -> str:
        return "a date between the years 1678 and 2261" if self.dates else "a number"


def clock_of(dataset: Dataset) -> Clock:
    return Clock(**(dataset.description or {}).get("clock", {}))


def _read_dates(column: Column, order: str, place: Place) -> tuple[np.ndarray, str]:
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        return _nanoseconds(pd.to_datetime(column.to_pandas(), utc=True, errors="coerce")), order
    text = pc.fill_null(column.cast(pa.string()), "")
    for zone in (None, "UTC"):  # a clean ISO column, all without offsets or all with them, is one quick cast
        with contextlib.suppress(pa.ArrowInvalid):
            text[:100].cast(pa.timestamp("us", zone))
            return _read_dates(text.cast(pa.timestamp("us", zone)), order, place)
    numeric = matches(text, _DAY_AND_MONTH)
    if numeric.any():
        text, order = _as_year_first(text, numeric, order, place)
    for pattern, spelling in (
        (r"^(\d{4})[/.](\d\d?)[/.](\d)", r"\1-\2-\3"),
        (r"^(\d{8})(\d{6})$", r"\1T\2"),
        (r"(:\d\d),(\d)", r"\1.\2"),
        (r" ?(UTC|GMT)([-+]|$)", r"\2"),
    ):
        text = pc.replace_substring_regex(text, pattern, spelling) if matches(text, pattern).any() else text

    found = np.full(len(text), _NOT_A_TIME)
    usable, zoned = matches(text, _HAS_YEAR), matches(text, _ZONED)
    # Quick parsers first. Zoned and plain times go apart, or a plain one could take its neighbour's offset.
    for layout in ("ISO8601", None, "mixed"):
        for group in (zoned, ~zoned):
            rows = np.flatnonzero(usable & group & (found == _NOT_A_TIME))
            for chunk in np.array_split(rows, len(rows) // 2**20 + 1) if len(rows) else ():
                with warnings.catch_warnings(action="ignore"):
                    parsed = pd.to_datetime(
                        text.take(chunk).to_pandas(),
                        format=layout,
                        utc=True,
                        errors="coerce",
                        cache=layout != "ISO8601",
                    )
                found[chunk] = _nanoseconds(parsed)
        if layout == "ISO8601":
            # What looks like ISO and is not, such as a 13th month, must not be reread with day and month swapped.
            usable &= ~matches(text, r"^\d{4}-(1[3-9]|[2-9]\d)|\d [A-Z]{3,4}$|^\d+$") | matches(
                text, r"[A-Za-z]{3} \d+$"
            )
    return found, order


def _nanoseconds(moments: pd.Series) -> np.ndarray:
    inside = moments.where(moments.between(*_RANGE))
    return np.array(inside.dt.tz_localize(None).dt.as_unit("ns").to_numpy().view(np.int64))


def _as_year_first(text: Column, numeric: np.ndarray, order: str, place: Place) -> tuple[Column, str]:
    parts = pc.extract_regex(text, _DAY_AND_MONTH)
    a, b, year, rest = (pc.struct_field(parts, name) for name in ("a", "b", "year", "rest"))
    first, second, years = (np.asarray(pc.fill_null(pc.cast(part, pa.int16()), 1)) for part in (a, b, year))
    if order == "auto":
        day_first, month_first = (
            (first > 12) & (first < 32) & (second <= 12),
            (second > 12) & (second < 32) & (first <= 12),
        )
        if day_first.any() and month_first.any():
            one, other = int(day_first.argmax()), int(month_first.argmax())
            raise DiffDyGError(
                f"{place(one)} has the day first ({text[one].as_py()!r}), but {place(other)} has the month first "
                f"({text[other].as_py()!r}). Correct the dates, or give --date_order."
            )
        order = "day_first" if day_first.any() else "month_first" if month_first.any() else "auto"
        if order == "auto" and (unclear := numeric & (first != second)).any():
            row = int(unclear.argmax())
            raise DiffDyGError(
                f"{place(row)}: {text[row].as_py()!r} could have the day or the month first, and no other row settles "
                "it. Give --date_order day_first or month_first."
            )
    day, month = (a, b) if order == "day_first" else (b, a)
    year = pa.array(np.where(years < 69, years + 2000, np.where(years < 100, years + 1900, years))).cast(pa.string())
    date = pc.binary_join_element_wise(year, pc.utf8_lpad(month, 2, "0"), pc.utf8_lpad(day, 2, "0"), "-")
    return pc.coalesce(pc.binary_join_element_wise(date, pc.utf8_ltrim(rest, ","), ""), text), order
