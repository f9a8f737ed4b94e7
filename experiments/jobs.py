"""Work as command lines, which a worker runs or a user pastes."""

import shlex
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from models.registry import ModelSpec
from training.recipe import Recipe, SettingValues
from utils.files import Result

Command = tuple[str, ...]  # a script's name, then its arguments


@dataclass(frozen=True)
class Job:
    """Commands to run in order."""

    commands: tuple[Command, ...]
    label: str
    dataset: str

    def as_text(self) -> str:
        return " && ".join(shlex.join(["python", *launcher(script), *words]) for script, *words in self.commands)


def launcher(script: str) -> list[str]:
    """What follows `python`."""
    if "." in __package__:  # installed
        return ["-m", "diffdyg", script]
    return [str(Path(__file__).resolve().parents[1] / f"{script}.py")]


def as_words(values: SettingValues) -> Command:
    words = []
    for name, value in values.items():
        items = [str(item) for item in (value if isinstance(value, list | tuple) else [value])]
        if len(items) == 1 and items[0].startswith("-"):  # which would be taken for a flag
            words.append(f"--{name}={items[0]}")
        else:
            words += [f"--{name}", *items]
    return tuple(words)


def changed(settings: Any) -> dict[str, Any]:
    """Those fields of a dataclass that are not at their defaults."""
    defaults = asdict(type(settings)())
    return {name: value for name, value in asdict(settings).items() if value != defaults[name]}


def unlike_preset(
    values: SettingValues, spec: ModelSpec, dataset: str, tuned: bool = True, data: Result | None = None
) -> dict[str, Any]:
    """What must be typed to get these settings. `data` is a run's record of its dataset, which has its own defaults."""
    preset = Recipe.resolve(spec, dataset, tuned, (data or {}).get("defaults", {})).values()
    return {name: value for name, value in values.items() if name in preset and value != preset[name]}
