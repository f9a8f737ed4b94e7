"""What the benchmark workers share, so that every library is timed alike."""

import json
import resource
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import torch

BATCH = 200


def read_job() -> dict[str, Any]:
    return dict(json.loads(sys.argv[1]))


def now() -> float:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def median_ms(step: Callable[[int], Any], starts: range, seconds: float, warm_up: int) -> float:
    """The median time of `step(start)`, over as many calls as the budget allows, and at least two."""
    times: list[float] = []
    for number, start in enumerate(starts):
        before = now()
        step(start)
        if number >= min(warm_up, len(starts) - 1):
            times.append(now() - before)
        if len(times) >= 2 and sum(times) > seconds:
            break
    return 1000 * statistics.median(times)


def training_starts(events: int) -> range:
    """From the middle of the training set, where histories have their usual length."""
    return range(events // 2 // BATCH * BATCH, events - BATCH + 1, BATCH)


def peak_mb() -> float:
    if torch.cuda.is_initialized():
        return torch.cuda.max_memory_allocated() / 2**20
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
