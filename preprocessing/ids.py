"""The user's ids, which are text, and the node numbers that stand for them."""

import json
import unicodedata
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from preprocessing.numbers import Column
from preprocessing.table import Table
from utils.files import FORMAT_VERSIONS, read_json, write_bytes

IDS_FILE = "node_ids.json"


def read_ids(table: Table, position: int, role: str) -> Column:
    column = table.columns[position]
    if pa.types.is_floating(column.type):  # pandas turns whole numbers into floats when one is missing
        values = np.asarray(column, dtype=np.float64)
        exact = 2 ** (np.finfo(column.type.to_pandas_dtype()).nmant + 1)
        table.reject(
            np.abs(values) >= exact, f"the {role} is a float too large to be an exact id; read it as text", position
        )
        whole = pc.cast(pc.cast(column, pa.int64(), safe=False), pa.string())
        column = pc.if_else(
            pa.array(np.isnan(values)), None, pc.if_else(pa.array(values % 1 == 0), whole, column.cast(pa.string()))
        )
    text = pc.fill_null(column.cast(pa.string()), "")
    table.reject(np.asarray(pc.equal(text, "")), f"the {role} is empty")
    return text


def number_by_first_use(*columns: Column, order: np.ndarray) -> tuple[list[np.ndarray], list[str]]:
    """Numbers from 0 for the rows in the given order, and the id of each number.

    Numbering by first use makes a node's number independent of the order in which the file lists its rows.
    """
    encoded = pc.dictionary_encode(
        pa.chunked_array([chunk for column in columns for chunk in column.chunks], pa.string())
    )
    codes = np.concatenate([chunk.indices for chunk in encoded.chunks]).reshape(len(columns), -1)[:, order]
    renumbered = pc.dictionary_encode(pa.array(codes.T.reshape(-1)))
    numbers = np.asarray(renumbered.indices).reshape(-1, len(columns)).T
    names = encoded.chunks[-1].dictionary.take(renumbered.dictionary).to_pylist()
    same = np.asarray(pc.dictionary_encode(pa.array(map(_key, names), pa.string())).indices, dtype=np.int64)
    return [same[row] for row in numbers], [names[first] for first in np.unique(same, return_index=True)[1]]


def _key(name: str) -> str:
    """An accented letter has two spellings in Unicode. Both mean one node, which keeps the spelling seen first."""
    return unicodedata.normalize("NFC", name)


def look_alikes(names: list[str]) -> list[str]:
    """Two ids that differ only in letter case or a trailing .0, if there are any."""
    seen: dict[str, str] = {}
    for name in names:
        if (other := seen.setdefault(name.casefold().removesuffix(".0"), name)) != name:
            return [other, name]
    return []


class NodeIds:
    """Node n has the id `names[n - 1]`. In a bipartite graph, each side has its own ids."""

    def __init__(self, names: list[str], is_destination: list[bool] | None = None) -> None:
        self.names, self.is_destination = names, is_destination

    def __len__(self) -> int:
        return len(self.names)

    @property
    def bipartite(self) -> bool:
        return self.is_destination is not None

    @cached_property
    def _numbers(self) -> tuple[dict[str, int], dict[str, int]]:
        if self.is_destination is None:
            return (numbers := dict(zip(map(_key, self.names), range(1, len(self) + 1), strict=True))), numbers
        sides: tuple[dict[str, int], dict[str, int]] = {}, {}
        for number, (name, side) in enumerate(zip(self.names, self.is_destination, strict=True), 1):
            sides[side][_key(name)] = number
        return sides

    def find(self, name: str, destination: bool) -> int:
        """0 for an id that is not known."""
        return self._numbers[destination].get(_key(name), 0)

    def add(self, name: str, destination: bool) -> int:
        self._numbers[destination][_key(name)] = len(self) + 1
        self.names.append(name)
        if self.is_destination is not None:
            self.is_destination.append(destination)
        return len(self)

    def add_unnamed(self, count: int) -> None:
        """Nodes that no id leads to: an id is never empty."""
        for _ in range(count):
            self.add("", False)

    def write(self, folder: Path) -> None:
        sides = None if self.is_destination is None else [int(side) for side in self.is_destination]
        content = {"format_version": FORMAT_VERSIONS["dataset"], "ids": self.names, "is_destination": sides}
        write_bytes(folder / IDS_FILE, json.dumps(content, ensure_ascii=False).encode())

    @staticmethod
    def read(folder: Path) -> "NodeIds":
        content = read_json(folder / IDS_FILE, "dataset")
        return NodeIds(content["ids"], content["is_destination"] and [bool(side) for side in content["is_destination"]])
