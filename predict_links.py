"""Score links, or find each source's best destinations, in your own ids.

python predict_links.py --model_name DiffDyG --dataset_name shop --source alice --top_k 10
python predict_links.py --model_name DiffDyG --dataset_name shop --input queries.csv --output scores.csv
"""

import sys
from collections.abc import Sequence

from commands.parsing import parse_flags, run_command
from preprocessing.settings import Reading
from training.settings import RUN_FLAGS, Prediction, Saved


def main(argv: Sequence[str] | None = None) -> None:
    flags = parse_flags(argv, __doc__, (Prediction, Saved, Reading, *RUN_FLAGS))

    from commands.predict_links import predict_links

    print(predict_links(flags), end="")


if __name__ == "__main__":
    sys.exit(run_command(main))
