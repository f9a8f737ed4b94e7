"""A file of features for the nodes."""

from typing import Any

import numpy as np

from preprocessing.features import FeatureColumns, decimal_marks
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
    names, sides = ([plain_name(name).removesuffix("id") for name in group] for group in (source.names, ends))
    keys = [place for place, name in enumerate(names) if name in sides or means(source.names[place], "node")]
    key = keys[0] if keys and not means(source.names[0], "person", "thing") else 0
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

    others = {place: source.name(place) for place in range(len(names)) if place not in (key, side)}
    columns = FeatureColumns(table, others, decimal_marks(table, list(others), reading.decimal, source.decimal), ())
    table.check()
    listed_features = columns.fit_and_encode(
        np.flatnonzero(np.isin(nodes, training_nodes)), np.arange(len(nodes)), remarks
    )
    encoded = np.zeros((len(ids) + 1, listed_features.shape[1]), dtype=np.float32)
    encoded[nodes] = listed_features
    remarks.append(f"{(nodes > 0).sum():,} of {len(ids):,} nodes have features; the others get zeros.")
    if unplaced := int((nodes == 0).sum()):
        remarks.append(f"Left out {unplaced:,} rows of node features whose ids have no events and no side.")
    return encoded[1:]
