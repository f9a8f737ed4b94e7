"""A dataset in memory, and DyGLib's three processed files."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from pyarrow import csv
from torch import Tensor

from utils.data.events import Events
from utils.device.host_table import fits_on
from utils.errors import DiffDyGError
from utils.files import read_json
from utils.sampling.temporal_graph import TemporalGraph

_COLUMNS = {"u": pa.float64(), "i": pa.float64(), "ts": pa.float64(), "label": pa.float64(), "idx": pa.float64()}
DESCRIPTION_FILE = "dataset.json"
_CELLS_PER_READ = 2**22


@dataclass(frozen=True)
class Dataset:
    """Event k (from 0) has edge id k + 1. Feature tables have a zero row 0 and no trailing all-zero columns."""

    name: str
    events: Events
    labels: Tensor
    node_features: Tensor
    edge_features: Tensor
    node_width: int  # widths as stored, zero columns included
    edge_width: int
    folder: Path | None = None
    description: dict[str, Any] | None = None  # dataset.json, which imported datasets have

    @property
    def num_nodes(self) -> int:
        return len(self.node_features) - 1

    @property
    def split_times(self) -> tuple[float, float] | None:
        times = (self.description or {}).get("split_times")
        return (times[0], times[1]) if times else None

    @property
    def hold_out_nodes(self) -> bool:
        return bool((self.description or {}).get("hold_out_nodes", True))

    @property
    def undirected(self) -> bool:
        return bool((self.description or {}).get("undirected", False))

    @cached_property
    def fingerprint(self) -> str:
        """Equal for two copies exactly when they hold the same events, labels, features, direction and own split."""
        digest = hashlib.sha256(repr((self.split_times, self.hold_out_nodes)).encode())
        if self.undirected:
            digest.update(b"undirected")
        events = self.events
        for tensor in (events.src, events.dst, events.time, self.labels, self.node_features, self.edge_features):
            digest.update(repr(tuple(tensor.shape)).encode())
            digest.update(tensor.contiguous().numpy().reshape(-1).data)
        return digest.hexdigest()[:16]

    def graphs(self, device: torch.device, *parts: Events) -> list[TemporalGraph]:
        """A graph for each set of events. They share one copy of the features."""
        nodes, edges = self.node_features.to(device), self.edge_features
        edges = edges.to(device) if fits_on(device, edges) else edges
        return [TemporalGraph(part.to(device), nodes, edges) for part in parts]


def processed_files(folder: Path, name: str) -> tuple[Path, Path, Path]:
    """The paths of the events, the edge features and the node features."""
    return folder / f"ml_{name}.csv", folder / f"ml_{name}.npy", folder / f"ml_{name}_node.npy"


def read_dataset(folder: Path, name: str) -> Dataset:
    events_file, edge_file, node_file = processed_files(folder, name)
    for file in (events_file, edge_file, node_file):
        if not file.is_file():
            raise DiffDyGError(f"{file} is missing. A dataset needs ml_<name>.csv, ml_<name>.npy and _node.npy.")
    src, dst, time, labels, edge_rows = _read_events(events_file)
    pa.default_memory_pool().release_unused()
    edge_features, edge_width = _read_features(edge_file)
    node_features, node_width = _read_features(node_file)
    if len(edge_features) <= edge_rows.max() or (edge_rows.max() == len(src) and len(edge_features) != len(src) + 1):
        raise DiffDyGError(
            f"{edge_file.name} does not match {events_file}: it has {len(edge_features):,} rows, and edge ids up to "
            f"{int(edge_rows.max()):,} need {int(edge_rows.max()) + 1:,} (row 0 is padding)."
        )
    last_node = int(max(src.max(), dst.max()))
    if len(node_features) <= last_node:
        raise DiffDyGError(
            f"{node_file.name} does not match {events_file}: it has {len(node_features):,} rows, and node ids up to "
            f"{last_node:,} need {last_node + 1:,} (row 0 is padding)."
        )
    edges = torch.arange(1, len(src) + 1)
    if not torch.equal(edge_rows, edges):
        edge_features = edge_features[torch.cat([edges.new_zeros(1), edge_rows])]
    described = folder / DESCRIPTION_FILE
    description = read_json(described, "dataset") if described.exists() else None
    if description is not None:
        time, description = _on_its_clock(time, description)
    events = Events(src, dst, time, edges)
    return Dataset(name, events, labels, node_features, edge_features, node_width, edge_width, folder, description)


def _on_its_clock(time: Tensor, description: dict[str, Any]) -> tuple[Tensor, dict[str, Any]]:
    """The files keep the user's unit. In memory every time is divided by the scale, so that no model sees the unit."""
    scale = description.get("clock", {}).get("scale", 1.0)
    times = [key for key in ("split_times", "scaled_until") if description.get(key) is not None]
    scaled = {key: np.divide(description[key], scale).tolist() for key in times}
    return torch.from_numpy(time.numpy() / scale), description | scaled


