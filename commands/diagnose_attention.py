"""Running the diagnosis on saved models, and writing its table, JSON and figures."""

import time
from collections.abc import Sequence
from typing import Any

import torch

from evaluate_models_utils.diagnosis import figures
from evaluate_models_utils.diagnosis.measures import Diagnoser, temporal_shift
from evaluate_models_utils.tables import plain_table
from models.base import Stateful
from models.layers.sequences import SequenceEncoder
from models.registry import ModelSpec, all_models
from training.checkpoints import Checkpoint
from training.experiment import Experiment, Flags, check_flags, chosen_model, digest
from training.runs import result_record
from training.saved_runs import experiment_of, find_checkpoints, run_of
from training.settings import TRAINING_ONLY, Diagnosis, Saved, Selection, Training
from utils.errors import DiffDyGError
from utils.files import read_json, write_bytes, write_json
from utils.plotting import save_figure
from utils.settings import build, settings_of

Result = dict[str, Any]


def _check_transformer(spec: ModelSpec) -> None:
    def fits(model: ModelSpec) -> bool:
        return issubclass(model.model_class, SequenceEncoder) and not issubclass(model.model_class, Stateful)

    if not fits(spec):
        names = ", ".join(name for name, model in all_models().items() if fits(model))
        raise DiffDyGError(f"{spec.name} has no attention over tokens to diagnose. These models have: {names}.")


def diagnoser_of(checkpoint: Checkpoint, experiment: Experiment, options: Diagnosis) -> Diagnoser:
    scorer = experiment.scorer(checkpoint.model(experiment.runtime.device), checkpoint.seed)
    return Diagnoser(scorer, experiment.data.evaluation, options.history_size, options.max_events, checkpoint.seed)


def diagnose(flags: Flags) -> Result:
    """One model on one dataset."""
    options, started = build(Diagnosis, flags), time.perf_counter()
    if "checkpoint" not in flags:
        _check_transformer(chosen_model(flags))
    checkpoint = find_checkpoints(flags, one=True)[0]
    _check_transformer(checkpoint.spec)
    check_flags(
        flags, checkpoint.spec, Saved, Diagnosis, unused=[*TRAINING_ONLY, "num_runs", "negative_sample_strategy"]
    )
    experiment = experiment_of(checkpoint, flags)
    run, splits, diagnoser = (
        run_of(checkpoint, experiment),
        experiment.data.splits,
        diagnoser_of(checkpoint, experiment, options),
    )
    if options.query >= len(splits.test):
        raise DiffDyGError(f"--query {options.query} is past the last of the {len(splits.test):,} test events.")

    shift_scorer = diagnoser.scorer
    if options.mmd_model:
        picking = ("output_dir", "model_file", "load_best_configs", *settings_of(Training))
        shared: Flags = {name: flags[name] for name in picking if name in flags}
        shared |= vars(experiment.data.protocol) | {"model_name": options.mmd_model, "dataset_name": run.dataset_name}
        _check_transformer(chosen_model(shared))
        shift_scorer = diagnoser_of(find_checkpoints(shared, one=True)[0], experiment, options).scorer
    masking = diagnoser.masking_curves()
    result = result_record(experiment, run, "diagnosis", {}, checkpoint.record["settings"]) | {
        "diagnosis": {name: getattr(options, name) for name in ("history_size", "max_events", "mmd_model")},
        "mmd": temporal_shift(shift_scorer, splits, run.seed),
        "average_precision": {
            "transductive": masking["critical"][0],
            "inductive": diagnoser.average_precision("new_node_test"),
        },
        "masking": masking,
        "attention": diagnoser.statistics(),
    }
    if run.result_path().exists():  # training has finished
        result["stopped_early"] = read_json(run.result_path(), "result")["stopped_early"]
    result["timings"] = {"diagnosis_seconds": time.perf_counter() - started}
    kept = f"diagnosis_{digest(result['diagnosis'])}_"
    run.publish(result, "diagnosis_", keep_as=kept)

    stem = run.result_path(kept).with_suffix("")
    row, query = _query_to_draw(diagnoser, experiment, options.query)
    with torch.no_grad():
        view, critical = diagnoser.look_at(*(column.to(experiment.runtime.device) for column in query))
    title = f"{run.model_name} on {run.dataset_name}, test event {row}: {int(query[0])} → {int(query[1])}"
    save_figure(figures.query_figure(view.cpu(), critical.cpu(), title), stem / f"query_{row}")
    save_figure(figures.masking_figure([result]), stem / "masking")
    write_bytes(stem / "table.txt", f"{diagnosis_tables([result])}\n".encode())
    run.log(f"Figures and table: {stem}")
    return result


