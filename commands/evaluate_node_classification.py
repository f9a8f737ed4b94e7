"""Score a trained node classifier: the one with the typed training flags, or else the best on validation events.

python evaluate_node_classification.py --model_name GraphMixer --dataset_name synthetic
"""

from collections.abc import Sequence
from dataclasses import replace

from commands.options import Seeds, Target
from commands.parsing import parse_flags
from commands.train_node_classification import Head, without_head
from training.settings import Folders, Hardware, Protocol, Training
from utils.settings import parse_known

GROUPS = (Target, Seeds, Protocol, Folders, Hardware)


def main(argv: Sequence[str] | None = None) -> None:
    flags = parse_flags(argv, __doc__, GROUPS)

    from commands.choices import check_flags, named_model, run_query, saved_setup
    from evaluate_models_utils.tables import node_table
    from training.node_classification import NodeClassification
    from training.runs import find_run

    query = run_query(without_head(flags), named_model(flags))
    encoders, dataset = find_run(replace(query, with_classifier=True))
    check_flags(flags, encoders[0].spec, (*GROUPS, Training, Head))
    setup, preferred = saved_setup(encoders[0], dataset, flags), parse_known(Training, flags) | parse_known(Head, flags)
    print(node_table([NodeClassification(setup, encoder).evaluate(preferred) for encoder in encoders]))
