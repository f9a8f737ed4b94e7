"""Does differential attention help more as the data drifts? A sweep over the synthetic dataset that runs anywhere.

    python -m experiments.drift_sweep

It trains a small DiffDyG with and without differential attention, and plots AP and attention entropy against MMD.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from evaluate_models_utils.diagnosis.figures import pearson
from evaluate_models_utils.diagnosis.measures import temporal_shift
from evaluate_models_utils.settings import Diagnosis
from evaluate_models_utils.tables import mean_and_spread, plain_table
from models.registry import find_model
from training.checkpoints import Checkpoint
from training.diagnosis import diagnoser_of
from training.link_prediction import LinkPrediction
from training.recipe import Recipe
from training.settings import Execution, Hardware
from training.setup import Setup
from utils.data.synthetic import synthetic_dataset
from utils.files import FORMAT_VERSIONS, digest, write_json
from utils.plotting import panels, save_figure, style

# Small enough for 24 runs on a laptop.
SETTINGS = {
    "channel_embedding_dim": 12,
    "attention_dim": 15,
    "feed_forward_dim": 80,
    "learning_rate": 2e-3,
    "patience": 3,
}
VARIANTS = {"with DA": True, "without DA": False}
Point = dict[str, Any]


def measure(drift: float, variant: str, num_runs: int, num_epochs: int, output_dir: Path) -> list[Point]:
    changes = {"synthetic_drift": drift, "differential_attention": VARIANTS[variant], "num_epochs": num_epochs}
    recipe = Recipe.resolve(find_model("DiffDyG"), "synthetic", False, SETTINGS | changes)
    setup, points = Setup.create(recipe, synthetic_dataset(drift), Hardware(), output_dir, training=True), []
    for seed, result in enumerate(LinkPrediction(setup, Execution()).run(range(num_runs))):
        diagnoser = diagnoser_of(setup.in_float32(), Checkpoint.open(setup.files(seed).folder), Diagnosis())
        points.append(
            {"drift": float(drift), "variant": variant, "seed": seed, "run": setup.run_id}
            | {"mmd": temporal_shift(diagnoser.scorer, setup.data.splits, seed)}
            | {"average_precision": result["negatives"]["random"]["test"]["average_precision"]}
            | diagnoser.statistics()
        )
    return points


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--drifts", type=float, nargs="+", default=[0, 0.33, 0.67, 1])
    parser.add_argument("--num_runs", type=int, default=3)
    parser.add_argument("--num_epochs", type=int, default=12)
    parser.add_argument("--output_dir", type=Path, default=Path())
    typed = parser.parse_args(argv)
    sizes = typed.num_runs, typed.num_epochs, typed.output_dir
    groups = [measure(drift, variant, *sizes) for drift in typed.drifts for variant in VARIANTS]
    points, rows = [point for group in groups for point in group], []
    for group in groups:
        means = (
            f"{np.mean([point[name] for point in group]):.3f}"
            for name in ("mmd", "entropy_bits", "critical_mass", "base_rate")
        )
        rows.append(
            [
                f"{group[0]['drift']:g}",
                group[0]["variant"],
                mean_and_spread([p["average_precision"] for p in group]),
                *means,
            ]
        )
    print(
        plain_table(rows, ["drift", "", "test AP", "MMD", "entropy, bits", "mass on critical", "base rate"], labels=2)
    )

    figure, axes = panels(2, width=4.4, height=3.3)
    measures = ("average_precision", "Test AP (%)", 100), ("entropy_bits", "Attention entropy (bits)", 1)
    for plot, (name, label, scale) in zip(axes, measures, strict=True):
        for index, variant in enumerate(VARIANTS):
            x, y = (
                [point[key] * factor for point in points if point["variant"] == variant]
                for key, factor in (("mmd", 1), (name, scale))
            )
            r = pearson(x, y)
            plot.plot(x, y, linestyle="", label=variant + (f" (R = {r:.2f})" if r else ""), **style(index))
        plot.set(xlabel="MMD between training and test", ylabel=label)
        plot.legend(fontsize=8, ncols=2, loc="lower center", bbox_to_anchor=(0.5, 1))
    folder = typed.output_dir / "saved_results" / "drift_sweep" / digest([p["run"] for p in points])
    write_json(folder / "drift_sweep.json", {"format_version": FORMAT_VERSIONS["result"], "points": points})
    save_figure(figure, folder / "drift_sweep")
    print(f"\nFigure and JSON: {folder}")


if __name__ == "__main__":
    main()
