"""A run of link prediction: each seed trained to its end, or taken up where it stopped, and then scored."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from evaluate_models_utils.baselines import top_ten
from evaluate_models_utils.link_evaluation import PARTS
from evaluate_models_utils.wide_scoring import has_shortlist
from models.base import LinkPredictor
from training.checkpoints import (
    LAST_EPOCH,
    RECORD,
    RESUME,
    TENSORS,
    Checkpoint,
    capture,
    load_into,
    read_notes,
    write_tensors,
)
from training.link_trainer import LinkTrainer, quick_mrr
from training.loop import Epoch, Epochs, mark_finished, would_reach
from training.recipe import differences
from training.results import LinkResults
from training.runs import SeedFiles, exclusive, runs_on_disk
from training.settings import Execution
from training.setup import Setup
from utils.device.heap import keep_freed_memory
from utils.errors import DiffDyGError
from utils.files import Damaged, Result, write_json
from utils.progress import Stopwatch, note

PUBLISHED_STRATEGIES = ("random", "historical", "inductive")
EpochListener = Callable[[SeedFiles, int, Epoch], None]
# Compiling takes most of a minute, and is expected to save a millisecond or two a step.
_COMPILE_FROM_STEPS = 30_000


class LinkPrediction:
    def __init__(
        self,
        setup: Setup,
        execution: Execution,
        strategies: Sequence[str] = PUBLISHED_STRATEGIES,
        listeners: Sequence[EpochListener] = (),
    ) -> None:
        self.setup, self.execution, self.strategies, self.listeners = setup, execution, strategies, listeners
        self.results = LinkResults(setup.in_float32())

    def run(self, seeds: Sequence[int]) -> list[Result]:
        setup, splits = self.setup, self.setup.data.splits
        keep_freed_memory()
        note(
            f"{setup.recipe.spec.name} on {setup.data.dataset.name}: {len(splits.train):,} training, "
            f"{len(splits.validation):,} validation and {len(splits.test):,} test events; "
            f"{setup.runtime.device.type}, {setup.runtime.precision}; run {setup.run_id}"
        )
        if len(seeds) > 1:
            note(f"{len(seeds)} seeds will be trained, one after another. --num_runs 1 trains one.")
        return [self._run_seed(setup.files(seed), self._compiles(len(seeds))) for seed in seeds]

    def _compiles(self, seeds: int) -> bool:
        training, data = self.setup.recipe.training, self.setup.data
        if self.execution.compile != "auto" or training is None:
            return self.execution.compile == "always"
        steps = len(data.splits.train) // training.batch_size * min(training.num_epochs, 2 * training.patience)
        return (
            self.setup.runtime.on_gpu and not data.full_graph.features_on_host and steps * seeds >= _COMPILE_FROM_STEPS
        )

    def _run_seed(self, files: SeedFiles, compiled: bool) -> Result:
        with exclusive(files.folder):
            if self.execution.overwrite:
                files.clear()
            if result := _finished_result(files):
                note(f"Seed {files.seed} is already finished. --overwrite trains it again.")
            else:
                record = self.setup.checkpoint_record(files.seed)
                model, curve = self._train(files, record, compiled)
                result = self._score(model, files, record)
                result |= curve | {"timings": result["timings"] | curve["timings"]}
                files.publish(result)  # what follows can fail, or be interrupted, without losing this
            mark_finished(files.folder)
            self._complete(result, files)
            files.publish(result)
        return result

    def _train(self, files: SeedFiles, record: dict[str, Any], compiled: bool) -> tuple[LinkPredictor, Result]:
        watch, training = Stopwatch(), self.setup.recipe.training
        trainer = self.setup.trainer(files.seed, compiled)
        write_json(files.folder / RECORD, record)
        parameters = sum(parameter.numel() for parameter in trainer.model.parameters() if parameter.requires_grad)
        files.log(f"Seed {files.seed}: {parameters:,} parameters.", show=training is not None)
        files.log(f"Settings: {record['settings']}", show=False)
        if training is None:
            trainer.observe_training_events()
            write_tensors(files.folder / TENSORS, capture(trainer.model))
            curve: Result = {"epochs": [], "best_epoch": 0, "stopped_early": False}
            return trainer.model, curve | {"parameters": parameters, "timings": watch.read("train_")}

        epochs = Epochs(trainer.model, trainer.step.optimizer, training, files.folder)
        if progress := self._progress_to_take_up(files):
            epochs.resume(progress)
            origin = "" if progress.parent == files.folder else f" of {progress.parent}"
            files.log(f"Resuming after epoch {len(epochs.done)}{origin}.")
        for count, number in enumerate(epochs):
            self._run_epoch(trainer, epochs, number, files, foretell=not count)
        curve = epochs.finish()
        load_into(trainer.model, epochs.best)
        return trainer.model, curve | {"parameters": parameters, "timings": _total_times(epochs.done)}

    def _run_epoch(self, trainer: LinkTrainer, epochs: Epochs, number: int, files: SeedFiles, foretell: bool) -> None:
        watch = Stopwatch()
        epoch: Epoch = {"loss": trainer.train_epoch(number, foretell), "train_seconds": watch.seconds}
        captured = capture(trainer.model)
        epoch["validation"] = trainer.measure("validation")
        if number % self.execution.test_interval_epochs == 0:
            epoch["test"] = trainer.measure("test")
        epoch |= watch.read()
        files.log(epochs.add(epoch, captured))
        for listener in self.listeners:
            listener(files, number, epoch)

    def _progress_to_take_up(self, files: SeedFiles) -> Path | None:
        """The seed's own; or the furthest of a run that differs only in its limits and has not passed these."""
        training, folders = self.setup.recipe.training, [files.folder]
        assert training is not None
        if self.execution.continue_from:
            named = Path(self.execution.continue_from).expanduser()
            folders.append(named if (named / RECORD).exists() else named / files.folder.name)
            if not _saved_epochs(folders[-1]):
                raise DiffDyGError(f"--continue_from: {folders[-1]} holds no epochs to go on from.")
        elif not self.execution.overwrite:
            folders += self._folders_of_the_same_lineage(files)
        saved = {path: epochs for folder in folders for path, epochs in _saved_epochs(folder).items()}
        usable = [path for path, epochs in saved.items() if would_reach(epochs, training)]
        if self.execution.continue_from and not usable:
            raise DiffDyGError(f"--continue_from: {folders[-1]} is already past --num_epochs or --patience.")
        return max(usable, key=lambda path: len(saved[path]), default=None)

    def _folders_of_the_same_lineage(self, files: SeedFiles) -> list[Path]:
        folders = []
        for run in runs_on_disk(files.output_dir, files.model_name, files.dataset_name):
            if (saved := run.seeds.get(files.seed)) is None:
                continue
            if saved.record.get("lineage") == self.setup.lineage:
                folders.append(saved.folder)
            elif files.seed not in run.finished and not differences(saved.values, self.setup.recipe.values()):
                note(f"Other code or data left a run unfinished. --continue_from {saved.folder.parent} takes it up.")
        return folders

    def _score(self, model: LinkPredictor, files: SeedFiles, record: dict[str, Any]) -> Result:
        setup, watch = self.results.setup, Stopwatch()
        scorer, training = setup.scorer(model, files.seed), setup.recipe.training
        cases = [("random", part) for part in PARTS[:2]] + [(s, part) for s in self.strategies for part in PARTS[2:]]
        negatives = self.results.under_negatives(scorer, files.seed, cases)
        result = setup.result(record, "link_prediction", negatives["random"])
        files.log(f"Test metrics: {result['test metrics']}", show=False)
        if has_shortlist(scorer) or (training and training.stop_on == "mrr"):
            result["validation_mrr"] = quick_mrr(scorer, setup.data)
        timings = watch.read("evaluation_")
        return result | {"negative_sample_strategy": "random", "timings": timings, "negatives": negatives}

    def _complete(self, result: Result, files: SeedFiles) -> None:
        """Adds what a finished seed lacks: a strategy that was not asked for then, and the top 10 on imported data."""
        setup = self.results.setup
        missing = [(name, part) for name in self.strategies if name not in result["negatives"] for part in PARTS[2:]]
        lacks_top_ten = setup.data.dataset.description is not None and "top_ten" not in result
        if not missing and not lacks_top_ten:
            return
        scorer = setup.saved_scorer(Checkpoint.open(files.folder))
        result["negatives"] |= self.results.under_negatives(scorer, files.seed, missing)
        if lacks_top_ten:
            result["top_ten"] = top_ten(scorer, setup.data.splits)


def _total_times(epochs: Sequence[Epoch]) -> dict[str, float]:
    """Epochs that version 0.1 saved have no time on the CPU."""
    names = [name for name in ("seconds", "cpu_seconds") if all(name in epoch for epoch in epochs)]
    return {f"train_{name}": sum(epoch[name] for epoch in epochs) for name in names}


def _finished_result(files: SeedFiles) -> Result | None:
    """A result may be left from a training whose weights are gone, so it is not enough by itself."""
    result = files.result()
    if result is None or (files.folder / RESUME).exists():
        return None
    try:
        Checkpoint.open(files.folder)
    except Damaged as error:
        note(f"{error} Repairing seed {files.seed}.")
        return None
    return result


def _saved_epochs(folder: Path) -> dict[Path, list[Epoch]]:
    found: dict[Path, list[Epoch]] = {}
    for path in (folder / RESUME, folder / LAST_EPOCH):
        try:
            found |= {path: read_notes(path)["epochs"]} if path.exists() else {}
        except Damaged as error:
            note(f"{error} Its epochs will be trained again.")
    return found
