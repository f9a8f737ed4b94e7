"""Whether a graph is bipartite, directed or undirected."""

import re
import zlib
from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch

from preprocessing.ids import id_key
from preprocessing.roles import ROLES, means, plain_name, words
from preprocessing.settings import Importing
from preprocessing.table import ENOUGH_ROWS
from utils.errors import DiffDyGError
from utils.hashing import mix, time_bits

_KONECT = {"bip": "bipartite", "sym": "undirected", "asym": "directed"}
_ENOUGH_FOR_CHANCE = 10**6


def _kind(name: str) -> str:
    """What a column's name says that it holds. People are one kind, and each sort of thing is its own."""
    for part in (name, *reversed(words(name))):  # book_author names a person
        if means(part, "person", "thing"):
            return "person" if means(part, "person") else plain_name(part).removesuffix("id")
    return ""


def stated_kind(columns: Sequence[str], first_line: str, importing: Importing) -> str:
    """The kind that the flags, a KONECT header or the two columns' names state, or "" if none does."""
    source, destination = map(_kind, columns)
    named_apart = importing.bipartite is None and source and destination and source != destination
    if importing.undirected and (importing.bipartite or named_apart):
        raise DiffDyGError(
            f"--undirected is for one kind of node, and {columns[0]!r} and {columns[1]!r} are taken as two. "
            "Leave it out, or give --bipartite false."
        )
    header = re.match(r"% *(bip|a?sym)\b", first_line)
    kind = "bipartite" if named_apart else _KONECT[header[1]] if header else ""
    if importing.bipartite or importing.undirected:
        return "bipartite" if importing.bipartite else "undirected"
    if kind == "bipartite":
        return kind if importing.bipartite is None else ""
    return "directed" if importing.undirected is False else kind


def _sides(src: np.ndarray, dst: np.ndarray) -> tuple[int, int, np.ndarray]:
    """How many sources and destinations there are, and the nodes that are both."""
    is_source, is_destination = (np.bincount(end, minlength=max(src.max(), dst.max()) + 1) > 0 for end in (src, dst))
    return is_source.sum(), is_destination.sum(), np.flatnonzero(is_source & is_destination)


def describe_kind(kind: str, src: np.ndarray, dst: np.ndarray) -> str:
    if kind == "bipartite":
        return "Graph: bipartite, so a source and a destination with the same id are two nodes."
    if kind == "undirected":
        return "Graph: undirected."
    _, _, shared = _sides(src, dst)
    return f"Graph: directed. Ids in both columns: {len(shared):,}, each one node (--bipartite would make it two)."


def check_directed(src: np.ndarray, dst: np.ndarray, names: list[str], columns: Sequence[str], typed: bool) -> None:
    """Ask, if the events could as well be of another kind. `typed` says that --bipartite false was given."""
    sources, destinations, shared = _sides(src, dst)
    if not len(shared) or len(src) < ENOUGH_ROWS:
        return
    both = f"{len(shared):,} of {len(names):,} ids, such as {names[shared[0]]!r}, are both a source and a destination"
    apart = f"Give --bipartite if {columns[0]!r} and {columns[1]!r} are different kinds of thing"
    unknown = [name for name in columns if not _kind(name) and not any(means(w, *ROLES) for w in (name, *words(name)))]
    has_numbers = all(names[node].isdecimal() for node in shared)
    one_named = len(unknown) == 1 and any(map(_kind, columns))
    is_rare = 20 * len(shared) <= min(sources, destinations)
    one_or_two = DiffDyGError(f"{both}. {apart}, or --bipartite false if an id means one node in both.")
    if not typed and (is_rare or (has_numbers and one_named)):
        raise one_or_two
    if not is_rare and all(_is_one_way(src[:count], dst[:count]) for count in (100_000, len(src))):
        raise DiffDyGError(
            f"No pair ever occurs reversed, though {both}. Give --undirected if an event's two ends have no order, or "
            f"--undirected false if they have. {'' if typed else apart + '.'}".strip()
        )
    if not typed and has_numbers and _are_numbered_apart(src, dst, names):
        raise one_or_two


def _count_pairs(src: np.ndarray, dst: np.ndarray) -> tuple[int, int]:
    """How many pairs of two different nodes there are, and how many of them also occur reversed."""
    pairs = pd.Index((src << 32 | dst)[src != dst]).unique()
    return len(pairs), int(pairs.isin(dst << 32 | src).sum())


def _is_one_way(src: np.ndarray, dst: np.ndarray) -> bool:
    pairs, both_ways = _count_pairs(src, dst)
    return pairs >= ENOUGH_ROWS and not both_ways


def _are_numbered_apart(src: np.ndarray, dst: np.ndarray, names: list[str]) -> bool:
    """Whether one column's numbers go on where the other's end, and only chance reverses a pair."""
    numbers = np.array([float(name) if name.isdecimal() else 0 for name in names])
    is_beyond = numbers > min(numbers[src].max(), numbers[dst].max())
    if is_beyond.sum() < 3 or (is_beyond[src] | is_beyond[dst]).sum() < ENOUGH_ROWS:
        return False
    src, dst = np.divmod(pd.unique((src << 32 | dst)[:_ENOUGH_FOR_CHANCE]), 2**32)  # shuffled repeats would meet more
    _, by_chance = _count_pairs(src, np.random.default_rng(0).permutation(dst))
    return _count_pairs(src, dst)[1] <= 2 * by_chance + 10


def is_reversed(names: Sequence[str], src: np.ndarray, dst: np.ndarray, time: np.ndarray) -> np.ndarray:
    """Which events of an undirected graph to turn round, by a hash of both ids and the time. Nodes index `names`."""
    hashes = torch.tensor([zlib.crc32(id_key(name).encode()) for name in names], dtype=torch.long)
    one, other = hashes[torch.from_numpy(src)], hashes[torch.from_numpy(dst)]
    moment = time_bits(torch.from_numpy(time).float().double())  # rounded, so that the user's unit leaves no trace
    return (mix(moment, one, other) > mix(moment, other, one)).numpy()
