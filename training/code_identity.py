"""A fingerprint of the code that a model runs, taken from the live objects, so a notebook's counts too.

It follows every function, class and constant that the model's code names, up to installed libraries. Comments,
docstrings, annotations, help and the text of errors are left out.
"""

import ast
import dataclasses
import dis
import hashlib
import importlib.util
import inspect
import sys
import sysconfig
import threading
from collections.abc import Iterator
from functools import cache, cached_property, partial
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
import torch

from evaluate_models_utils.link_evaluation import LinkEvaluation
from evaluate_models_utils.scoring import Scorer
from models.registry import ModelSpec
from training import loop
from training.link_trainer import LinkTrainer
from training.split_data import SplitData
from training.step import TrainingStep
from utils.sampling.temporal_graph import TemporalGraph

_PROJECT = Path(__file__).resolve().parents[1]
_LIBRARIES = {Path(sysconfig.get_path(name)).resolve() for name in ("stdlib", "platstdlib")}
# What every score passes through. Of the scorer, only what needs no ranking: a shortlist's code is no part of a run.
_SCORING = (TemporalGraph, Scorer, LinkEvaluation, SplitData.splits, LinkTrainer.observe_training_events)
_TRAINING = (TrainingStep, LinkTrainer.train_epoch, LinkTrainer._candidates, loop.best_epoch)
_MESSAGES = ("utils.errors", "utils.progress")
_UNREAD_FIELDS = ("annotation", "returns", "type_comment", "exc", "cause")
_GENERATED = ("__init__", "__repr__", "__eq__", "__hash__", "__setattr__", "__delattr__", "__replace__")


def code_fingerprint(spec: ModelSpec) -> str:
    walk = _Walk(spec.model_class.__module__.partition(".")[0])
    for root in (spec.model_class, spec.config_class, *_SCORING, *(_TRAINING if spec.model_class.trainable else ())):
        walk.add(root)
    return walk.digest.hexdigest()[:12]


class _Walk:
    def __init__(self, own_package: str) -> None:
        self.digest, self._own_package = hashlib.sha256(), own_package
        self._seen: dict[int, Any] = {}  # holding each object keeps its id from being reused

    def _say(self, *words: object) -> None:
        self.digest.update(repr(words).encode())

    def _is_own(self, module_name: str | None) -> bool:
        """The project's or the user's, and not a library's."""
        name = module_name or ""
        if name.partition(".")[0] in sys.stdlib_module_names or name.endswith(_MESSAGES):
            return False
        file = getattr(sys.modules.get(name), "__file__", None)
        return not file or not _is_library(file) or name.partition(".")[0] == self._own_package

    def add(self, value: Any, names: tuple[str, ...] = ()) -> None:
        """`names` are those that the code which holds the value mentions. Of a module, only those are followed."""
        if value is None or isinstance(value, bool | int | float | complex | str | bytes | range | slice | torch.dtype):
            self._say(value)
        elif isinstance(value, ModuleType):
            self._add_module(value, names)
        elif isinstance(value, tuple | frozenset) or id(value) not in self._seen:
            self._seen[id(value)] = value
            self._add_object(value)
        else:
            self._say(getattr(value, "__qualname__", "again"))

    def _add_module(self, module: ModuleType, names: tuple[str, ...]) -> None:
        self._say(module.__name__.rpartition(".")[2])
        for name in names if self._is_own(module.__name__) else ():
            if name in vars(module):
                self.add(vars(module)[name], tuple(other for other in names if other != name))

    def _add_object(self, value: Any) -> None:
        if isinstance(value, dict | list | tuple | set | frozenset):
            items = [*value.items()] if isinstance(value, dict) else [*value]
            self._say(len(items))
            for item in sorted(items, key=repr) if isinstance(value, set | frozenset) else items:
                self.add(item)
        elif isinstance(value, torch.Tensor | np.ndarray | np.generic):
            self._say(value.tolist())
        elif isinstance(value, type):
            self._add_class(value)
        elif (inner := _wrapped(value)) is not None:
            self.add(inner)
        elif isinstance(value, FunctionType) and self._is_own(value.__module__):
            self._add_function(value)
        elif isinstance(value, threading.local):  # what it holds is a thread's passing state
            self.add(type(value))
        elif self._is_own(type(value).__module__) or isinstance(value, torch.nn.Module):
            self.add((type(value), getattr(value, "__dict__", None)))
        else:
            self._say(getattr(value, "__qualname__", type(value).__qualname__))

    def _add_class(self, cls: type) -> None:
        self._say(cls.__qualname__)
        if not self._is_own(cls.__module__):
            return
        self.add(cls.__bases__)
        for name, member in sorted(vars(cls).items()):
            is_own_method = isinstance(member, FunctionType) and self._is_own(member.__module__)
            is_generated = dataclasses.is_dataclass(cls) and name in _GENERATED
            if not name.startswith(("__", "_abc")) or (is_own_method and not is_generated):
                self.add((name, member))

    def _add_function(self, function: FunctionType) -> None:
        code = function.__code__
        self._say(_code_words(code))
        names = tuple(sorted({name for part in _with_nested(code) for name in part.co_names}))
        cells = [cell.cell_contents for cell in function.__closure__ or ()]
        named = [function.__globals__[name] for name in names if _is_constant(name, function.__globals__)]
        for value in (function.__defaults__, function.__kwdefaults__, *cells, *named):
            self.add(value, names)
        for file in _imported_inside(code):
            self._say(_tree_words(ast.parse(Path(file).read_bytes())))


