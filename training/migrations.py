"""Bringing a checkpoint's tensors from an earlier format to the present one."""

from torch import Tensor


def migrated(tensors: dict[str, Tensor], version: int) -> dict[str, Tensor]:
    """`version` is the checkpoint format that the tensors were written in."""
    return tensors