def _query_to_draw(diagnoser: Diagnoser, experiment: Experiment, row: int) -> tuple[int, tuple[torch.Tensor, ...]]:
    """The typed test event, or the first whose ends both have a full history."""
    test = experiment.data.splits.test
    if row < 0:
        moved = test.to(experiment.runtime.device)
        sizes = diagnoser.past.history(torch.stack([moved.src, moved.dst], 1), moved.time[:, None]).size
        row = int(sizes.amin(1).clamp(max=diagnoser.history).argmax())
    return row, (test.src[[row]], test.dst[[row]], test.time[[row]])


def diagnosis_tables(results: Sequence[Result]) -> str:
    statistics, curves = [], []
    for result in results:
        names, attention, masking = (
            [result["model_name"], result["dataset_name"]],
            result["attention"],
            result["masking"],
        )
        shares = ("entropy_share", "critical_mass", "top_critical_share", "base_rate", "padding_mass")
        first = f"{result['mmd']:.3f}", f"{100 * masking['critical'][0]:.2f}", f"{attention['entropy_bits']:.2f}"
        statistics.append([*names, *first, *(f"{attention[name]:.3f}" for name in shares)])
        curves += [[*names, kind, *(f"{100 * ap:.2f}" for ap in masking[kind])] for kind in ("critical", "random")]
    headers = [
        "model", "dataset", "MMD", "AP", "entropy,\nbits", "share of\nmaximum", "mass on\ncritical",
        "critical in\ntop 5%", "base\nrate", "mass on\npadding",
    ]  # fmt: skip
    curve_headers = ["model", "dataset", "masked", *(f"{kept}%" for kept in results[0]["masking"]["retention"])]
    return (
        f"Temporal shift, and the last layer's attention on test events\n{plain_table(statistics, headers, 2)}\n\n"
        f"Test AP by the share of critical nodes kept\n{plain_table(curves, curve_headers, 3)}"
    )


def diagnose_attention(flags: Flags) -> str:
    """Every typed model on every typed dataset, with comparison figures when there are several."""
    options, selection = build(Diagnosis, flags), build(Selection, flags)
    models = [{"model_name": name} for name in options.models] or [{}]
    datasets = [{"dataset_name": name} for name in options.datasets] or [{}]
    results = [diagnose(flags | model | dataset) for model in models for dataset in datasets]
    text = diagnosis_tables(results)
    if len(results) == 1:
        return text

    correlations = {
        name: {s: figures.pearson(*figures.shift_points(results, name, s)[:2]) for s in ("transductive", "inductive")}
        for name in dict.fromkeys(result["model_name"] for result in results)
    }
    rows = [[name, *("" if r is None else f"{r:.2f}" for r in pair.values())] for name, pair in correlations.items()]
    table = plain_table(rows, ["model", "transductive", "inductive"])
    text += f"\n\nPearson's R between AP and MMD (needs three datasets)\n{table}"
    identity = digest([[result["run"], result["seed"], result["diagnosis"]] for result in results])
    folder = selection.output_folder / "saved_results" / "diagnosis" / identity
    summary = {"format_version": results[0]["format_version"], "pearson_r": correlations, "results": results}
    write_json(folder / "diagnosis.json", summary)
    write_bytes(folder / "table.txt", f"{text}\n".encode())
    save_figure(figures.masking_figure(results), folder / "masking")
    save_figure(figures.shift_figure(results), folder / "shift")
    return f"{text}\n\nComparison: {folder}"
