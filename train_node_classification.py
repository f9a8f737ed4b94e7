"""Train a classifier of each event's source on a frozen link-prediction model, which is trained first if missing.

python train_node_classification.py --model_name GraphMixer --dataset_name synthetic --num_runs 1 --num_epochs 10
"""

import sys
from collections.abc import Sequence

from commands.parsing import parse_flags, run_command
from training.settings import RUN_FLAGS


def main(argv: Sequence[str] | None = None) -> None:
    flags = parse_flags(argv, __doc__, RUN_FLAGS)

    from evaluate_models_utils.tables import node_table
    from training.node_training import NodeClassification

    print(node_table(NodeClassification(flags).train()))


if __name__ == "__main__":
    sys.exit(run_command(main))
