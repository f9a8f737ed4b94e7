"""What the tests of tables and tuning share."""

import csv
import os
from pathlib import Path

import pytest
from helpers import make_dataset, random_events, run, save_dataset

from experiments import workers
from utils.device import skipping

SMALL = {"num_epochs": 1, "num_neighbors": 2, "num_layers": 1, "time_feat_dim": 4, "max_input_sequence_length": 3}


def forget_thread_state():
    """As a job's own process does by ending. The code's fingerprint reads this object."""
    vars(skipping._this_thread).clear()


def dataset(name="made", seed=0, count=2000):
    forget_thread_state()
    save_dataset(make_dataset(random_events(seed, count=count, nodes=30, moments=20), name=name))


@pytest.fixture(name="started")
def jobs_in_this_process(monkeypatch):
    """Jobs without the seconds that starting Python takes. Lists the jobs that were run."""
    started = []

    def run_here(jobs, *_):
        for job in jobs:
            started.append(job)
            succeeded = all(run(script, *words) == 0 for script, *words in job.commands)
            forget_thread_state()
            yield job, "" if succeeded else "failed"

    monkeypatch.setattr(workers, "run_locally", run_here)
    return started


def latest_report():
    return max(Path("saved_results/report").iterdir(), key=os.path.getmtime)


def read_cells(text):
    return {(line["row"], line["column"]): line for line in csv.DictReader(text.splitlines())}


def cells(table):
    return read_cells((latest_report() / f"table_{table}.csv").read_text())
