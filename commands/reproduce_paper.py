"""Run what the DiffDyG paper's tables need, and print them beside the published figures.

python reproduce_paper.py --table 6
python reproduce_paper.py --table 6 --models EdgeBank Heuristic --datasets synthetic

A model's, training's or the protocol's flag applies to every run that has it, on top of the tuned settings.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

from commands.grids import GRID_GROUPS, SPLITS, ModelFiles, files_by_model, listed, names_in, run_and_report
from commands.parsing import Flags, parse_flags
from experiments.settings import Reporting
from training.settings import Protocol, Training
from utils.errors import DiffDyGError
from utils.files import check_name
from utils.progress import note
from utils.settings import Option, build, parse_known

if TYPE_CHECKING:
    from experiments.grid import Exhibit


@dataclass(frozen=True)
class Paper:
    """What to reproduce."""

    table: Annotated[tuple[str, ...], Option("1 to 17, hot, or all; unset, 6", commas=True)] = ()
    figure: Annotated[tuple[str, ...], Option("1, 3, 4, 5, or all", commas=True)] = ()
    models: Annotated[tuple[str, ...], Option("only these; one that a comparison lacks is added", commas=True)] = ()
    datasets: Annotated[tuple[str, ...], Option("these datasets, in place of the paper's", commas=True)] = ()


GROUPS = (Paper, *GRID_GROUPS, Training, SPLITS)
_SET_BY_THE_TABLES = {
    "model_name": "Use --models.",
    "dataset_name": "Use --datasets.",
    "same_time_visible": "They show a model with state both ways.",
    "negative_sample_strategy": "Tables 10 to 13 show all three published kinds.",
}


def main(argv: Sequence[str] | None = None) -> int:
    flags = parse_flags(argv, __doc__, GROUPS)
    return run_and_report("The DiffDyG paper's tables", exhibits_for(flags), flags)


def exhibits_for(flags: Flags) -> list["Exhibit"]:
    from experiments.paper import adapted, choose_exhibits
    from models.registry import all_models, find_model

    for name in flags.keys() & _SET_BY_THE_TABLES.keys():
        raise DiffDyGError(f"The tables set --{name}. {_SET_BY_THE_TABLES[name]}")
    paper, files = build(Paper, flags), files_by_model(build(ModelFiles, flags).model_file)
    models = {find_model(name).name: files.get(name, "") for name in paper.models}
    datasets = [check_name("dataset", name) for name in dict.fromkeys(paper.datasets)]
    tables, figures = paper.table, paper.figure
    if not tables and not figures:
        tables, figures = (("all",), ("all",)) if build(Reporting, flags).report else (("6",), ())

    chosen = choose_exhibits(tables, figures)
    in_use = [all_models()[name] for name in models or {row.model for exhibit in chosen for row in exhibit.rows}]
    changes: dict[str, Any] = {}
    for group in (Training, Protocol, *(spec.config_class for spec in in_use)):
        changes |= parse_known(group, flags)
    if ignored := flags.keys() - changes.keys() - names_in(*GROUPS) - {"load_best_configs"}:
        note(f"Unused here, and ignored: {listed(ignored)}")

    exhibits = [adapted(exhibit, models, datasets, changes) for exhibit in chosen]
    if not any(exhibit.rows for exhibit in exhibits):
        raise DiffDyGError(f"None of these tables has a row for {', '.join(models)}.")
    return [exhibit for exhibit in exhibits if exhibit.rows]
