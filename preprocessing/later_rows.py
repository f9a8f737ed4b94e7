"""Queries and new events, read as their dataset's import was."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from preprocessing.event_import import ROLES, one_time, read_times
from preprocessing.features import Feature, encode_features, read_values
from preprocessing.ids import read_ids
from preprocessing.settings import Reading
from preprocessing.sources import as_column, is_temporal_data, open_source, temporal_data_frame
from preprocessing.table import BadRows, Source, Table
from preprocessing.times import clock_of
from utils.data.datasets import Dataset
from utils.errors import DiffDyGError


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


class LaterRows:
    """Rows are a file's path, a DataFrame or a list. A `Reading` overrides what the import decided."""

    def __init__(self, dataset: Dataset) -> None:
        description = dataset.description or {}
        self._dataset, self.clock = dataset, clock_of(dataset)
        self._features = [Feature(**feature) for feature in description.get("features", [])]
        self._columns, self._decimal = description.get("columns", {}), description.get("decimal", "auto")

    def ids(self, ids: Any, role: str) -> list[str]:
        """One id or several, as text."""
        values = [ids] if np.ndim(ids) == 0 and not isinstance(ids, set | frozenset | range) else list(ids)
        values = [value.item() if isinstance(value, Tensor) else value for value in values]
        table = Table({0: as_column(values)}, np.arange(1, len(values) + 1), BadRows(f"The list of {role}s", "item"))
        names: list[str] = read_ids(table, 0, role).to_pylist()
        table.bad.check()
        return names

    def times(self, times: Any) -> np.ndarray:
        """One time or several, on the dataset's clock."""
        if np.ndim(times) == 0:
            return np.array([one_time(times, self.clock, "The time")])
        column = as_column(np.asarray(times) if isinstance(times, Tensor) else times)
        table = Table({0: column}, np.arange(1, len(times) + 1), BadRows("The list of times", "item"))
        time = self.clock.elapsed(read_times(table, 0, self.clock, self._decimal)[0])
        table.bad.check()
        return time

    def sources(self, rows: Any, reading: Reading) -> list[str]:
        """The ids in the source column."""
        source, roles = self._open(rows, reading, ["source"])
        table = source.read([roles["source"]])
        names: list[str] = read_ids(table, roles["source"], "source").to_pylist()
        table.bad.check()
        return names

    def queries(self, rows: Any, reading: Reading) -> Queries:
        source, roles = self._open(rows, reading, ROLES, optional=["time"])
        table = source.read(list(roles.values()))
        sources, destinations = (read_ids(table, roles[role], role).to_pylist() for role in ROLES[:2])
        time = self._read_times(table, roles["time"], reading) if "time" in roles else None
        table.bad.check()
        return Queries(sources, destinations, time)

    def events(self, rows: Any, features: Any, reading: Reading, skip_bad_rows: bool = False) -> NewEvents:
        """An imported dataset's feature columns are read from the rows; any other's come as the array `features`."""
        if isinstance(rows, list | tuple | pd.DataFrame) and not len(rows):
            return NewEvents([], [], np.zeros(0), np.zeros((0, 0), np.float32))
        if features is None and not self._features and is_temporal_data(rows):
            features = getattr(rows, "msg", None)
        source, roles = self._open(rows, reading, ROLES)
        places = [source.position(feature.name, "features") for feature in self._features] if features is None else []
        table = source.read(sorted({*roles.values(), *places}))
        sources, destinations = (read_ids(table, roles[role], role).to_pylist() for role in ROLES[:2])
        time = self._read_times(table, roles["time"], reading)
        if places:
            values = [
                read_values(table, p, f.name, f.categories is not None, self._decimal_of(reading))
                for p, f in zip(places, self._features, strict=True)
            ]
            encoded = encode_features(self._features, values, np.arange(len(time)))
        else:
            encoded = self._given_features(features, len(time)).numpy()
        if not skip_bad_rows:
            table.bad.check("Nothing was added.")
        kept, skipped = np.flatnonzero(table.good), sum(table.bad.counts.values())
        sources, destinations = ([end[row] for row in kept] for end in (sources, destinations))
        return NewEvents(sources, destinations, time[kept], encoded[kept], skipped)

    def _decimal_of(self, reading: Reading) -> str:
        return self._decimal if reading.decimal == "auto" else reading.decimal

    def _open(
        self, rows: Any, reading: Reading, roles: Sequence[str], optional: Sequence[str] = ()
    ) -> tuple[Source, dict[str, int]]:
        rows = temporal_data_frame(rows) if is_temporal_data(rows) else rows
        typed = {role: getattr(reading, role) for role in roles}
        needed, names = len(roles) - len(optional), [*typed.values(), *self._columns.values()]
        source = open_source(rows, reading.encoding, names, needed, only_ids=needed < len(ROLES))
        if not source.has_header:  # laid out as the imported file was, if that had no header either
            fits = all(name.isdecimal() and int(name) < len(source.names) for name in self._columns.values())
            typed = {role: name or self._columns.get(role, "") * fits for role, name in typed.items()}
        return source, source.roles(typed, optional, self._columns)

    def _read_times(self, table: Table, position: int, reading: Reading) -> np.ndarray:
        clock = self.clock if reading.date_order == "auto" else replace(self.clock, date_order=reading.date_order)
        return clock.elapsed(read_times(table, position, clock, self._decimal_of(reading))[0])

    def _given_features(self, features: Any, count: int) -> Tensor:
        needed, width = self._dataset.edge_features.shape[1], self._dataset.edge_width
        if features is None and not needed:
            return torch.zeros(count, 0)
        table = torch.zeros(0, 0) if features is None else torch.tensor(np.asarray(features, dtype=np.float32))
        table = table[:, None] if table.ndim == 1 else table
        fits = table.ndim == 2 and len(table) == count and needed <= table.shape[1] <= width
        if not fits or not table.isfinite().all():
            raise DiffDyGError(
                f"This dataset's events have features: pass `features`, finite numbers of shape ({count}, {width})."
            )
        return table
