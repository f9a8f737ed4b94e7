"""Turn your own events, DyGLib's raw files or a TGB set into a dataset, and report what it holds.

python preprocess_data.py --input events.csv --dataset_name shop --source buyer --destination item --time bought
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from commands.parsing import parse_flags
from preprocessing.settings import Importing, Reading
from utils.settings import build, check_known


def import_dataset(flags: Mapping[str, Any], rows: Any = None, node_rows: Any = None) -> tuple[Path, str]:
    """The new folder and a report. From Python, `rows` and `node_rows` stand for --input and --node_features."""
    check_known(flags, Reading, Importing)
    reading, importing = build(Reading, flags), build(Importing, flags)

    from preprocessing.preprocess import preprocess  # only now, so that --help and a wrong flag need no torch

    return preprocess(reading, importing, rows, node_rows)


def main(argv: Sequence[str] | None = None) -> None:
    flags = parse_flags(argv, __doc__, (Reading, Importing), models=False)
    _, report = import_dataset(flags)
    print(report)
