"""Turn your own events, DyGLib's raw files or a TGB set into a dataset, and report what it holds.

python preprocess_data.py --input events.csv --dataset_name shop --source user --destination item --time when
"""

import sys
from collections.abc import Sequence

from preprocessing.options import Importing, Reading
from training.cli import parse_flags, run_command


def main(argv: Sequence[str] | None = None) -> None:
    flags = parse_flags(argv, __doc__, (Reading, Importing), models=False)

    from preprocessing.preprocess import preprocess

    print(preprocess(flags)[1])


if __name__ == "__main__":
    sys.exit(run_command(main))
