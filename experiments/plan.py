"""The commands that some tables need, each once."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from experiments.grid import DIAGNOSIS, LINK, NODE, Exhibit, Row
from experiments.store import Flags, Store, resolved
from models.registry import find_model

Command = tuple[str, ...]  # a script's name, then its arguments
_PASSED_ON = ("model_file", "data_dir", "output_dir", "precision", "compile", "cuda_graphs", "test_interval_epochs")
_FOR_TRAINING = _PASSED_ON[3:]


@dataclass(frozen=True)
class Job:
    """Commands to run in order. Training is skipped once finished, so a job can list the training that it needs."""

    commands: tuple[Command, ...]
    label: str
    dataset: str


def launcher(script: str) -> list[str]:
    """What follows `python`."""
    if "." in __package__:  # installed
        return ["-m", "diffdyg", script]
    return [str(Path(__file__).resolve().parents[1] / f"{script}.py")]


def as_text(job: Job) -> str:
    return " && ".join(shlex.join(["python", *launcher(script), *words]) for script, *words in job.commands)


def _command(script: str, row: Row, dataset: str, seed: int, flags: Flags) -> Command:
    usual, wanted = resolved(row.model, dataset, {}), resolved(row.model, dataset, flags | row.flags)
    # Only what differs from the tuned settings, so that equal runs are equal commands.
    typed = {name: value for name, value in wanted.items() if value != usual[name]}
    trains = script == "train_link_prediction" and find_model(row.model).model_class.trainable
    typed |= {name: flags[name] for name in _PASSED_ON if name in flags and (trains or name not in _FOR_TRAINING)}
    typed = {"model_name": row.model, "dataset_name": dataset, **typed, "seed": seed}
    words = [word for name, value in typed.items() for word in (f"--{name}", str(value))]
    return (script, "--load_best_configs", *words, *(("--num_runs", "1") if script.startswith("train") else ()))


def plan(exhibits: Sequence[Exhibit], flags: Flags, seeds: Sequence[int], finished: Store | None = None) -> list[Job]:
    """Training first. With `finished`, rows whose results are all on disk are left out."""
    jobs: dict[tuple[Command, ...], Job] = {}
    for exhibit in exhibits:
        task = exhibit.task if exhibit.task in (NODE, DIAGNOSIS) else LINK
        for row, dataset in ((row, dataset) for dataset in exhibit.datasets for row in exhibit.rows):
            own_seeds = seeds_of(exhibit, row, seeds)
            done = finished.find(task, row, dataset, exhibit.mmd_model, exact=True) if finished else None
            for seed in () if done and done.seeds.keys() >= set(own_seeds) else own_seeds:
                borrowed = [Row("", exhibit.mmd_model)] * (exhibit.mmd_model not in ("", row.model))
                commands = []
                for needed in (row, *borrowed):
                    commands.append(_command("train_link_prediction", needed, dataset, seed, flags))
                    variant = "".join(f" {name}={value}" for name, value in needed.flags.items())
                    label = f"{needed.model}{variant} on {dataset}, seed {seed}"
                    jobs.setdefault((commands[-1],), Job((commands[-1],), label, dataset))
                if task != LINK:
                    last = _command(
                        "diagnose_attention" if task == DIAGNOSIS else "train_node_classification",
                        row,
                        dataset,
                        seed,
                        flags,
                    )
                    commands.append(last + ("--mmd_model", exhibit.mmd_model) * len(borrowed))
                    jobs.setdefault(
                        tuple(commands), Job(tuple(commands), f"{task} of {jobs[commands[0],].label}", dataset)
                    )
    return sorted(jobs.values(), key=lambda job: len(job.commands))


def seeds_of(exhibit: Exhibit, row: Row, seeds: Sequence[int]) -> Sequence[int]:
    """The paper gives the diagnosis for one run, and a model that learns nothing does not vary."""
    return seeds if exhibit.task != DIAGNOSIS and find_model(row.model).learns else seeds[:1]
