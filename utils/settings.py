"""Settings as dataclass fields: one declaration gives the flag, its help text and its checks."""

import dataclasses
import math
from collections.abc import Mapping
from functools import cache
from types import UnionType
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin, get_type_hints

from utils.errors import DiffDyGError, unknown_name

T = TypeVar("T")
_TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


@dataclasses.dataclass(frozen=True)
class Option:
    """Help text and limits for a field, given as ``Annotated[int, Option("layers", minimum=1)]``."""

    help: str = ""
    minimum: float = -math.inf
    below: float = math.inf
    commas: bool = False  # whether a tuple's items may also be typed with commas between them
    tune: str = ""  # the range that tune_model.py searches: "5..40", "1e-4..1e-2:log", or choices such as "2,4,8"


@dataclasses.dataclass(frozen=True)
class Setting:
    """What a dataclass says about one of its fields. A tuple takes several values, and None means unset."""

    name: str
    type: type
    default: Any
    choices: tuple[Any, ...]
    many: bool
    option: Option

    def parse(self, value: Any) -> Any:
        """The value, typed on a command line or passed from Python, as this setting's type."""
        if value is None and self.default is None:
            return None
        if not self.many:
            return self._parse_one(value)
        items = value if isinstance(value, list | tuple | range) else [value]
        if self.option.commas:
            items = [part.strip() for item in items for part in str(item).split(",")]
        if self.type is not str:
            items = [word for item in items for word in str(item).split()]
        return tuple(self._parse_one(item) for item in items if item != "")

    def _parse_one(self, value: Any) -> Any:
        if self.choices:
            for choice in self.choices:
                if str(choice).lower() in (str(value).lower(), str(value).lower().replace("-", "_")):
                    return choice
            raise unknown_name(f"--{self.name}", str(value), map(str, self.choices))
        if self.type is str:
            return str(value)
        if self.type is bool:
            if str(value).lower() not in _TRUTH:
                raise DiffDyGError(f"--{self.name} takes true or false, not {value!r}.")
            return _TRUTH[str(value).lower()]
        try:
            # Through str(), so that 2.5 is refused as an integer and not cut to 2.
            number = self.type(str(value))
        except ValueError:
            kind = "a whole number" if self.type is int else "a number"
            raise DiffDyGError(f"--{self.name} takes {kind}, not {value!r}.") from None
        low, high = self.option.minimum, self.option.below
        if not (math.isfinite(number) and low <= number < high):
            limits = [f"at least {low:g}"] * math.isfinite(low) + [f"below {high:g}"] * math.isfinite(high)
            raise DiffDyGError(f"--{self.name} must be {' and '.join(limits) or 'finite'}, not {value}.")
        return number


@cache
def settings_of(config_class: type) -> dict[str, Setting]:
    """The settings that a dataclass declares, by name."""
    hints = get_type_hints(config_class, include_extras=True)
    settings = {}
    for field in dataclasses.fields(config_class):
        hint, option = hints[field.name], Option()
        if get_origin(hint) is Annotated:
            hint, option = get_args(hint)[:2]
        many = get_origin(hint) is tuple
        if many or get_origin(hint) is UnionType:
            hint = get_args(hint)[0]
        choices = get_args(hint) if get_origin(hint) is Literal else ()
        kind = type(choices[0]) if choices else hint
        if kind not in (bool, int, float, str) or field.default is dataclasses.MISSING:
            raise DiffDyGError(
                f"{config_class.__name__}.{field.name} needs a default and one of the types bool, int, float, str "
                "or Literal, so that it can be a flag."
            )
        settings[field.name] = Setting(field.name, kind, field.default, choices, many, option)
    return settings


def parse_known(config_class: type, values: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the values that are fields of the dataclass, checked and typed."""
    settings = settings_of(config_class)
    return {name: settings[name].parse(value) for name, value in values.items() if name in settings}


def build(config_class: type[T], *layers: Mapping[str, Any]) -> T:
    """The dataclass from layers of values, later ones winning."""
    return config_class(**{name: value for layer in layers for name, value in parse_known(config_class, layer).items()})


def check_known(values: Mapping[str, Any], *config_classes: type) -> None:
    known = [name for config_class in config_classes for name in settings_of(config_class)]
    for name in values.keys() - known:
        raise unknown_name("setting", name, known)
