"""A user's rows before they mean anything, and the record of which rows are bad."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from utils.errors import DiffDyGError

MAX_ROWS, MAX_CELLS = 100_000_000, 2**31
_SHOWN = 5

# Column names that need no flag, without case, punctuation or a trailing "id".
OBVIOUS_NAMES = {
    "source": "source src from u user sender actor customer head node1 fromnode sourcenode srcnode origin",
    "destination": "destination dst dest to target tgt i v item recipient receiver product tail node2 tonode "
    "targetnode destinationnode dstnode",
    "time": "time ts t timestamp date datetime when createdat eventtime unixtime unixts",
    "node": "node id name",
}


def plain_name(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.casefold())


def is_obvious(role: str, name: str) -> bool:
    names = OBVIOUS_NAMES[role].split()
    return plain_name(name) in names or plain_name(name).removesuffix("id") in names


def check_size(origin: str, rows: float, columns: int) -> None:
    if rows > MAX_ROWS or rows * columns > MAX_CELLS:
        raise DiffDyGError(
            f"{origin} has about {rows:,.0f} rows with {columns:,} used columns. The limits are {MAX_ROWS:,} rows and "
            f"{MAX_CELLS:,} values: import a shorter period or fewer features."
        )


@dataclass
class BadRows:
    """Causes by line. Unless bad rows are to be skipped, `check` refuses the input."""

    origin: str
    unit: str = "line"
    counts: dict[str, int] = field(default_factory=dict)
    examples: list[tuple[int, str]] = field(default_factory=list)

    def add(self, lines: Sequence[int] | np.ndarray, cause: str, value: Callable[[int], object] | None = None) -> None:
        if len(lines):
            self.counts[cause] = self.counts.get(cause, 0) + len(lines)
            shown = enumerate(lines[:_SHOWN])
            self.examples += [(int(n), cause + (f": {str(value(k))[:60]!r}" if value else "")) for k, n in shown]
            self.examples = sorted(self.examples)[:_SHOWN]

    def check(self, advice: str = "") -> None:
        if total := sum(self.counts.values()):
            listed = "".join(f"\n  {self.unit} {line}: {cause}" for line, cause in self.examples)
            more = f"\n  and {total - len(self.examples):,} more" * (total > len(self.examples))
            raise DiffDyGError(
                f"{self.origin} has {total:,} bad row{'s' * (total > 1)}:{listed}{more}\n{advice}".strip()
            )


@dataclass
class Table:
    """The wanted columns of an input, by position."""

    columns: dict[int, pa.ChunkedArray]
    lines: np.ndarray
    bad: BadRows

    def __post_init__(self) -> None:
        self.good = np.ones(len(self.lines), dtype=bool)

    def reject(self, mask: np.ndarray, cause: str, column: int | None = None) -> None:
        """Mark rows as bad. A row counts once, under its first cause."""
        rows = np.flatnonzero(mask & self.good)
        self.good[rows] = False
        self.bad.add(
            self.lines[rows], cause, None if column is None else lambda k: self.columns[column][rows[k]].as_py()
        )

    def place(self, row: int) -> str:
        return f"{self.bad.origin}, {self.bad.unit} {self.lines[row]}"


class Source:
    """Something with rows. Its columns are known before it is read, so that only the wanted ones are kept."""

    origin: str
    names: list[str]
    has_header: bool = True
    konect: bool = False
    remarks: list[str]

    def read(self, positions: Sequence[int]) -> Table:
        raise NotImplementedError

    def describe(self) -> str:
        if not self.has_header:
            return f"It has no header; its columns are 0 to {len(self.names) - 1}."
        return "Its columns are: " + ", ".join(map(repr, self.names[:30])) + ", …" * (len(self.names) > 30) + "."

    def position(self, wanted: str, flag: str) -> int:
        """A column by name, in any letter case, or by position from 0."""
        for normal in (str.strip, str.casefold, plain_name):
            found = [k for k, name in enumerate(self.names) if self.has_header and normal(name) == normal(wanted) != ""]
            if len(found) > 1:
                raise DiffDyGError(
                    f"{self.origin} has {len(found)} columns called {wanted!r}. Give --{flag} a position."
                )
            if found:
                return found[0]
        if wanted.isdecimal() and int(wanted) < len(self.names):
            return int(wanted)
        raise DiffDyGError(f"{self.origin} has no column {wanted!r} for --{flag}. {self.describe()}")

    def positions(self, wanted: Sequence[str], flag: str) -> list[int]:
        """Also takes lists with commas, and ranges of positions such as 4-175."""
        found: list[int] = []
        for item in wanted:
            if item.casefold() in map(str.casefold, self.names):
                found.append(self.position(item, flag))
            elif "," in item:
                found += self.positions([part.strip() for part in item.split(",") if part.strip()], flag)
            elif bounds := re.fullmatch(r"(\d+)-(\d+)", item):
                found += range(self.position(bounds[1], flag), self.position(bounds[2], flag) + 1)
            else:
                found.append(self.position(item, flag))
        return list(dict.fromkeys(found))

    def roles(
        self, typed: dict[str, str], optional: Sequence[str] = (), known: dict[str, str] | None = None
    ) -> dict[str, int]:
        """Each role's column: the typed one, the one named as at import, an obvious name, or the usual place."""
        found = {role: self.position(name, role) for role, name in typed.items() if name}
        if len(set(found.values())) < len(found):
            raise DiffDyGError(f"{' and '.join(f'--{role}' for role in found)} must name different columns.")
        for place, role in enumerate(typed):
            if role in found:
                continue
            free = [k for k in range(len(self.names)) if k not in found.values()]
            if self.has_header:
                same = [k for k in free if plain_name(self.names[k]) == plain_name((known or {}).get(role, "")) != ""]
                matches = same or [k for k in free if is_obvious(role, self.names[k])]
            elif role == "time" and len(self.names) > 3:  # a third column may as well be a weight
                matches = [3] if self.konect and len(self.names) == 4 else []
            else:
                matches = [place]
            if len(matches) == 1 and matches[0] in free:
                found[role] = matches[0]
            elif matches[1:] or role not in optional or (not self.has_header and len(self.names) > 3):
                raise DiffDyGError(
                    f"Say with --{role} which column of {self.origin} holds the {role}. {self.describe()}"
                )
        return found
