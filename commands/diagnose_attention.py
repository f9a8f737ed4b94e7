"""Measure a trained transformer's temporal shift, its reliance on critical nodes, and how its attention spreads.

python diagnose_attention.py --model_name DiffDyG --dataset_name synthetic
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Annotated

from commands.options import Saved, Seed, Target
from commands.parsing import Flags, parse_flags
from evaluate_models_utils.settings import Diagnosis
from training.settings import Folders, Hardware, Protocol, Training
from utils.files import Result
from utils.settings import Option, build, parse_known


@dataclass(frozen=True)
class Several:
    """Comparing several."""

    models: Annotated[tuple[str, ...], Option("in place of --model_name", commas=True)] = ()
    datasets: Annotated[tuple[str, ...], Option("in place of --dataset_name", commas=True)] = ()


GROUPS = (Target, Several, Saved, Seed, Diagnosis, Protocol, Folders, Hardware)


def main(argv: Sequence[str] | None = None) -> None:
    flags = parse_flags(argv, __doc__, GROUPS)

    from evaluate_models_utils.diagnosis.report import diagnosis_tables, write_comparison

    several = build(Several, flags)
    models = [{"model_name": name} for name in several.models] or [{}]
    datasets = [{"dataset_name": name} for name in several.datasets] or [{}]
    results = [diagnose({**flags, **model, **dataset}) for model in models for dataset in datasets]
    output = build(Folders, flags).output / "saved_results" / "diagnosis"
    print(diagnosis_tables(results) if len(results) == 1 else write_comparison(results, output))


def diagnose(flags: Flags) -> Result:
    """One model on one dataset."""
    from commands.choices import check_flags, named_model, run_query, saved_run, saved_setup
    from models.registry import find_model
    from training.diagnosis import check_is_transformer, publish_diagnosis
    from training.runs import find_run

    options, spec = build(Diagnosis, flags), named_model(flags)
    if spec:
        check_is_transformer(spec)
    (checkpoint, *_), dataset = saved_run(flags, spec)
    check_flags(flags, check_is_transformer(checkpoint.spec), (*GROUPS, Training))
    setup, shift_from = saved_setup(checkpoint, dataset, flags), checkpoint
    if options.mmd_model:
        shared = {
            name: value for group in (Target, Folders, Training) for name, value in parse_known(group, flags).items()
        }
        shared |= asdict(setup.recipe.protocol) | {"dataset_name": dataset.name}
        shift_from = find_run(run_query(shared, check_is_transformer(find_model(options.mmd_model))), dataset)[0][0]
    return publish_diagnosis(setup, checkpoint, shift_from, options)
