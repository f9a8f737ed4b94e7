"""The flags that do not belong to a model. This file imports no torch, so that --help is quick."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from utils.files import data_folder
from utils.settings import Option


@dataclass(frozen=True)
class Selection:
    """What to run, and where."""

    model_name: Annotated[str, Option("a registered model")] = "DyGFormer"
    model_file: Annotated[str, Option("a Python file that registers your own model")] = ""
    dataset_name: Annotated[str, Option("synthetic, a benchmark, or a folder in --data_dir")] = "wikipedia"
    data_dir: Annotated[str, Option("where datasets are; unset, $DIFFDYG_DATA or processed_data")] = ""
    output_dir: Annotated[str, Option("where saved_results, saved_models and logs go")] = "."
    load_best_configs: Annotated[bool, Option("start from the tuned settings; typed flags still win")] = False
    seed: Annotated[int, Option("the first seed", minimum=0, below=2**31)] = 0
    gpu: Annotated[int, Option("which GPU to use if there is one; -1 for the CPU", minimum=-1)] = 0
    precision: Annotated[
        Literal["auto", "float32", "bfloat16"], Option("auto trains in the faster one and scores in float32")
    ] = "auto"

    @property
    def data_folder(self) -> Path:
        return data_folder(self.data_dir)

    @property
    def output_folder(self) -> Path:
        return Path(self.output_dir).expanduser()


@dataclass(frozen=True)
class Protocol:
    """How the events are split and shown."""

    val_ratio: Annotated[float, Option("share of events for validation", minimum=0, below=1)] = 0.15
    test_ratio: Annotated[float, Option("share of events for testing", minimum=0, below=1)] = 0.15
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
    historical_share: Annotated[float, Option("share of negatives that are past pairs", minimum=0, below=1)] = 0.0
    num_epochs: Annotated[int, Option("most epochs", minimum=1)] = 100
    patience: Annotated[int, Option("epochs without a better validation score before stopping", minimum=1)] = 20


@dataclass(frozen=True)
class Runs:
    """How many runs, and how they are carried out."""

    num_runs: Annotated[int, Option("seeds, counted from --seed; HistoryBoost runs one unless told", minimum=1)] = 5
    test_interval_epochs: Annotated[int, Option("log test metrics every so many epochs", minimum=1)] = 10
    compile: Annotated[
        Literal["auto", "always", "never"], Option("torch.compile the step; auto does on a GPU, for all but short runs")
    ] = "auto"
    cuda_graphs: Annotated[bool, Option("on a GPU, replay the step as one CUDA graph")] = True
    negative_sample_strategy: Annotated[
        Literal["random", "historical", "inductive", "filtered"],
        Option("the negatives to evaluate with; training reports the first three"),
    ] = "random"


@dataclass(frozen=True)
class Saved:
    """Which saved model to use."""

    checkpoint: Annotated[str, Option("a saved model's folder; unset, the latest run that fits the flags")] = ""


@dataclass(frozen=True)
class Ranking:
    """Ranking each event's destination among many."""

    num_negatives: Annotated[str, Option("a number, all, or dataset for a TGB set's own; unset, no ranking")] = ""
    hits_at: Annotated[tuple[int, ...], Option("the k of Hits@k", minimum=1, commas=True)] = (1, 3, 10)
    ranking_split: Annotated[Literal["test", "validation"], Option("which events to rank")] = "test"
    ranking_memory_mb: Annotated[int, Option("memory for the candidates held at once", minimum=1)] = 256


@dataclass(frozen=True)
class Diagnosis:
    """The attention diagnosis."""

    models: Annotated[tuple[str, ...], Option("several models to compare, in place of --model_name", commas=True)] = ()
    datasets: Annotated[tuple[str, ...], Option("several datasets, in place of --dataset_name", commas=True)] = ()
    mmd_model: Annotated[str, Option("the trained model whose embeddings give MMD; unset, each model's own")] = ""
    history_size: Annotated[int, Option("latest events per end that can hold critical nodes", minimum=1)] = 20
    max_events: Annotated[int, Option("most test events to use, in evenly spaced batches", minimum=1)] = 10_000
    query: Annotated[int, Option("the test event to draw, from 0; -1 picks one with full histories", minimum=-1)] = -1


@dataclass(frozen=True)
class Prediction:
    """What to predict. With --input, --source, --destination and --time name its columns."""

    source: Annotated[tuple[str, ...], Option("the ids of sources to find destinations for")] = ()
    destination: Annotated[tuple[str, ...], Option("ids to score those sources against, in place of a top k")] = ()
    all_sources: Annotated[bool, Option("find destinations for every source")] = False
    input: Annotated[str, Option("a file of (source, destination[, time]) rows; with --top_k, of sources")] = ""
    top_k: Annotated[int, Option("destinations for each source", minimum=1)] = 10
    time: Annotated[str, Option("when to ask; unset, just after the last event")] = ""
    exclude_seen: Annotated[bool, Option("leave out destinations that the source has had before")] = False
    embeddings: Annotated[bool, Option("give every node's embedding")] = False
    observe: Annotated[str, Option("a file of newer events to take in first")] = ""
    format: Annotated[Literal["auto", "table", "csv", "json"], Option("auto goes by --output's ending")] = "auto"
    output: Annotated[str, Option("a file to write; unset, standard output")] = ""
    export: Annotated[str, Option("a folder to save the model and its events in, for use anywhere")] = ""
    overwrite: Annotated[bool, Option("replace --output or --export if it exists")] = False


TRAINING_ONLY = ("test_interval_epochs", "compile", "cuda_graphs")
RUN_FLAGS = (Selection, Protocol, Training, Runs)
