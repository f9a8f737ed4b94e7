"""Feature columns as numbers, fitted on what the training period holds, and labels."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from preprocessing.numbers import is_text, looks_numeric, read_numbers, shown_mark
from preprocessing.table import Column, Table, check_size, even_sample, matches
from utils.errors import DiffDyGError

Values: TypeAlias = np.ndarray | Column  # [rows, numbers] with NaN, or categories with null, where one is missing
MAX_CATEGORIES, MAX_ONE_HOT, CODE_WIDTH = 10_000, 32, 16
_TRUTH = {"1": 1, "true": 1, "yes": 1, "y": 1, "t": 1, "0": 0, "false": 0, "no": 0, "n": 0, "f": 0}
_NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"
_ELEMENT = rf"({_NUMBER}|(?i:nan|null|none|-?inf))"
_VECTOR = rf"^[\[({{]\s*{_ELEMENT}([\s,;]+{_ELEMENT})*\s*[\])}}]$|^{_ELEMENT}([\s,;|]+{_ELEMENT})+$"


def _folded(category: str) -> str:
    return unicodedata.normalize("NFKC", category).lower().rstrip(".")


@dataclass(frozen=True)
class Feature:
    """A missing number becomes the mean. A missing or later-seen category becomes all zeros."""

    name: str
    mean: float | list[float] = 0.0  # a list for a vector
    deviation: float | list[float] = 1.0
    categories: list[str] | None = None
    coded: bool = False  # whether each category is a code of ±1, where one column each would be too many
    decimal: str = "auto"

    @property
    def width(self) -> int:
        return np.size(self.mean) if self.categories is None else CODE_WIDTH if self.coded else len(self.categories)

    @cached_property
    def _codes(self) -> np.ndarray:
        """A row for each category, then one of zeros."""
        count = len(self.categories or ())
        if not self.coded:
            return np.eye(count + 1, count, dtype=np.float32)
        numbers = np.random.RandomState(0).permutation(2**CODE_WIDTH)[:count]  # RandomState's stream is frozen
        bits = (numbers[:, None] >> np.arange(CODE_WIDTH)) & 1
        return np.pad(2 * bits - 1, ((0, 1), (0, 0))).astype(np.float32)

    @cached_property
    def _rows(self) -> dict[str, int]:
        rows = {category: row for row, category in enumerate(self.categories or ())}
        return {_folded(category): row for category, row in rows.items()} | rows

    def encode(self, values: Values, rows: np.ndarray) -> np.ndarray:
        if isinstance(values, np.ndarray):
            return np.nan_to_num((values[rows] - self.mean) / self.deviation).clip(-1e30, 1e30)
        spellings = pc.unique(values).drop_null()
        known = [self._rows.get(text, self._rows.get(_folded(text), -1)) for text in spellings.to_pylist()]
        index = np.asarray(pc.fill_null(pc.index_in(values, spellings), -1))
        return self._codes[np.array([*known, -1])[index[rows]]]


def _vectors(table: Table, position: int, width: int) -> np.ndarray:
    column = table.columns[position]
    is_vector = matches(column, _VECTOR)
    inner = pc.utf8_trim(pc.if_else(is_vector, column, None), "[](){} \n")
    lists = pc.ascii_split_whitespace(pc.replace_substring_regex(inner, "[,;|]", " "))
    lengths = np.asarray(pc.fill_null(pc.list_value_length(lists), 0))
    width = width or int(np.bincount(lengths[is_vector]).argmax())
    table.reject(is_vector & (lengths != width), f"the vector does not have {width} numbers", position)
    elements = pc.list_flatten(lists.filter(lengths == width))
    elements = pc.if_else(matches(elements, r"\d"), pc.utf8_ltrim(elements, "+"), None)
    values = np.full((len(column), width), np.nan)
    values[lengths == width] = np.asarray(elements.cast(pa.float64())).reshape(-1, width)
    return values


def read_values(table: Table, position: int, feature: Feature) -> Values:
    """A column as the feature's kind. Whatever is no finite number is missing."""
    if feature.categories is not None:
        text = table.columns[position].cast(pa.string())
        if not pc.all(pc.string_is_ascii(text)).as_py():
            text = pc.utf8_normalize(text, "NFC")
        return pc.if_else(pc.equal(text, ""), None, text)
    if isinstance(feature.mean, list):
        values = _vectors(table, position, len(feature.mean))
    else:
        values = np.asarray(read_numbers(table, position, feature.decimal), dtype=np.float64)[:, None]
    return np.where(np.abs(values) < 1e30, values, np.nan)


