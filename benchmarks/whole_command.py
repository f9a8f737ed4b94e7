"""Time the whole training command, for one epoch and its final evaluation, beside DyGLib's.

    python benchmarks/whole_command.py --dyglib ../DyGLib --dataset_name uci

Both use the tuned settings, and we use our default precision. Our command also scores historical and inductive
negatives. DyGLib needs its evaluation script for each, so its time is given without and with those two commands.
"""

import argparse
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tabulate import tabulate

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from benchmarks.speed import DYGLIB_MODELS
from utils.files import data_folder
from utils.progress import note

ROOT = Path(__file__).resolve().parents[1]


def now(on_cpu: bool) -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime if on_cpu else time.perf_counter()


def time_commands(commands: list[list[str | Path]], data: Path, on_cpu: bool) -> list[float]:
    """Seconds for each. They share a new folder, so no earlier run counts as finished."""
    seconds = []
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "processed_data").symlink_to(data)
        for command in commands:
            started = now(on_cpu)
            done = subprocess.run([sys.executable, *command], cwd=folder, capture_output=True, text=True, check=False)
            if done.returncode:
                sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stderr[-2000:]}")
            seconds.append(now(on_cpu) - started)
    return seconds


def time_model(model: str, dataset: str, data: Path, dyglib: Path, on_cpu: bool) -> tuple[float, float, float]:
    """Our seconds, those of DyGLib's training script, and those of all its three commands."""
    flags = ["--model_name", model, "--dataset_name", dataset, "--load_best_configs"]
    flags += ["--num_runs", "1", "--num_epochs", "1"]
    (ours,) = time_commands([[ROOT / "train_link_prediction.py", *flags, "--data_dir", data]], data, on_cpu)

    launcher = ROOT / "benchmarks" / "dyglib_checkout.py"
    commands: list[list[str | Path]] = [[launcher, dyglib / "train_link_prediction.py", *flags]]
    for strategy in ("historical", "inductive"):
        commands.append(
            [launcher, dyglib / "evaluate_link_prediction.py", *flags, "--negative_sample_strategy", strategy]
        )
    theirs = time_commands(commands, data, on_cpu)
    return ours, theirs[0], sum(theirs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--dyglib", type=Path, required=True, help="a checkout of DyGLib")
    parser.add_argument("--models", nargs="+", default=DYGLIB_MODELS, choices=DYGLIB_MODELS)
    parser.add_argument("--dataset_name", default="uci", help="a benchmark that is already downloaded")
    parser.add_argument("--data_dir", default="", help="as for training")
    parser.add_argument("--cpu_seconds", action="store_true", help="time on the CPU; for one thread on a busy machine")
    args, rows, ratios = parser.parse_args(), [], []
    data, dyglib = data_folder(args.data_dir).resolve(), args.dyglib.resolve()
    for model in args.models:
        ours, *theirs = time_model(model, args.dataset_name, data, dyglib, args.cpu_seconds)
        ratios.append([seconds / ours for seconds in theirs])
        rows.append([model, f"{ours:,.1f}", *(f"{seconds:,.1f}, {seconds / ours:.1f}x" for seconds in theirs)])
        note(" | ".join(rows[-1]))
    means = [f"{statistics.geometric_mean(column):.1f}x" for column in zip(*ratios, strict=True)]
    header = ["Seconds", "Ours", "DyGLib's training", "With its two evaluations"]
    print(tabulate([*rows, ["Geometric mean", "", *means]], header, "github", disable_numparse=True))


if __name__ == "__main__":
    main()
