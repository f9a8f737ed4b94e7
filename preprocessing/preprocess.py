"""Making a dataset's folder, whole or not at all."""

import contextlib
import dataclasses
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from filelock import FileLock

from preprocessing.event_import import Imported, import_events
from preprocessing.ids import IDS_FILE
from preprocessing.settings import Importing, Reading
from preprocessing.sources import is_temporal_data, temporal_data_frame
from preprocessing.summary import summarise
from preprocessing.tgb_import import import_tgb
from utils.data.datasets import DESCRIPTION_FILE, processed_files, read_dataset, read_dyglib_raw
from utils.data.download import BENCHMARKS, BIPARTITE, fetch_benchmark
from utils.errors import DiffDyGError
from utils.files import check_name, data_folder, staged_folder

_FOR_ANY_ORIGIN = {"dataset_name", "data_dir", "raw_dir", "overwrite", "val_ratio", "test_ratio"}


def preprocess(reading: Reading, importing: Importing, rows: Any = None, node_rows: Any = None) -> tuple[Path, str]:
    """The new folder and a report. From Python, `rows` and `node_rows` stand for --input and --node_features."""
    rows = (reading.input or None) if rows is None else rows
    node_rows = (importing.node_features or None) if node_rows is None else node_rows
    first = rows[0] if isinstance(rows, list | tuple) and rows else rows
    name = importing.dataset_name or (Path(first).name.split(".")[0] if isinstance(first, str | Path) else "")
    if not name or "*" in name:
        raise DiffDyGError("Give a --dataset_name." if name else "Give --input with your events, or a --dataset_name.")
    if check_name("dataset", name) == "synthetic":
        raise DiffDyGError("synthetic is the built-in dataset, and needs no import. Choose another --dataset_name.")
    if is_temporal_data(rows):
        rows = temporal_data_frame(rows)
        messages = tuple(column for column in rows.columns if column.startswith("msg_"))
        importing = dataclasses.replace(importing, features=messages, label="y" if "y" in rows else "")
    folder, remarks = data_folder(importing.data_dir) / name, list[str]()
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_name(f".{name}.lock")), contextlib.ExitStack() as afterwards:
        afterwards.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(1)  # the report takes many small steps, between which threads spin on a busy machine
        _check_replaceable(folder, name, importing)
        with staged_folder(folder) as staging:
            if rows is None:
                _from_known_layout(name, staging, importing, _changed(reading, importing) - _FOR_ANY_ORIGIN, remarks)
            else:
                import_events(rows, reading, importing, remarks, node_rows).write(staging, name)
                pa.default_memory_pool().release_unused()
            # Reading it back proves that the files load.
            table = summarise(read_dataset(staging, name), importing.val_ratio, importing.test_ratio, staging)
    return folder, "\n".join([*remarks, table, f"Wrote {folder}; activity.png there plots the events over time."])


def _changed(*groups: Reading | Importing) -> set[str]:
    return {f.name for group in groups for f in dataclasses.fields(group) if getattr(group, f.name) != f.default}


def _check_replaceable(folder: Path, name: str, importing: Importing) -> None:
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        return
    if not importing.overwrite:
        raise DiffDyGError(f"{folder} already exists. Give --overwrite to replace it, or another --dataset_name.")
    ours = {*(path.name for path in processed_files(folder, name)), DESCRIPTION_FILE, IDS_FILE, "activity.png"}
    if others := [
        path.name for path in folder.iterdir() if path.name not in ours and not path.match("negatives_*.npy")
    ]:
        raise DiffDyGError(
            f"Replacing {folder} would delete {', '.join(others[:5])}. Move what is yours out of it first."
        )


def _from_known_layout(name: str, staging: Path, importing: Importing, typed: set[str], remarks: list[str]) -> None:
    raw_dir = Path(importing.raw_dir).expanduser()
    raw, processed = raw_dir / name / f"{name}.csv", processed_files(raw_dir / name, name)
    is_raw = raw.is_file() and not name.startswith("tgbl-")
    if idle := sorted(typed - ({"bipartite", "node_feat_dim"} if is_raw else set())):
        remarks.append(f"Unused without --input, and ignored: {', '.join(f'--{flag}' for flag in idle)}")
    if name.startswith("tgbl-"):
        import_tgb(name, raw_dir, staging).write(staging, name)
    elif is_raw:
        events, labels, features = read_dyglib_raw(
            raw, name in BIPARTITE if importing.bipartite is None else importing.bipartite
        )
        nodes = np.zeros((int(events.nodes()[-1]), importing.node_feat_dim), dtype=np.float32)
        Imported(events, labels, features, nodes).write(staging, name)
    elif processed[0].is_file():  # enron, uci and SocialEvo are distributed in processed form only
        for file in processed:
            shutil.copyfile(file, staging / file.name)
    elif name in BENCHMARKS:
        fetch_benchmark(name, staging)
    else:
        raise DiffDyGError(f"There is no {raw}. For a file of your own, give --input.")
