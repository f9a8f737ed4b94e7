"""From a table of events to a dataset's files."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from preprocessing import features as feature_columns
from preprocessing.graph_kind import check_directed, describe_kind, is_reversed, stated_kind
from preprocessing.ids import NodeIds, by_first_use, id_remarks, number_ids, read_ids
from preprocessing.layout import Expected
from preprocessing.node_features import read_node_features
from preprocessing.roles import ROLES, check_roles, find_roles, position, positions
from preprocessing.settings import Importing, Reading
from preprocessing.sources import open_source
from preprocessing.table import Column, Source, Table, matches
from preprocessing.times import Clock
from utils.data.datasets import DESCRIPTION_FILE, write_dataset
from utils.data.events import Events
from utils.data.splits import split_times
from utils.errors import DiffDyGError
from utils.files import FORMAT_VERSIONS, write_json

# Models see the training period as about this long, whatever its unit: as many seconds as in a typical benchmark.
_TRAINING_SPAN = 2**23
_PARTS = (r"0(\.0)?|train(ing)?", r"1(\.0)?|val|valid(ation)?|dev", r"2(\.0)?|test(ing)?")


@dataclass
class Imported:
    """Everything that a dataset's folder holds. Feature tables have no padding row, and times are not scaled."""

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


def join_time_columns(table: Table, places: list[int]) -> int:
    """Put a date and a clock together in the date's place, which is returned."""
    if len(places) > 1:
        parts = [table.columns[place].cast(pa.string()) for place in places]
        parts[0] = pc.replace_substring_regex(parts[0], r"[ T]00:00:00(\.0+)?Z?$", "")
        table.columns[places[0]] = pc.binary_join_element_wise(*parts, " ")
    return places[0]


def import_events(
    rows: Any, reading: Reading, importing: Importing, remarks: list[str], node_rows: Any = None
) -> Imported:
    typed = {"source": [reading.source], "destination": [reading.destination], "time": list(reading.time)}
    named = [reading.source, reading.destination, *reading.time, importing.label, *importing.features]
    source = open_source(rows, reading, Expected(named))
    roles = find_roles(source, typed)
    categorical = positions(source, importing.categorical, "categorical")
    places = list(dict.fromkeys(positions(source, importing.features, "features") + categorical))
    extras = {flag: position(source, name, flag) for flag in ("label", "split") if (name := getattr(importing, flag))}
    end_names = [source.name(roles[role][0]) for role in ROLES[:2]]
    kind = stated_kind(end_names, source.first_line, importing)
    if kind == "undirected" and importing.label:
        raise DiffDyGError("--label describes an event's source, which an undirected event lacks. Leave out one.")
    table = source.read(sorted({*roles["source"], *roles["destination"], *roles["time"], *places, *extras.values()}))

    time_place = join_time_columns(table, roles["time"])
    marks = feature_columns.decimal_marks(table, [time_place, *places], reading.decimal, source.decimal)
    ends = [read_ids(table, roles[role][0], role, bool(reading.null_ids)) for role in ROLES[:2]]
    clock, times = Clock.learn(table, time_place, reading, importing.time_unit, marks[time_place])
    guessed = {role: roles[role][0] for role in ROLES if not any(typed[role])}
    check_roles(source, table, guessed, None if clock.unit or (clock.dates and table.good.any()) else times)
    labels = feature_columns.read_labels(table, extras["label"]) if importing.label else np.zeros(len(times))
    parts = _read_parts(table, extras["split"]) if importing.split else None
    features = [feature_columns.feature_kind(table, p, source.name(p), marks[p], p in categorical) for p in places]
    values = [feature_columns.read_values(table, p, feature) for p, feature in zip(places, features, strict=True)]
    order = _good_rows(table, importing.skip_bad_rows)
    order = order[times[order].argsort(kind="stable")]
    remarks += _reading_remarks(source, table, roles, clock, marks)
    del table

    clock = replace(clock, origin=times[order[0]].item())
    elapsed = clock.elapsed(times[order])
    own_split = _own_split(importing, clock, elapsed, None if parts is None else parts[order], remarks)
    clock, training = _scaled(clock, elapsed, own_split, importing)
    remarks += _stray_times(clock, elapsed / clock.scale)
    src, dst, ids = _nodes(ends, order, elapsed / clock.scale, kind, end_names, importing)
    del ends
    remarks += id_remarks(ids, src, dst, reading)
    remarks.append(describe_kind(kind, src, dst))
    events = Events(*map(torch.from_numpy, (src, dst, elapsed, np.arange(1, len(order) + 1))))

    features = [feature_columns.fit_feature(f, v, order[:training]) for f, v in zip(features, values, strict=True)]
    remarks += feature_columns.feature_remarks(features, values, order)
    node_features = np.zeros((len(ids), importing.node_feat_dim), dtype=np.float32)
    if node_rows is not None:
        node_features = read_node_features(
            node_rows, reading, ids, end_names, events[:training].nodes().numpy(), remarks
        )
    description = {
        "columns": {role: [source.name(place) for place in roles[role]] for role in ROLES},
        "file": source.layout | {"names": source.names, "comment": reading.comment, "null_ids": reading.null_ids},
        "clock": asdict(clock),
        "features": [asdict(feature) for feature in features],
        "undirected": kind == "undirected",
        "hold_out_nodes": False,
        "split_times": own_split,
    }
    if features or node_rows is not None:
        description["scaled_until"] = float(elapsed[training - 1])
    edge_features = feature_columns.encode_features(features, values, order)
    return Imported(events, labels[order], edge_features, node_features, ids, description)


def _good_rows(table: Table, skip_bad_rows: bool) -> np.ndarray:
    if not table.good.any():
        table.check()
        raise DiffDyGError(f"{table.origin} holds no events.")
    if not skip_bad_rows:
        table.check("Correct them, or give --skip_bad_rows to leave them out.")
    return np.flatnonzero(table.good)


