"""From a table of events to a dataset's files."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from preprocessing.features import Feature, encode_features, fit_feature, read_labels, read_values
from preprocessing.ids import NodeIds, look_alikes, number_by_first_use, read_ids
from preprocessing.numbers import Column
from preprocessing.settings import Importing, Reading
from preprocessing.sources import as_column, open_source
from preprocessing.table import Source, Table, is_obvious, plain_name
from preprocessing.times import Clock
from utils.data.datasets import DESCRIPTION_FILE, write_dataset
from utils.data.events import Events
from utils.data.splits import split_times
from utils.errors import DiffDyGError
from utils.files import FORMAT_VERSIONS, write_json

ROLES = ("source", "destination", "time")


@dataclass
class Imported:
    """Everything that a dataset's folder holds. Feature tables have no padding row."""

    events: Events
    labels: np.ndarray
    edge_features: np.ndarray
    node_features: np.ndarray
    ids: NodeIds | None = None
    description: dict[str, Any] | None = None

    def write(self, folder: Path, name: str) -> None:
        write_dataset(folder, name, self.events, self.labels, self.node_features, self.edge_features)
        if self.ids is not None:
            self.ids.write(folder)
        if self.description is not None:
            write_json(folder / DESCRIPTION_FILE, {"format_version": FORMAT_VERSIONS["dataset"], **self.description})


def read_times(table: Table, position: int, clock: Clock, decimal: str) -> tuple[np.ndarray, Clock]:
    values, valid, clock = clock.read(table.columns[position], decimal, table.place)
    table.reject(~valid, f"the time is not {clock.kind}", position)
    return values, clock


def one_time(value: Any, clock: Clock, what: str) -> float:
    values, valid, _ = clock.read(as_column([value]), "auto", lambda _: what)
    if not valid[0]:
        raise DiffDyGError(f"{what} {value!r} is not {clock.kind}, as the dataset's times are.")
    return float(clock.elapsed(values)[0])


def _column_name(source: Source, position: int) -> str:
    return source.names[position] or str(position)


def import_events(
    rows: Any, reading: Reading, options: Importing, remarks: list[str], node_rows: Any = None
) -> Imported:
    typed = {role: getattr(reading, role) for role in ROLES}
    wanted, as_categories = options.features, options.categorical
    source = open_source(rows, reading.encoding, [*typed.values(), options.label, *wanted])
    roles, categorical = source.roles(typed), source.positions(as_categories, "categorical")
    features = list(dict.fromkeys(source.positions(wanted, "features") + categorical))
    label = source.position(options.label, "label") if options.label else None
    used = sorted({*roles.values(), *features} | ({label} - {None}))  # type: ignore[type-var]
    table = source.read(used)  # type: ignore[arg-type]
    remarks += source.remarks
    remarks.append(
        "Columns: " + ", ".join(f"{role} {_column_name(source, place)!r}" for role, place in roles.items()) + "."
    )
    if unused := [repr(_column_name(source, place)) for place in range(len(source.names)) if place not in used]:
        remarks.append(
            f"Not used: {', '.join(unused[:12])}{', …' * (len(unused) > 12)}. --features and --label take them in."
        )

    ends = [read_ids(table, roles[role], role) for role in ROLES[:2]]
    times, clock = read_times(
        table, roles["time"], Clock.for_column(table.columns[roles["time"]], reading.date_order), reading.decimal
    )
    labels = np.zeros(len(times)) if label is None else read_labels(table, label, reading.decimal)
    names = [_column_name(source, place) for place in features]
    values = [
        read_values(table, p, name, p in categorical or None, reading.decimal)
        for p, name in zip(features, names, strict=True)
    ]
    if not options.skip_bad_rows or not table.good.any():
        table.bad.check("Correct them, or give --skip_bad_rows to leave them out." * bool(table.good.any()))
    if not table.good.any():
        raise DiffDyGError(f"{source.origin} holds no events.")
    remarks += [f"Dropped {count:,} row{'s' * (count > 1)} where {cause}." for cause, count in table.bad.counts.items()]
    order = np.flatnonzero(table.good)
    order = order[times[order].argsort(kind="stable")]
    del table

    clock = replace(clock, origin=times[order[0]].item())
    src, dst, ids = _number_nodes(ends, order, options.bipartite)
    if similar := look_alikes(ids.names):
        remarks.append("Ids are taken exactly as they are written, so {!r} and {!r} are two nodes.".format(*similar))
    events = Events(src, dst, torch.from_numpy(clock.elapsed(times[order])), torch.arange(1, len(order) + 1))
    description: dict[str, Any] = {"columns": {role: _column_name(source, place) for role, place in roles.items()}}
    description |= {"clock": asdict(clock), "decimal": reading.decimal}
    if options.val_time or options.test_time:
        description["split_times"] = _own_split(options, clock, events)
    training_ends = (description.get("split_times") or split_times(events.time, options.val_ratio, options.test_ratio))[
        0
    ]
    training = int(np.searchsorted(events.time.numpy(), training_ends, side="right"))

    fitted = [fit_feature(name, column, order[:training]) for name, column in zip(names, values, strict=True)]
    description["features"] = [asdict(feature) for feature in fitted]
    remarks += _feature_remarks(fitted, values)
    node_rows = options.node_features or None if node_rows is None else node_rows
    if node_rows is None:
        node_features = np.zeros((len(ids), options.node_feat_dim), dtype=np.float32)
    else:
        node_features = _node_features(node_rows, reading, ids, events[:training].nodes().numpy(), remarks)
    if fitted or node_rows is not None:
        description["scaled_until"] = float(events.time[training - 1])
    return Imported(events, labels[order], encode_features(fitted, values, order), node_features, ids, description)


