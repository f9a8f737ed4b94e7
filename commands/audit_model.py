"""Which model an audit looks at, and its report."""

import torch

from evaluate_models_utils.audit import CHECKS, Audit
from training.experiment import Experiment, Flags, check_flags, chosen_model
from training.saved_runs import NotTrained, experiment_of, find_checkpoints
from training.settings import TRAINING_ONLY, Saved, Selection, Training
from utils.progress import note
from utils.settings import build, settings_of

_JITTER = 0.02


def audit_model(flags: Flags) -> tuple[bool, str]:
    """Whether the model passed, and the report. It runs on the CPU in float32, where scores repeat exactly."""
    exact, seed = flags | {"gpu": -1, "precision": "float32"}, build(Selection, flags).seed
    try:
        checkpoint = find_checkpoints(flags, one=True)[0]
        experiment, kind = experiment_of(checkpoint, exact), "trained"
        model = checkpoint.model(experiment.runtime.device)
    except NotTrained:
        experiment, kind = Experiment.from_flags(exact, chosen_model(flags)), "untrained"
        note("No trained run fits these flags, so the model is audited with random weights.")
        model = experiment.new_model(seed)
        model.fit(experiment.data.graphs[0], seed)
        with torch.no_grad():
            for parameter in model.parameters():  # a layer that starts at zero would hide what flows into it
                if not parameter.any():
                    parameter.normal_(std=_JITTER)
    idle = [*TRAINING_ONLY, *settings_of(Training), "gpu", "precision", "num_runs", "negative_sample_strategy"]
    check_flags(flags, experiment.spec, Saved, unused=idle)

    audit = Audit(model, seed, experiment.data.protocol.same_time_visible)
    findings = {finding.check: finding for finding in audit.run(experiment.data.dataset)}
    lines = [f"{experiment.spec.name} ({kind}) on {experiment.data.dataset.name}. Does a score change with…"]
    for check, cause in CHECKS.items():
        if finding := findings.get(check):
            src, dst, time = finding.query
            lines.append(
                f"  LEAK  {cause}: the query (source {src}, destination {dst}, time {time:.15g}) went from "
                f"{finding.before:.7g} to {finding.after:.7g} ({finding.change})"
            )
        elif "repeat" not in findings:
            lines.append(f"  no    {cause}")
    if not audit.scores_vary:
        lines.append("Every audited query got the same score, so this says little about the model.")
    return not findings, "\n".join([*lines, "Failed." if findings else "Passed."])
