"""Where training and validation end, and the scale of time that the training period sets."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import torch

from preprocessing.settings import Importing
from preprocessing.table import Table, matches
from preprocessing.times import Clock
from utils.data.splits import split_times
from utils.errors import DiffDyGError

# Models see the training period as about this long, whatever its unit: as many seconds as in a typical benchmark.
_TRAINING_SPAN = 2**23
_PARTS = (r"0(\.0)?|train(ing)?", r"1(\.0)?|val|valid(ation)?|dev", r"2(\.0)?|test(ing)?")


def read_parts(table: Table, place: int) -> np.ndarray:
    """0 for training, 1 for validation and 2 for the test."""
    found = np.stack([matches(table.columns[place].cast(pa.string()), f"(?i)^({part})$") for part in _PARTS])
    table.reject(found.sum(0) == 0, "the split is not train, valid or test, nor 0, 1 or 2", place)
    return found.argmax(0)


def own_split_times(
    importing: Importing, clock: Clock, time: np.ndarray, parts: np.ndarray | None, remarks: list[str]
) -> list[float] | None:
    """The last times of training and of validation, if the user gives them."""
    typed = {"--val_time": importing.val_time, "--test_time": importing.test_time}
    if parts is None and not any(typed.values()):
        return None
    if any(typed.values()) and (parts is not None or not all(typed.values())):
        raise DiffDyGError("Give both --val_time and --test_time, or --split, or none of them.")
    if parts is None:
        ends = [clock.time_of(value, flag) for flag, value in typed.items()]
    else:
        ends = [float(time[parts <= part].max(initial=-1)) for part in (0, 1)]
        for part, end in enumerate(ends):
            if (early := time[parts > part].min(initial=np.inf)) < end:
                raise DiffDyGError(
                    f"--split must follow time, but {('training', 'validation')[part]} lasts until "
                    f"{clock.describe(end)}, and a later part starts at {clock.describe(early)}."
                )
        if moved := int((np.searchsorted(ends, time) != parts).sum()):
            remarks.append(f"Events of one time stay together, so {moved:,} join the part before their own.")
    if not 0 < (time <= ends[0]).sum() < (time <= ends[1]).sum() < len(time):
        raise DiffDyGError(
            f"{'--val_time and --test_time' if parts is None else '--split'} must leave events before, between and "
            f"after the two times. The events run from {clock.describe(0)} to {clock.describe(time[-1])}."
        )
    return ends


def scaled_clock(
    clock: Clock, time: np.ndarray, own_split: list[float] | None, importing: Importing
) -> tuple[Clock, int]:
    """The clock with its scale, and the number of training events."""
    last = int((len(time) - 1) * max(1 - importing.val_ratio - importing.test_ratio, 0))
    last = int(np.searchsorted(time, own_split[0], side="right")) - 1 if own_split else last
    span = time[last] - time[last // 10] or time[last]  # without the first tenth, where placeholders such as 0 land
    scale = float(span / _TRAINING_SPAN) or 1.0
    if not own_split:  # as training will find it, whatever the rounding
        end, _ = split_times(torch.from_numpy(time / scale), importing.val_ratio, importing.test_ratio)
        last = int(np.searchsorted(time / scale, end, side="right")) - 1
    return replace(clock, scale=scale), last + 1


def stray_times(clock: Clock, time: np.ndarray) -> list[str]:
    low, high = time[len(time) // 10], time[-1 - len(time) // 10]
    stray = time[np.abs(time - (low + high) / 2) > 10 * (high - low)]
    if low == high or not len(stray):
        return []
    return [f"Check the times: {len(stray):,} of them, such as {clock.describe(stray[-1])}, lie far from the others."]
