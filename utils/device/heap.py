"""Telling glibc when to keep freed memory. Other C libraries are left as they are."""

import ctypes
import platform
from functools import cache

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # from malloc.h


@cache
def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def keep_freed_memory() -> None:
    """For the whole process. Faulting large blocks in again after each free can halve a matmul's speed."""
    if libc := _glibc():
        libc.mallopt(_MMAP_THRESHOLD, 2**25)
        libc.mallopt(_TRIM_THRESHOLD, 2**30)


def release_freed_memory() -> None:
    """Give back what a large one-off computation has left in the heap."""
    if libc := _glibc():
        libc.malloc_trim(0)
