"""Numbers as people and spreadsheets spell them."""

import contextlib

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from preprocessing.table import Column, Table, even_sample, matches
from utils.errors import DiffDyGError

_MISSING = ["", "na", "n/a", "#n/a", "nan", "null", "none", "-", "?", "\\n", "nat"]
_SPELLED = r"^[-+]?([1-9]\d{0,2}((G\d\d)*G\d{3})+(P\d*)?|\d+P?\d*|P\d+)([eE][-+]?\d+)?$"
_WITH_MARK = {".": _SPELLED.replace("P", r"\.").replace("G", ","), ",": _SPELLED.replace("P", ",").replace("G", r"\.")}
_DECORATIONS = (
    ("−", "-"),
    (r"^([-+(]?)[$€£¥] *| *[$€£¥%]$", r"\1"),
    (r"(\d)[ '’](\d{3})", r"\1\2"),
    (r"(\d)[ '’](\d{3})", r"\1\2"),  # again, since matches cannot overlap
    (r"^\(([\d.,]+)\)$|^([\d.,]+)-$", r"-\1\2"),
)


def is_text(column: Column) -> bool:
    return bool(pa.types.is_string(column.type))


def is_missing(column: Column) -> np.ndarray:
    if is_text(column):
        return np.asarray(pc.or_(pc.is_null(column), pc.is_in(pc.utf8_lower(column), pa.array(_MISSING))))
    return np.asarray(pc.is_null(column, nan_is_null=True))


def _spellings(column: Column) -> tuple[Column, dict[str, np.ndarray]]:
    """The text without currency signs and the like, and for each decimal mark, which values are numbers with it."""
    if matches(column, r"\d[^\d.,eE]|[^-+\d.,]\d|[^\x00-\x7f]").any():
        column = pc.utf8_normalize(column, "NFKC")
        for pattern, plain in _DECORATIONS:
            column = pc.replace_substring_regex(column, pattern, plain)
    return column, {mark: matches(column, pattern) for mark, pattern in _WITH_MARK.items()}


def looks_numeric(column: Column) -> bool:
    """Whether most of the values that are there are numbers, judged on an even sample."""
    if not is_text(column):
        return any(check(column.type) for check in (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal))
    sample = even_sample(column.filter(pc.not_equal(column, "")))
    _, fits = _spellings(sample)
    return bool(2 * (fits["."] | fits[","]).sum() >= (~is_missing(sample)).sum())


def shown_mark(column: Column) -> str:
    """The decimal mark that more values allow than allow the other, or "auto"."""
    for part in (even_sample(column), column) if is_text(column) else ():
        if matches(part, "[.,]").any():
            _, fits = _spellings(part)
            if lead := int(fits["."].sum() - fits[","].sum()):
                return "." if lead > 0 else ","
    return "auto"


def read_numbers(table: Table, position: int, decimal: str) -> Column:
    """int64 if all are whole, else float64, with null where there is no number."""
    column = table.columns[position]
    if is_text(column):
        for kind in (pa.int64(), pa.float64()) if decimal == "." else (pa.int64(),):
            with contextlib.suppress(pa.ArrowInvalid):  # a clean column takes one cast
                column[:100].cast(kind)
                return column.cast(kind)
        column, fits = _spellings(column)
        mark = shown_mark(column) if decimal == "auto" else decimal
        if mark == "auto" and (unclear := fits["."] & fits[","] & matches(column, "[.,]")).any():
            value = column[int(unclear.argmax())].as_py()
            raise DiffDyGError(
                f"{table.place(int(unclear.argmax()))}: {value!r} could be {float(value.replace(',', '.')):g} or "
                f"{value.replace(',', '').replace('.', '')}. Give --decimal . or --decimal , to say which mark the "
                "decimals have."
            )
        mark, other = (",", ".") if mark == "," else (".", ",")
        table.reject(fits[other] & ~fits[mark], f"the decimal mark is not {mark!r} (see --decimal)", position)
        column = pc.replace_substring(pc.replace_substring(column, other, ""), ",", ".")
        column = pc.if_else(pa.array(fits[mark]), pc.utf8_ltrim(column, "+"), None)
    with contextlib.suppress(pa.ArrowInvalid):
        return column.cast(pa.int64())
    return column.cast(pa.float64(), safe=False)
