"""Time a training step, an evaluation batch, start-up and peak memory, beside DyGLib's if a checkout is given.

    python benchmarks/speed.py --models DiffDyG TGN --datasets uci enron --dyglib ../DyGLib

Each measurement runs in its own process, with the tuned settings, on the same stretch of events.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from tabulate import tabulate

HERE = Path(__file__).resolve().parent
DYGLIB_MODELS = ("TGAT", "GraphMixer", "DyRep", "TGN", "CAWN", "JODIE", "DyGFormer", "TCL")
# DyGLib lacks DiffDyG. The paper compares its speed with DyGFormer's.
PEER_MODEL = {"DiffDyG": "DyGFormer"} | {name: name for name in DYGLIB_MODELS}


def measure(worker: str, job: dict[str, Any]) -> dict[str, float]:
    command = [sys.executable, str(HERE / f"{worker}_worker.py"), json.dumps(job | {"launched": time.time()})]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{worker} failed on {job['model']}, {job['dataset']}:\n{done.stderr[-2000:]}")
    return dict(json.loads(done.stdout.splitlines()[-1]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--models", nargs="+", default=["DiffDyG", *DYGLIB_MODELS])
    parser.add_argument("--datasets", nargs="+", default=["uci", "enron"])
    parser.add_argument("--data_dir", default="", help="as for training")
    parser.add_argument("--dyglib", type=Path, help="a checkout of DyGLib to time too")
    parser.add_argument("--precision", choices=["auto", "float32", "bfloat16"], default="float32")
    parser.add_argument("--gpu", type=int, default=0)
    parser.add_argument("--compile", action="store_true", help="time the compiled step")
    parser.add_argument("--seconds", type=float, default=4, help="how long to keep timing steps, after the first 3")
    parser.add_argument("--json", type=Path, help="also write the figures here")
    args = parser.parse_args()

    records, peers = [], {}
    for model in args.models:
        for dataset in args.datasets:
            job = {"model": model, "dataset": dataset, "data_dir": args.data_dir, "gpu": args.gpu}
            job |= {"seconds": args.seconds, "precision": args.precision, "compile": args.compile}
            record: dict[str, Any] = {"model": model, "dataset": dataset, "ours": measure("diffdyg", job)}
            if args.dyglib and model in PEER_MODEL:
                key = PEER_MODEL[model], dataset
                if key not in peers:
                    theirs = {
                        "model": key[0],
                        "checkout": str(args.dyglib.resolve()),
                        "folder": record["ours"]["folder"],
                    }
                    peers[key] = measure("dyglib", job | theirs)
                record["dyglib"] = peers[key]
            records.append(record)
            print(f"{model} on {dataset}: {record['ours']['step_ms']:.1f} ms a step", file=sys.stderr)
    if args.json:
        args.json.write_text(json.dumps(records, indent=2))
    report(records)


def report(records: list[dict[str, Any]]) -> None:
    columns = {"step_ms": "step, ms", "evaluation_ms": "evaluation, ms", "start_s": "start, s", "peak_mb": "peak, MB"}

    def cell(record: dict[str, Any], name: str) -> str:
        ours, theirs = record["ours"][name], record.get("dyglib", {}).get(name)
        return f"{ours:,.1f}" + (f" / {theirs:,.1f} ({theirs / ours:.1f}x)" if theirs else "")

    rows = [[record["model"], record["dataset"], *(cell(record, name) for name in columns)] for record in records]
    print(tabulate(rows, ["model", "dataset", *columns.values()], tablefmt="github", disable_numparse=True))
    compared = [record for record in records if "dyglib" in record and record["model"] in DYGLIB_MODELS]
    for name in ("step_ms", "evaluation_ms") if compared else ():
        ratio = statistics.geometric_mean(record["dyglib"][name] / record["ours"][name] for record in compared)
        print(f"Geometric mean over DyGLib's models, {columns[name].removesuffix(', ms')}: {ratio:.1f}x")


if __name__ == "__main__":
    main()
