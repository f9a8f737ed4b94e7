"""Skipping repeated rows and padded slots.

On the CPU arithmetic is the cost, so both are removed. On a GPU a step must keep its shapes to be replayed as a
CUDA graph, so the same calls change nothing there.
"""

import contextlib
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from utils.hashing import time_bits

_forced = False


def shapes_are_fixed(tensor: Tensor) -> bool:
    return _forced or tensor.device.type != "cpu" or torch.compiler.is_compiling()


@contextlib.contextmanager
def fixed_shapes() -> Iterator[None]:
    """Compute every row and slot, as a GPU does."""
    global _forced
    before, _forced = _forced, True
    try:
        yield
    finally:
        _forced = before


def take_rows(table: Tensor, rows: Tensor) -> Tensor:
    """`table[rows]`, with a backward pass that is quick and repeatable on the CPU."""
    return table.index_select(0, rows.flatten()).view(*rows.shape, *table.shape[1:])


class Distinct:
    """The distinct rows of some keys: `pick` keeps one of each, and `spread` copies results back to every row."""

    def __init__(self, *keys: Tensor) -> None:
        self._first: Tensor | None = None
        self._inverse: Tensor | None = None
        if shapes_are_fixed(keys[0]) or len(keys[0]) < 2:
            return
        columns = [(time_bits(key.double()) if key.is_floating_point() else key).reshape(len(key), -1) for key in keys]
        table = torch.cat(columns, 1).contiguous().numpy()
        rows = table[:, 0] if table.shape[1] == 1 else table.view(f"V{table.shape[1] * table.itemsize}")[:, 0]
        _, first, inverse = np.unique(rows, return_index=True, return_inverse=True)
        if len(first) < len(rows):
            self._first, self._inverse = torch.from_numpy(first), torch.from_numpy(inverse)

    def pick(self, rows: Tensor) -> Tensor:
        return rows if self._first is None else rows.index_select(0, self._first)

    def spread(self, rows: Tensor) -> Tensor:
        return rows if self._inverse is None else rows.index_select(0, self._inverse)


class Layout:
    """Which slots of [N, L] sequences hold tokens. `pack` gives one row per token and `unpack` undoes it."""

    def __init__(self, sequences: int, slots: int, valid: Tensor | None = None) -> None:
        self.shape, self.valid = (sequences, slots), valid
        self._rows: Tensor | None = None
        if valid is not None and not shapes_are_fixed(valid):
            if valid.all():
                self.valid = None
            else:
                self._rows = valid.flatten().nonzero().squeeze(1)

    @staticmethod
    def of(valid: Tensor) -> "Layout":
        return Layout(valid.shape[0], valid.shape[1], valid)

    def pack(self, dense: Tensor) -> Tensor:
        rows = dense.flatten(0, 1)
        return rows if self._rows is None else rows.index_select(0, self._rows)

    def unpack(self, rows: Tensor) -> Tensor:
        """[N, L, ...], with arbitrary finite values in padded slots."""
        if self._rows is not None:
            rows = rows.new_zeros(self.shape[0] * self.shape[1], *rows.shape[1:]).index_copy_(0, self._rows, rows)
        return rows.unflatten(0, self.shape)

    def mean(self, rows: Tensor) -> Tensor:
        """The mean of each sequence's tokens."""
        dense = self.unpack(rows)
        if self.valid is None:
            return dense.mean(1)
        if self._rows is None:
            dense = dense * self.valid[..., None]
        return dense.sum(1) / self.valid.sum(1, keepdim=True)


def last_writer(cells: Tensor) -> Tensor:
    """For each write, the last write to the same cell. A scatter with repeated indices has no defined winner."""
    ordered, order = cells.sort(stable=True)
    return order[torch.searchsorted(ordered, cells, right=True) - 1]