def _number_nodes(ends: list[Column], order: np.ndarray, bipartite: bool) -> tuple[torch.Tensor, torch.Tensor, NodeIds]:
    if bipartite:
        ((src,), sources), ((dst,), destinations) = (number_by_first_use(end, order=order) for end in ends)
        dst, ids = (
            dst + len(sources),
            NodeIds(sources + destinations, [False] * len(sources) + [True] * len(destinations)),
        )
    else:
        (src, dst), names = number_by_first_use(*ends, order=order)
        ids = NodeIds(names)
    return torch.from_numpy(src + 1), torch.from_numpy(dst + 1), ids


def _own_split(options: Importing, clock: Clock, events: Events) -> list[float]:
    if not (options.val_time and options.test_time):
        raise DiffDyGError("Give both --val_time and --test_time, or neither.")
    times = [one_time(options.val_time, clock, "--val_time"), one_time(options.test_time, clock, "--test_time")]
    if not 0 < (events.time <= times[0]).sum() < (events.time <= times[1]).sum() < len(events):
        raise DiffDyGError(
            "--val_time and --test_time must leave events before, between and after them. The events run from "
            f"{clock.show(0)} to {clock.show(float(events.time[-1]))}."
        )
    return times


def _feature_remarks(features: list[Feature], values: list[np.ndarray | Column]) -> list[str]:
    remarks = [
        f"{feature.name!r} has {feature.width} categories." for feature in features if feature.categories is not None
    ]
    for feature, column in zip(features, values, strict=True):
        if missing := int(np.isnan(column).sum() if isinstance(column, np.ndarray) else column.null_count):
            taken = "the training mean" if feature.categories is None else "no category"
            remarks.append(f"{feature.name!r} is missing in {missing:,} rows, which get {taken}.")
    return remarks


def _node_features(
    rows: Any, reading: Reading, ids: NodeIds, training_nodes: np.ndarray, remarks: list[str]
) -> np.ndarray:
    """Nodes that the file lists but no event has are added to `ids`, so that they can be scored later."""
    source = open_source(rows, reading.encoding, fewest_columns=2)
    places = range(len(source.names))
    key = next((place for place in places if is_obvious("node", source.names[place])), 0)
    side = next((place for place in places if ids.bipartite and plain_name(source.names[place]) == "side"), None)
    features, table = [place for place in places if place not in (key, side)], source.read(places)
    names = read_ids(table, key, "node's id").to_pylist()
    values = [read_values(table, place, _column_name(source, place), None, reading.decimal) for place in features]

    found = np.array([[ids.find(name, end) for end in (False, True)] for name in names], dtype=np.int64).reshape(-1, 2)
    is_destination = found[:, 0] == 0
    if side is not None:
        stated = [str(value).lower() for value in table.columns[side].to_pylist()]
        is_destination = np.array([is_obvious("destination", value) for value in stated], dtype=bool)
        table.reject(
            ~is_destination & ~np.array([is_obvious("source", v) for v in stated]),
            "the side is not source or destination",
            side,
        )
    elif ids.bipartite:
        table.reject(
            (found[:, 0] > 0) & (found[:, 1] > 0),
            "a source and a destination have this id; add a column called side",
            key,
        )
    if not found.any():
        raise DiffDyGError(f"No id in column {_column_name(source, key)!r} of {source.origin} occurs in the events.")
    # In a bipartite graph, a node without events has no side unless the file says.
    placeable = (found.max(1) > 0) | (side is not None or not ids.bipartite)
    nodes = np.array(
        [
            ids.find(n, end) or ids.add(n, end) if ok else 0
            for n, end, ok in zip(names, is_destination.tolist(), placeable, strict=True)
        ]
    )
    first = np.zeros(len(nodes), dtype=bool)
    first[np.unique(nodes, return_index=True)[1]] = True
    table.reject(~first & (nodes > 0), "the node is listed twice", key)
    table.bad.check()

    training_rows = np.flatnonzero(np.isin(nodes, training_nodes))
    fitted = [
        fit_feature(_column_name(source, p), column, training_rows) for p, column in zip(features, values, strict=True)
    ]
    encoded = np.zeros((len(ids) + 1, sum(feature.width for feature in fitted)), dtype=np.float32)
    encoded[nodes] = encode_features(fitted, values, np.arange(len(nodes)))
    remarks += source.remarks + _feature_remarks(fitted, values)
    remarks.append(f"{(nodes > 0).sum():,} of {len(ids):,} nodes have features; the others get zeros.")
    if unplaced := int((nodes == 0).sum()):
        remarks.append(f"Left out {unplaced:,} rows of node features whose ids have no events and no side.")
    return encoded[1:]