def _is_constant(name: str, module: dict[str, Any]) -> bool:
    """The project's own tables have names in capitals, and its caches do not. Of a user's we cannot tell."""
    is_ours = module.get("__name__", "").removeprefix("diffdyg.").startswith(("models.layers.", "utils."))
    return name in module and not (is_ours and name.islower() and isinstance(module[name], list | dict | set))


def _wrapped(value: Any) -> Any:
    """The function inside a decorator, property or bound method."""
    if isinstance(value, partial):
        return value.func, value.args, value.keywords
    if isinstance(value, cached_property):
        return value.func
    if isinstance(value, property):
        return value.fget
    if isinstance(value, staticmethod | classmethod) or inspect.ismethod(value):
        return value.__func__
    is_users_wrapper = isinstance(value, FunctionType) and not _is_library(value.__code__.co_filename)
    return None if is_users_wrapper else inspect.getattr_static(value, "__wrapped__", None)


@cache
def _is_library(file: str) -> bool:
    path = Path(file).resolve()
    installed_in = [folder for folder in path.parents if folder.name in ("site-packages", "dist-packages")]
    if _PROJECT in path.parents and not any(_PROJECT in folder.parents for folder in installed_in):
        return False
    return bool(installed_in) or not _LIBRARIES.isdisjoint(path.parents)


def _with_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_nested(constant)


def _imported_inside(code: CodeType) -> Iterator[str]:
    """The files of a function's own imports, libraries aside. They are not imported here, as that may be slow."""
    for name in _import_names(code):
        top = importlib.util.find_spec(name.partition(".")[0]) if name else None
        place = top and (top.origin or next(iter(top.submodule_search_locations or ()), None))
        if place and Path(place).exists() and not _is_library(place):
            spec = importlib.util.find_spec(name)
            yield from [spec.origin] if spec and spec.origin and spec.origin.endswith(".py") else []


@cache
def _import_names(code: CodeType) -> list[str]:
    steps = (step for part in _with_nested(code) for step in dis.get_instructions(part))
    return [step.argval for step in steps if step.opname == "IMPORT_NAME"]


def _code_words(code: CodeType) -> str:
    """From its source if that still compiles to this code, which is the same in every Python; else its bytecode."""
    path = Path(code.co_filename)
    if path.is_file() and (words := _functions_in(path.read_bytes()).get(code)):
        return words
    steps = (step for part in _with_nested(code) for step in dis.get_instructions(part))
    # A set's order changes from process to process.
    return repr([(s.opname, _plain(s.argval)) for s in steps if not isinstance(s.argval, CodeType)])


def _plain(value: Any) -> Any:
    return sorted(map(repr, value)) if isinstance(value, frozenset) else value


@cache
def _functions_in(source: bytes) -> dict[CodeType, str]:
    try:
        tree = ast.parse(source)
    except SyntaxError:
        return {}
    definitions = {
        (node.name, node.decorator_list[0].lineno if node.decorator_list else node.lineno): node
        for node in ast.walk(tree)
        if isinstance(node, ast.FunctionDef)
    }
    codes = _with_nested(compile(tree, "", "exec", dont_inherit=True))
    return {code: _tree_words(node) for code in codes if (node := definitions.get((code.co_name, code.co_firstlineno)))}


def _tree_words(node: Any) -> str:
    if isinstance(node, list):
        is_docstring = lambda item: isinstance(item, ast.Expr) and isinstance(item.value, ast.Constant)  # noqa: E731
        return " ".join(_tree_words(item) for item in node if not is_docstring(item))
    if not isinstance(node, ast.AST):
        return repr(node)
    fields = {name: value for name, value in ast.iter_fields(node) if name not in _UNREAD_FIELDS}
    if isinstance(node, ast.ImportFrom):  # the wheel puts the project's modules under one package
        fields["module"] = (node.module or "").removeprefix("diffdyg.")
    words = (f"{name}={_tree_words(value)}" for name, value in fields.items() if value is not None and value != [])
    return f"{type(node).__name__}({', '.join(words)})"