def _read_events(file: Path) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    try:
        table = csv.read_csv(
            file, convert_options=csv.ConvertOptions(column_types=_COLUMNS, include_columns=[*_COLUMNS])
        )
    except (pa.ArrowInvalid, KeyError) as error:
        raise DiffDyGError(
            f"{file} is not in DyGLib's processed form, with the number columns u, i, ts, label and idx: {error}. "
            "preprocess_data.py converts other files."
        ) from error
    if not len(table):
        raise DiffDyGError(f"{file} holds no events.")

    def refuse(bad: np.ndarray, cause: str) -> None:
        if bad.any():
            raise DiffDyGError(f"{file}, event {bad.argmax() + 1:,}: {cause}.")

    def column(name: str, dtype: type) -> Tensor:
        values = table[name].to_numpy()
        refuse(~np.isfinite(values), f"{name} is empty or not a finite number")
        if dtype is np.int64:
            is_id = (values >= 1) & (values < 2**31) & (values == values.round())
            refuse(~is_id, f"{name} must be a whole number from 1 to 2³¹")
        return torch.from_numpy(values.astype(dtype))

    time = column("ts", np.float64)
    order = time.argsort(stable=True) if (time.diff() < 0).any() else slice(None)
    src, dst, edge_rows = (column(name, np.int64)[order] for name in ("u", "i", "idx"))
    return src, dst, time[order], column("label", np.float32)[order], edge_rows


def _read_features(file: Path) -> tuple[Tensor, int]:
    """The table without its trailing zero columns, and its stored width. It is read in slices to bound memory."""
    try:
        stored = np.load(file, mmap_mode="r", allow_pickle=False)
    except (ValueError, EOFError) as error:
        raise DiffDyGError(f"{file} is damaged or is not a NumPy array of numbers.") from error
    if not isinstance(stored, np.ndarray) or stored.ndim != 2 or stored.dtype.kind not in "fiub" or not len(stored):
        raise DiffDyGError(f"{file} must hold a two-dimensional array of numbers, with one row per id from 0.")
    (rows, width), slices = stored.shape, []
    step = max(1, _CELLS_PER_READ // max(width, 1))
    for start in range(0, rows, step):
        with np.errstate(over="ignore"):  # mapped anew each time, or the whole file would stay resident
            part = np.load(file, mmap_mode="r")[start : start + step].astype(np.float32)
        if not np.isfinite(part).all():
            row = start + np.isfinite(part).all(1).argmin()
            raise DiffDyGError(f"{file}, row {row:,}: a feature is NaN, infinite or too large for float32.")
        if start == 0:
            part[0] = 0  # padding must add nothing, whatever the file holds
        slices.append(trim_zero_columns(torch.from_numpy(part)))
    features = torch.zeros(rows, max(part.shape[1] for part in slices))
    for start in reversed(range(0, rows, step)):
        part = slices.pop()
        features[start : start + step, : part.shape[1]] = part
    return features, width


def trim_zero_columns(features: Tensor) -> Tensor:
    used = np.flatnonzero(features.numpy().any(0))
    return features[:, : used[-1] + 1 if len(used) else 0].clone(memory_format=torch.contiguous_format)


def write_dataset(
    folder: Path, name: str, events: Events, labels: np.ndarray, node_features: np.ndarray, edge_features: np.ndarray
) -> None:
    """Write the three files as DyGLib reads them. Feature rows are given without the padding row."""
    events_file, edge_file, node_file = processed_files(folder, name)
    time = events.time.long() if torch.equal(events.time.long().double(), events.time) else events.time  # writes faster
    columns = [events.edge - 1, events.src, events.dst, time, labels, events.edge]
    table = pa.table([np.asarray(column) for column in columns], names=["", *_COLUMNS])
    with events_file.open("wb") as file:
        file.write(",".join(table.column_names).encode() + b"\n")
        csv.write_csv(table, file, csv.WriteOptions(include_header=False))
    for path, features in ((edge_file, edge_features), (node_file, node_features)):
        _write_features(path, features if features.shape[1] else np.zeros((len(features), 1), features.dtype))


def _write_features(path: Path, features: np.ndarray) -> None:
    """The padding row and then the others, without a second copy of the table in memory."""
    rows, width = features.shape
    header = {"descr": np.lib.format.dtype_to_descr(features.dtype), "fortran_order": False, "shape": (rows + 1, width)}
    step = max(1, _CELLS_PER_READ // width)
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        file.write(bytes(width * features.itemsize))
        for start in range(0, rows, step):
            file.write(features[start : start + step].tobytes())


def read_dyglib_raw(file: Path, bipartite: bool) -> tuple[Events, np.ndarray, np.ndarray]:
    """Events, labels and edge features from DyGLib's raw layout, whose rows are longer than its header."""
    try:
        table = pd.read_csv(file, header=None, skiprows=1, dtype=np.float64).to_numpy()
    except ValueError as error:
        raise DiffDyGError(f"{file} is not in DyGLib's raw layout (user,item,timestamp,label,…): {error}") from error
    if table.shape[1] < 4:
        raise DiffDyGError(f"{file} needs the columns user, item, timestamp and label.")
    ids = table[:, :2]
    bad = ~np.isfinite(table).all(1) | ((ids < 0) | (ids >= 2**30) | (ids % 1 != 0)).any(1)
    if bad.any():
        raise DiffDyGError(f"{file}, line {bad.argmax() + 2:,}: a value is missing, or an id is not a whole number.")
    table = table[table[:, 2].argsort(kind="stable")]
    src, dst = torch.from_numpy(table[:, 0]).long() + 1, torch.from_numpy(table[:, 1]).long() + 1
    events = Events(src, dst + src.max() * bipartite, torch.tensor(table[:, 2]), torch.arange(1, len(table) + 1))
    return events, table[:, 3], table[:, 4:]
