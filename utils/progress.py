"""Messages and progress bars. Bars show on a terminal only, and never reach a log."""

import sys
import time
from collections.abc import Iterable
from pathlib import Path
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")


def progress(items: Iterable[T], label: str, total: int | None = None) -> Iterable[T]:
    bar: Iterable[T] = tqdm(items, desc=label, total=total, leave=False, disable=None, delay=0.5, dynamic_ncols=True)
    return bar


def note(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


class Log:
    """Shows each line, and appends it to a file."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def __call__(self, message: str, show: bool = True) -> None:
        if show:
            note(message)
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("a", encoding="utf-8") as file:
            file.write(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {message}\n")
