"""Finding the trained model that a command means, with the data that it was trained on."""

import dataclasses
from pathlib import Path

from models.registry import ModelSpec, load_model_file
from serving.saved_folder import HISTORY, read_history
from training.checkpoints import RECORD, TENSORS, Checkpoint
from training.experiment import Experiment, Flags, chosen_model, protocol_for, tuned_settings
from training.loop import RESUME
from training.runs import Run
from training.settings import Protocol, Runs, Saved, Selection, Training
from utils.data.catalog import load_dataset
from utils.data.datasets import Dataset, processed_files, read_dataset
from utils.errors import DiffDyGError
from utils.files import check_name
from utils.progress import note
from utils.settings import build, parse_known

LATEST = "latest"


class NotTrained(DiffDyGError):
    pass


def _runs_folder(flags: Flags, spec: ModelSpec) -> Path:
    selection = build(Selection, flags)
    name = check_name("dataset", selection.dataset_name)
    return selection.output_folder / "saved_models" / spec.name / name


def matching_run(flags: Flags, spec: ModelSpec, fingerprint: str | None = None) -> dict[int, Checkpoint]:
    """By seed, the checkpoints of the latest run that has the typed model and protocol settings."""
    selection, folder = build(Selection, flags), _runs_folder(flags, spec)
    runs: dict[str, dict[int, Checkpoint]] = {}
    for path in sorted(folder.glob(f"*/seed*/{TENSORS}")):
        checkpoint = Checkpoint.open(path.parent)
        if fingerprint in (None, checkpoint.record["data"]["fingerprint"]):
            runs.setdefault(path.parents[1].name, {})[checkpoint.seed] = checkpoint
    if not runs:
        raise NotTrained(f"There is no trained {spec.name} in {folder}. Run train_link_prediction.py first.")

    protocol = dataclasses.asdict(protocol_for(spec, selection.dataset_name, flags))
    required = parse_known(spec.config_class, flags) | {name: protocol[name] for name in parse_known(Protocol, flags)}
    # Training flags and the tuned table only break ties: DyGLib's command lines repeat them when evaluating.
    tuned = selection.load_best_configs
    preferred = tuned_settings(spec, selection.dataset_name, flags) if tuned else parse_known(Training, flags)
    latest = (folder / LATEST).read_text().strip() if (folder / LATEST).exists() else None

    def differences(run: str, values: Flags) -> list[str]:
        saved = next(iter(runs[run].values())).flags
        return [f"--{name} {saved[name]}" for name, value in values.items() if saved.get(name, value) != value]

    fitting = [run for run in runs if not differences(run, required)]
    if not fitting:
        typed = " ".join(f"--{name} {value}" for name, value in required.items())
        raise NotTrained(f"None of the {len(runs)} trained runs in {folder} has {typed}. Leave those out, or train it.")
    written = {run: max((c.folder / RECORD).stat().st_mtime for c in runs[run].values()) for run in fitting}
    chosen = max(fitting, key=lambda run: (-len(differences(run, preferred)), run == latest, written[run]))
    other = differences(chosen, preferred)
    note(f"Using {folder / chosen}" + f", which was trained with {' '.join(other)}" * bool(other))
    return runs[chosen]


def find_checkpoints(flags: Flags, one: bool = False) -> list[Checkpoint]:
    """The folder given as --checkpoint; or the typed seeds of the matching run, or else all that it has."""
    selection, path = build(Selection, flags), build(Saved, flags).checkpoint
    if path:
        if selection.model_file:
            load_model_file(Path(selection.model_file))
        checkpoint = Checkpoint.open(Path(path).expanduser())
        saved = checkpoint.flags | {name: checkpoint.record[name] for name in ("model_name", "dataset_name", "seed")}
        for group in (checkpoint.spec.config_class, Selection):
            for name, value in parse_known(group, flags).items():
                if saved.get(name, value) != value:
                    raise DiffDyGError(f"{path} was trained with --{name} {saved[name]}, not {value}.")
        return [checkpoint]
    by_seed = matching_run(flags, chosen_model(flags))
    seeds = sorted(by_seed)[: 1 if one else None]
    if "seed" in flags or "num_runs" in flags:
        count = build(Runs, flags).num_runs if "num_runs" in flags and not one else 1
        seeds = list(range(selection.seed, selection.seed + count))
    run_folder = next(iter(by_seed.values())).folder.parent
    if missing := [seed for seed in seeds if seed not in by_seed]:
        raise NotTrained(f"{run_folder} has the seeds {sorted(by_seed)}, but not {missing}. Train them first.")
    if unfinished := [seed for seed in seeds if (by_seed[seed].folder / RESUME).exists()]:
        note(f"Training has not finished for the seeds {unfinished}. Their best epoch so far is used.")
    return [by_seed[seed] for seed in seeds]


def dataset_of(checkpoint: Checkpoint, selection: Selection) -> Dataset:
    record = checkpoint.record
    name, recorded = record["dataset_name"], record["data"].get("folder")
    if (checkpoint.folder / HISTORY).exists():
        return read_history(checkpoint)[0]
    if not selection.data_dir and recorded and processed_files(Path(recorded), name)[0].exists():
        dataset = read_dataset(Path(recorded), name)
    else:
        drift = record["settings"]["protocol"]["synthetic_drift"]
        dataset = load_dataset(name, selection.data_folder, selection.output_folder, drift)
    if dataset.fingerprint != record["data"]["fingerprint"]:
        raise DiffDyGError(
            f"{checkpoint.folder} was trained on another copy of {name} than the one in {dataset.folder}: the events "
            "or features differ. Point --data_dir at that copy, or train again."
        )
    return dataset


def experiment_of(checkpoint: Checkpoint, flags: Flags, dataset: Dataset | None = None) -> Experiment:
    """The checkpoint's own settings and data, with this command's folders, device and precision."""
    selection = build(Selection, flags)
    own = {"output_dir": selection.output_dir, "gpu": selection.gpu, "precision": scoring_precision(selection)}
    return Experiment.from_flags(checkpoint.flags | own, checkpoint.spec, dataset or dataset_of(checkpoint, selection))


def scoring_precision(selection: Selection) -> str:
    return "float32" if selection.precision == "auto" else selection.precision


def run_of(checkpoint: Checkpoint, experiment: Experiment) -> Run:
    return dataclasses.replace(Run.of(experiment, checkpoint.seed), run_id=checkpoint.record["run"])
