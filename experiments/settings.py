"""The settings of work that takes many runs. This file imports no torch, so that --help is quick."""

from dataclasses import dataclass
from typing import Annotated, Literal

from training.settings import Execution, Folders, Hardware
from utils.settings import Option


@dataclass(frozen=True)
class Reporting:
    """What to do."""

    dry_run: Annotated[bool, Option("list the runs as commands, one a line")] = False
    report: Annotated[bool, Option("build the tables from the results on disk, and run nothing")] = False
    format: Annotated[Literal["text", "markdown", "csv", "latex"], Option("what to print; all are written")] = "text"


@dataclass(frozen=True)
class Workers:
    """Where the runs go."""

    gpu: Annotated[int | None, Option("only this GPU, or -1 for the CPU; unset, all", minimum=-1)] = None
    workers: Annotated[int, Option("runs at once on the CPU, or on each GPU; 0 chooses", minimum=0)] = 0
    ray: Annotated[str, Option("the address of a Ray cluster whose nodes share this file system")] = ""


@dataclass(frozen=True)
class Search:
    """The search. A trial trains one choice of settings, and scores it on validation events."""

    search: Annotated[
        tuple[str, ...], Option("NAME=5..40, NAME=1e-4..1e-2:log, NAME=2,4,8 or NAME; unset, the declared ranges")
    ] = ()
    num_trials: Annotated[int, Option("in all, with those of earlier calls", minimum=1)] = 20
    metric: Annotated[Literal["auto", "AP", "MRR"], Option("auto is MRR for a model that is built to rank")] = "auto"
    prune: Annotated[bool, Option("stop a trial that is behind the median of the finished ones")] = True
    max_parallel: Annotated[int, Option("most trials at once; fewer learn more from each other", minimum=1)] = 4
    seed: Annotated[int, Option("of the search, and of each trial's training", minimum=0, below=2**31)] = 0


@dataclass(frozen=True)
class JobSettings:
    """What every job is given besides its recipe."""

    folders: Folders
    hardware: Hardware  # a worker sees one GPU at most, so `gpu` is not passed on
    execution: Execution
