"""Which models exist, and the settings that each one starts from."""

import dataclasses
import hashlib
import importlib
import importlib.util
import inspect
import pkgutil
import sys
import traceback
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from models.base import LinkPredictor
from utils.errors import DiffDyGError, unknown_name
from utils.files import check_name
from utils.settings import settings_of

# A setting's value, or its value per dataset with "*" for all others.
Table = dict[str, Any]
ModelClass = TypeVar("ModelClass", bound=type[LinkPredictor])

_FOLDER = Path(__file__).parent
_models: dict[str, "ModelSpec"] = {}


@dataclasses.dataclass(frozen=True)
class ModelSpec:
    name: str
    model_class: type[LinkPredictor]
    config_class: type
    defaults: Table
    tuned: Table
    tuned_for: dict[str, Table]

    def preset(self, dataset: str, load_best_configs: bool, purpose: str = "random") -> dict[str, Any]:
        """The settings that apply before typed flags. `purpose` is a negative strategy or "node_classification"."""
        tables = [self.defaults]
        if load_best_configs:
            tables.append(self.tuned_for.get(purpose, self.tuned))
        values = {}
        for table in tables:
            for name, value in table.items():
                value = value.get(dataset, value.get("*")) if isinstance(value, dict) else value
                if value is not None:
                    values[name] = value
        return values

    @property
    def learns(self) -> bool:
        """By gradients or in `fit`. A model that does not needs no saved run, and is the same for every seed."""
        return self.model_class.trainable or self.model_class.fit is not LinkPredictor.fit


def register(
    name: str,
    config: type,
    *,
    defaults: Table | None = None,
    tuned: Table | None = None,
    tuned_for: dict[str, Table] | None = None,
) -> Callable[[ModelClass], ModelClass]:
    """Make a model available under a name. The fields of the `config` dataclass become its flags.

    `defaults` always apply and `tuned` under --load_best_configs; both may also hold training settings, and
    `defaults` the number of runs. `tuned_for` replaces `tuned` under another negative strategy, or for
    "node_classification".
    """

    def add(model_class: ModelClass) -> ModelClass:
        check_name("model", name)
        settings_of(config)
        taken = {known.lower(): spec for known, spec in _models.items()}.get(name.lower())
        if taken and taken.model_class.__module__ != model_class.__module__:
            raise DiffDyGError(f"There is already a model called {taken.name}. Register yours under another name.")
        _models[name] = ModelSpec(name, model_class, config, defaults or {}, tuned or {}, tuned_for or {})
        return model_class

    return add


@cache
def _import_shipped_models() -> None:
    for module in pkgutil.iter_modules([str(_FOLDER)]):
        importlib.import_module(f"{__package__}.{module.name}")


def all_models() -> dict[str, ModelSpec]:
    _import_shipped_models()
    return dict(sorted(_models.items()))


def find_model(name: str) -> ModelSpec:
    models = all_models()
    if name not in models:
        raise unknown_name("model", name, models)
    return models[name]


def load_model_file(path: Path) -> list[str]:
    """Run a user's model file, and return the names that it registered."""
    _import_shipped_models()
    module_name = "model_file_" + hashlib.sha256(bytes(path.resolve())).hexdigest()[:12]
    spec = importlib.util.spec_from_file_location(module_name, path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise DiffDyGError(f"--model_file {path} is not a Python file that exists.")
    sys.modules[module_name] = module = importlib.util.module_from_spec(spec)
    try:
        # Compiled from the text: cached bytecode misses an edit of the same length within the same second.
        exec(compile(path.read_bytes(), str(spec.origin), "exec", dont_inherit=True), vars(module))
    except DiffDyGError:
        raise
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == spec.origin]
        where = f", line {lines[-1]}" if lines else ""  # a syntax error names its own line
        raise DiffDyGError(f"{path}{where}: {type(error).__name__}: {error}") from error
    names = [name for name, model in _models.items() if inspect.getmodule(model.model_class) is module]
    if not names:
        raise DiffDyGError(f"{path} registers no model. Decorate its class with @register(name, config).")
    return names
