"""The settings of a run that do not belong to its model. This file imports no torch, so that --help is quick."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from utils.files import data_folder
from utils.settings import Option


@dataclass(frozen=True)
class Folders:
    """Where things are."""

    data_dir: Annotated[str, Option("where datasets are; unset, $DIFFDYG_DATA or processed_data")] = ""
    output_dir: Annotated[str, Option("where saved_results, saved_models and logs go")] = "."

    @property
    def data(self) -> Path:
        return data_folder(self.data_dir)

    @property
    def output(self) -> Path:
        return Path(self.output_dir).expanduser()


@dataclass(frozen=True)
class Hardware:
    """Device and precision."""

    gpu: Annotated[int, Option("which GPU to use if there is one; -1 for the CPU", minimum=-1)] = 0
    precision: Annotated[
        Literal["auto", "float32", "bfloat16"], Option("auto trains in the faster one and scores in float32")
    ] = "auto"
    cuda_graphs: Annotated[bool, Option("on a GPU, replay small fixed-shape steps as CUDA graphs")] = True


@dataclass(frozen=True)
class Protocol:
    """How the events are split and asked about."""

    val_ratio: Annotated[float, Option("share of events for validation", minimum=0, below=1)] = 0.15
    test_ratio: Annotated[float, Option("share of events for testing", minimum=0, below=1)] = 0.15
    hold_out_nodes: Annotated[
        bool | None, Option("keep a tenth of the nodes out of training; unset, on for benchmarks and off for imports")
    ] = None
    horizon: Annotated[str, Option("ask about whole windows of this length, such as 7d; unset, the next event")] = ""
    evaluation_events: Annotated[
        int | None, Option("most events to measure AP on, 0 for all; unset, all but on imports 30,000", minimum=0)
    ] = None
    same_time_visible: Annotated[
        bool, Option("let state see earlier batches of the query's own timestamp, as published results do")
    ] = False
    synthetic_drift: Annotated[float, Option("how far the synthetic dataset changes, 0 to 1", 0, 1 + 1e-9)] = 0.2


@dataclass(frozen=True)
class Training:
    """Gradient training. A model may have other defaults: DiffDyG has weight decay 1e-4 and patience 5."""

    batch_size: Annotated[int, Option("events in a training step", minimum=1)] = 200
    learning_rate: Annotated[float, Option("step size", minimum=0)] = 1e-4
    optimizer: Annotated[Literal["SGD", "Adam", "RMSprop"], Option("optimiser")] = "Adam"
    weight_decay: Annotated[float, Option("L2 penalty", minimum=0)] = 0.0
    average_weights: Annotated[bool, Option("end each epoch on a mean of its steps' weights")] = False
    train_negatives: Annotated[int, Option("negatives for each training event", minimum=1, below=100_001)] = 1
    historical_share: Annotated[float, Option("share of events whose first negative is a past pair", 0, 1)] = 0.0
    loss: Annotated[
        Literal["own", "cross_entropy", "bpr", "softmax"], Option("own is cross-entropy unless the model has another")
    ] = "own"
    stop_on: Annotated[Literal["ap_and_auc", "mrr"], Option("what picks the best epoch")] = "ap_and_auc"
    num_epochs: Annotated[int, Option("most epochs", minimum=1)] = 100
    patience: Annotated[int, Option("epochs without a better validation score before stopping", minimum=1)] = 20


# They say when training stops, and change nothing before then.
LIMITS = ("num_epochs", "patience")


@dataclass(frozen=True)
class Execution:
    """How training is carried out. None of it changes the model."""

    test_interval_epochs: Annotated[int, Option("log test metrics every so many epochs", minimum=1)] = 10
    compile: Annotated[
        Literal["auto", "always", "never"], Option("torch.compile the step; auto does on a GPU, for all but short runs")
    ] = "auto"
    overwrite: Annotated[bool, Option("train again from the start, though the run is finished")] = False
    continue_from: Annotated[str, Option("a run's folder to go on from, though its code or settings differ")] = ""
