"""Time a training step, an evaluation batch, start-up and peak memory, beside DyGLib's and TGM's.

    python benchmarks/speed.py --models DiffDyG TGN --datasets uci enron --dyglib ../DyGLib

Each measurement runs in its own process, with the tuned settings, on the same stretch of events. TGM is timed if
tgm-lib is installed. A peer's figures stand in its own rows, with its time or memory over ours in brackets.
"""

import argparse
import importlib.util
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
PEER_MODELS = {
    # DyGLib lacks DiffDyG. The paper compares its speed with DyGFormer's.
    "dyglib": {"DiffDyG": "DyGFormer"} | {name: name for name in DYGLIB_MODELS},
    "tgm": {name: name for name in ("TGAT", "GraphMixer", "TGN", "DyGFormer", "TPNet")},
}
COLUMNS = {
    "step_ms": "step, ms", "evaluation_ms": "evaluation, ms", "start_s": "start, s", "peak_mb": "peak, MB",
    "epoch_s": "epoch, s", "matmul_percent": "% of matmul peak",
}  # fmt: skip


def measure(library: str, job: dict[str, Any]) -> dict[str, Any]:
    command = [sys.executable, str(HERE / f"{library}_worker.py"), json.dumps(job | {"launched": time.time()})]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{library} failed on {job['model']}, {job['dataset']}:\n{done.stderr[-2000:]}")
    figures = dict(json.loads(done.stdout.splitlines()[-1]))
    print(f"{library}, {job['model']} on {job['dataset']}: {figures['step_ms']:.1f} ms a step", file=sys.stderr)
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--models", nargs="+", default=["DiffDyG", *DYGLIB_MODELS])
    parser.add_argument("--datasets", nargs="+", default=["uci", "enron"])
    parser.add_argument("--data_dir", default="", help="as for training")
    parser.add_argument("--dyglib", type=Path, help="a checkout of DyGLib to time too")
    parser.add_argument("--precision", choices=["auto", "float32", "bfloat16"], default="float32", help="ours")
    parser.add_argument("--gpu", type=int, default=0)
    parser.add_argument("--compile", action="store_true", help="time our compiled step")
    parser.add_argument("--seconds", type=float, default=4, help="how long to keep timing steps")
    parser.add_argument("--json", type=Path, help="also write the figures here")
    args = parser.parse_args()
    peers = ["dyglib"] * bool(args.dyglib) + ["tgm"] * bool(importlib.util.find_spec("tgm"))
    common = {name: getattr(args, name) for name in ("data_dir", "gpu", "seconds", "precision", "compile")}

    records, known = [], {}
    for model in args.models:
        for dataset in args.datasets:
            job = common | {"model": model, "dataset": dataset, "checkout": str(Path(args.dyglib or "").resolve())}
            figures = {"diffdyg": measure("diffdyg", job)}
            for peer in peers:
                if (theirs := PEER_MODELS[peer].get(model)) and (peer == "tgm" or figures["diffdyg"]["folder"]):
                    if (key := (peer, theirs, dataset)) not in known:
                        known[key] = measure(peer, job | {"model": theirs, "folder": figures["diffdyg"]["folder"]})
                    figures[peer] = known[key]
            records.append({"model": model, "dataset": dataset, "figures": figures})
            if args.json:
                args.json.write_text(json.dumps(records, indent=2))
    report(records)


def report(records: list[dict[str, Any]]) -> None:
    rows, ratios = [], dict[tuple[str, str], list[float]]()
    for record in records:
        model, ours = record["model"], record["figures"]["diffdyg"]
        for library, figures in record["figures"].items():
            cells = {name: f"{figures[name]:,.1f}" for name in COLUMNS if name in figures}
            for name in cells if library in PEER_MODELS else ():
                cells[name] += f" ({figures[name] / ours[name]:.1f}x)"
                if name.endswith("_ms") and PEER_MODELS[library][model] == model:
                    ratios.setdefault((library, name), []).append(figures[name] / ours[name])
            rows.append([model, record["dataset"], library, *(cells.get(name, "") for name in COLUMNS)])
    print(tabulate(rows, ["model", "dataset", "library", *COLUMNS.values()], "github", disable_numparse=True))
    for (library, name), values in ratios.items():
        print(
            f"Against {library}, {name.removesuffix('_ms')}: {statistics.geometric_mean(values):.1f}x (geometric mean)"
        )


if __name__ == "__main__":
    main()
