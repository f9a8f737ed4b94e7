"""Queries and new events, read as their dataset's import was."""

import datetime
import re
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from torch import Tensor

from preprocessing.event_import import join_time_columns
from preprocessing.features import Feature, encode_features, read_values
from preprocessing.graph_kind import is_reversed
from preprocessing.ids import SPREADSHEET_GUARD, read_ids
from preprocessing.layout import Expected
from preprocessing.numbers import looks_numeric
from preprocessing.roles import ROLES, find_roles, means, plain_name, position, words
from preprocessing.settings import STORED_FLAGS, Reading
from preprocessing.sources import as_column, is_temporal_data, open_source
from preprocessing.table import Column, Source, Table, even_sample, matches
from preprocessing.times import Clock, clock_of
from utils.data.datasets import Dataset
from utils.errors import DiffDyGError

_TIME_WORDS = {"time", "date", "timestamp", "datetime", "ts", "at", "when", "day", "asof"}
_DATE_LIKE = r"^\d+[-/.]\w+[-/.]\d+|\d:\d\d|[A-Za-z]{3}.* \d{4}$|^[12]\d{7,18}(\.\d+)?$"
_NEVER_TIMES = {"", "score", "rank", "label"}
_time_of = lru_cache(maxsize=1024, typed=True)(Clock.time_of)  # requests often share a time


class Queries(NamedTuple):
    sources: list[str]
    destinations: list[str]
    time: np.ndarray | None  # None if the rows have no times


class NewEvents(NamedTuple):
    """In the order of their rows, with times on the dataset's clock."""

    sources: list[str]
    destinations: list[str]
    time: np.ndarray
    features: np.ndarray  # float32 [events, width]
    skipped: int = 0  # bad rows that were left out


def _listed(values: Any) -> list[Any]:
    """One value or any iterable of them, as Python's own values. Dates become text, which loses no digit."""
    values = values.tolist() if isinstance(values, Tensor) else values
    is_one = isinstance(values, str | bytes) or not isinstance(values, Iterable) or getattr(values, "ndim", 1) == 0
    values = [np.asarray(values)[()] if isinstance(values, np.ndarray) else values] if is_one else values
    values = [value.tolist() if isinstance(value, Tensor) else value for value in values]
    if any(isinstance(value, list | tuple | np.ndarray) for value in values):
        raise DiffDyGError("Expected one value or a flat list of them, not a list of lists.")
    return [str(value) if isinstance(value, datetime.date | np.datetime64) else value for value in values]


