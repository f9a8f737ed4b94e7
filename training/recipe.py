"""A model with all its settings: what defines a run, apart from the data and the seed."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import torch

from models.base import DataShape, LinkPredictor, Stateful
from models.registry import ModelSpec
from training.settings import Protocol, Training
from utils.errors import DiffDyGError
from utils.settings import build

SettingValues = Mapping[str, Any]  # some of a model's, training's and the protocol's settings, by name
_MOST_FLOATS_PER_PAIR = 2**27


@dataclass(frozen=True)
class Recipe:
    spec: ModelSpec
    config: Any
    training: Training | None  # None for a model without gradient training
    protocol: Protocol
    # An untrained model may be tuned differently for each negative strategy.
    config_for: dict[str, Any] = field(default_factory=dict)

    @staticmethod
    def resolve(spec: ModelSpec, dataset_name: str, tuned: bool, changes: SettingValues) -> "Recipe":
        """The dataclasses' defaults < the model's defaults < its tuned table < the changes."""
        preset, protocol = spec.preset(dataset_name, tuned), build(Protocol, changes)
        # A setting without effect must not make a run look like another one.
        if not issubclass(spec.model_class, Stateful):
            protocol = replace(protocol, same_time_visible=False)
        if dataset_name != "synthetic":
            protocol = replace(protocol, synthetic_drift=Protocol.synthetic_drift)
        if protocol.horizon and protocol.same_time_visible:
            raise DiffDyGError("--same_time_visible would show a model the window that --horizon asks about.")

        config: Any = build(spec.config_class, preset, changes)
        if spec.model_class.trainable:
            return Recipe(spec, config, build(Training, preset, changes), protocol)
        others: dict[str, Any] = {
            strategy: build(spec.config_class, spec.preset(dataset_name, tuned, strategy), changes)
            for strategy in spec.tuned_for
        }
        return Recipe(spec, config, None, protocol, {name: other for name, other in others.items() if other != config})

    @staticmethod
    def from_record(spec: ModelSpec, stored: dict[str, Any]) -> "Recipe":
        """A setting that is newer than the record was at its default there."""
        config_class: type[Any] = spec.config_class
        training = build(Training, stored["training"]) if stored["training"] else None
        config_for = {name: build(config_class, own) for name, own in stored.get("model_by_negatives", {}).items()}
        config, protocol = build(config_class, stored["model"]), build(Protocol, stored["protocol"])
        return Recipe(spec, config, training, protocol, config_for)

    def record(self) -> dict[str, Any]:
        return {
            "model": asdict(self.config),
            "model_by_negatives": {strategy: asdict(config) for strategy, config in self.config_for.items()},
            "training": asdict(self.training) if self.training else {},
            "protocol": asdict(self.protocol),
        }

    def values(self) -> dict[str, Any]:
        return stored_values(self.record())

    def new_model(self, shape: DataShape, seed: int) -> LinkPredictor:
        torch.manual_seed(seed)
        model = self.spec.model_class(self.config, shape)
        if model.floats_per_pair > _MOST_FLOATS_PER_PAIR:
            raise DiffDyGError(
                f"With these settings {self.spec.name} needs about {model.floats_per_pair:,} numbers in one layer for "
                f"a single pair; the limit is {_MOST_FLOATS_PER_PAIR:,}. Lower its neighbours, hops or length."
            )
        return model


def stored_values(stored: dict[str, Any]) -> dict[str, Any]:
    """A recipe's record as settings by name. It needs no model's code."""
    training = asdict(Training()) | stored["training"] if stored["training"] else {}
    return training | asdict(Protocol()) | dict(stored["protocol"]) | dict(stored["model"])


def differences(values: SettingValues, wanted: SettingValues) -> dict[str, Any]:
    """Those of a run's settings that are not as wanted. One that either side lacks or leaves unset fits."""
    both = {name: values[name] for name in wanted if None not in (values.get(name), wanted[name])}
    return {name: value for name, value in both.items() if value != _as_stored(wanted[name])}


def _as_stored(value: Any) -> Any:
    return list(value) if isinstance(value, tuple) else value


def as_typed(values: SettingValues) -> str:
    """Settings as a command line's flags."""
    return " ".join(f"--{name} {'unset' if value == '' else value}" for name, value in values.items())
