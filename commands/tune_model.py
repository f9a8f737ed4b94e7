"""Search for a model's best settings on validation events, and print them as flags. Run it again to go on.

python tune_model.py --model_name HistoryBoost --dataset_name synthetic --search tree_depth=2..6 num_trees=20..200:log

The search starts from the model's tuned settings. A model's or training's flag fixes that setting for every trial.
"""

import importlib.util
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated

from commands.grids import DEVICE, part_of
from commands.parsing import Flags, parse_flags
from experiments.settings import Search, Workers
from training.settings import Folders, Hardware, Protocol, Training
from utils.errors import DiffDyGError
from utils.progress import note
from utils.settings import Option, build, parse_known, settings_of

if TYPE_CHECKING:
    from experiments.tuning import Tuning


@dataclass(frozen=True)
class Tuned:
    """Which model, on which data."""

    model_name: Annotated[str, Option("a model's name")] = ""
    model_file: Annotated[str, Option("a Python file that registers your own model")] = ""
    dataset_name: Annotated[str, Option("synthetic, a benchmark, or a folder in --data_dir")] = ""


_TRAINING = part_of(Training, "Gradient training.", *(name for name in settings_of(Training) if name != "stop_on"))
GROUPS = (Tuned, Search, Workers, _TRAINING, Protocol, Folders, DEVICE)


def main(argv: Sequence[str] | None = None) -> int:
    flags = parse_flags(argv, __doc__, GROUPS)
    if not importlib.util.find_spec("optuna"):
        raise DiffDyGError('Tuning needs Optuna, from the tune extra: pip install ".[tune]"')

    from experiments.workers import local_places

    search, where = build(Search, flags), build(Workers, flags)
    at_once = search.max_parallel
    if not where.ray:
        at_once = min(at_once, len(local_places(where.workers, where.gpu)))
    is_here = at_once == 1 and not where.ray
    tuning = _tuning(flags, search, gpu=(where.gpu or 0) if is_here else -1)
    tuning.announce()
    if is_here:
        tuning.run_here()
    else:
        tuning.run_on_workers(at_once, where)
    lacking = tuning.study.lacks(search.num_trials)
    if elsewhere := tuning.study.running():
        note(f"Trials still running in other processes: {elsewhere}.")
    if tuning.study.best_first() or not elsewhere:
        note(tuning.summary())
        print(tuning.best_flags())
    if lacking:
        raise DiffDyGError(f"{lacking} of the trials were not run. Run the command again to go on.")
    return 0


def _tuning(flags: Flags, search: Search, gpu: int) -> "Tuning":
    from commands.choices import check_flags, dataset_named, named_model
    from experiments.grid import Row
    from experiments.search_space import search_space
    from experiments.trials import Trials, with_metric
    from experiments.tuning import Tuning
    from training.setup import Setup

    spec, target, folders = named_model(flags), build(Tuned, flags), build(Folders, flags)
    if spec is None or not target.dataset_name:
        raise DiffDyGError("Say what to tune: give --dataset_name, and --model_name or --model_file.")
    if "stop_on" in flags:
        raise DiffDyGError("--metric picks each trial's best epoch, so give that in place of --stop_on.")
    check_flags(flags, spec, GROUPS, unused=[] if spec.model_class.trainable else ["prune"])
    fixed = parse_known(Training, flags) | parse_known(Protocol, flags) | parse_known(spec.config_class, flags)
    space = search_space(spec, search.search, fixed)

    row = Row(spec.name, spec.name, changes=fixed, model_file=target.model_file)
    row, metric = with_metric(row, target.dataset_name, search.metric)
    recipe, hardware = row.recipe(target.dataset_name), replace(build(Hardware, flags), gpu=gpu)
    dataset = dataset_named(target.dataset_name, folders, recipe.protocol)
    setup = Setup.create(recipe, dataset, hardware, folders.output, training=True)
    setup.data.splits  # noqa: B018  (data that cannot be split is refused here, and not in every trial)
    return Tuning(Trials(row, setup, metric, search.seed), space, search, folders)