def _reading_remarks(
    source: Source, table: Table, roles: dict[str, list[int]], clock: Clock, marks: dict[int, str]
) -> list[str]:
    good, bad = int(table.good.sum()), table.causes.total()
    remarks = [
        f"Read {good + bad + table.passed_over:,} {table.unit}s of {source.origin}: {good:,} events, {bad:,} bad, "
        f"{table.passed_over:,} passed over."
    ]
    remarks += [f"Dropped {count:,} row{'s' * (count > 1)} where {cause}." for cause, count in table.causes.items()]
    layout = [f"{flag} {value!r}".lower() for flag, value in source.layout.items()]
    if layout := layout + [f"decimal {mark!r}" for mark in sorted(set(marks.values()) - {"auto"})]:
        remarks.append(f"Layout: {', '.join(layout)}.")
    named = [f"{role} " + " ".join(repr(source.name(place)) for place in roles[role]) for role in ROLES]
    remarks.append(f"Columns: {', '.join(named)}.")
    if unused := [repr(source.name(place)) for place in range(len(source.names)) if place not in table.columns]:
        shown = ", ".join(unused[:12]) + ", …" * (len(unused) > 12)
        remarks.append(f"Not used: {shown}. --features and --label take them in.")
    if clock.dates:
        return [*remarks, f"Times: dates, as {' or '.join(map(repr, clock.formats[:3])) or 'in ISO 8601'}."]
    return [
        *remarks,
        f"Times: numbers of {clock.unit or 'no known unit (see --time_unit)'}{' since 1970' * clock.unix}.",
    ]


def _read_parts(table: Table, place: int) -> np.ndarray:
    """0 for training, 1 for validation and 2 for the test."""
    found = np.stack([matches(table.columns[place].cast(pa.string()), f"(?i)^({part})$") for part in _PARTS])
    table.reject(found.sum(0) == 0, "the split is not train, valid or test, nor 0, 1 or 2", place)
    return found.argmax(0)


def _own_split(
    importing: Importing, clock: Clock, time: np.ndarray, parts: np.ndarray | None, remarks: list[str]
) -> list[float] | None:
    """The last times of training and of validation, if the user gives them."""
    typed = {"--val_time": importing.val_time, "--test_time": importing.test_time}
    if parts is None and not any(typed.values()):
        return None
    if any(typed.values()) and (parts is not None or not all(typed.values())):
        raise DiffDyGError("Give both --val_time and --test_time, or --split, or none of them.")
    if parts is None:
        ends = [clock.time_of(value, flag) for flag, value in typed.items()]
    else:
        ends = [float(time[parts <= part].max(initial=-1)) for part in (0, 1)]
        for part, end in enumerate(ends):
            if (early := time[parts > part].min(initial=np.inf)) < end:
                raise DiffDyGError(
                    f"--split must follow time, but {('training', 'validation')[part]} lasts until "
                    f"{clock.describe(end)}, and a later part starts at {clock.describe(early)}."
                )
        if moved := int((np.searchsorted(ends, time) != parts).sum()):
            remarks.append(f"Events of one time stay together, so {moved:,} join the part before their own.")
    if not 0 < (time <= ends[0]).sum() < (time <= ends[1]).sum() < len(time):
        raise DiffDyGError(
            f"{'--val_time and --test_time' if parts is None else '--split'} must leave events before, between and "
            f"after the two times. The events run from {clock.describe(0)} to {clock.describe(time[-1])}."
        )
    return ends


def _scaled(clock: Clock, time: np.ndarray, own_split: list[float] | None, importing: Importing) -> tuple[Clock, int]:
    """The clock with its scale, and the number of training events."""
    last = int((len(time) - 1) * max(1 - importing.val_ratio - importing.test_ratio, 0))
    last = int(np.searchsorted(time, own_split[0], side="right")) - 1 if own_split else last
    span = time[last] - time[last // 10] or time[last]  # without the first tenth, where placeholders such as 0 land
    scale = float(span / _TRAINING_SPAN) or 1.0
    if not own_split:  # as training will find it, whatever the rounding
        end, _ = split_times(torch.from_numpy(time / scale), importing.val_ratio, importing.test_ratio)
        last = int(np.searchsorted(time / scale, end, side="right")) - 1
    return replace(clock, scale=scale), last + 1


def _stray_times(clock: Clock, time: np.ndarray) -> list[str]:
    low, high = time[len(time) // 10], time[-1 - len(time) // 10]
    stray = time[np.abs(time - (low + high) / 2) > 10 * (high - low)]
    if low == high or not len(stray):
        return []
    return [f"Check the times: {len(stray):,} of them, such as {clock.describe(stray[-1])}, lie far from the others."]


def _nodes(
    ends: list[Column], order: np.ndarray, time: np.ndarray, kind: str, end_names: list[str], importing: Importing
) -> tuple[np.ndarray, np.ndarray, NodeIds]:
    if kind == "bipartite":
        ((src,), sources), ((dst,), destinations) = (number_ids([end], order) for end in ends)
        sides = [False] * len(sources) + [True] * len(destinations)
        return src + 1, dst + 1 + len(sources), NodeIds(sources + destinations, sides)
    pairs, names = number_ids(ends, order)
    if kind == "undirected":
        pairs, first_used = by_first_use(np.where(is_reversed(names, pairs[0], pairs[1], time), pairs[::-1], pairs))
        names = [names[node] for node in first_used]
    elif not kind:
        check_directed(pairs[0], pairs[1], names, end_names, importing.bipartite is False)
    return pairs[0] + 1, pairs[1] + 1, NodeIds(names)
