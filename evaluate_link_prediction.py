"""Score a trained model under other negatives, or by ranking. Its settings come from its checkpoint.

python evaluate_link_prediction.py --model_name DiffDyG --dataset_name synthetic --negative_sample_strategy filtered
python evaluate_link_prediction.py --model_name EdgeBank --dataset_name synthetic --num_negatives all
"""

import sys
from collections.abc import Sequence

from commands.parsing import parse_flags, run_command
from training.settings import RUN_FLAGS, Ranking, Saved


def main(argv: Sequence[str] | None = None) -> None:
    flags = parse_flags(argv, __doc__, (*RUN_FLAGS, Saved, Ranking))

    from evaluate_models_utils.tables import link_table, ranking_table
    from training.link_rescoring import evaluate_link_prediction

    results = evaluate_link_prediction(flags)
    print(ranking_table(results) if "ranking" in results[0] else link_table(results))


if __name__ == "__main__":
    sys.exit(run_command(main))
