"""What reproduce_paper.py does: plan, run, report."""

import time
from collections.abc import Sequence
from pathlib import Path

from tqdm import tqdm

from experiments.cells import blocks_of
from experiments.grid import Exhibit, choose_exhibits, narrowed
from experiments.paper_figures import draw
from experiments.plan import Job, as_text, plan
from experiments.render import FORMATS, as_html
from experiments.settings import Reproduction
from experiments.store import Flags, Store
from experiments.workers import run_locally, run_on_ray
from models.registry import find_model, load_model_file
from training.settings import Folders, Protocol
from utils.data.catalog import load_dataset
from utils.errors import DiffDyGError
from utils.files import check_name, write_bytes
from utils.plotting import save_figure
from utils.progress import note
from utils.settings import build

_SET_BY_THE_TABLES = {
    "model_name": "--models",
    "dataset_name": "--datasets",
    "same_time_visible": "",
    "negative_sample_strategy": "",
}


def reproduce(flags: Flags) -> tuple[str, int]:
    """What to print, and how many jobs failed."""
    options, selection = build(Reproduction, flags), build(Folders, flags)
    for name in flags.keys() & _SET_BY_THE_TABLES.keys():
        advice = f"Use {_SET_BY_THE_TABLES[name]}." if _SET_BY_THE_TABLES[name] else "They show every choice of it."
        raise DiffDyGError(f"The tables set --{name}. {advice}")
    if flags.get("model_file"):
        load_model_file(Path(flags["model_file"]))
    models = [find_model(name).name for name in options.models]
    datasets = [check_name("dataset", name) for name in options.datasets]
    tables, figures = options.table, options.figure
    if not tables and not figures:
        tables, figures = (("all",), ("all",)) if options.report else (("6",), ())
    exhibits = [narrowed(exhibit, models, datasets) for exhibit in choose_exhibits(tables, figures)]
    exhibits = [exhibit for exhibit in exhibits if exhibit.rows or exhibit.task == "settings"]
    if not exhibits:
        raise DiffDyGError(f"None of these tables has a row for {', '.join(models)}.")
    seeds = range(first := int(flags.get("seed", 0)), first + int(flags.get("num_runs", 5)))
    if options.dry_run:
        return "".join(f"{as_text(job)}\n" for job in plan(exhibits, flags, seeds)), 0

    folder, failures = selection.output / "saved_results", 0
    store = Store(folder, flags)
    if not options.report:
        missing = _load_datasets(exhibits, store, selection)
        jobs = [job for job in plan(exhibits, flags, seeds, store) if job.dataset not in missing]
        gpu = int(flags["gpu"]) if "gpu" in flags else None
        failures = len(missing) + _run(jobs, options, selection, gpu)
        fingerprints, store = store.fingerprints, Store(folder, flags)
        store.fingerprints = fingerprints
    typed_seeds = seeds if flags.keys() & {"seed", "num_runs"} else None
    return _report(exhibits, store, typed_seeds, folder / "report", options.format), failures


def _load_datasets(exhibits: Sequence[Exhibit], store: Store, selection: Folders) -> set[str]:
    """Downloads each once, and notes which copy it is. Returns those that cannot be had."""
    missing, drift = set(), build(Protocol, store.flags).synthetic_drift
    for name in dict.fromkeys(name for exhibit in exhibits if exhibit.rows for name in exhibit.datasets):
        try:
            store.fingerprints[name] = load_dataset(name, selection.data, selection.output, drift).fingerprint
        except DiffDyGError as error:
            note(f"Nothing is run on {name}. {error}")
            missing.add(name)
    return missing


def _run(jobs: Sequence[Job], options: Reproduction, selection: Folders, gpu: int | None) -> int:
    if not jobs:
        return 0
    arguments = jobs, selection.output / "logs" / "reproduce", options.workers, gpu
    note(f"{len(jobs)} jobs to run. Their output goes to {arguments[1]}.")
    started, failures = time.monotonic(), 0
    for done, (job, failure) in enumerate(
        run_on_ray(*arguments, options.ray) if options.ray else run_locally(*arguments), 1
    ):
        left = tqdm.format_interval((time.monotonic() - started) / done * (len(jobs) - done))
        note(f"[{done}/{len(jobs)}, about {left} left] {job.label}: {f'FAILED: {failure}' if failure else 'done'}")
        failures += bool(failure)
    return failures


def _report(exhibits: Sequence[Exhibit], store: Store, seeds: Sequence[int] | None, folder: Path, form: str) -> str:
    blocks, pictures = [], dict[str, bytes | None]()
    for exhibit in exhibits:
        stem = folder / exhibit.name.lower().replace(" ", "_")
        if exhibit.name.startswith("Table"):
            blocks += (own := blocks_of(exhibit, store, seeds))
            for suffix, write in FORMATS.values():
                write_bytes(stem.with_suffix(f".{suffix}"), write(own).encode())
        else:
            if figure := draw(exhibit, store):
                save_figure(figure, stem)
            pictures[f"{exhibit.name}. {exhibit.title}"] = stem.with_suffix(".png").read_bytes() if figure else None
    write_bytes(folder / "index.html", as_html(blocks, pictures).encode())
    note(f"Tables, figures and index.html: {folder}")
    return FORMATS[form][1](blocks) if blocks else ""
