"""Feature columns as numbers: standardised or one-hot, from what the training period holds."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from preprocessing.numbers import Column, is_missing, looks_numeric, to_floats
from preprocessing.table import Table, check_size
from utils.errors import DiffDyGError

MAX_CATEGORIES = 1000
_TRUTH = {"1": 1, "true": 1, "yes": 1, "y": 1, "t": 1, "0": 0, "false": 0, "no": 0, "n": 0, "f": 0}


@dataclass(frozen=True)
class Feature:
    """A missing number becomes the mean. A missing or later-seen category becomes all zeros."""

    name: str
    mean: float = 0.0
    deviation: float = 1.0
    categories: list[str] | None = None

    @property
    def width(self) -> int:
        return 1 if self.categories is None else len(self.categories)


def read_values(table: Table, position: int, name: str, categorical: bool | None, decimal: str) -> np.ndarray | Column:
    """Numbers with NaN, or text in one spelling with null, where a value is missing."""
    column, missing = table.columns[position], is_missing(table.columns[position])
    if categorical or (categorical is None and not looks_numeric(column)):
        text = pc.utf8_rtrim(pc.utf8_lower(pc.utf8_normalize(column.cast(pa.string()), "NFKC")), ".")
        return pc.if_else(pa.array(missing), None, text)
    values = to_floats(column, decimal, table.place)
    table.reject(~(np.abs(values) < 1e30) & ~missing, f"{name} is not a finite number", position)
    return values


def fit_feature(name: str, values: np.ndarray | Column, training_rows: np.ndarray) -> Feature:
    if isinstance(values, np.ndarray):
        known = values[training_rows][~np.isnan(values[training_rows])]
        varies = len(known) and known.min() < known.max()
        return Feature(name, float(known.mean()) if len(known) else 0.0, float(known.std()) if varies else 1.0)
    categories = sorted(pc.unique(values.take(training_rows)).drop_null().to_pylist())
    if len(categories) > MAX_CATEGORIES:
        raise DiffDyGError(
            f"The feature {name} has {len(categories):,} different values, such as {categories[0][:40]!r}; the limit "
            f"for categories is {MAX_CATEGORIES:,}. Leave it out, or group its values."
        )
    return Feature(name, categories=categories)


def encode_features(features: Sequence[Feature], values: Sequence[np.ndarray | Column], rows: np.ndarray) -> np.ndarray:
    """float32 [len(rows), total width]."""
    check_size("With its categories spread over columns, the input", len(rows), sum(f.width for f in features))
    encoded, start = np.zeros((len(rows), sum(feature.width for feature in features)), dtype=np.float32), 0
    for feature, column in zip(features, values, strict=True):
        if isinstance(column, np.ndarray):
            encoded[:, start] = np.nan_to_num((column[rows] - feature.mean) / feature.deviation).clip(-1e30, 1e30)
        else:
            index = np.asarray(pc.fill_null(pc.index_in(column, pa.array(feature.categories, pa.string())), -1))[rows]
            encoded[np.flatnonzero(index >= 0), start + index[index >= 0]] = 1
        start += feature.width
    return encoded


def read_labels(table: Table, position: int, decimal: str) -> np.ndarray:
    column = table.columns[position]
    if looks_numeric(column):
        labels = to_floats(column, decimal, table.place)
    else:
        index = pc.index_in(pc.utf8_lower(column.cast(pa.string())), pa.array(list(_TRUTH)))
        labels = np.asarray(pa.array(list(_TRUTH.values()), pa.float64()).take(index), dtype=np.float64)
    table.reject((labels != 0) & (labels != 1), "the label is not 0 or 1, true or false, yes or no", position)
    return labels
