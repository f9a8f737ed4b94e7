"""The diagnosis of a saved transformer, with its result file, table and figures."""

import time

import torch

from evaluate_models_utils.diagnosis.figures import masking_figure, query_figure
from evaluate_models_utils.diagnosis.measures import Diagnoser, temporal_shift
from evaluate_models_utils.diagnosis.report import diagnosis_tables
from evaluate_models_utils.settings import Diagnosis
from models.base import Stateful
from models.layers.sequences import SequenceEncoder
from models.registry import ModelSpec, all_models
from training.checkpoints import Checkpoint
from training.runs import SeedFiles
from training.setup import Setup
from training.stored_events import ids_of
from utils.errors import DiffDyGError
from utils.files import Result, digest, write_bytes
from utils.plotting import save_figure


def _is_transformer(spec: ModelSpec) -> bool:
    return issubclass(spec.model_class, SequenceEncoder) and not issubclass(spec.model_class, Stateful)


def check_is_transformer(spec: ModelSpec) -> ModelSpec:
    if not _is_transformer(spec):
        names = ", ".join(name for name, model in all_models().items() if _is_transformer(model))
        raise DiffDyGError(f"{spec.name} has no attention over tokens to diagnose. These models have: {names}.")
    return spec


def diagnoser_of(setup: Setup, checkpoint: Checkpoint, options: Diagnosis) -> Diagnoser:
    scorer, evaluation = setup.saved_scorer(checkpoint), setup.data.evaluation
    return Diagnoser(scorer, evaluation, options.history_size, options.max_events, checkpoint.seed)


def publish_diagnosis(setup: Setup, checkpoint: Checkpoint, shift_from: Checkpoint, options: Diagnosis) -> Result:
    """`shift_from` is the model whose embeddings measure the temporal shift."""
    started, splits = time.perf_counter(), setup.data.splits
    if options.query >= len(splits.test):
        raise DiffDyGError(f"--query {options.query} is past the last of the {len(splits.test):,} test events.")
    files, diagnoser = SeedFiles.of(checkpoint.record, setup.output_dir), diagnoser_of(setup, checkpoint, options)
    masking = diagnoser.masking_curves()
    result = setup.result(checkpoint.record, "diagnosis", {}) | {
        "diagnosis": {name: getattr(options, name) for name in ("history_size", "max_events", "mmd_model")},
        "mmd": temporal_shift(setup.saved_scorer(shift_from), splits, checkpoint.seed),
        "average_precision": {
            "transductive": masking["critical"][0],
            "inductive": diagnoser.average_precision("new_node_test"),
        },
        "masking": masking,
        "attention": diagnoser.statistics(),
    }
    if trained := files.result():
        result["stopped_early"] = trained["stopped_early"]
    result["timings"] = {"diagnosis_seconds": time.perf_counter() - started}
    kept = f"diagnosis_{digest(result['diagnosis'])}_"
    files.publish(result, "diagnosis_", keep_as=kept)

    folder, names = files.result_path(kept).with_suffix(""), ["", *ids_of(setup.data.dataset).names]
    row = options.query if options.query >= 0 else diagnoser.fullest_test_event()
    event = splits.test[torch.tensor([row])]
    view, critical = diagnoser.scorer.run(diagnoser.look_at, event.src, event.dst, event.time)
    title = f"{files.model_name} on {files.dataset_name}, test event {row}: {names[event.src]} → {names[event.dst]}"
    save_figure(query_figure(view.cpu(), critical.cpu(), title, names), folder / f"query_{row}")
    save_figure(masking_figure([result]), folder / "masking")
    write_bytes(folder / "table.txt", f"{diagnosis_tables([result])}\n".encode())
    files.log(f"Figures and table: {folder}")
    return result
