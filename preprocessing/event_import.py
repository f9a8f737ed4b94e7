"""From a table of events to a dataset's files."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from preprocessing.features import FeatureColumns, decimal_marks, read_labels
from preprocessing.graph_kind import check_directed, describe_kind, is_reversed, stated_kind
from preprocessing.ids import NodeIds, by_first_use, encode_ids, id_remarks, number_ids, read_ids
from preprocessing.layout import Expected
from preprocessing.node_features import read_node_features
from preprocessing.periods import own_split_times, read_parts, scaled_clock, stray_times
from preprocessing.roles import ROLES, check_roles, find_roles, position, positions
from preprocessing.settings import STORED_FLAGS, Importing, Reading
from preprocessing.sources import open_source
from preprocessing.table import Source, Table
from preprocessing.times import Clock
from utils.data.datasets import DESCRIPTION_FILE, write_dataset
from utils.data.events import Events
from utils.errors import DiffDyGError
from utils.files import FORMAT_VERSIONS, write_json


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


@dataclass
class _Rows:
    """The good rows in the order of time. `order` has their places in the table, which `features` still holds."""

    order: np.ndarray
    codes: np.ndarray  # [2, events], into `texts`
    texts: pa.Array
    clock: Clock  # without its scale
    time: np.ndarray
    labels: np.ndarray
    parts: np.ndarray | None
    features: FeatureColumns


def import_events(
    rows: Any, reading: Reading, importing: Importing, remarks: list[str], node_rows: Any = None
) -> Imported:
    typed = {"source": [reading.source], "destination": [reading.destination], "time": list(reading.time)}
    named = [reading.source, reading.destination, *reading.time, importing.label, *importing.features]
    source = open_source(rows, reading, Expected(named))
    roles = find_roles(source, typed)
    end_names = [source.name(roles[role][0]) for role in ROLES[:2]]
    kind = stated_kind(end_names, source.first_line, importing)
    found = _read_rows(source, roles, reading, importing, remarks)

    own_split = own_split_times(importing, found.clock, found.time, found.parts, remarks)
    clock, training = scaled_clock(found.clock, found.time, own_split, importing)
    remarks += stray_times(clock, found.time / clock.scale)
    src, dst, ids = _nodes(found, found.time / clock.scale, kind, end_names, importing)
    remarks += [describe_kind(kind, src, dst), *id_remarks(ids, src, dst, reading)]
    events = Events(*map(torch.from_numpy, (src, dst, found.time, np.arange(1, len(src) + 1))))

    edge_features = found.features.fit_and_encode(found.order[:training], found.order, remarks)
    node_features = np.zeros((len(ids), importing.node_feat_dim), dtype=np.float32)
    if node_rows is not None:
        training_nodes = events[:training].nodes().numpy()
        node_features = read_node_features(node_rows, reading, ids, end_names, training_nodes, remarks)
    description = {
        "columns": {role: [source.name(place) for place in roles[role]] for role in ROLES},
        "file": source.layout | {"names": source.names} | {flag: getattr(reading, flag) for flag in STORED_FLAGS},
        "clock": asdict(clock),
        "features": [asdict(feature) for feature in found.features.features],
        "bipartite": kind == "bipartite",
        "undirected": kind == "undirected",
        "hold_out_nodes": False,
    }
    if own_split:
        description["split_times"] = own_split
    if found.features.features or node_rows is not None:
        description["scaled_until"] = float(found.time[training - 1])
    return Imported(events, found.labels, edge_features, node_features, ids, description)


def _read_rows(
    source: Source, roles: dict[str, list[int]], reading: Reading, importing: Importing, remarks: list[str]
) -> _Rows:
    categorical = positions(source, importing.categorical, "categorical")
    features = {place: source.name(place) for place in positions(source, importing.features, "features") + categorical}
    extras = {flag: position(source, name, flag) for flag in ("label", "split") if (name := getattr(importing, flag))}
    table = source.read(sorted({*roles["source"], *roles["destination"], *roles["time"], *features, *extras.values()}))

    time_place = join_time_columns(table, roles["time"])
    marks = decimal_marks(table, [time_place, *features], reading.decimal, source.decimal)
    ends = [read_ids(table, roles[role][0], role, bool(reading.null_ids)) for role in ROLES[:2]]
    with ThreadPoolExecutor(1) as beside:  # the ids take as long as all the rest
        encoding = beside.submit(encode_ids, *ends)
        clock, times = Clock.learn(table, time_place, reading, importing.time_unit, marks[time_place])
        guessed = {role: roles[role][0] for role in ROLES if not getattr(reading, role)}
        check_roles(source, table, guessed, None if clock.unit or (clock.dates and table.good.any()) else times)
        labels = read_labels(table, extras["label"]) if importing.label else np.zeros(len(times), dtype=np.int8)
        parts = read_parts(table, extras["split"]) if importing.split else None
        columns = FeatureColumns(table, features, marks, categorical)
        order = _good_rows(table, importing.skip_bad_rows)
        order = order[torch.from_numpy(times[order]).argsort(stable=True).numpy()]  # a radix sort, unlike numpy's
        codes, texts = encoding.result()
    remarks += _reading_remarks(source, table, roles, clock, marks)
    clock = replace(clock, origin=times[order[0]].item())
    time, parts = clock.elapsed(times[order]), None if parts is None else parts[order]
    return _Rows(order, codes.take(order, axis=1), texts, clock, time, labels[order], parts, columns)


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


def _nodes(
    rows: _Rows, time: np.ndarray, kind: str, end_names: list[str], importing: Importing
) -> tuple[np.ndarray, np.ndarray, NodeIds]:
    if kind == "bipartite":
        ((src,), sources), ((dst,), destinations) = (number_ids(end[None], rows.texts) for end in rows.codes)
        sides = [False] * len(sources) + [True] * len(destinations)
        return src + 1, dst + 1 + len(sources), NodeIds(sources + destinations, sides)
    pairs, names = number_ids(rows.codes, rows.texts)
    if kind == "undirected":
        if importing.label:
            raise DiffDyGError("--label describes an event's source, which an undirected event lacks. Leave out one.")
        pairs, first_used = by_first_use(np.where(is_reversed(names, pairs[0], pairs[1], time), pairs[::-1], pairs))
        names = [names[node] for node in first_used]
    elif not kind:
        check_directed(pairs[0], pairs[1], names, end_names, importing.bipartite is False)
    return pairs[0] + 1, pairs[1] + 1, NodeIds(names)
