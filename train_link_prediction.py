"""Train a model to predict links, and score it under random, historical and inductive negatives.

python train_link_prediction.py --model_name DiffDyG --dataset_name synthetic --num_runs 1 --num_epochs 5
"""

import sys
from collections.abc import Sequence

from commands.parsing import parse_flags, run_command
from training.settings import RUN_FLAGS


def main(argv: Sequence[str] | None = None) -> None:
    flags = parse_flags(argv, __doc__, RUN_FLAGS)

    from evaluate_models_utils.tables import link_table
    from training.link_training import train_link_prediction

    runs, results = train_link_prediction(flags)
    print(f"\n{link_table(results)}\n\nResults: {runs[0].result_path().parent}\nModels: {runs[0].folder.parent}")


if __name__ == "__main__":
    sys.exit(run_command(main))
