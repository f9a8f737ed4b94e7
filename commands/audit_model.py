"""Check that a model's scores depend on nothing but the query and earlier events. Exits with 1 if they do not.

python audit_model.py --model_name TGN --dataset_name synthetic
"""

from collections.abc import Sequence

from commands.options import Saved, Seed, Target
from commands.parsing import parse_flags
from training.settings import Folders, Protocol, Training
from utils.progress import note
from utils.settings import build

GROUPS = (Target, Saved, Seed, Protocol, Folders)
_EXACT = {"gpu": -1, "precision": "float32"}  # where scores repeat exactly


def main(argv: Sequence[str] | None = None) -> int:
    flags = parse_flags(argv, __doc__, GROUPS)

    from commands.choices import check_flags, model_to_train, named_model, new_setup, saved_run
    from evaluate_models_utils.audit import Audit, with_no_zero_layers
    from preprocessing.times import clock_of
    from training.runs import NotTrained
    from training.stored_events import OtherData, ids_of
    from utils.device.runtime import CPU

    seed = build(Seed, flags).seed or 0
    try:
        (checkpoint, *_), dataset = saved_run(flags, named_model(flags))
        recipe, model, kind = checkpoint.recipe, checkpoint.model(CPU), "trained"
    except (NotTrained, OtherData):
        note("No trained run fits these flags, so the model is audited with random weights.")
        setup = new_setup({**flags, **_EXACT}, model_to_train(flags), training=False)
        recipe, dataset, kind = setup.recipe, setup.data.dataset, "untrained"
        model = with_no_zero_layers(setup.trainer(seed).model)
    check_flags(flags, recipe.spec, (*GROUPS, Training))

    audit = Audit(model, seed, recipe.protocol.same_time_visible)
    findings = audit.run(dataset)
    print(f"{recipe.spec.name} ({kind}) on {dataset.name}. Does a score change with…")
    print(audit.report(findings, ids_of(dataset).names, clock_of(dataset).show))
    return 1 if findings else 0
