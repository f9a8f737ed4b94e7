"""Train a classifier of each event's source on a frozen link-prediction model, which is trained first if missing.

python train_node_classification.py --model_name GraphMixer --dataset_name synthetic --num_runs 1 --num_epochs 10
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Annotated

from commands.options import Seeds, Target
from commands.parsing import Flags, parse_flags
from training.settings import Execution, Folders, Hardware, Protocol, Training
from utils.errors import DiffDyGError
from utils.files import Result
from utils.progress import note
from utils.settings import Option, build


@dataclass(frozen=True)
class Head:
    """The classifier. Model flags pick the encoder; training flags are the classifier's, and a missing encoder's."""

    dropout: Annotated[float, Option("the classifier's dropout rate; unset, the encoder's", minimum=0, below=1)] = 0.1


GROUPS = (Target, Seeds, Head, Training, Execution, Protocol, Folders, Hardware)


def main(argv: Sequence[str] | None = None) -> None:
    flags = parse_flags(argv, __doc__, GROUPS)

    from evaluate_models_utils.tables import node_table

    print(node_table(train(flags)))


def without_head(flags: Flags) -> Flags:
    return {name: value for name, value in flags.items() if name != "dropout"}


def train(flags: Flags) -> list[Result]:
    from commands.choices import check_flags, model_to_train, new_setup, run_query, saved_setup, seeds_to_train
    from models.base import PairEncoder
    from training.checkpoints import RESUME, Checkpoint
    from training.link_prediction import LinkPrediction
    from training.node_classification import TASK, ClassifierRecipe, NodeClassification, labelled_splits
    from training.runs import NotTrained, find_run
    from training.setup import Setup
    from training.stored_events import OtherData

    spec, target, execution = model_to_train(flags), build(Target, flags), build(Execution, flags)
    check_flags(flags, spec, GROUPS, unused=["continue_from"])
    if not issubclass(spec.model_class, PairEncoder):
        raise DiffDyGError(f"{spec.name} has no embeddings, so there is nothing to classify nodes from.")
    link = new_setup(flags, spec, training=True)
    dataset, preset = link.data.dataset, spec.preset(target.dataset_name, target.load_best_configs, TASK)
    labelled_splits(dataset, link.recipe.protocol)  # refuses data without labels before anything is trained
    dropout = build(Head, asdict(link.recipe.config), preset, flags).dropout
    recipe = ClassifierRecipe(build(Training, preset, flags), dropout)

    try:
        query = run_query({**without_head(flags), **asdict(link.recipe.protocol)}, spec)
        found, _ = find_run(replace(query, seeds=None), dataset)
        # Further seeds take the run's settings, so that all seeds have the same encoder.
        link = Setup.create(found[0].recipe, dataset, link.hardware, link.output_dir, training=True)
    except (NotTrained, OtherData):
        found = []
    encoders = {encoder.seed: encoder for encoder in found if not (encoder.folder / RESUME).exists()}
    results = []
    for seed in seeds_to_train(flags, spec):
        if seed not in encoders:
            note(f"Seed {seed} has no finished link-prediction model to encode with. Training it first.")
            LinkPrediction(link, replace(execution, overwrite=False, continue_from="")).run([seed])
            encoders[seed] = Checkpoint.open(link.files(seed).folder)
        classification = NodeClassification(saved_setup(encoders[seed], dataset, flags), encoders[seed])
        results.append(classification.train(recipe, execution))
    return results
