"""The user's ids, which are text, and the node numbers that stand for them."""

import json
import re
import unicodedata
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from preprocessing.numbers import is_missing
from preprocessing.settings import Reading
from preprocessing.table import ENOUGH_ROWS, Column, Table, matches
from utils.errors import DiffDyGError
from utils.files import FORMAT_VERSIONS, read_json, write_bytes

IDS_FILE = "node_ids.json"
SPREADSHEET_GUARD = r"^'(?=[-+=@])"  # our CSV output puts it before an id that a spreadsheet would run


def read_ids(table: Table, position: int, role: str, null_ids: bool = False) -> Column:
    column = table.columns[position]
    if pa.types.is_floating(column.type):  # pandas turns whole numbers into floats when one is missing
        values = np.asarray(column, dtype=np.float64)
        is_inexact = np.abs(values) >= 2 ** (np.finfo(column.type.to_pandas_dtype()).nmant + 1)
        table.reject(is_inexact, f"the {role} is a float too large to be an exact id; read it as text", position)
        whole = column.cast(pa.int64(), safe=False).cast(pa.string())
        column = pc.if_else(np.isnan(values), None, pc.if_else(values % 1 == 0, whole, column.cast(pa.string())))
    text = pc.fill_null(column.cast(pa.string()), "")
    table.reject(is_missing(text) if null_ids else np.asarray(pc.equal(text, "")), f"the {role} is empty")
    return text


def id_key(name: str) -> str:
    """One node may be spelled 17850 or 17850.0, and with an accent as one character or two."""
    if name.endswith(".0") or name.startswith("'"):
        name = re.sub(r"^(-?\d+)\.0$", r"\1", re.sub(SPREADSHEET_GUARD, "", name))
    return unicodedata.normalize("NFC", name)


def by_first_use(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Codes [ends, events] renumbered from 0 in the order of their first use, and each new number's old code."""
    flat = codes.T.reshape(-1)
    first_use = np.full(flat.max() + 1, len(flat))
    np.minimum.at(first_use, flat, np.arange(len(flat)))
    old = first_use.argsort()[: np.count_nonzero(first_use < len(flat))]
    numbers = np.empty_like(first_use)
    numbers[old] = np.arange(len(old))
    return numbers[codes], old


def encode_ids(*columns: Column) -> tuple[np.ndarray, pa.Array]:
    """Codes [columns, rows], and each code's text."""
    chunks = [chunk for column in columns for chunk in column.chunks]
    encoded = pc.dictionary_encode(pa.chunked_array(chunks, pa.string())).combine_chunks()
    return np.asarray(encoded.indices).reshape(len(columns), len(columns[0])), encoded.dictionary


def number_ids(codes: np.ndarray, texts: pa.Array) -> tuple[np.ndarray, list[str]]:
    """Node numbers from 0 for codes in the order of time, and each node's id as it was first spelled."""
    numbers, used = by_first_use(codes)
    names = texts.take(used).to_pylist()
    keys = pc.dictionary_encode(pa.array(map(id_key, names), pa.string()))
    if len(keys.dictionary) == len(names):
        return numbers, names
    same = np.asarray(keys.indices, dtype=np.int64)
    return same[numbers], [names[first] for first in np.unique(same, return_index=True)[1]]


def id_remarks(ids: "NodeIds", src: np.ndarray, dst: np.ndarray, reading: Reading) -> list[str]:
    """Remark on ids that may not be what they seem, and ask about those that would spoil the dataset."""
    remarks, names = [], pa.chunked_array([ids.names])
    seen: dict[str, str] = {}
    for name in ids.names if matches(names, r"[A-Z]|[^\x00-\x7f]").any() else ():
        if (twin := seen.setdefault(unicodedata.normalize("NFKC", name).lower(), name)) != name:
            remarks.append(f"Ids are taken exactly as they are written, so {twin!r} and {name!r} are two nodes.")
            break
    for node in np.flatnonzero(is_missing(names)) + 1 if reading.null_ids is None else ():
        count = int(((src == node) | (dst == node)).sum())
        found = f"The id {ids.names[node - 1]!r} is in {count:,} of {len(src):,} events"
        if 3 * count > len(src) >= ENOUGH_ROWS:
            raise DiffDyGError(f"{found}. Give --null_ids if it means that there is no id, or --null_ids false.")
        remarks.append(f"{found}, and is taken as a node (see --null_ids).")
    for name in names.filter(matches(names, "^[#%] ")).to_pylist() if not reading.comment else ():
        if ids.find(name[1:].strip(), False):
            raise DiffDyGError(
                f"A row that starts with {name!r} could be a comment or an event. Give --comment {name[0]!r} to pass "
                "over such rows, or --comment none."
            )
    return remarks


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
        """For each side. A spelling that is itself an id wins over another id's key."""
        sources: dict[str, int] = {}
        sides = sources, {} if self.bipartite else sources
        for number, name in enumerate(self.names, 1):
            numbers = sides[bool(self.is_destination and self.is_destination[number - 1])]
            numbers.setdefault(id_key(name), number)
            numbers[name] = number
        return sides

    def find(self, name: str, destination: bool) -> int:
        """0 for an id that is not known."""
        numbers = self._numbers[destination]
        return numbers.get(name) or numbers.get(id_key(name), 0)

    def add(self, name: str, destination: bool) -> int:
        self._numbers[destination][id_key(name)] = len(self) + 1
        self.names.append(name)
        if self.is_destination is not None:
            self.is_destination.append(destination)
        return len(self)

    def write(self, folder: Path) -> None:
        sides = None if self.is_destination is None else [int(side) for side in self.is_destination]
        content = {"format_version": FORMAT_VERSIONS["dataset"], "ids": self.names, "is_destination": sides}
        write_bytes(folder / IDS_FILE, json.dumps(content, ensure_ascii=False).encode())

    @staticmethod
    def read(folder: Path) -> "NodeIds":
        content = read_json(folder / IDS_FILE, "dataset")
        return NodeIds(content["ids"], content["is_destination"] and [bool(side) for side in content["is_destination"]])
