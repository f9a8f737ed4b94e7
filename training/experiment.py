"""One configuration of a model on a dataset: its resolved settings, its identity and its data."""

import dataclasses
import hashlib
import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from evaluate_models_utils.link_evaluation import LinkEvaluation
from evaluate_models_utils.scoring import Scorer
from models.base import EMBEDDING_DIM, DataShape, LinkPredictor, Stateful
from models.registry import ModelSpec, all_models, find_model, load_model_file
from training.settings import RUN_FLAGS, TRAINING_ONLY, Protocol, Selection, Training
from utils.data.catalog import load_dataset
from utils.data.datasets import Dataset
from utils.data.splits import Splits, split_events
from utils.device.runtime import Runtime
from utils.errors import DiffDyGError, unknown_name
from utils.progress import note
from utils.sampling.temporal_graph import TemporalGraph
from utils.settings import build, settings_of

Flags = dict[str, Any]
_MOST_FLOATS_PER_PAIR = 2**27


def chosen_model(flags: Flags) -> ModelSpec:
    """The model that the flags name. A model file that registers one model needs no name."""
    selection = build(Selection, flags)
    names = load_model_file(Path(selection.model_file)) if selection.model_file else []
    if names and "model_name" not in flags:
        if len(names) > 1:
            raise DiffDyGError(f"{selection.model_file} registers {', '.join(names)}. Pick one with --model_name.")
        return find_model(names[0])
    return find_model(selection.model_name)


def check_flags(flags: Flags, spec: ModelSpec, *groups: type, unused: Iterable[str] = ()) -> None:
    """Refuse flags that nothing has, and say which of the others have no effect on this model."""
    own = {name for group in (*RUN_FLAGS, *groups, spec.config_class) for name in settings_of(group)}
    others = {name for model in all_models().values() for name in settings_of(model.config_class)} - own
    for name in flags.keys() - own - others:
        raise unknown_name("setting", name, sorted(own))
    idle = others | set(unused)
    if not spec.model_class.trainable:
        idle |= {*settings_of(Training), *TRAINING_ONLY, "precision"}
    if not issubclass(spec.model_class, Stateful):
        idle.add("same_time_visible")
    if flags.get("dataset_name", "synthetic") != "synthetic":
        idle.add("synthetic_drift")
    if ignored := [f"--{name}" for name in flags if name in idle]:
        note(f"Unused by {spec.name} here, and ignored: {', '.join(ignored)}")


def tuned_settings(spec: ModelSpec, dataset_name: str, flags: Flags) -> Flags:
    """Every setting that defines a run, as --load_best_configs and the flags resolve them."""
    preset = spec.preset(dataset_name, load_best_configs=True)
    training = asdict(build(Training, preset, flags)) if spec.model_class.trainable else {}
    return training | asdict(protocol_for(spec, dataset_name, flags)) | vars(build(spec.config_class, preset, flags))


def protocol_for(spec: ModelSpec, dataset_name: str, flags: Flags) -> Protocol:
    """The protocol, without settings that have no effect: they must not make a run look like another one."""
    protocol = build(Protocol, flags)
    return dataclasses.replace(
        protocol,
        same_time_visible=protocol.same_time_visible and issubclass(spec.model_class, Stateful),
        synthetic_drift=protocol.synthetic_drift if dataset_name == "synthetic" else Protocol.synthetic_drift,
    )


def as_flags(settings: dict[str, Any]) -> Flags:
    """A stored `Experiment.settings()` as the flags that would give it."""
    # A training setting that is newer than the run was at its default there.
    training = asdict(Training()) | settings["training"] if settings["training"] else {}
    return {**training, **settings["protocol"], **settings["model"]}


def digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:12]


@dataclass(frozen=True)
class Data:
    """A dataset under a protocol, on a device."""

    dataset: Dataset
    protocol: Protocol
    device: torch.device

    @cached_property
    def splits(self) -> Splits:
        return split_events(self.dataset, self.protocol.val_ratio, self.protocol.test_ratio)

    @cached_property
    def graphs(self) -> list[TemporalGraph]:
        """The training graph and the full one."""
        return self.dataset.graphs(self.device, self.splits.train, self.splits.everything)

    @cached_property
    def evaluation(self) -> LinkEvaluation:
        return LinkEvaluation(self.splits, self.protocol.same_time_visible)

    @cached_property
    def shape(self) -> DataShape:
        dataset, train = self.dataset, self.splits.train
        widths = (max(width, EMBEDDING_DIM) for width in (dataset.node_width, dataset.edge_width))
        return DataShape(dataset.num_nodes, len(train.nodes()), len(train), *widths)

    def record(self) -> dict[str, Any]:
        dataset = self.dataset
        sizes = {"nodes": dataset.num_nodes, "events": len(dataset.events)}
        return {"fingerprint": dataset.fingerprint, **sizes, "times": len(dataset.events.time.unique_consecutive())}


