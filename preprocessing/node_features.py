"""A file of features for the nodes."""

from typing import Any

import numpy as np

from preprocessing.features import (
    decimal_marks,
    encode_features,
    feature_kind,
    feature_remarks,
    fit_feature,
    read_values,
)
from preprocessing.ids import NodeIds, read_ids
from preprocessing.layout import Expected
from preprocessing.roles import means, plain_name
from preprocessing.settings import Reading
from preprocessing.sources import open_source
from utils.errors import DiffDyGError


def read_node_features(
    rows: Any, reading: Reading, ids: NodeIds, ends: list[str], training_nodes: np.ndarray, remarks: list[str]
) -> np.ndarray:
    """`ends` names the events' id columns. Nodes that no event has are added to `ids`, to be scored later."""
    source = open_source(rows, Reading(encoding=reading.encoding), Expected(ends, fewest_columns=2))
    names, sides = [plain_name(name) for name in source.names], [plain_name(name) for name in ends]
    keys = [place for place, name in enumerate(names) if name in sides or means(name, "node")]
    key = keys[0] if keys and not means(names[0], "person", "thing") else 0
    side = names.index("side") if ids.bipartite and "side" in names else None
    table = source.read(range(len(names)))
    listed = read_ids(table, key, "node's id").to_pylist()

    # Each row's side: 0 for a source, 1 for a destination, and -1 where it is not known.
    found = np.array([[ids.find(name, end) for end in (False, True)] for name in listed]).reshape(-1, 2) > 0
    if not found.any():
        raise DiffDyGError(f"No id in column {source.name(key)!r} of {source.origin} occurs in the events.")
    if side is not None:
        stated = [str(value) for value in table.columns[side].to_pylist()]
        row_sides = np.array(
            [1 if means(text, "destination") else 0 if means(text, "source") else -1 for text in stated]
        )
        table.reject(row_sides < 0, "the side is not source or destination", side)
    elif not ids.bipartite or names[key] in sides:
        row_sides = np.full(len(listed), sides.index(names[key]) if ids.bipartite else 0)
    else:
        row_sides = np.where(found.any(1), found.argmax(1), -1)
        table.reject(
            found[:, 0] & found[:, 1], "a source and a destination have this id; add a column called side", key
        )
    nodes = np.zeros(len(listed), dtype=np.int64)
    for row in np.flatnonzero(row_sides >= 0):
        nodes[row] = ids.find(listed[row], bool(row_sides[row])) or ids.add(listed[row], bool(row_sides[row]))
    is_first = np.isin(np.arange(len(nodes)), np.unique(nodes, return_index=True)[1])
    table.reject(~is_first & (nodes > 0), "the node is listed twice", key)

    places = [place for place in range(len(names)) if place not in (key, side)]
    marks = decimal_marks(table, places, reading.decimal, source.decimal)
    features = [feature_kind(table, place, source.name(place), marks[place]) for place in places]
    values = [read_values(table, place, feature) for place, feature in zip(places, features, strict=True)]
    table.check()
    training_rows, every_row = np.flatnonzero(np.isin(nodes, training_nodes)), np.arange(len(nodes))
    features = [fit_feature(feature, column, training_rows) for feature, column in zip(features, values, strict=True)]
    encoded = np.zeros((len(ids) + 1, sum(feature.width for feature in features)), dtype=np.float32)
    encoded[nodes] = encode_features(features, values, every_row)
    remarks += feature_remarks(features, values, every_row)
    remarks.append(f"{(nodes > 0).sum():,} of {len(ids):,} nodes have features; the others get zeros.")
    if unplaced := int((nodes == 0).sum()):
        remarks.append(f"Left out {unplaced:,} rows of node features whose ids have no events and no side.")
    return encoded[1:]
