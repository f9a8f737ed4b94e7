"""Score a trained node classifier.

python evaluate_node_classification.py --model_name GraphMixer --dataset_name synthetic
"""

import sys
from collections.abc import Sequence

from commands.parsing import parse_flags, run_command
from training.settings import RUN_FLAGS


def main(argv: Sequence[str] | None = None) -> None:
    flags = parse_flags(argv, __doc__, RUN_FLAGS)

    from evaluate_models_utils.tables import node_table
    from training.node_training import NodeClassification

    print(node_table(NodeClassification(flags).evaluate()))


if __name__ == "__main__":
    sys.exit(run_command(main))