@dataclass(frozen=True)
class Experiment:
    spec: ModelSpec
    config: Any
    training: Training | None  # None for a model without gradient training
    data: Data
    runtime: Runtime
    output_dir: Path
    # An untrained model may be tuned differently for each negative strategy.
    config_for: dict[str, Any] = dataclasses.field(default_factory=dict)

    @staticmethod
    def from_flags(flags: Flags, spec: ModelSpec, dataset: Dataset | None = None) -> "Experiment":
        """Settings resolve as the dataclass's defaults < the model's defaults < its tuned table < typed flags."""
        selection, trainable = build(Selection, flags), spec.model_class.trainable
        name = dataset.name if dataset else selection.dataset_name
        protocol, output_dir = protocol_for(spec, name, flags), selection.output_folder
        preset = spec.preset(name, selection.load_best_configs)
        config: Any = build(spec.config_class, preset, flags)
        training, config_for = build(Training, preset, flags), {}
        for strategy in () if trainable else spec.tuned_for:
            other: Any = build(spec.config_class, spec.preset(name, selection.load_best_configs, strategy), flags)
            if other != config:
                config_for[strategy] = other
        stays_float32 = not trainable or (selection.precision == "auto" and not spec.model_class.gains_from_bfloat16)
        runtime = Runtime.choose(selection.gpu, "float32" if stays_float32 else selection.precision)
        dataset = dataset or load_dataset(name, selection.data_folder, output_dir, protocol.synthetic_drift)
        if dataset.split_times and (protocol.val_ratio, protocol.test_ratio) != (
            Protocol.val_ratio,
            Protocol.test_ratio,
        ):
            note(f"{name} has its own split times, so --val_ratio and --test_ratio do not move them.")
        data = Data(dataset, protocol, runtime.device)
        return Experiment(spec, config, training if trainable else None, data, runtime, output_dir, config_for)

    def settings(self) -> dict[str, Any]:
        return {
            "model": asdict(self.config),
            "model_by_negatives": {strategy: asdict(config) for strategy, config in self.config_for.items()},
            "training": asdict(self.training) if self.training else {},
            "protocol": asdict(self.data.protocol),
            "precision": self.runtime.precision,
        }

    @cached_property
    def run_id(self) -> str:
        """Differs whenever the settings, the data or the model's code do."""
        return digest([self.settings(), self.data.dataset.fingerprint, self.spec.code_fingerprint])

    def new_model(self, seed: int, config: Any = None) -> LinkPredictor:
        torch.manual_seed(seed)
        model = self.spec.model_class(config or self.config, self.data.shape)
        if model.floats_per_pair > _MOST_FLOATS_PER_PAIR:
            raise DiffDyGError(
                f"With these settings {self.spec.name} needs about {model.floats_per_pair:,} numbers in one layer for "
                f"a single pair; the limit is {_MOST_FLOATS_PER_PAIR:,}. Lower its neighbours, hops or length."
            )
        return model.to(self.runtime.device)

    def in_float32(self) -> "Experiment":
        """For results. In bfloat16, rounding can move a score with the size of the call that it is in."""
        return dataclasses.replace(self, runtime=dataclasses.replace(self.runtime, precision="float32"))

    def scorer(self, model: LinkPredictor, seed: int) -> Scorer:
        """The model on the full graph, with the run's evaluation draws."""
        past = self.data.graphs[1]
        past.reseed(seed)
        return Scorer(model, past, self.runtime)

    def fitted_scorer(self, model: LinkPredictor, seed: int) -> Scorer:
        """A model without gradient training, fitted to the training events and with those in its state."""
        train = Scorer(model.eval(), self.data.graphs[0], self.runtime)
        train.past.reseed(seed)
        model.fit(train.past, seed)
        train.reset(seed)
        train.feed(self.data.splits.train).finish()
        return self.scorer(model, seed)
