"""Time and memory of importing a generated CSV file, for several spellings of its dates.

    python benchmarks/importing.py --events 10000000

There is one node for every ten events, and rows are out of order.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import duckdb
from tabulate import tabulate

ROOT = Path(__file__).resolve().parents[1]
SPELLINGS = {
    "iso": "%Y-%m-%d %H:%M:%S",
    "american": "%m/%d/%Y %I:%M:%S %p",
    "mail": "%a, %d %b %Y %H:%M:%S +0200",
    "named": "%d-%b-%y %H:%M:%S.%g",
}
_ROWS = """
    select 'user' || hash(k, 1) % $nodes as src,
           'user' || (hash(k, 1) % $nodes + hash(k, 2) % 21 + $nodes - 10) % $nodes as dst,
           strftime(timestamp '2020-01-01' + to_seconds((hash(k, 3) % 100000000)::bigint), $spelling) as time
    from range($events) as numbers(k)
"""


def generate(path: Path, events: int, spelling: str) -> None:
    with duckdb.connect() as database:
        values = {"events": events, "nodes": max(events // 10, 20), "spelling": spelling}
        database.sql(_ROWS, params=values).write_csv(str(path))


def measure(events: int, name: str) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        # In a process of its own, since a child's peak memory starts from its parent's.
        subprocess.run([sys.executable, __file__, "--events", str(events), "--write", name], cwd=folder, check=True)
        command = [sys.executable, str(ROOT / "preprocess_data.py"), "--input", "big.csv", "--data_dir", folder]
        started = time.perf_counter()
        process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
    if status:
        sys.exit(f"The import of {name} dates failed.")
    figures = seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 2**20
    return [SPELLINGS[name], *(f"{figure:.1f}" for figure in figures)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--events", type=int, default=10_000_000)
    parser.add_argument("--spellings", nargs="+", choices=SPELLINGS, default=list(SPELLINGS))
    parser.add_argument("--write", choices=SPELLINGS, help="only write big.csv, in this spelling")
    args = parser.parse_args()
    if args.write:
        generate(Path("big.csv"), args.events, SPELLINGS[args.write])
    else:
        rows = [measure(args.events, name) for name in args.spellings]
        print(tabulate(rows, ["dates", "seconds", "CPU seconds", "GB"], "github", disable_numparse=True))


if __name__ == "__main__":
    main()
