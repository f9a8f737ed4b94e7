"""Import, start of training and `observe` on generated files of one and ten million events.

    python benchmarks/scale.py --events 1000000 10000000

There is one node for every ten events. Times are dates, and rows are out of order.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv
from tabulate import tabulate

from commands.api import open_predictor

ROOT = Path(__file__).resolve().parents[1]
OBSERVED_BATCHES, OBSERVED_BATCH = 200, 1000


def generated(events: int, nodes: int, first_second: int = 0) -> pa.Table:
    generator = np.random.default_rng(first_second)
    src = generator.integers(nodes, size=events)
    dst = (src + generator.zipf(1.5, events)) % nodes
    seconds = 1_600_000_000 + first_second + generator.integers(10 * events, size=events)
    ids = (pc.binary_join_element_wise("user", pa.array(end).cast(pa.string()), "") for end in (src, dst))
    return pa.table([*ids, pa.array(seconds, pa.timestamp("s"))], names=["src", "dst", "time"])


def timed(folder: str, *words: str | Path) -> tuple[float, float, str]:
    """Seconds, peak gigabytes and output of a Python process."""
    started, environment = time.perf_counter(), os.environ | {"DIFFDYG_DATA": folder}
    with subprocess.Popen(
        [sys.executable, *words], cwd=folder, env=environment, stdout=subprocess.PIPE, text=True
    ) as process:
        output = process.stdout.read() if process.stdout else ""
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{words[0]} failed.")
    return time.perf_counter() - started, usage.ru_maxrss / 2**20, output


def observe(events: int) -> None:
    """Events per second that a predictor takes in, without and with a query after each batch."""
    predictor = open_predictor({"model_name": "Heuristic", "dataset_name": "big", "heuristic": "recency"})
    rates, second = [], 10 * events
    for asking in (False, True):
        batches = [
            generated(OBSERVED_BATCH, events // 9, second + 10 * OBSERVED_BATCH * k).to_pandas()
            for k in range(OBSERVED_BATCHES + 1)
        ]
        second += 10 * OBSERVED_BATCH * len(batches)
        predictor.observe(batches[0])
        predictor.score("user1", "user2")
        started = time.perf_counter()
        for batch in batches[1:]:
            predictor.observe(batch)
            if asking:
                predictor.score("user1", "user2")
        rates.append(OBSERVED_BATCHES * OBSERVED_BATCH / (time.perf_counter() - started))
    print(json.dumps(rates))


def measure(events: int) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        timed(folder, __file__, "--generate", str(events))
        flags = ("--input", "big.csv", "--undirected", "false")
        import_s, import_gb, _ = timed(folder, ROOT / "preprocess_data.py", *flags)
        job = {"model": "DiffDyG", "dataset": "big", "data_dir": folder, "gpu": -1, "precision": "auto"}
        job |= {"compile": False, "seconds": 2, "launched": time.time()}
        training = json.loads(timed(folder, ROOT / "benchmarks" / "diffdyg_worker.py", json.dumps(job))[2])
        rates = json.loads(timed(folder, __file__, "--observe", str(events))[2])
    figures = import_s, import_gb, training["start_s"], training["peak_mb"] / 1024
    return [f"{events:,}", *(f"{figure:.1f}" for figure in figures), *(f"{rate:,.0f}" for rate in rates)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--events", type=int, nargs="+", default=[1_000_000, 10_000_000])
    for stage in ("--generate", "--observe"):  # run in processes of their own, to keep their memory apart
        parser.add_argument(stage, type=int, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.generate:
        csv.write_csv(generated(args.generate, args.generate // 10), "big.csv")
    elif args.observe:
        observe(args.observe)
    else:
        headers = ["events", "import, s", "GB", "to first step, s", "GB", "observed a second", "with queries"]
        print(tabulate([measure(events) for events in args.events], headers, "github", disable_numparse=True))


if __name__ == "__main__":
    main()
