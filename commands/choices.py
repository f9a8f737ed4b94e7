"""From typed flags to the settings, recipes and runs that the rest of the code works with."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from commands.options import SHARED, Saved, Seeds, Target
from commands.parsing import Flags
from models.base import Stateful
from models.registry import ModelSpec, all_models, find_model, load_model_file
from preprocessing.settings import Importing, Reading
from training.checkpoints import Checkpoint
from training.recipe import Recipe, as_typed, differences
from training.runs import RunQuery, find_run
from training.settings import Execution, Folders, Hardware, Protocol, Training
from training.setup import Setup
from training.stored_events import dataset_of
from utils.data.catalog import NotOnDisk, load_dataset
from utils.data.datasets import Dataset
from utils.errors import DiffDyGError, unknown_name
from utils.progress import note
from utils.settings import build, parse_known, settings_of

_USUAL_MODEL, _USUAL_SEEDS = "DyGFormer", 5  # as in DyGLib


def named_model(flags: Flags) -> ModelSpec | None:
    """A model file that registers one model needs no name."""
    target = build(Target, flags)
    names = load_model_file(Path(target.model_file)) if target.model_file else []
    if target.model_name:
        return find_model(target.model_name)
    if len(names) > 1:
        raise DiffDyGError(f"{target.model_file} registers {', '.join(names)}. Pick one with --model_name.")
    return find_model(names[0]) if names else None


def model_to_train(flags: Flags) -> ModelSpec:
    return named_model(flags) or find_model(_USUAL_MODEL)


def check_flags(flags: Flags, spec: ModelSpec, groups: Iterable[type], unused: Iterable[str] = ()) -> None:
    """Refuse flags that nothing has, and name those without effect. `groups` are the ones that the command uses."""
    used = {name for group in (*groups, spec.config_class) for name in settings_of(group)}
    accepted = [*SHARED, *(model.config_class for model in all_models().values())]
    for name in flags.keys() - used - {name for group in accepted for name in settings_of(group)}:
        raise unknown_name("setting", name, sorted(used))
    used -= set(unused)
    if not spec.model_class.trainable:
        idle = {*settings_of(Training), *settings_of(Execution), "precision", "cuda_graphs"} - {"overwrite"}
        used -= idle - set(settings_of(spec.config_class))
    if not issubclass(spec.model_class, Stateful):
        used.discard("same_time_visible")
    if flags.get("dataset_name", "synthetic") != "synthetic":
        used.discard("synthetic_drift")
    if ignored := [f"--{name}" for name in flags if name not in used]:
        note(f"Unused by {spec.name} here, and ignored: {', '.join(ignored)}")


def dataset_named(name: str, folders: Folders, protocol: Protocol) -> Dataset:
    """A TGB set is imported when it is first named, as a benchmark is downloaded."""
    try:
        return load_dataset(name, folders.data, folders.output, protocol.synthetic_drift)
    except NotOnDisk:
        if not name.startswith("tgbl-"):
            raise
    from preprocessing.preprocess import preprocess

    note(preprocess(Reading(), Importing(dataset_name=name, data_dir=folders.data_dir))[1])
    return load_dataset(name, folders.data, folders.output)


def new_setup(flags: Flags, spec: ModelSpec, training: bool) -> Setup:
    target, folders = build(Target, flags), build(Folders, flags)
    recipe = Recipe.resolve(spec, target.dataset_name, target.load_best_configs, flags)
    dataset = dataset_named(target.dataset_name, folders, recipe.protocol)
    return Setup.create(recipe, dataset, build(Hardware, flags), folders.output, training)


def seeds_to_train(flags: Flags, spec: ModelSpec) -> range:
    seeds = build(Seeds, {"num_runs": _USUAL_SEEDS if spec.learns else 1}, spec.defaults, flags)
    first = seeds.seed or 0
    return range(first, first + (seeds.num_runs or 1))


def run_query(flags: Flags, spec: ModelSpec | None) -> RunQuery:
    """Model and protocol flags must hold. Training flags only break ties, as DyGLib's command lines repeat them."""
    target, seeds = build(Target, flags), build(Seeds, flags)
    required, preferred = _required_settings(flags, spec), parse_known(Training, flags)
    if spec and target.load_best_configs:
        preferred = Recipe.resolve(spec, target.dataset_name, True, flags).values()
    first = seeds.seed or 0
    wanted = None if seeds == Seeds() else range(first, first + (seeds.num_runs or 1))
    return RunQuery(
        build(Folders, flags), target.dataset_name, spec.name if spec else None, required, preferred, wanted
    )


def _required_settings(flags: Flags, spec: ModelSpec | None) -> dict[str, Any]:
    required = parse_known(Protocol, flags)
    if spec and not issubclass(spec.model_class, Stateful):
        required.pop("same_time_visible", None)
    if flags.get("dataset_name", "synthetic") != "synthetic":
        required.pop("synthetic_drift", None)
    for model in [spec] if spec else all_models().values():
        required |= parse_known(model.config_class, flags)
    return required


def saved_run(flags: Flags, spec: ModelSpec | None) -> tuple[list[Checkpoint], Dataset]:
    """The folder given as --checkpoint, or else the seeds of the best run that fits; and their dataset."""
    if checkpoint := named_checkpoint(flags):
        return [checkpoint], dataset_of(checkpoint, build(Folders, flags))
    return find_run(run_query(flags, spec))


def named_checkpoint(flags: Flags) -> Checkpoint | None:
    if not (path := build(Saved, flags).checkpoint):
        return None
    if model_file := build(Target, flags).model_file:
        load_model_file(Path(model_file))
    checkpoint = Checkpoint.open(Path(path).expanduser())
    saved = checkpoint.values | {name: checkpoint.record[name] for name in ("model_name", "dataset_name", "seed")}
    typed = _required_settings(flags, checkpoint.spec) | parse_known(Target, flags) | parse_known(Seeds, flags)
    if other := differences(saved, typed):
        raise DiffDyGError(f"{path} was trained with {as_typed(other)}, not {as_typed({n: typed[n] for n in other})}.")
    return checkpoint


def saved_setup(checkpoint: Checkpoint, dataset: Dataset, flags: Flags) -> Setup:
    """For measuring a saved model: its own settings and data, with this command's folders and device."""
    if checkpoint.record.get("refitted"):
        raise DiffDyGError(f"{checkpoint.folder} was refitted on all its events, so none is left to measure it on.")
    return Setup.create(
        checkpoint.recipe, dataset, build(Hardware, flags), build(Folders, flags).output, training=False
    )
