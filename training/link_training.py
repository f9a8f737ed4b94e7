"""Training link prediction, seed by seed."""

import time
from dataclasses import asdict
from typing import Any

import torch

from evaluate_models_utils.link_evaluation import PARTS
from evaluate_models_utils.scoring import BlockFeed, Scorer
from models.base import LinkPredictor
from training.checkpoints import TENSORS, capture, load_into, write_record, write_tensors
from training.experiment import Experiment, Flags, check_flags, chosen_model
from training.link_results import LinkReport
from training.loop import RESUME, History, Task, check_loss, is_finished, train_until_stopped
from training.runs import Run, exclusive, result_record
from training.saved_runs import LATEST
from training.settings import Runs, Selection
from training.step import TrainingStep, WeightAverage
from utils.data.datasets import Dataset
from utils.files import read_json, write_bytes
from utils.hashing import derive_seed
from utils.progress import note, progress
from utils.sampling.negatives import training_pairs
from utils.settings import build

PUBLISHED_STRATEGIES = ("random", "historical", "inductive")
# Compiling takes most of a minute, and is expected to save a millisecond or two a step.
_COMPILE_FROM_STEPS = 30_000
_STEPS_PER_LOSS_CHECK = 256  # reading the loss waits for the GPU


def train_link_prediction(flags: Flags, dataset: Dataset | None = None) -> tuple[list[Run], list[dict[str, Any]]]:
    """Train every seed that is not finished, and return all of them with their results."""
    spec = chosen_model(flags)
    runs, first_seed = build(Runs, spec.defaults, flags), build(Selection, flags).seed
    filtered = runs.negative_sample_strategy == "filtered"
    check_flags(flags, spec, unused=[] if filtered else ["negative_sample_strategy"])
    experiment = Experiment.from_flags(flags, spec, dataset)
    trainer = LinkTrainer(experiment, runs, PUBLISHED_STRATEGIES + ("filtered",) * filtered)
    seeds = range(first_seed, first_seed + runs.num_runs)
    return [Run.of(experiment, seed) for seed in seeds], [trainer.run_seed(seed) for seed in seeds]


class LinkTrainer:
    def __init__(self, experiment: Experiment, runs: Runs, strategies: tuple[str, ...] = PUBLISHED_STRATEGIES) -> None:
        self.experiment, self.runs, self.strategies = experiment, runs, strategies
        self.report, splits, runtime = LinkReport(experiment.in_float32()), experiment.data.splits, experiment.runtime
        note(
            f"{experiment.spec.name} on {experiment.data.dataset.name}: {len(splits.train):,} training, "
            f"{len(splits.validation):,} validation and {len(splits.test):,} test events; {runtime.device.type}, "
            f"{runtime.precision}; run {experiment.run_id}"
        )

    def run_seed(self, seed: int) -> dict[str, Any]:
        experiment, run = self.experiment, Run.of(self.experiment, seed)
        with exclusive(run.folder):
            write_bytes(run.folder.parents[1] / LATEST, run.run_id.encode())
            if is_finished(run.folder, run.result_path()):
                note(f"Seed {seed} is already finished.")
                result = read_json(run.result_path(), "result")
                if missing := [strategy for strategy in self.strategies if strategy not in result["negatives"]]:
                    scorer = self.report.saved_scorer(run.folder)
                    result["negatives"] |= self.report.describe(scorer, seed, missing, PARTS[2:])
            else:
                write_record(run.folder, experiment, seed)
                result = self._train_and_score(run)
            run.publish(result)
            (run.folder / RESUME).unlink(missing_ok=True)
        return result

    def _train_and_score(self, run: Run) -> dict[str, Any]:
        experiment, started = self.experiment, time.perf_counter()
        model = experiment.new_model(run.seed)
        parameters = sum(parameter.numel() for parameter in model.parameters() if parameter.requires_grad)
        run.log(f"Seed {run.seed}: {parameters:,} parameters.", show=experiment.training is not None)
        run.log(f"Settings: {experiment.settings()}", show=False)
        if experiment.training is None:
            scorer, history = experiment.fitted_scorer(model, run.seed), History()
            write_tensors(run.folder / TENSORS, capture(scorer))
            train_seconds = time.perf_counter() - started
        else:
            task, interval = self.task(model, run.seed), self.runs.test_interval_epochs
            best, history = train_until_stopped(task, experiment.training, interval, run.folder, run.seed, run.log)
            load_into(model, best)
            scorer = self.report.experiment.scorer(model, run.seed)
            train_seconds = sum(epoch["seconds"] for epoch in history.epochs)

        started = time.perf_counter()
        negatives = self.report.describe(scorer, run.seed, self.strategies, PARTS[2:], also_validate="random")
        result = result_record(experiment, run, "link_prediction", negatives["random"])
        run.log(f"Test metrics: {result['test metrics']}", show=False)
        return result | {
            "negative_sample_strategy": "random",
            "parameters": parameters,
            "timings": {"train_seconds": train_seconds, "evaluation_seconds": time.perf_counter() - started},
            **asdict(history),
            "negatives": negatives,
        }

    def task(self, model: LinkPredictor, seed: int) -> Task:
        experiment, training, data = self.experiment, self.experiment.training, self.experiment.data
        assert training is not None
        runtime, events = experiment.runtime, data.splits.train
        train, scorer = Scorer(model, data.graphs[0], runtime), experiment.scorer(model, seed)
        model.fit(train.past, seed)
        steps = -(-len(events) // training.batch_size) * min(training.num_epochs, 2 * training.patience)
        worth_compiling = runtime.on_gpu and not train.past.features_on_host
        worth_compiling &= steps * self.runs.num_runs >= _COMPILE_FROM_STEPS
        compiled = self.runs.compile == "always" or (self.runs.compile == "auto" and worth_compiling)
        step = TrainingStep(train, training, compiled, self.runs.cuda_graphs)
        moved = events.to(runtime.device)

        def train_epoch(epoch: int) -> float:
            model.train()
            train.past.reseed(seed, epoch)
            train.reset(derive_seed(seed, epoch))
            feed = BlockFeed(step.observe, runtime.device, moved)
            visible = feed.visible_to_own_events(events.time, data.protocol.same_time_visible)
            src, candidates = (ids.to(runtime.device) for ids in training_pairs(events, training.historical_share))
            average = WeightAverage(model.parameters()) if training.average_weights else None
            total, starts = torch.zeros((), device=runtime.device), range(0, len(events), training.batch_size)
            for number, start in enumerate(progress(starts, f"epoch {epoch}"), 1):
                rows = slice(start, start + training.batch_size)
                feed.advance(int(visible[start]))  # a step has one state: the one its earliest query may see
                total += step(src[rows], candidates[rows], moved.time[rows])
                if average:
                    average.add_step()
                if not runtime.on_gpu or number % _STEPS_PER_LOSS_CHECK == 0:
                    check_loss(float(total), epoch)
            if average:
                average.apply()
            feed.finish()
            return float(total) / len(starts)

        def measure(part: str) -> dict[str, float]:
            case = "random", part
            metrics = data.evaluation.metrics(case, *data.evaluation.score(scorer, [case])[case])
            return {name: metrics[name] for name in ("average_precision", "roc_auc")}

        return Task(
            model,
            step.optimizer,
            train_epoch,
            lambda: capture(scorer),
            lambda: measure("validation"),
            lambda: measure("test"),
        )
