"""Turn your own events, DyGLib's raw files or a TGB set into a dataset, and report what it holds.

python preprocess_data.py --input events.csv --dataset_name shop --source user --destination item --time when
"""

from collections.abc import Sequence

from commands.parsing import parse_flags
from preprocessing.settings import Importing, Reading


def main(argv: Sequence[str] | None = None) -> None:
    flags = parse_flags(argv, __doc__, (Reading, Importing), models=False)

    from preprocessing.preprocess import preprocess

    print(preprocess(flags)[1])
