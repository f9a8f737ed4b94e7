"""Which column is which: by what was typed, by name or by place, and then checked against the data."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from preprocessing.table import ENOUGH_ROWS, Source, Table, even_sample, matches
from utils.errors import DiffDyGError

ROLES = ("source", "destination", "time")
# Names are compared without case, punctuation or a trailing "id".
_NAMES = {
    "source": "source src from u user sender actor customer head node1 fromnode sourcenode srcnode origin",
    "destination": "destination dst dest to target tgt i v item recipient receiver product movie tail node2 "
    "tonode targetnode destinationnode dstnode",
    "time": "time ts t timestamp date datetime when createdat eventtime unixtime unixts querytime",
    "node": "node id name",
    "person": "user uid customer cust client buyer shopper visitor member reviewer reader listener viewer student "
    "patient author actor household session editor player person employee owner friend follower followee contact",
    "thing": "item iid product prod sku asin article movie film book isbn song track artist album video game app "
    "business venue poi hotel restaurant store shop merchant course page url ad tag repo subreddit stockcode",
}
_KNOWN = {meaning: set(names.split()) for meaning, names in _NAMES.items()}
_VAGUE = ("source", "origin", "target")  # these also name a visit's channel, or a label


def plain_name(name: str) -> str:
    """Without case and punctuation, or a type such as RecBole's `:token`."""
    return re.sub(r":(token|float)(_seq)?$|[\W_]", "", name.casefold())


def means(name: str, *meanings: str) -> bool:
    spellings = {plain_name(name), plain_name(name).removesuffix("id")}
    return any(spellings & _KNOWN[meaning] for meaning in meanings)


def words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def position(source: Source, wanted: str, flag: str) -> int:
    """A column by name, in any letter case, or by position from 0."""
    for normal in (str.strip, str.casefold, plain_name):
        found = [place for place, name in enumerate(source.names) if normal(name) == normal(wanted) != ""]
        if len(found) > 1:
            raise DiffDyGError(f"{source.origin} has {len(found)} columns called {wanted!r}. Give --{flag} a position.")
        if found:
            return found[0]
    if wanted.isdecimal() and int(wanted) < len(source.names):
        return int(wanted)
    raise DiffDyGError(f"{source.origin} has no column {wanted!r} for --{flag}. {source.describe()}")


def positions(source: Source, wanted: Sequence[str], flag: str) -> list[int]:
    """Also takes lists with commas, and ranges such as 4-175. The header's last name covers the columns after it."""
    found: list[int] = []
    for item in wanted:
        is_name = item.casefold() in map(str.casefold, source.names)
        if "," in item and not is_name:
            found += positions(source, [part.strip() for part in item.split(",") if part.strip()], flag)
        elif (bounds := re.fullmatch(r"(\d+)-(\d+)", item)) and not is_name:
            found += range(position(source, bounds[1], flag), position(source, bounds[2], flag) + 1)
        else:
            first = position(source, item, flag)
            covers_rest = not item.isdecimal() and not any(source.names[first + 1 :])
            found += range(first, len(source.names)) if covers_rest else [first]
    return list(dict.fromkeys(found))


def find_roles(source: Source, typed: Mapping[str, Sequence[str]], optional: str = "") -> dict[str, list[int]]:
    """Each role's columns, of which only the time may have several. A role without typed ones is looked for."""
    found = {role: [position(source, name, role) for name in names if name] for role, names in typed.items()}
    taken = [place for places in found.values() for place in places]
    if len(set(taken)) < len(taken):
        raise DiffDyGError(f"{' and '.join(f'--{role}' for role in found if found[role])} must name different columns.")
    for role in [role for role in found if not found[role]]:
        found[role] = [place for place in _candidates(source, role) if place not in taken]
        taken += found[role]
        if len(found[role]) > 1 or (not found[role] and role != optional):
            options = [repr(source.name(place)) for place in found[role]]
            hint = f"It could be {' or '.join(options)}." if options else source.describe()
            if role == "time" and options:
                hint += f" For a date and a clock, give --time {' '.join(options[:2])}."
            raise DiffDyGError(f"Say with --{role} which column of {source.origin} holds the {role}. {hint}")
    return found


def _candidates(source: Source, role: str) -> list[int]:
    names = source.names
    if not any(names):
        if role == "time" and len(names) > 3:  # a third column may as well be a weight, as in KONECT's files
            return [3] if source.first_line.startswith("%") and len(names) == 4 else []
        return [place for place in range(len(names)) if place == ROLES.index(role)]
    obvious = [place for place, name in enumerate(names) if means(name, role)]
    vague = [place for place, name in enumerate(names) if plain_name(name) in _VAGUE]
    if role == "time" or len(vague) != 1 or obvious != vague:
        return obvious
    kind = "person" if role == "source" else "thing"
    return sorted({*obvious, *(place for place, name in enumerate(names) if means(name, kind))})


def check_roles(source: Source, table: Table, guessed: Mapping[str, int], times: np.ndarray | None) -> None:
    """Ask where the data speaks against a role that was not typed. `times` are given if they are of no known unit."""
    others = [name for place, name in enumerate(source.names) if place not in table.columns]
    dated = [name for name in others if {"date", "day", "timestamp", "datetime"} & set(words(name))]
    if "time" in guessed and times is not None and dated:
        name = source.name(guessed["time"])
        raise DiffDyGError(
            f"The column {name!r} of {source.origin} holds no dates, and {dated[0]!r} may. Give --time {name!r}, "
            f"--time {dated[0]!r}, or --time {dated[0]!r} {name!r} for a date and a clock."
        )
    if len(table.lines) < ENOUGH_ROWS:
        return
    for role in [role for role in ROLES[:2] if role in guessed]:
        sample = even_sample(table.columns[guessed[role]]).cast(pa.string())
        if others and matches(sample, r"(?i)^(-?1|0|true|false)(\.0)?$").all():
            raise DiffDyGError(
                f"The column {source.name(guessed[role])!r} of {source.origin} looks like a label, not like a {role}. "
                f"Give --{role}. {source.describe()}"
            )
    if "time" in guessed and times is not None and not any(source.names) and len(source.names) == 3:
        _check_third_column(table, times)


def _check_third_column(table: Table, times: np.ndarray) -> None:
    """Without a header, the time may as well stand first, or a weight last."""
    distinct, in_order = len(np.unique(times)), (np.diff(times) >= 0).all() or (np.diff(times) <= 0).all()
    for place in (0, 1):
        ids = table.columns[place].cast(pa.string())
        sample = even_sample(ids)
        is_stamp = matches(sample, r"^1\d{9}(\d{3})?(\.\d+)?$|^\d+[-/]\w+[-/]\d+($|[ T])").all()
        rises = matches(sample, r"^\d+\.?\d*$").all() and (np.diff(sample.cast(pa.float64())) >= 0).all()
        if not in_order and (is_stamp or distinct <= len(pc.unique(ids)) * (2 if rises else 1)):
            raise DiffDyGError(
                f"{table.origin} has no header, and its last column may not be the time: it has {distinct:,} values in "
                f"no order, beside {ids[0].as_py()!r}, {ids[1].as_py()!r}, … in column {place}. Give --time 2 if it "
                f"is, or --time {place} --source {1 - place} --destination 2."
            )
