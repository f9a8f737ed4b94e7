"""From a dataset's name to its events: on disk, built in, or downloaded."""

import os
from pathlib import Path

from utils.data.datasets import Dataset, processed_files, read_dataset
from utils.data.download import BENCHMARKS, download_benchmark
from utils.data.synthetic import synthetic_dataset
from utils.errors import DiffDyGError, unknown_name
from utils.files import check_name


class NotOnDisk(DiffDyGError):
    pass


def load_dataset(name: str, data_dir: Path, output_dir: Path, synthetic_drift: float = 0.2) -> Dataset:
    check_name("dataset", name)
    if name == "synthetic":
        return synthetic_dataset(synthetic_drift)
    # Downloads go beside the outputs when the data folder is read-only.
    places = (data_dir, output_dir / "processed_data")
    for place in places:
        if (place / name).is_dir() and any((place / name).iterdir()):
            return read_dataset(place / name, name)
    if name not in BENCHMARKS:
        on_disk = sorted(
            folder.name
            for place in places
            for folder in place.glob("*")
            if processed_files(folder, folder.name)[0].exists()
        )
        error = unknown_name("dataset", name, ["synthetic", *BENCHMARKS, *on_disk])
        raise NotOnDisk(f"{error} Your own datasets are looked for in {data_dir}.")
    nearest = next(folder for folder in (data_dir.absolute(), *data_dir.absolute().parents) if folder.exists())
    place = places[0] if os.access(nearest, os.W_OK) and nearest.stat().st_mode & 0o222 else places[1]
    download_benchmark(name, place)
    return read_dataset(place / name, name)