def _kind(table: Table, position: int, name: str, decimal: str, categorical: bool) -> Feature:
    """A number, a vector or a category, not yet fitted."""
    column = table.columns[position]
    if not categorical and looks_numeric(column):
        return Feature(name, decimal=decimal)
    if not categorical and is_text(column):
        sample = even_sample(column.filter(pc.not_equal(column, "")), 200)
        if 2 * matches(sample, _VECTOR).sum() > len(sample):
            return Feature(name, mean=[])
        if len(sample) > MAX_ONE_HOT and 2 * matches(sample, r"^\W?\d+[.,]\d+ ?\D+$").sum() > len(sample):
            raise DiffDyGError(
                f"The feature {name!r} holds numbers with text, such as {sample[0].as_py()!r}. Remove the text, or "
                f"give --categorical {name!r}."
            )
    return Feature(name, categories=[])


def _fitted(feature: Feature, values: Values, training_rows: np.ndarray) -> Feature:
    if isinstance(values, np.ndarray):
        means, deviations = [], []
        for column in values[training_rows].T:
            known = column[~np.isnan(column)]
            means.append(float(known.mean()) if len(known) else 0.0)
            deviations.append(float(known.std()) if len(known) and known.min() < known.max() else 1.0)
        if isinstance(feature.mean, list):
            return Feature(feature.name, means, deviations)
        return Feature(feature.name, means[0], deviations[0], decimal=feature.decimal)
    counted = pc.value_counts(values.take(training_rows).drop_null())
    if len(counted) > MAX_CATEGORIES:
        raise DiffDyGError(
            f"The feature {feature.name!r} has {len(counted):,} different values; the limit for categories is "
            f"{MAX_CATEGORIES:,}. Leave it out, or group its values."
        )
    counts = {entry["values"]: entry["counts"] for entry in counted.to_pylist()}
    usual = {_folded(text): counts[text] for text in sorted(counts, key=counts.__getitem__)}
    # EU and eu are two categories, unless one is so much rarer that it is a slip of the other.
    kept = [text for text, count in counts.items() if 10 * count > usual[_folded(text)]]
    kept.sort(key=lambda text: (_folded(text), text))
    return Feature(feature.name, categories=kept, coded=len(kept) > MAX_ONE_HOT)


def encode_features(features: Sequence[Feature], values: Sequence[Values], rows: np.ndarray) -> np.ndarray:
    """float32 [len(rows), total width]."""
    check_size("With its categories spread over columns, the input", len(rows), sum(f.width for f in features))
    encoded, start = np.zeros((len(rows), sum(feature.width for feature in features)), dtype=np.float32), 0
    for feature, column in zip(features, values, strict=True):
        encoded[:, start : start + feature.width] = feature.encode(column, rows)
        start += feature.width
    return encoded


class FeatureColumns:
    """A table's feature columns, read and waiting to be fitted. `marks` has each place's decimal mark."""

    def __init__(self, table: Table, names: dict[int, str], marks: dict[int, str], categorical: Sequence[int]) -> None:
        self.features = [_kind(table, place, name, marks[place], place in categorical) for place, name in names.items()]
        self._values = [read_values(table, *pair) for pair in zip(names, self.features, strict=True)]

    def fit_and_encode(self, training_rows: np.ndarray, rows: np.ndarray, remarks: list[str]) -> np.ndarray:
        for index, values in enumerate(self._values):
            self.features[index] = feature = _fitted(self.features[index], values, training_rows)
            if feature.categories is not None:
                shown = ", ".join(map(repr, feature.categories[:6])) + ", …" * (len(feature.categories) > 6)
                remarks.append(f"{feature.name!r} has {len(feature.categories):,} categories: {shown}.")
            absent = np.isnan(values).any(1) if isinstance(values, np.ndarray) else pc.is_null(values)
            if missing := np.count_nonzero(np.asarray(absent)[rows]):
                fate = "number, and the training mean stands in" if feature.categories is None else "category"
                remarks.append(f"In {missing:,} of {len(rows):,} rows {feature.name!r} has no {fate}.")
        return encode_features(self.features, self._values, rows)


def decimal_marks(table: Table, places: Sequence[int], typed: str, default: str) -> dict[int, str]:
    """Each column's mark: the typed one, the one that it shows, or the one that the other columns agree on."""
    if typed != "auto":
        return dict.fromkeys(places, typed)
    shown = {place: shown_mark(table.columns[place]) for place in places if looks_numeric(table.columns[place])}
    agreed = set(shown.values()) - {"auto"}
    common = agreed.pop() if len(agreed) == 1 else default
    return {place: common if shown.get(place, "auto") == "auto" else shown[place] for place in places}


def read_labels(table: Table, position: int) -> np.ndarray:
    text = pc.replace_substring_regex(pc.utf8_lower(table.columns[position].cast(pa.string())), r"^\+|[.,]0*$", "")
    meanings = _TRUTH if matches(text, "^0$").any() else _TRUTH | {"-1": 0}  # beside 0, a -1 may mean unknown
    index = pc.index_in(text, pa.array(list(meanings)))
    labels = np.asarray(pa.array(list(meanings.values()), pa.float64()).take(index), dtype=np.float64)
    table.reject(np.isnan(labels), "the label is not 0 or 1, -1 or 1, true or false, yes or no", position)
    return labels
