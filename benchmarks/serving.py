"""A saved HistoryRank in service: the time to load it, and lists from several threads while events arrive.

    python benchmarks/serving.py --events 3000000

Requests come at a steady rate, and each one's latency counts from when it was due.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import numpy as np
import pandas as pd

import diffdyg

_CLIENTS, _BATCHES_A_SECOND, _EVENTS_PER_USER, _EVENTS_PER_ITEM = 4, 5, 30, 60
# The weights do not affect how long a list takes.
UNTIMED_TRAINING: dict[str, Any] = {"max_train_queries": 1000, "evaluation_events": 200}


def generated(count: int, total: int, start: int) -> pd.DataFrame:
    """One event a second. Users keep near their own items, and a few items are popular with all."""
    generator, items = np.random.default_rng(start), total // _EVENTS_PER_ITEM
    user = generator.integers(total // _EVENTS_PER_USER, size=count)
    near, popular = (user * 7 + generator.geometric(0.05, count)) % items, generator.zipf(1.3, count) % items
    item = np.where(generator.random(count) < 0.7, near, popular)
    return pd.DataFrame({"user": user, "item": item, "time": 1_700_000_000 + start + np.arange(count)})


def serve(folder: str, options: argparse.Namespace) -> dict[str, Any]:
    load, started = diffdyg.load, time.perf_counter()
    predictor = load(folder)
    predictor.top_k("1")
    loaded, size = time.perf_counter() - started, options.events_a_second // _BATCHES_A_SECOND
    batches = [
        generated(size, options.events, options.events + number * size - options.lateness * (number % 2))
        for number in range(options.seconds * _BATCHES_A_SECOND)
    ]
    users = np.random.default_rng(1).integers(options.events // _EVENTS_PER_USER, size=options.seconds * options.rate)
    start = time.perf_counter() + 0.1

    def at(due: float, work: Any, argument: Any) -> float:
        time.sleep(max(start + due - time.perf_counter(), 0))
        work(argument)
        return time.perf_counter() - start - due

    with ThreadPoolExecutor(1) as observer, ThreadPoolExecutor(_CLIENTS) as clients:
        observed = observer.map(lambda k: at(k / _BATCHES_A_SECOND, predictor.observe, batches[k]), range(len(batches)))
        latencies = list(clients.map(lambda k: at(k / options.rate, predictor.top_k, str(users[k])), range(len(users))))
        delays = list(observed)
    seconds = time.perf_counter() - start
    return {
        "load and first list, s": loaded,
        "lists a second": len(users) / seconds,
        "events a second": len(batches) * size / seconds,
        "median list, ms": 1000 * np.median(latencies),
        "99th percentile, ms": 1000 * np.percentile(latencies, 99),
        "median observe, ms": 1000 * np.median(delays),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--events", type=int, default=3_000_000)
    parser.add_argument("--rate", type=int, default=200, help="lists asked for each second")
    parser.add_argument("--events_a_second", type=int, default=1000)
    parser.add_argument("--lateness", type=int, default=0, help="how many events late every other batch is")
    parser.add_argument("--seconds", type=int, default=30)
    parser.add_argument("--saved", help="a folder to keep the trained model in, for another measurement")
    options = parser.parse_args()
    if options.saved and Path(options.saved).exists():
        print(json.dumps({name: round(value, 1) for name, value in serve(options.saved, options).items()}, indent=1))
        return
    with tempfile.TemporaryDirectory() as work:
        diffdyg.preprocess(generated(options.events, options.events, 0), "log", data_dir=work)
        saved = diffdyg.train("HistoryRank", "log", data_dir=work, output_dir=work, **UNTIMED_TRAINING).save(
            options.saved or f"{work}/saved"
        )
        subprocess.run([sys.executable, *sys.argv, "--saved", saved], check=True)  # a process that has loaded nothing


if __name__ == "__main__":
    main()
