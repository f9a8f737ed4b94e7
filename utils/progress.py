"""Messages, times and progress bars. Bars show on a terminal only, and never reach a log."""

import contextlib
import re
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_SECONDS_TO_JUDGE, _LONG_SECONDS = 5, 60


def printable(text: str) -> str:
    """With control characters spelled out, since users' ids and names must not steer the terminal."""
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], text)


def note(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} hours"


class Stopwatch:
    """Time on the clock, and the process's time on the CPU, which other jobs on the machine hardly change."""

    def __init__(self) -> None:
        self._clock, self._cpu = time.perf_counter(), time.process_time()

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._clock

    def read(self, prefix: str = "") -> dict[str, float]:
        return {f"{prefix}seconds": self.seconds, f"{prefix}cpu_seconds": time.process_time() - self._cpu}


@contextlib.contextmanager
def meter(label: str, total: int, foretell: bool = True, advice: str = "") -> Iterator[Callable[[int], None]]:
    """Gives a function to call with each amount done. Long work says early how long it will take, in a log too."""
    calls, done, done_at_start, start = 0, 0, 0, 0.0

    def advance(amount: int) -> None:
        nonlocal calls, done, done_at_start, start, foretell
        calls, done, now = calls + 1, done + amount, time.monotonic()
        bar.update(amount)
        if calls <= 2:  # the first calls build indexes and compile
            done_at_start, start = done, now
        elif foretell and now - start > _SECONDS_TO_JUDGE and done > done_at_start:
            foretell, seconds = False, (now - start) * total / (done - done_at_start)
            if seconds > _LONG_SECONDS:
                bar.write(f"{label} will take about {duration(seconds)}. {advice}".strip(), sys.stderr)

    with tqdm(desc=label, total=total, leave=False, disable=None, delay=0.5, dynamic_ncols=True) as bar:
        yield advance


def progress(items: Sequence[T], label: str, foretell: bool = True, advice: str = "") -> Iterator[T]:
    if len(items) < 2:  # a bar costs more than a single query
        yield from items
        return
    with meter(label, len(items), foretell, advice) as advance:
        for item in items:
            yield item
            advance(1)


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
