"""How fast HistoryRank trains and makes lists on a generated log, and what TGN's lists cost for many sources.

    python benchmarks/ranking_speed.py --events 3000000

The log has a user for every 30 events and an item for every 60. Times are given by the clock and as CPU time.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import numpy as np
import pandas as pd
from tabulate import tabulate

import diffdyg
from benchmarks.serving import UNTIMED_TRAINING, generated
from benchmarks.timing import peak_mb

Row = tuple[Any, ...]  # what was measured, by the clock, and in CPU time


def timed(work: Callable[..., Any], *arguments: Any, **keywords: Any) -> tuple[Any, np.ndarray]:
    """The result, and the seconds by the clock and of CPU time."""
    started = np.array([time.perf_counter(), time.process_time()])
    result = work(*arguments, **keywords)
    return result, np.array([time.perf_counter(), time.process_time()]) - started


def trained(name: str, log: pd.DataFrame, **flags: Any) -> tuple[diffdyg.Predictor, np.ndarray]:
    with tempfile.TemporaryDirectory() as work:
        diffdyg.preprocess(log, "log", data_dir=work)
        return timed(diffdyg.train, name, "log", data_dir=work, output_dir=work, **flags)


def some_users(log: pd.DataFrame, count: int) -> list[str]:
    return [str(user) for user in np.random.default_rng(0).permutation(log["user"].unique())[:count]]


def list_times(predictor: diffdyg.Predictor, log: pd.DataFrame, count: int) -> list[Row]:
    users, label = some_users(log, count), f"{log['item'].nunique():,} items"
    alone = np.median([timed(predictor.top_k, user)[1] for user in users[:200]], axis=0)
    together = timed(predictor.top_k, users)[1]
    return [(f"{label}: one list, ms", *1000 * alone), (f"{label}: lists a second", *len(users) / together)]


def history_rank(events: int, lists: int) -> list[Row]:
    log = generated(events, events, 0)
    predictor, seconds = trained("HistoryRank", log)
    fitting = predictor.results[0]["timings"]["train_seconds"]
    rows: list[Row] = [("diffdyg.train, s", *seconds), ("  of which fitting, s", fitting, None)]
    rows += [*list_times(predictor, log, lists), ("peak memory, MB", peak_mb(), None)]

    del predictor
    log["item"] = 10 * log["item"] + np.random.default_rng(1).integers(10, size=events)
    predictor, _ = trained("HistoryRank", log, **UNTIMED_TRAINING)
    return rows + list_times(predictor, log, lists)


def tgn(items: int) -> list[Row]:
    log = generated(2 * items, 60 * items, 0)
    predictor, _ = trained("TGN", log, num_epochs=1)
    label, users = f"TGN, {log['item'].nunique():,} items", some_users(log, 100)
    times = {count: np.min([timed(predictor.top_k, users[:count])[1] for _ in range(3)], axis=0) for count in (1, 100)}
    return [(f"{label}: lists for {count}, ms", *1000 * seconds) for count, seconds in times.items()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--events", type=int, default=3_000_000, help="0 leaves HistoryRank out")
    parser.add_argument("--lists", type=int, default=10_000, help="how many to make in one call")
    parser.add_argument("--tgn_items", type=int, default=3000, help="about how many items TGN ranks; 0 leaves it out")
    options = parser.parse_args()
    rows = history_rank(options.events, options.lists) if options.events else []
    rows += tgn(options.tgn_items) if options.tgn_items else []
    print(tabulate(rows, ["", "clock", "CPU"], "github", floatfmt=",.1f"))


if __name__ == "__main__":
    main()
