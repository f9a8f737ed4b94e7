"""What each part of DiffDyGPlus adds, on validation events alone. Test events are never scored.

python benchmarks/ablation.py --datasets uci enron
"""

import argparse
import sys
from pathlib import Path
from typing import Any, get_args

from tabulate import tabulate

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from commands.choices import new_setup
from models.DiffDyGPlus import Part
from models.registry import find_model
from utils.progress import note

VARIANTS: list[dict[str, Any]] = [
    {"seed": 0},
    {"seed": 1},
    *({"without": part} for part in get_args(Part)[1:]),
    {"average_weights": False},
    {"historical_share": 0},
    {"differential_attention": False},
]


def validation_ap(dataset: str, flags: dict[str, Any], epochs: int) -> str:
    """Under random negatives, then historical ones."""
    setup = new_setup({"dataset_name": dataset, **flags}, find_model("DiffDyGPlus"), training=True)
    trainer, evaluation = setup.trainer(flags.get("seed", 0)), setup.data.evaluation
    for epoch in range(1, epochs + 1):
        trainer.train_epoch(epoch)
    scores = evaluation.score(trainer.scorer, [("random", "validation"), ("historical", "validation")])
    return " / ".join(f"{100 * evaluation.metrics(case, *scores[case])['average_precision']:.2f}" for case in scores)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--datasets", nargs="+", default=["synthetic"])
    parser.add_argument("--num_epochs", type=int, default=2)
    options, rows = parser.parse_args(), []
    for flags in VARIANTS:
        label = " ".join(f"`--{name} {str(value).lower()}`" for name, value in flags.items())
        rows.append([label, *(validation_ap(dataset, flags, options.num_epochs) for dataset in options.datasets)])
        note(" | ".join(rows[-1]))
    print(tabulate(rows, ["", *options.datasets], "pipe"))


if __name__ == "__main__":
    main()
