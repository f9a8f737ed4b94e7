"""Train a model to predict links, and score it under random, historical and inductive negatives.

python train_link_prediction.py --model_name DiffDyG --dataset_name synthetic --num_runs 1 --num_epochs 5
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from commands.options import SHARED, Negatives
from commands.parsing import Flags, parse_flags
from training.settings import Execution
from utils.files import Result
from utils.settings import Option, build

if TYPE_CHECKING:
    from training.link_prediction import EpochListener
    from training.setup import Setup


@dataclass(frozen=True)
class Tracking:
    """Watching a run."""

    tensorboard: Annotated[bool, Option("also write each epoch for `tensorboard --logdir logs`")] = False


GROUPS = (*SHARED, Tracking)


def main(argv: Sequence[str] | None = None) -> None:
    flags = parse_flags(argv, __doc__, GROUPS)

    from evaluate_models_utils.tables import link_table, top_ten_table

    setup, results = train(flags)
    files = setup.files(results[0]["seed"])
    places = f"Results: {files.result_path().parent}\nModels: {files.folder.parent}"
    print("", *filter(None, [link_table(results), top_ten_table(results), places]), sep="\n\n")


def train(flags: Flags, listeners: Sequence["EpochListener"] = ()) -> tuple["Setup", list[Result]]:
    from commands.choices import check_flags, model_to_train, new_setup, seeds_to_train
    from training.link_prediction import PUBLISHED_STRATEGIES, LinkPrediction
    from training.tensorboard import TensorBoard

    spec, strategy = model_to_train(flags), build(Negatives, flags).negative_sample_strategy
    has_epochs = spec.model_class.trainable
    check_flags(flags, spec, GROUPS, unused=[] if has_epochs else ["tensorboard"])
    if build(Tracking, flags).tensorboard and has_epochs:
        listeners = [*listeners, TensorBoard()]
    execution, seeds = build(Execution, flags), seeds_to_train(flags, spec)
    setup, strategies = new_setup(flags, spec, training=True), list(dict.fromkeys([*PUBLISHED_STRATEGIES, strategy]))
    return setup, LinkPrediction(setup, execution, strategies, listeners).run(seeds)
