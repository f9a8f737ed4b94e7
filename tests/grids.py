"""What the tests of tables and tuning share."""

import csv
import os
from pathlib import Path

import pytest
from helpers import make_dataset, random_events, run, save_dataset

from experiments import workers

SMALL = {"num_epochs": 1, "num_neighbors": 2, "num_layers": 1, "time_feat_dim": 4, "max_input_sequence_length": 3}


def dataset(name="made", seed=0, count=2000):
    save_dataset(make_dataset(random_events(seed, count=count, nodes=30, moments=20), name=name))


@pytest.fixture(name="started")
def jobs_in_this_process(monkeypatch):
    """Jobs without the seconds that starting Python takes. Lists the jobs that were run."""
    started = []

    def run_here(jobs, *_):
        for job in jobs:
            started.append(job)
            succeeded = all(run(script, *words) == 0 for script, *words in job.commands)
            yield job, "" if succeeded else "failed"

    monkeypatch.setattr(workers, "run_locally", run_here)
    return started


def latest_report():
    return max(Path("saved_results/report").iterdir(), key=os.path.getmtime)


def read_cells(text):
    return {(line["row"], line["column"]): line for line in csv.DictReader(text.splitlines())}


def cells(table):
    return read_cells((latest_report() / f"table_{table}.csv").read_text())


TOY = """
from dataclasses import dataclass
from typing import Annotated

import torch

from diffdyg import LinkPredictor, Option, register


@dataclass(frozen=True)
class ToyConfig:
    window: Annotated[int, Option(minimum=1, tune="1..8")] = 4
    scale: float = 1.0


@register("Toy", ToyConfig, defaults={"learning_rate": 0.05, "num_epochs": 3}, tuned={"scale": 2.0})
class Toy(LinkPredictor):
    def __init__(self, config, data):
        super().__init__(config, data)
        self.weigh = torch.nn.Linear(config.window, 1)

    def score_pairs(self, past, src, dst, time):
        met = past.neighbors(src, time, self.config.window).node == dst[:, None]
        return self.weigh(self.config.scale * met.float())[:, 0]
"""


def toy(name="Toy", first_line="pass"):
    """A model file that trains in milliseconds. `first_line` runs whenever it scores."""
    source = TOY.replace('"Toy"', f'"{name}"').replace("        met =", f"        {first_line}\n        met =")
    Path(f"{name}.py").write_text(source)
    return f"{name}.py"
