"""The clock that turns a user's times, numbers or dates, into a dataset's own and back."""

import math
import re
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from preprocessing.dates import COMPACT, NO_DATE, read_dates
from preprocessing.numbers import is_text, looks_numeric, read_numbers
from preprocessing.settings import Reading
from preprocessing.sources import as_column
from preprocessing.table import Table, even_sample, matches
from utils.data.datasets import Dataset
from utils.errors import DiffDyGError

_SECONDS = {"w": 604800, "d": 86400, "h": 3600, "min": 60, "s": 1, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
_SINCE_1970 = {unit: (3e8 / _SECONDS[unit], 4.2e9 / _SECONDS[unit]) for unit in ("s", "ms", "us", "ns")}  # 1979 to 2103


def _unix_units(values: np.ndarray) -> dict[str, np.ndarray]:
    """For each unit, which values would be Unix times in it."""
    return {unit: (low <= values) & (values <= high) for unit, (low, high) in _SINCE_1970.items()}


@dataclass(frozen=True)
class Clock:
    """A dataset's time is the user's less `origin`, in seconds for dates, divided by `scale`."""

    dates: bool = False
    origin: int | float = 0  # for dates, nanoseconds since 1970 in UTC
    scale: float = 1.0
    unit: str = ""  # of numbers, if it is known
    unix: bool = False  # whether the numbers count from 1970, and so are dates too
    date_order: str = "auto"
    formats: tuple[str, ...] = ()  # none for ISO dates
    decimal: str = "."

    @staticmethod
    def learn(table: Table, position: int, reading: Reading, unit: str, decimal: str) -> tuple["Clock", np.ndarray]:
        """A clock for the column, with no origin or scale yet, and the column's values."""
        sample = even_sample(table.columns[position])
        compact = unit == "auto" and 2 * matches(sample.cast(pa.string()), COMPACT).sum() > len(sample)
        if reading.time_format or compact or not looks_numeric(sample):
            typed = [reading.time_format] if reading.time_format else []
            values, formats, order = read_dates(table, position, typed, reading.date_order)
            clock = Clock(dates=True, date_order=order, formats=tuple(formats))
            table.reject(values == NO_DATE, f"the time is not {clock.kind} (see --time_format)", position)
            if unit not in ("auto", "none"):
                raise DiffDyGError(f"--time_unit is for numbers, and the times in {table.origin} are not numbers.")
            return clock, values
        values = Clock(decimal=decimal).read(table, position)
        counts = {name: int(found.sum()) for name, found in _unix_units(values[table.good]).items()}
        commonest = max(counts, key=counts.__getitem__)
        unix = unit in ("auto", commonest) and sum(counts.values()) > 0.95 * table.good.sum()
        unit = commonest if unix else "" if unit in ("auto", "none") else unit
        clock = Clock(unit=unit, unix=bool(unix), decimal="," if decimal == "," else ".")
        clock._reject_other_units(table, position, values)
        return clock, values

    def read(self, table: Table, position: int) -> np.ndarray:
        """The user's values, with whole numbers kept exact. Rows without a time are rejected."""
        column = table.columns[position]
        is_date = pa.types.is_temporal(column.type)
        if self.dates or (self.unix and (is_date or (is_text(column) and not looks_numeric(column)))):
            values, _, _ = read_dates(table, position, self.formats, self.date_order)
            table.reject(values == NO_DATE, f"the time is not {self.kind}", position)
            step = 1 if self.dates else round(_SECONDS[self.unit] * 1e9)
            return values / step if (values % step).any() else values // step
        numbers = pa.nulls(len(column), pa.int64()) if is_date else read_numbers(table, position, self.decimal)
        values = np.asarray(pc.fill_null(numbers, 0))
        table.reject(np.asarray(pc.is_null(numbers)) | ~np.isfinite(values), f"the time is not {self.kind}", position)
        self._reject_other_units(table, position, values)
        return values

    def _reject_other_units(self, table: Table, position: int, values: np.ndarray) -> None:
        for unit, found in _unix_units(values).items() if self.unix else ():
            if unit != self.unit and found.any():
                table.reject(found, f"the time is in {unit}, and the others are in {self.unit}", position)

    def elapsed(self, values: np.ndarray) -> np.ndarray:
        """Since the origin, not yet scaled. Subtracted first, since float64 cannot hold nanoseconds since 1970."""
        rough = values.astype(np.float64) - self.origin
        difference = np.where(np.abs(rough) < 2**62, (values - self.origin).astype(np.float64), rough)
        return difference / 1e9 if self.dates else difference

    def time_of(self, value: Any, what: str) -> float:
        """One of the user's times on the dataset's clock."""
        table = Table(what, {0: as_column([value])}, np.ones(1, dtype=np.int64))
        values = self.read(table, 0)
        if not table.good[0]:
            raise DiffDyGError(f"{what} {value!r} is not {self.kind}, as the dataset's times are.")
        return float(self.elapsed(values)[0] / self.scale)

    def _unscaled(self, time: float) -> Fraction:
        """The shortest decimal that the rounding of the scale allows."""
        rough = time * self.scale
        spellings = (f"{rough:.{digits}g}" for digits in (12, 15, 17))
        return Fraction(next(text for text in spellings if abs(float(text) - rough) <= 4 * np.spacing(abs(rough))))

    def show(self, time: float) -> str:
        """A dataset's time as the user would write it."""
        if self.dates:
            return _iso(int(self.origin) + round(self._unscaled(time) * 10**9))
        value = Fraction(self.origin) + self._unscaled(time)
        if isinstance(self.origin, int) and (value.denominator == 1 or abs(value) > 2**53):
            return str(round(value))
        # Of the floats nearby, the first that reads back as exactly this time.
        rough = self.origin + time * self.scale
        near = (float(value), rough, math.nextafter(rough, math.inf), math.nextafter(rough, -math.inf))
        reads_back = (number for number in near if (number - self.origin) / self.scale == time)
        shown = next(reads_back, near[0]) if isinstance(self.origin, float) else near[0]
        return repr(float(shown)).replace(".", self.decimal)

    def describe(self, time: float) -> str:
        """The same for a message, with the date that a Unix time stands for."""
        return f"{self.show(time)} ({self.as_dates(np.array(time)).astype('M8[s]')}Z)" if self.unix else self.show(time)

    def as_dates(self, times: np.ndarray) -> np.ndarray:
        """Of a clock that has dates or Unix times."""
        origin = self.origin / 1e9 if self.dates else self.origin
        return np.round((origin + times * self.scale) * self._seconds * 1e6).astype("datetime64[us]")

    @property
    def _seconds(self) -> float:
        """The length of the user's unit, or 0 if it is not known."""
        return 1 if self.dates else _SECONDS.get(self.unit, 0)

    def duration(self, text: str) -> float:
        """A length of time on the dataset's clock, from "7d", "12h", "30min" or a number in the user's unit."""
        typed = re.fullmatch(r"((?:\d+\.?\d*|\.\d+)(?:e[-+]?\d\d?)?) *([a-z]*)", text.strip().lower())
        if not typed or typed[2] not in ("", *_SECONDS):
            raise DiffDyGError(f"{text!r} is not a length of time. Write a number, or one like 7d, 12h or 30min.")
        if typed[2] and not self._seconds:
            raise DiffDyGError(
                f"The unit of this dataset's times is not known, so {text!r} means nothing in it. Give a plain "
                "number, or import it again with --time_unit."
            )
        return float(typed[1]) * (_SECONDS[typed[2]] / self._seconds if typed[2] else 1) / self.scale

    def show_duration(self, duration: float) -> str:
        """A length of time on the dataset's clock as the user would write it."""
        if not self._seconds:
            return f"{duration * self.scale:.6g}"
        seconds = float(f"{duration * self.scale * self._seconds:.12g}")
        unit = next((unit for unit, length in _SECONDS.items() if unit != "w" and abs(seconds) >= length), "s")
        return f"{seconds / _SECONDS[unit]:.5g}{unit}"

    @property
    def kind(self) -> str:
        if self.unix:
            return f"a date or a number of {self.unit} since 1970"
        return "a date between the years 1678 and 2261" if self.dates else "a number"


def _iso(nanoseconds: int) -> str:
    return str(pd.Timestamp(nanoseconds, tz="UTC").isoformat()).replace("+00:00", "Z")


def clock_of(dataset: Dataset) -> Clock:
    """The times of a dataset that was not imported count as seconds."""
    description = dataset.description or {}
    stored = description.get("clock", {"unit": "s"})
    clock = replace(Clock(**stored), formats=tuple(stored.get("formats", ())))
    if "unit" in stored or clock.dates:
        return clock
    # The first format stored no unit.
    unit = next((unit for unit, found in _unix_units(np.array(clock.origin)).items() if found), "")
    return replace(clock, unit=unit, unix=bool(unit), decimal="," if description.get("decimal") == "," else ".")
