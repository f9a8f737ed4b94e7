"""What the commands that start many runs share: their flags, and the way from tables' rows to a report."""

import os
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, make_dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, get_type_hints

from commands.options import Seeds
from commands.parsing import Flags
from experiments.settings import JobSettings, Reporting, Workers
from training.settings import Execution, Folders, Hardware, Protocol
from utils.errors import DiffDyGError
from utils.progress import note
from utils.settings import Option, build, settings_of

if TYPE_CHECKING:
    from experiments.grid import Exhibit

_USUAL_SEEDS = 5


def part_of(group: type, title: str, *names: str) -> type:
    """A group with only some of another's flags, for a command that has no use for the rest."""
    hints, settings = get_type_hints(group, include_extras=True), settings_of(group)
    fields = [(name, hints[name], field(default=settings[name].default)) for name in names]
    return make_dataclass(group.__name__, fields, namespace={"__doc__": title}, frozen=True)


@dataclass(frozen=True)
class ModelFiles:
    """Your own models."""

    model_file: Annotated[tuple[str, ...], Option("Python files that register models which --models names")] = ()


@dataclass(frozen=True)
class TableSeeds:
    """Which seeds. A model that learns nothing has one."""

    seed: Annotated[int | None, Option("the first seed; unset, 0", minimum=0, below=2**31)] = None
    num_runs: Annotated[int | None, Option("how many; unset, 5, or with --report all on disk", minimum=1)] = None


DEVICE = part_of(Hardware, "Precision.", "precision", "cuda_graphs")
SPLITS = part_of(Protocol, "The protocol.", *(name for name in settings_of(Protocol) if name != "same_time_visible"))
GRID_GROUPS = (
    ModelFiles,
    TableSeeds,
    Reporting,
    Workers,
    Folders,
    DEVICE,
    part_of(Execution, "How training is carried out.", "compile", "test_interval_epochs"),
)


def names_in(*groups: type) -> set[str]:
    return {name for group in groups for name in settings_of(group)}


def listed(names: Iterable[str]) -> str:
    return ", ".join(f"--{name}" for name in sorted(names))


def files_by_model(paths: Iterable[str]) -> dict[str, str]:
    """Loads the files."""
    from models.registry import load_model_file

    return {name: path for path in paths for name in load_model_file(Path(path))}


def job_settings(flags: Flags) -> JobSettings:
    return JobSettings(build(Folders, flags), build(Hardware, flags), build(Execution, flags))


def run_and_report(title: str, exhibits: Sequence["Exhibit"], flags: Flags) -> int:
    """The exit status."""
    from commands.choices import dataset_named
    from experiments.grid_run import GridRun
    from experiments.plan import plan
    from experiments.report import Report

    reporting, settings, asked = build(Reporting, flags), job_settings(flags), build(Seeds, flags)
    if reporting.dry_run and reporting.report:
        raise DiffDyGError("--dry_run lists the runs, and --report makes none. Give one of them.")
    first = asked.seed or 0
    seeds = range(first, first + (asked.num_runs or _USUAL_SEEDS))
    grid = GridRun(exhibits, settings, dataset_named)
    if reporting.dry_run:
        for job in plan(exhibits, seeds, settings, done=None):
            print(job.as_text())
        return 0

    store, failures = (grid.results_on_disk(), 0) if reporting.report else grid.complete(seeds, build(Workers, flags))
    report = Report(title, exhibits, store, None if reporting.report and asked == Seeds() else seeds)
    print(report.printed(reporting.format, styled=_shows_styles(sys.stdout)), end="", flush=True)
    note(f"Tables, pictures and index.html: {report.write()}")
    return 1 if failures else 0


def _shows_styles(stream: Any) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
