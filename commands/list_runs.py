"""List the trained runs, with their seeds, validation scores and settings.

python list_runs.py --dataset_name uci
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from commands.grids import files_by_model, part_of
from commands.parsing import parse_flags
from training.settings import Folders
from utils.progress import note
from utils.settings import Option, build


@dataclass(frozen=True)
class Listed:
    """Which runs."""

    model_name: Annotated[str, Option("only this model's")] = ""
    dataset_name: Annotated[str, Option("only those on this dataset")] = ""
    model_file: Annotated[tuple[str, ...], Option("your models' files, to know their defaults and present code")] = ()


GROUPS = (Listed, part_of(Folders, "Where they are.", "output_dir"))


def main(argv: Sequence[str] | None = None) -> None:
    flags = parse_flags(argv, __doc__, GROUPS, models=False)

    from experiments.run_list import run_table
    from training.runs import runs_on_disk

    wanted, output = build(Listed, flags), build(Folders, flags).output
    files_by_model(wanted.model_file)
    if runs := runs_on_disk(output, wanted.model_name or None, wanted.dataset_name or None):
        print(run_table(runs))
    else:
        note(f"{output / 'saved_models'} holds no run{'' if wanted == Listed() else ' that fits'}.")
