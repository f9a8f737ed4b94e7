"""Scoring saved models again: under other negatives, or by ranking."""

import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from evaluate_models_utils.link_evaluation import PARTS
from evaluate_models_utils.ranking import drawn_candidates, rank_events, ranking_metrics, stored_candidates
from evaluate_models_utils.scoring import Scorer
from training.experiment import Experiment, Flags, check_flags, chosen_model
from training.link_results import LinkReport
from training.runs import Run, result_record
from training.saved_runs import experiment_of, find_checkpoints, run_of
from training.settings import TRAINING_ONLY, Ranking, Runs, Saved, Selection
from utils.errors import DiffDyGError
from utils.settings import build, settings_of


def evaluate_link_prediction(flags: Flags) -> list[dict[str, Any]]:
    strategy, ranking = build(Runs, flags).negative_sample_strategy, build(Ranking, flags)
    choice, hits_at = ranking.num_negatives.lower(), ranking.hits_at
    if choice not in ("", "all", "dataset") and not (choice.isdecimal() and int(choice)):
        raise DiffDyGError(f"--num_negatives takes a positive number, all or dataset, not {ranking.num_negatives!r}.")
    idle = [*TRAINING_ONLY, *(["negative_sample_strategy"] if choice else settings_of(Ranking))]

    results, report = [], None
    for experiment, run, scorer, trained in _models(flags, idle):
        report, started = report or LinkReport(experiment), time.perf_counter()
        if choice:
            prefix = f"ranking_{ranking.ranking_split}_{choice}_"
            result = result_record(experiment, run, "ranking", {}, trained)
            result["ranking"] = _rank(experiment, scorer, ranking, [int(k) for k in hits_at])
        else:
            prefix = f"{strategy}_negative_sampling_"
            negatives = report.describe(scorer, run.seed, [strategy], PARTS)
            if "test" not in negatives[strategy]:
                raise _no_negatives(run.dataset_name)
            result = result_record(experiment, run, "link_prediction", negatives[strategy], trained)
            result |= {"negative_sample_strategy": strategy, "negatives": negatives}
        result["timings"] = {"evaluation_seconds": time.perf_counter() - started}
        run.publish(
            result, prefix, keep_as=prefix if result["scoring_precision"] == "float32" else f"bfloat16_{prefix}"
        )
        run.log(f"Wrote {run.result_path(prefix).parents[1] / run.result_path(prefix).name}")
        results.append(result)
    return results


def _no_negatives(name: str) -> DiffDyGError:
    return DiffDyGError(f"There are no negatives to score against: in {name}, every possible one is a real event.")


def _models(flags: Flags, idle: list[str]) -> Iterator[tuple[Experiment, Run, Scorer, dict[str, Any] | None]]:
    """Each seed's model, with the state at the end of training. A model that needs no training is made afresh."""
    if "checkpoint" not in flags and not (spec := chosen_model(flags)).learns:
        check_flags(flags, spec, Saved, Ranking, unused=idle)
        experiment, first = Experiment.from_flags(flags, spec), build(Selection, flags).seed
        for seed in range(first, first + build(Runs, flags).num_runs):
            yield experiment, Run.of(experiment, seed), experiment.fitted_scorer(experiment.new_model(seed), seed), None
        return
    checkpoints = find_checkpoints(flags)
    check_flags(flags, checkpoints[0].spec, Saved, Ranking, unused=idle)
    experiment = experiment_of(checkpoints[0], flags)
    for checkpoint in checkpoints:
        scorer = experiment.scorer(checkpoint.model(experiment.runtime.device), checkpoint.seed)
        yield experiment, run_of(checkpoint, experiment), scorer, checkpoint.record["settings"]


def _rank(experiment: Experiment, scorer: Scorer, ranking: Ranking, hits_at: list[int]) -> dict[str, Any]:
    data, choice, part = experiment.data, ranking.num_negatives.lower(), ranking.ranking_split
    events, folder = data.evaluation.events(part), data.dataset.folder
    if choice != "dataset":
        count = None if choice == "all" else int(choice)
        candidates, width = drawn_candidates(events, data.splits.everything, count, PARTS.index(part))
    elif folder and (folder / f"negatives_{part}.npy").exists():
        arrays = (np.load(folder / f"negatives_{part}{suffix}.npy", mmap_mode="r") for suffix in ("", "_offsets"))
        candidates, width = stored_candidates(*arrays)
    else:
        raise DiffDyGError(f"{data.dataset.name} has no negatives of its own. Give --num_negatives a number, or all.")
    if not width:
        raise _no_negatives(data.dataset.name)
    if part == "test":
        scorer.feed(data.splits.validation).finish()
    feed = scorer.feed(events)
    visible = feed.visible_to_own_events(events.time, data.protocol.same_time_visible)
    rank = rank_events(scorer, events, candidates, width, feed, visible, ranking.ranking_memory_mb)

    repeated = data.evaluation.repeated(part, scorer.past)
    subsets = {"all": rank, "repeated_pairs": rank[repeated], "new_pairs": rank[~repeated]}
    metrics = {
        name: {"events": len(some), **ranking_metrics(some, hits_at)} for name, some in subsets.items() if len(some)
    }
    return {"split": part, "num_negatives": choice, "most_negatives": width, "metrics": metrics}
