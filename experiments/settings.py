"""The flags of reproduce_paper.py. This file imports no torch, so that --help is quick."""

from dataclasses import dataclass
from typing import Annotated, Literal

from utils.settings import Option


@dataclass(frozen=True)
class Reproduction:
    """What to reproduce. Other flags, such as --num_epochs, apply to every run."""

    table: Annotated[tuple[str, ...], Option("1 to 17, hot, or all; unset, 6", commas=True)] = ()
    figure: Annotated[tuple[str, ...], Option("1, 3, 4, 5, or all", commas=True)] = ()
    models: Annotated[
        tuple[str, ...], Option("only these rows; a model that a comparison lacks is added", commas=True)
    ] = ()
    datasets: Annotated[tuple[str, ...], Option("these datasets, in place of the paper's", commas=True)] = ()
    dry_run: Annotated[bool, Option("list the runs as commands, one a line")] = False
    report: Annotated[bool, Option("build the tables from the results on disk, and run nothing")] = False
    format: Annotated[Literal["text", "markdown", "csv", "latex"], Option("what to print; all are written")] = "text"
    workers: Annotated[int, Option("runs at once on the CPU, or on each GPU; 0 chooses", minimum=0)] = 0
    ray: Annotated[str, Option("the address of a Ray cluster whose nodes share this file system")] = ""
