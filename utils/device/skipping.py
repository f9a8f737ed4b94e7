"""Skipping repeated rows and padded slots.

On the CPU arithmetic is the cost, so both are removed. On a GPU a step must keep its shapes to be replayed as a
CUDA graph, so the same calls change nothing there.
"""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from utils.hashing import time_bits


class _ThisThread(threading.local):
    fixed_shapes = False


_this_thread = _ThisThread()


def shapes_are_fixed(tensor: Tensor) -> bool:
    return torch.compiler.is_compiling() or tensor.device.type != "cpu" or _this_thread.fixed_shapes


@contextlib.contextmanager
def fixed_shapes() -> Iterator[None]:
    """Compute every row and slot, as a GPU does. Other threads are not affected."""
    before, _this_thread.fixed_shapes = _this_thread.fixed_shapes, True
    try:
        yield
    finally:
        _this_thread.fixed_shapes = before


def take_rows(table: Tensor, rows: Tensor) -> Tensor:
    """`table[rows]`, with a backward pass that is quick and repeatable on the CPU."""
    return table.index_select(0, rows.flatten()).view(*rows.shape, *table.shape[1:])


def _with_spare_rows(rows: Tensor, limit: int) -> Tensor:
    """Lengthened to one of 16 sizes per octave. The matmul library builds a kernel for every new shape."""
    step = 2 ** max(len(rows).bit_length() - 5, 0)
    return torch.cat([rows, rows[:1].expand(min(-len(rows) % step, limit - len(rows)))])


class Distinct:
    """The distinct rows of some keys: `pick` keeps one of each, and `spread` copies results back to every row.

    Unless `exact`, a few spare copies are kept too. Without keys, every row is kept.
    """

    def __init__(self, *keys: Tensor, exact: bool = False) -> None:
        self._first: Tensor | None = None
        self._inverse: Tensor | None = None
        if not keys or shapes_are_fixed(keys[0]) or len(keys[0]) < 2:
            return
        columns = [(time_bits(key.double()) if key.is_floating_point() else key).reshape(len(key), -1) for key in keys]
        table = torch.cat(columns, 1).contiguous().numpy()
        rows = table[:, 0] if table.shape[1] == 1 else table.view(f"V{table.shape[1] * table.itemsize}")[:, 0]
        _, first, inverse = np.unique(rows, return_index=True, return_inverse=True)
        if len(first) < len(rows):
            self._first, self._inverse = torch.from_numpy(first), torch.from_numpy(inverse)
            self._first = self._first if exact else _with_spare_rows(self._first, len(rows))

    def pick(self, rows: Tensor) -> Tensor:
        return rows if self._first is None else rows.index_select(0, self._first)

    def spread(self, rows: Tensor) -> Tensor:
        return rows if self._inverse is None else rows.index_select(0, self._inverse)


