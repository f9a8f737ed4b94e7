"""Decorators that have numba compile plain functions at their first call, so that importing them costs nothing.

A compiled function may not allocate: its caller hands it every array. In return there is no reference counting.
"""

import threading
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_lock = threading.Lock()
_waiting_steps: list[Callable[..., Any]] = []
_compiled: dict[Callable[..., Any], Callable[..., Any]] = {}


def step(function: Function) -> Function:
    """A function that kernels call. Keep it in their file, the only one that numba's cache watches for edits."""
    _waiting_steps.append(function)
    return function


def kernel(function: Function) -> Function:
    """A function that Python calls. It releases the GIL, and its machine code is kept on disk."""

    @wraps(function)
    def call(*arguments: Any) -> Any:
        with _lock:
            if function not in _compiled:
                _compiled[function] = _compile(function)
        return _compiled[function](*arguments)

    return cast(Function, call)


def _compile(function: Callable[..., Any]) -> Any:
    from numba import njit
    from numba.extending import register_jitable

    while _waiting_steps:
        register_jitable(no_cpython_wrapper=True, **_OPTIONS)(_waiting_steps.pop())
    options: dict[str, Any] = {"nogil": True, **_OPTIONS}
    try:
        return njit(cache=True, **options)(function)
    except RuntimeError:  # no folder for the cache is writable
        return njit(**options)(function)