class LaterRows:
    """Rows are a file's path, a DataFrame or a list. A `Reading` overrides what the import decided."""

    def __init__(self, dataset: Dataset) -> None:
        description = dataset.description or {}
        self._dataset, self.clock, self._file = dataset, clock_of(dataset), description.get("file", {})
        # The first format stored one decimal mark for all features, and one name for each role.
        decimal = {"decimal": description.get("decimal", "auto")}
        self._features = [Feature(**decimal | feature) for feature in description.get("features", [])]
        self._columns = {role: _listed(names) for role, names in description.get("columns", {}).items()}

    def ids(self, ids: Any, role: str) -> list[str]:
        """One id or several, as text."""
        values = _listed(ids)
        if all(isinstance(value, str) and value.strip() for value in values):
            return [str(value).strip() for value in values]
        table = Table(f"The list of {role}s", {0: as_column(values)}, np.arange(1, len(values) + 1), "item")
        names: list[str] = read_ids(table, 0, role).to_pylist()
        table.check()
        return names

    def times(self, times: Any) -> np.ndarray:
        """One time or several, on the dataset's clock."""
        values = _listed(times)
        if len(values) == 1 and isinstance(values[0], Hashable):
            return np.array([_time_of(self.clock, values[0], "The time")])
        table = Table("The list of times", {0: as_column(values)}, np.arange(1, len(values) + 1), "item")
        time = self._times(table, [0], Reading())
        table.check()
        return time

    def sources(self, rows: Any, reading: Reading) -> list[str]:
        """The ids in the source column."""
        source, roles = self._open(rows, reading, ["source"])
        table = source.read(roles["source"])
        names = self._ids(table, roles, "source", reading)
        table.check()
        return names

    def queries(self, rows: Any, reading: Reading) -> Queries:
        source, roles = self._open(rows, reading, ROLES, optional="time")
        used = [place for places in roles.values() for place in places]
        others = [] if reading.time else [place for place in range(len(source.names)) if place not in used]
        table = source.read(used if roles["time"] else used + others)
        for place in others:  # a query that lost its time would be answered from its own future
            if self._may_be_time(source, place, table.columns.get(place)):
                raise DiffDyGError(
                    f"The column {source.name(place)!r} of {source.origin} may hold the time of each query. Name the "
                    "time's column with --time, or remove this one."
                )
        sources, destinations = (self._ids(table, roles, role, reading) for role in ROLES[:2])
        time = self._times(table, roles["time"], reading) if roles["time"] else None
        table.check()
        return Queries(sources, destinations, time)

    def events(self, rows: Any, features: Any, reading: Reading, skip_bad_rows: bool = False) -> NewEvents:
        """An imported dataset's feature columns are read from the rows; any other's come as the array `features`."""
        if isinstance(rows, list | tuple | pd.DataFrame) and not len(rows):
            return NewEvents([], [], np.zeros(0), np.zeros((0, 0), np.float32))
        if features is None and not self._features and is_temporal_data(rows):
            features = getattr(rows, "msg", None)
        source, roles = self._open(rows, reading, ROLES)
        places = [position(source, feature.name, "features") for feature in self._features] if features is None else []
        table = source.read(sorted({*roles["source"], *roles["destination"], *roles["time"], *places}))
        names = [name for role in ROLES[:2] for name in self._ids(table, roles, role, reading)]
        time = self._times(table, roles["time"], reading)
        if places:
            marked = [replace(f, decimal=reading.decimal) if reading.decimal != "auto" else f for f in self._features]
            values = [read_values(table, place, feature) for place, feature in zip(places, marked, strict=True)]
            encoded = encode_features(self._features, values, np.arange(len(time)))
        else:
            encoded = self._given_features(features, len(time))
        if not skip_bad_rows:
            table.check("Nothing was added.")
        kept = np.flatnonzero(table.good)
        pairs = np.stack([kept, kept + len(time)])
        if self._dataset.undirected:
            pairs = np.where(is_reversed(names, pairs[0], pairs[1], time[kept]), pairs[::-1], pairs)
        sources, destinations = ([names[index] for index in end] for end in pairs.tolist())
        return NewEvents(sources, destinations, time[kept], encoded[kept], table.causes.total())

    def _open(
        self, rows: Any, reading: Reading, roles: Sequence[str], optional: str = ""
    ) -> tuple[Source, dict[str, list[int]]]:
        typed = {role: [name for name in _listed(getattr(reading, role)) if name] for role in roles}
        needed = len(roles) - bool(optional)
        known = [name for names in (*typed.values(), *self._columns.values()) for name in names]
        expected = Expected(known, needed, needed < len(ROLES), self._file.get("separator", ""))
        reading = self._with_stored_flags(reading)
        source = open_source(rows, reading, expected)
        same_separator = source.layout.get("separator") == expected.separator  # our own CSV output has quotes
        if same_separator and reading.quotes is None and self._file.get("quotes") is False:
            source = open_source(rows, replace(reading, quotes=False), expected)
        if not any(source.names):
            source = replace(source, names=self._names_for(source))
        present = {plain_name(name) for name in source.names}
        as_imported = any(source.names) and source.names == self._file.get("names")
        for role, names in self._columns.items():
            is_free = role in typed and not typed[role] and not any(names == others for others in typed.values())
            if is_free and (as_imported or present >= set(map(plain_name, names))):
                typed[role] = names
        return source, find_roles(source, typed, optional)

    def _with_stored_flags(self, reading: Reading) -> Reading:
        unset = [flag for flag in STORED_FLAGS if getattr(reading, flag) in ("", None)]
        return replace(reading, **{flag: self._file[flag] for flag in unset if flag in self._file})

    def _names_for(self, source: Source) -> list[str]:
        """Rows without a header are laid out as the imported file was, or are source, destination, time, features."""
        width, imported = len(source.names), self._file.get("names", [])
        roles = [name for names in self._columns.values() for name in names]
        in_order = roles + [feature.name for feature in self._features]
        is_list = not source.layout and any(imported) and width in (len(ROLES), len(in_order))
        if width == len(imported) and not is_list:
            return [name or str(place) for place, name in enumerate(imported)]
        # The first format kept only the places of a file without a header.
        if roles and not imported and all(name.isdecimal() and int(name) < width for name in roles):
            return [str(place) for place in range(width)]
        return in_order if width == len(in_order) else source.names

    def _may_be_time(self, source: Source, place: int, column: Column | None) -> bool:
        """By its name and, where the rows have no other time, by the values in `column`."""
        name = source.names[place]
        imported = [*self._file.get("names", []), *(feature.name for feature in self._features)]
        is_new = plain_name(name) not in _NEVER_TIMES | set(map(plain_name, imported)) or not any(source.names)
        has_time_name = means(name, "time") or bool(_TIME_WORDS & set(words(name)))
        if column is None:
            return has_time_name and is_new
        sample = even_sample(column, 50).cast(pa.string())
        counts_plainly = not (self.clock.dates or self.clock.unix)
        has_numbers = looks_numeric(sample) and matches(sample, r"\d").any()
        return bool(has_time_name or matches(sample, _DATE_LIKE).any() or (is_new and counts_plainly and has_numbers))

    def _ids(self, table: Table, roles: dict[str, list[int]], role: str, reading: Reading) -> list[str]:
        null_ids = self._with_stored_flags(reading).null_ids
        names: list[str] = read_ids(table, roles[role][0], role, bool(null_ids)).to_pylist()
        return [re.sub(SPREADSHEET_GUARD, "", name) if name[:1] == "'" else name for name in names]

    def _times(self, table: Table, places: list[int], reading: Reading) -> np.ndarray:
        clock = self.clock if reading.decimal == "auto" else replace(self.clock, decimal=reading.decimal)
        if reading.date_order != "auto":
            clock = replace(clock, date_order=reading.date_order, formats=())
        if reading.time_format:
            clock = replace(clock, formats=(reading.time_format,))
        return clock.elapsed(clock.read(table, join_time_columns(table, places))) / clock.scale

    def _given_features(self, features: Any, count: int) -> np.ndarray:
        needed, width = self._dataset.edge_features.shape[1], self._dataset.edge_width
        if features is None and not needed:
            return np.zeros((count, 0), np.float32)
        table = np.array([] if features is None else features, dtype=np.float32)
        table = table[:, None] if table.ndim == 1 else table
        fits = table.ndim == 2 and len(table) == count and needed <= table.shape[1] <= width
        if not fits or not np.isfinite(table).all():
            raise DiffDyGError(
                f"This dataset's events have features: pass `features`, finite numbers of shape ({count}, {width})."
            )
        return table
