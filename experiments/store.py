"""The results on disk, kept apart by run: different settings, protocols, data or code are never averaged."""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from evaluate_models_utils.settings import Diagnosis
from experiments.grid import LINK, NODE, Row
from models.registry import find_model
from training.recipe import Recipe, stored_values
from utils.files import check_version
from utils.progress import note

Result = dict[str, Any]
Flags = dict[str, Any]
_DYGLIB_NAME = re.compile(r"(?:(\w+?)_negative_sampling_|(node_classification)_)?(.+)_seed(\d+)")


def resolved(model: str, dataset: str, flags: Flags) -> Flags:
    return Recipe.resolve(find_model(model), dataset, True, flags).values()


def _is_standard_diagnosis(result: Result) -> bool:
    """Of a finished run, and with the default sample and history."""
    options = result.get("diagnosis", {})
    usual = all(options.get(name) == getattr(Diagnosis, name) for name in ("history_size", "max_events"))
    return usual and "stopped_early" in result


@dataclass
class Group:
    """One run's results by seed, or DyGLib's files for a model and dataset."""

    seeds: dict[int, Result] = field(default_factory=dict)
    written: float = 0.0

    @property
    def first(self) -> Result:
        return self.seeds[min(self.seeds)]

    @property
    def settings(self) -> Flags:
        return stored_values(self.first["settings"])


class Store:
    def __init__(self, folder: Path, flags: Flags) -> None:
        """`flags` were typed for all runs."""
        self.flags, self.fingerprints = flags, dict[str, str]()
        self._groups: dict[tuple[str, str, str], dict[str, Group]] = {}
        self._dyglib: dict[tuple[str, str, str], Group] = {}
        for path in sorted([*folder.glob("*/*/*.json"), *folder.glob("*/*/*/*.json")]):
            try:
                self._add(path, json.loads(path.read_bytes()), in_run_folder=len(path.relative_to(folder).parts) == 4)
            except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError, AttributeError):
                note(f"Left out {path}: it is not a result that can be read.")

    def _add(self, path: Path, result: Result, in_run_folder: bool) -> None:
        if "format_version" not in result:
            if (name := _DYGLIB_NAME.fullmatch(path.stem)) and not in_run_folder:
                what = NODE if name[2] else name[1] or "random"
                self._dyglib.setdefault((what, name[3], path.parent.name), Group()).seeds[int(name[4])] = result
            return
        check_version(result["format_version"], "result", path)
        task = result.get("task", "")
        # Training results have `epochs`; evaluations of the same model do not, and would count it twice.
        if in_run_folder and (_is_standard_diagnosis(result) or (task in (LINK, NODE) and "epochs" in result)):
            runs = self._groups.setdefault((task, result["model_name"], result["dataset_name"]), {})
            group = runs.setdefault(
                json.dumps([result["run"], result.get("diagnosis"), result.get("classifier")]), Group()
            )
            group.seeds[result["seed"]], group.written = result, max(group.written, path.stat().st_mtime)

    def find(self, task: str, row: Row, dataset: str, mmd_model: str = "", exact: bool = False) -> Group | None:
        """The run with the row's settings and most seeds. Unless `exact`, one with another limit on epochs will do."""
        wanted = resolved(row.model, dataset, self.flags | row.flags)
        loose = set() if exact or "num_epochs" in self.flags else {"num_epochs"}
        precision = self.flags.get("precision", "auto") if "num_epochs" in wanted else "auto"

        def fits(group: Group) -> bool:
            first, settings = group.first, group.settings
            shift_from = first.get("diagnosis", {}).get("mmd_model") or row.model
            head = {name: value for name, value in first.get("classifier", {}).items() if name != "dropout"}
            return (
                all(
                    value is None or settings.get(name) == value == head.get(name, value)
                    for name, value in wanted.items()
                    if name not in loose
                )
                and first["data"]["fingerprint"] == self.fingerprints.get(dataset, first["data"]["fingerprint"])
                and precision in ("auto", first["settings"]["precision"])
                and mmd_model in ("", shift_from)
            )

        def preference(group: Group) -> tuple[Any, ...]:
            epochs = group.settings.get("num_epochs", 0)
            return epochs == wanted.get("num_epochs", 0), epochs, len(group.seeds), group.written

        return max(
            filter(fits, self._groups.get((task, row.model, dataset), {}).values()), key=preference, default=None
        )

    def from_dyglib(self, task: str, model: str, dataset: str, negatives: str) -> Group | None:
        return self._dyglib.get((NODE if task == NODE else negatives, model, dataset))
