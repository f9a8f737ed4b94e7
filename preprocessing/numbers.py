"""Numbers as people and spreadsheets spell them."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from utils.errors import DiffDyGError

Column: TypeAlias = pa.ChunkedArray
_PLAIN = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_MISSING = ["", "na", "n/a", "#n/a", "nan", "null", "none", "-", "?", "\\n", "nat"]


def matches(column: Column, pattern: str) -> np.ndarray:
    return np.asarray(pc.fill_null(pc.match_substring_regex(column, pattern), False))


def is_text(column: Column) -> bool:
    return bool(pa.types.is_string(column.type))


def is_missing(column: Column) -> np.ndarray:
    if is_text(column):
        return np.asarray(pc.or_(pc.is_null(column), pc.is_in(pc.utf8_lower(column), pa.array(_MISSING))))
    return np.asarray(pc.is_null(column, nan_is_null=True))


def _spelled_with(decimal: str) -> str:
    point, group = (r"\.", ",") if decimal == "." else (",", r"\.")
    return (
        rf"^[-+]?([1-9]\d{{0,2}}(({group}\d\d)*{group}\d{{3}})+({point}\d*)?|\d+{point}?\d*|{point}\d+)([eE][-+]?\d+)?$"
    )


def plain_numbers(column: Column, decimal: str, place: Callable[[int], str]) -> Column:
    """Text with a decimal point and no grouping, and null where it is no number.

    Whether a comma is the decimal mark is settled from the whole column, unless `decimal` says.
    """
    plain = matches(column, _PLAIN)
    if decimal == "," or not (plain | is_missing(column)).all():
        column = pc.replace_substring_regex(
            pc.replace_substring(column, "−", "-"), r"(\d)[\s\x{a0}\x{202f}'’](\d{3})", r"\1\2"
        )
        column = pc.replace_substring_regex(
            column, r"(\d)[\s\x{a0}\x{202f}'’](\d{3})", r"\1\2"
        )  # matches cannot overlap
        column = pc.replace_substring_regex(column, r"^([-+]?)[$€£¥]\s*|[\s\x{a0}]*[$€£¥%]$", r"\1")
        column = pc.replace_substring_regex(column, r"^\(([\d.,]+)\)$", r"-\1")
        point, comma = matches(column, _spelled_with(".")), matches(column, _spelled_with(","))
        if decimal not in (".", ","):
            for_point, for_comma = (point & ~comma).sum(), (comma & ~point).sum()
            unclear = point & comma & matches(column, ",")
            if for_point == for_comma and unclear.any():
                row = int(unclear.argmax())
                raise DiffDyGError(
                    f"{place(row)}: the comma in {column[row].as_py()!r} could mark decimals or thousands. "
                    "Give --decimal , or --decimal . to say which mark the decimals have."
                )
            decimal = "," if for_comma > for_point else "."
        plain = point if decimal == "." else comma
        column = pc.replace_substring(pc.replace_substring(column, "," if decimal == "." else ".", ""), ",", ".")
    return pc.if_else(pa.array(plain), pc.utf8_ltrim(column, "+"), None)


def to_floats(column: Column, decimal: str, place: Callable[[int], str]) -> np.ndarray:
    """float64, with NaN where a value is missing or is no finite number."""
    column = plain_numbers(column, decimal, place) if is_text(column) else column
    values = np.asarray(pc.cast(column, pa.float64(), safe=False), dtype=np.float64)
    return np.where(np.isfinite(values), values, np.nan)


def looks_numeric(column: Column) -> bool:
    """Whether most of the values that are there are numbers, judged on an even sample."""
    if not is_text(column):
        return any(check(column.type) for check in (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal))
    sample = column.take(np.linspace(0, len(column) - 1, min(len(column), 2000)).astype(np.int64))
    spelled = matches(
        sample,
        r"^[-+−(]?[$€£¥]?\s*([1-9]\d{0,2}([\s\x{a0}\x{202f}'’.,]\d{2,3})*[\s\x{a0}\x{202f}'’.,]\d{3}|\d*)([.,]\d*)?([eE][-+]?\d+)?[\s\x{a0}]*[$€£¥%)]?$",
    )
    present = ~is_missing(sample)
    return bool(2 * (spelled & present & matches(sample, r"\d")).sum() >= present.sum())
