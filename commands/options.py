"""The flags that only say what a command should work on. This file imports no torch, so that --help is quick."""

from dataclasses import dataclass
from typing import Annotated, Literal

from training.settings import Execution, Folders, Hardware, Protocol, Training
from utils.settings import Option


@dataclass(frozen=True)
class Target:
    """Which model, on which data."""

    model_name: Annotated[str, Option("unset, DyGFormer for training and otherwise the best trained one")] = ""
    model_file: Annotated[str, Option("a Python file that registers your own model")] = ""
    dataset_name: Annotated[str, Option("synthetic, a benchmark, or a folder in --data_dir")] = "wikipedia"
    load_best_configs: Annotated[bool, Option("start from the tuned settings; typed flags still win")] = False


@dataclass(frozen=True)
class Seed:
    """Which seed."""

    seed: Annotated[int | None, Option("the first seed; unset, 0 or the first trained", minimum=0, below=2**31)] = None


@dataclass(frozen=True)
class Seeds(Seed):
    """Which seeds."""

    num_runs: Annotated[
        int | None, Option("how many; unset, all that are trained, or for training 5 (1 without gradients)", minimum=1)
    ] = None


@dataclass(frozen=True)
class Negatives:
    """Which negatives."""

    negative_sample_strategy: Annotated[
        Literal["random", "historical", "inductive", "filtered"],
        Option("the negatives to evaluate with; training always reports the first three"),
    ] = "random"


@dataclass(frozen=True)
class Saved:
    """Which saved model. Model, protocol and training flags also narrow the choice of run."""

    checkpoint: Annotated[str, Option("a saved model's folder; unset, the best run that fits the flags")] = ""


# Every command that takes a model accepts these, since DyGLib's command lines repeat them. --help lists those in use.
SHARED = (Target, Seeds, Negatives, Folders, Hardware, Protocol, Training, Execution)