class Layout:
    """Which slots of [N, L] sequences hold tokens. `pack` gives one row per token and `unpack` undoes it."""

    def __init__(self, sequences: int, slots: int, valid: Tensor | None = None) -> None:
        self.shape, self.valid = (sequences, slots), valid
        self._rows: Tensor | None = None
        self._moves: dict[int, tuple[Tensor, Tensor, Tensor]] = {}
        if valid is not None and not shapes_are_fixed(valid):
            if valid.all():
                self.valid = None
            else:
                self._tokens = valid.flatten().nonzero().squeeze(1)
                self._rows = _with_spare_rows(self._tokens, valid.numel())

    @staticmethod
    def of(valid: Tensor) -> "Layout":
        return Layout(valid.shape[0], valid.shape[1], valid)

    def pack(self, dense: Tensor) -> Tensor:
        rows = dense.flatten(0, 1)
        return rows if self._rows is None else rows.index_select(0, self._rows)

    def unpack(self, rows: Tensor) -> Tensor:
        """[N, L, ...], with arbitrary finite values in padded slots."""
        if self._rows is not None:
            dense = rows.new_zeros(self.shape[0] * self.shape[1], *rows.shape[1:])
            rows = dense.index_copy_(0, self._tokens, rows[: len(self._tokens)])
        return rows.unflatten(0, self.shape)

    def unpack_heads(self, rows: Tensor, width: int) -> Tensor:
        """[N, heads, L, width] from rows [T, heads × width]. Padded slots must get no gradient."""
        heads = rows.shape[1] // width
        if self._rows is None:
            return rows.view(*self.shape, heads, width).transpose(1, 2).contiguous()
        to_dense, to_packed, _ = self._head_moves(heads)
        spare = torch.arange(len(self._tokens) * heads, len(to_packed))
        dense: Tensor = _Move.apply(rows.reshape(-1, width), to_dense, to_packed, spare)
        return dense.view(self.shape[0], heads, self.shape[1], width)

    def pack_heads(self, dense: Tensor) -> Tensor:
        if self._rows is None:
            return dense.transpose(1, 2).flatten(2).flatten(0, 1)
        to_dense, to_packed, padding = self._head_moves(dense.shape[1])
        rows: Tensor = _Move.apply(dense.flatten(0, 2), to_packed, to_dense, padding)
        return rows.view(len(self._rows), -1)

    def _head_moves(self, heads: int) -> tuple[Tensor, Tensor, Tensor]:
        """Unpacking and transposing in one copy: where dense and packed rows come from, and the padded ones."""
        if heads not in self._moves:
            assert self._rows is not None
            (sequences, slots), rows = self.shape, self._rows[:, None]
            to_packed = ((rows // slots * heads + torch.arange(heads)) * slots + rows % slots).flatten()
            real = to_packed[: len(self._tokens) * heads]
            to_dense = torch.full((sequences * heads * slots,), -1).index_copy_(0, real, torch.arange(len(real)))
            self._moves[heads] = to_dense.clamp(min=0), to_packed, (to_dense < 0).nonzero().squeeze(1)
        return self._moves[heads]

    def mean(self, rows: Tensor) -> Tensor:
        """The mean of each sequence's tokens, in float32."""
        if self.valid is None:
            return rows.unflatten(0, self.shape).mean(1).float()
        if self._rows is None:
            total = (rows.unflatten(0, self.shape) * self.valid[..., None]).sum(1).float()
        else:
            owner = F.pad(self._tokens // self.shape[1], (0, len(rows) - len(self._tokens)), value=self.shape[0])
            total = torch.zeros(self.shape[0] + 1, rows.shape[1]).index_add_(0, owner, rows.float())[:-1]
        return total / self.valid.sum(1, keepdim=True)


class RepeatedTokens(Layout):
    """Sequences in which slots with equal keys [N, L] hold equal tokens. These are attended to, but computed once.

    That is for blocks without positions. If they are `noisy`, dropout tells the tokens apart, and none is skipped.
    """

    def __init__(self, keys: Tensor, noisy: bool) -> None:
        super().__init__(keys.shape[0], keys.shape[1])
        self._distinct = Distinct() if noisy else Distinct(keys.flatten())

    @staticmethod
    def padding(valid: Tensor, noisy: bool) -> "RepeatedTokens":
        """The padded slots of a sequence are one token."""
        places = torch.arange(valid.numel(), device=valid.device).view(valid.shape)
        return RepeatedTokens(torch.where(valid, places, -1 - places[:, :1]), noisy)

    def pack(self, dense: Tensor) -> Tensor:
        return self._distinct.pick(super().pack(dense))

    def unpack(self, rows: Tensor) -> Tensor:
        return super().unpack(self._distinct.spread(rows))

    def unpack_heads(self, rows: Tensor, width: int) -> Tensor:
        return super().unpack_heads(self._distinct.spread(rows), width)

    def pack_heads(self, dense: Tensor) -> Tensor:
        return self._distinct.pick(super().pack_heads(dense))

    def mean(self, rows: Tensor) -> Tensor:
        return super().mean(self._distinct.spread(rows))


class _Move(torch.autograd.Function):
    """A gather whose gradient is the opposite gather, not a scatter."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, there: Tensor, back: Tensor, unused: Tensor) -> Tensor:
        ctx.back, ctx.unused = back, unused
        return rows.index_select(0, there)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return grad.contiguous().index_select(0, ctx.back).index_fill_(0, ctx.unused, 0), None, None, None


def last_writer(cells: Tensor) -> Tensor:
    """For each write, the last write to the same cell. A scatter with repeated indices has no defined winner."""
    ordered, order = cells.sort(stable=True)
    return order[torch.searchsorted(ordered, cells, right=True) - 1]
