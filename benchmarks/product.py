"""Time everything else that users call, on one dataset: negatives, ranking, the audit, the diagnosis and prediction.

    python benchmarks/product.py --dataset_name uci --dyglib ../DyGLib

It uses the trained DiffDyG and GraphMixer in --output_dir, and trains each for an epoch if there is none.
"""

import argparse
import importlib.util
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from tabulate import tabulate

import diffdyg
from commands import audit_model
from commands.choices import saved_run, saved_setup
from commands.diagnose_attention import diagnose
from models.registry import find_model
from training.checkpoints import Checkpoint
from training.runs import NotTrained
from utils.data.datasets import Dataset
from utils.data.events import BLOCK
from utils.data.splits import Splits
from utils.sampling.negatives import draw_negatives


def seconds(work: Callable[..., Any], *arguments: Any, **keywords: Any) -> float:
    started = time.perf_counter()
    work(*arguments, **keywords)
    return time.perf_counter() - started


def trained(name: str, flags: dict[str, Any]) -> tuple[Checkpoint, Dataset]:
    try:
        checkpoints, dataset = saved_run(flags, find_model(name))
    except NotTrained:
        diffdyg.train(name, num_epochs=1, load_best_configs=True, **flags)
        return trained(name, flags)
    return checkpoints[0], dataset


def dyglib_negatives(checkout: Path, strategy: str, splits: Splits) -> None:
    sys.modules.setdefault("utils.DataLoader", type(sys)("DataLoader")).__dict__["Data"] = None  # only in annotations
    spec = importlib.util.spec_from_file_location("dyglib_utils", checkout / "utils" / "utils.py")
    assert spec is not None and spec.loader is not None
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    src, dst, times, _ = (column.numpy() for column in vars(splits.everything).values())
    sampler = module.NegativeEdgeSampler(src, dst, times, float(splits.validation.time[-1]), strategy, 2)
    for start in range(0, len(splits.test), BLOCK):
        batch = splits.test[start : start + BLOCK]
        sampler.sample(len(batch), batch.src.numpy(), batch.dst.numpy(), float(batch.time[0]), float(batch.time[-1]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--dataset_name", default="uci")
    parser.add_argument("--data_dir", default="")
    parser.add_argument("--output_dir", default=".")
    parser.add_argument("--dyglib", type=Path, help="a checkout of DyGLib, to time its negative samplers too")
    flags = vars(parser.parse_args())
    checkout, checkpoints = flags.pop("dyglib"), {name: trained(name, flags) for name in ("DiffDyG", "GraphMixer")}
    setup = saved_setup(*checkpoints["DiffDyG"], flags)
    splits, evaluation, scorer = setup.data.splits, setup.data.evaluation, setup.saved_scorer(checkpoints["DiffDyG"][0])

    help_command = [sys.executable, str(Path(diffdyg.__file__).with_name("train_link_prediction.py")), "--help"]
    rows = [("--help", seconds(subprocess.run, help_command, capture_output=True, check=True))]
    for strategy in ("historical", "inductive"):
        arguments = strategy, splits.test, splits.everything, 2, float(splits.validation.time[-1])
        rows.append((f"{strategy} test negatives", seconds(draw_negatives, *arguments)))
        if checkout:
            rows.append(("  in DyGLib", seconds(dyglib_negatives, checkout, strategy, splits)))
    for name, (checkpoint, _) in checkpoints.items():
        predictor, busiest = diffdyg.load(checkpoint.folder), int(splits.everything.src.mode().values)
        source = str(busiest)
        rows.append((f"{name}, top 10 for one source", min(seconds(predictor.top_k, source) for _ in range(3))))
        rows.append(
            (
                f"{name}, audit",
                seconds(
                    audit_model.main, [f"--{key}={value}" for key, value in (flags | {"model_name": name}).items()]
                ),
            )
        )
    for name, count in (("EdgeBank", "all"), ("GraphMixer", "5")):
        ranking = flags | {"num_negatives": count, "num_runs": 1}
        rows.append((f"{name}, ranking against {count}", seconds(diffdyg.evaluate, name, **ranking)))
    rows.append(("DiffDyG, scoring the test set", seconds(evaluation.score, scorer, [("random", "test")])))
    rows.append(("DiffDyG, diagnosis", seconds(diagnose, flags | {"model_name": "DiffDyG"})))
    print(tabulate(rows, ["", "seconds"], "github", floatfmt=".3f"))


if __name__ == "__main__":
    main()
