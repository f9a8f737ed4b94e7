"""The jobs that some tables need, each once."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from experiments.grid import DIAGNOSIS, NODE, RANKING, Exhibit, Row
from experiments.jobs import Command, Job, as_words, changed, unlike_preset
from experiments.settings import JobSettings
from experiments.store import Store
from training.recipe import SettingValues

_TRAIN = "train_link_prediction"


def plan(exhibits: Sequence[Exhibit], seeds: Sequence[int], settings: JobSettings, done: Store | None) -> list[Job]:
    """Training comes first. What is `done` is left out."""
    jobs: dict[tuple[Command, ...], Job] = {}
    for exhibit in exhibits:
        for row, dataset in exhibit.cells():
            found = done.find(exhibit, row, dataset) if done else None
            for seed in exhibit.seeds_of(row, seeds):
                if found is None or seed not in found.seeds:
                    for job in _jobs_of_a_seed(exhibit, row, dataset, seed, settings):
                        jobs.setdefault(job.commands, job)
    return sorted(jobs.values(), key=lambda job: len(job.commands))


def _jobs_of_a_seed(exhibit: Exhibit, row: Row, dataset: str, seed: int, settings: JobSettings) -> list[Job]:
    """A job that measures a model first lists its training, which is skipped once it is finished."""
    rows, diagnosis = [row], {}
    if exhibit.mmd_model not in ("", row.model):
        rows.append(Row(exhibit.mmd_model, exhibit.mmd_model, changes=row.changes))
        diagnosis["mmd_model"] = exhibit.mmd_model
    trainings = [_training(each, dataset, seed, settings) for each in rows]

    measuring: dict[str, tuple[str, dict[str, Any]]] = {
        RANKING: ("evaluate_link_prediction", changed(exhibit.ranking)),
        DIAGNOSIS: ("diagnose_attention", diagnosis),
        NODE: ("train_node_classification", {"num_runs": 1}),
    }
    if exhibit.task not in measuring:
        return trainings
    script, own_settings = measuring[exhibit.task]
    commands = [job.commands[0] for job in trainings] + [_command(script, row, dataset, seed, settings, own_settings)]
    label = f"{exhibit.task.replace('_', ' ')} of {trainings[0].label}"
    return [*trainings, Job(tuple(commands), label, dataset)]


def _training(row: Row, dataset: str, seed: int, settings: JobSettings) -> Job:
    how = changed(replace(settings.hardware, gpu=0)) | changed(settings.execution)
    own_settings = {"num_runs": 1} | (how if row.spec.model_class.trainable else {})
    command = _command(_TRAIN, row, dataset, seed, settings, own_settings)
    name = row.label if row.model in row.label else f"{row.model} ({row.label})"
    return Job((command,), f"{name} on {dataset}, seed {seed}", dataset)


def _command(script: str, row: Row, dataset: str, seed: int, settings: JobSettings, own: SettingValues) -> Command:
    """It holds only what differs from the tuned settings, so that equal runs are equal commands."""
    values = {"model_name": row.model, "dataset_name": dataset}
    values |= {"model_file": row.model_file} if row.model_file else {}
    values |= unlike_preset(row.recipe(dataset).values(), row.spec, dataset) | changed(settings.folders)
    return script, "--load_best_configs", *as_words({**values, "seed": seed, **own})
