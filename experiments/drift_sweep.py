"""Does differential attention help more as the data drifts? A sweep over the synthetic dataset that runs anywhere.

    python -m experiments.drift_sweep

It trains a small DiffDyG with and without differential attention, and plots AP and attention entropy against MMD.
"""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from commands.diagnose_attention import diagnoser_of
from commands.parsing import parse_flags, run_command
from evaluate_models_utils.diagnosis.figures import pearson
from evaluate_models_utils.diagnosis.measures import temporal_shift
from evaluate_models_utils.tables import mean_and_spread, plain_table
from training.checkpoints import Checkpoint
from training.experiment import digest
from training.link_training import train_link_prediction
from training.saved_runs import experiment_of
from training.settings import RUN_FLAGS, Diagnosis, Selection
from utils.files import FORMAT_VERSIONS, write_json
from utils.plotting import panels, save_figure, style
from utils.settings import Option, build

# Small enough for 24 runs on a laptop. Typed flags replace any of these.
SETTINGS = {
    "model_name": "DiffDyG", "dataset_name": "synthetic", "num_runs": 3, "channel_embedding_dim": 12,
    "attention_dim": 15, "feed_forward_dim": 80, "learning_rate": 2e-3, "num_epochs": 12, "patience": 3,
}  # fmt: skip
VARIANTS = {"with DA": True, "without DA": False}
Point = dict[str, Any]


@dataclass(frozen=True)
class Sweep:
    """The sweep."""

    drifts: Annotated[tuple[float, ...], Option("values of --synthetic_drift", commas=True)] = (0, 0.33, 0.67, 1)


def measure(flags: dict[str, Any], drift: float, variant: str) -> list[Point]:
    runs, results = train_link_prediction(
        flags | {"synthetic_drift": drift, "differential_attention": VARIANTS[variant]}
    )
    points = []
    for run, result in zip(runs, results, strict=True):
        checkpoint = Checkpoint.open(run.folder)
        experiment = experiment_of(checkpoint, flags)
        diagnoser = diagnoser_of(checkpoint, experiment, Diagnosis())
        points.append(
            {"drift": float(drift), "variant": variant, "seed": run.seed, "run": run.run_id}
            | {"mmd": temporal_shift(diagnoser.scorer, experiment.data.splits, run.seed)}
            | {"average_precision": result["negatives"]["random"]["test"]["average_precision"]}
            | diagnoser.statistics()
        )
    return points


def main(argv: Sequence[str] | None = None) -> None:
    flags = SETTINGS | parse_flags(argv, __doc__, (Sweep, *RUN_FLAGS))
    drifts = build(Sweep, flags).drifts
    flags.pop("drifts", None)
    groups = [measure(flags, drift, variant) for drift in drifts for variant in VARIANTS]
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
    folder = (
        build(Selection, flags).output_folder / "saved_results" / "drift_sweep" / digest([p["run"] for p in points])
    )
    write_json(folder / "drift_sweep.json", {"format_version": FORMAT_VERSIONS["result"], "points": points})
    save_figure(figure, folder / "drift_sweep")
    print(f"\nFigure and JSON: {folder}")


if __name__ == "__main__":
    sys.exit(run_command(main))
