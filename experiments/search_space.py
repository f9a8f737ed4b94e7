"""The settings to tune, each with its range: `5..40`, `1e-4..1e-2:log`, or choices such as `2,4,8`."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from models.registry import ModelSpec
from training.settings import Protocol, Training
from utils.errors import DiffDyGError, unknown_name
from utils.settings import Setting, settings_of

_FORMS = "LOW..HIGH, LOW..HIGH:log, or choices with commas between them"


@dataclass(frozen=True)
class Between:
    low: float
    high: float
    log: bool

    def __contains__(self, value: Any) -> bool:
        return value is not None and self.low <= value <= self.high

    def __str__(self) -> str:
        return f"{self.low}..{self.high}{':log' * self.log}"

    @property
    def size(self) -> float:
        return self.high - self.low + 1 if isinstance(self.low, int) else math.inf

    def rounded(self, value: float) -> float:
        """To three digits, so that the flag that is printed is short, and is the one that was tried."""
        return value if isinstance(value, int) else min(max(float(f"{value:.3g}"), self.low), self.high)


class Choices(tuple[Any, ...]):
    def __str__(self) -> str:
        return ",".join(map(str, self))

    @property
    def size(self) -> float:
        return len(self)

    def rounded(self, value: Any) -> Any:
        return value


Space = dict[str, Between | Choices]


def search_space(spec: ModelSpec, asked: Sequence[str], fixed: Collection[str]) -> Space:
    """From entries such as `dropout=0..0.5`; without any, the declared ranges of all that is not `fixed`."""
    settings = _tunable(spec)
    declared = {name: setting.option.tune for name, setting in settings.items() if setting.option.tune}
    if spec.model_class.trainable:
        declared.setdefault("learning_rate", "1e-4..1e-2:log")
    space: Space = {}
    for entry in asked or [name for name in declared if name not in fixed]:
        name, _, text = entry.partition("=")
        if name not in settings:
            raise unknown_name(f"setting of {spec.name} to tune", name, settings)
        if name in fixed or name in space:
            raise DiffDyGError(f"--search has {name}, which is already given. Give it once.")
        space[name] = _parse(settings[name], text or declared.get(name, ""))
    if not space:
        raise DiffDyGError(
            f"There is nothing to tune. Give --search NAME=RANGE, where a range is {_FORMS}. "
            f"{spec.name} has: {', '.join(settings) or 'no settings'}."
        )
    return dict(sorted(space.items()))


def _tunable(spec: ModelSpec) -> dict[str, Setting]:
    """Not what changes the question or the metric, since scores would no longer compare."""
    settings = settings_of(Training) if spec.model_class.trainable else {}
    settings = settings | settings_of(spec.config_class)
    excluded = {*settings_of(Protocol), "stop_on"}
    return {name: setting for name, setting in settings.items() if name not in excluded and not setting.many}


def _parse(setting: Setting, text: str) -> Between | Choices:
    if not text and (setting.choices or setting.type is bool):
        return Choices(setting.choices or (True, False))
    if ".." not in text:
        choices = Choices(dict.fromkeys(setting.parse(word.strip()) for word in text.split(",") if word.strip()))
        if len(choices) < 2:
            raise DiffDyGError(f"{setting.name} needs a range to search: {setting.name}={_FORMS}.")
        return choices

    ends, _, scale = text.partition(":")
    if setting.type not in (int, float) or setting.choices:
        raise DiffDyGError(f"{setting.name} has no range of numbers. Give its choices, with commas between them.")
    if scale not in ("", "log") or ends.count("..") > 1 or "..." in ends:
        raise DiffDyGError(f"{setting.name}={text} is not a range. Write {_FORMS}.")
    low, high = (setting.parse(end) for end in ends.split(".."))
    if low >= high:
        raise DiffDyGError(f"{setting.name}={text} must go from a lower number to a higher one.")
    if scale and low <= 0:
        raise DiffDyGError(f"{setting.name}={text} is on a log scale, so it must start above 0.")
    return Between(low, high, log=bool(scale))
