"""Random numbers as a hash of what they are for, so that no draw depends on any other."""

import torch
from torch import Tensor

# SplitMix64's constants, as signed integers. Products wrap around.
_GOLDEN, _FIRST, _SECOND = -0x61C8864680B583EB, -0x40A7B892E31B1A47, -0x6B2FB644ECCEEE15


def _shift(bits: Tensor, places: int) -> Tensor:
    return (bits >> places) & ((1 << (64 - places)) - 1)


def mix(state: Tensor, *values: Tensor | int) -> Tensor:
    """64 scrambled bits from a state and further integers, broadcast together."""
    for value in values:
        state = (state + value + 1) * _GOLDEN
        state = (state ^ _shift(state, 30)) * _FIRST
        state = (state ^ _shift(state, 27)) * _SECOND
        state = state ^ _shift(state, 31)
    return state


def below(bits: Tensor, limit: Tensor | int) -> Tensor:
    """A whole number in [0, limit)."""
    return _shift(bits, 1) % limit


def unit_interval(bits: Tensor) -> Tensor:
    """A float64 strictly between 0 and 1."""
    return (_shift(bits, 12).double() + 0.5) / 2**52


def time_bits(time: Tensor) -> Tensor:
    """A float64 time as an integer that is equal exactly when the times are."""
    return (time + 0.0).view(torch.int64)  # adding zero turns -0.0 into 0.0


def derive_seed(*values: int) -> int:
    return int(_shift(mix(torch.tensor(0), 0, *values), 1))
