"""Score links, or find each source's best destinations, in your own ids.

python predict_links.py --model_name DiffDyG --dataset_name shop --source alice --top_k 10
python predict_links.py --model_name DiffDyG --dataset_name shop --input queries.csv --output scores.csv
"""

import sys
from collections.abc import Sequence

from preprocessing.options import Reading
from training.cli import parse_flags, run_command
from training.settings import RUN_FLAGS, Prediction, Saved


def main(argv: Sequence[str] | None = None) -> None:
    flags = parse_flags(argv, __doc__, (Prediction, Saved, Reading, *RUN_FLAGS))

    from training.predicting import predict_links

    print(predict_links(flags), end="")


if __name__ == "__main__":
    sys.exit(run_command(main))
