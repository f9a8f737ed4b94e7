"""Splits, negatives, metrics, the oracle and ranking, against direct readings of their definitions."""

import json
import os
import random
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import REFERENCE, ROOT, make_dataset, make_events, make_graph, random_events, small_model
from sklearn.metrics import average_precision_score, roc_auc_score

import diffdyg
from evaluate_models_utils.link_evaluation import PARTS, LinkEvaluation
from evaluate_models_utils.metrics import grouped_metrics
from evaluate_models_utils.oracle import oracle_scores
from evaluate_models_utils.scoring import Scorer
from utils.data.datasets import read_dataset
from utils.data.splits import split_events
from utils.device.runtime import Runtime
from utils.errors import DiffDyGError
from utils.sampling.negatives import draw_negatives

EVENTS = random_events(count=1500, nodes=40, moments=200)
MEASURED = json.loads((REFERENCE / "dyglib_measured.json").read_text())
# Real datasets are not part of the project. These tests run where a folder of them is named.
REAL_DATA = Path(ROOT, os.environ.get("DIFFDYG_TEST_DATA", "no folder named"))
# Test AP of the oracle, its AUC, and the percentage of negatives that are real events.
ORACLE = {
    "wikipedia": (99.87, 99.94, 0.13), "uci": (99.95, 99.98, 0.07), "enron": (96.56, 97.89, 5.30),
    "CanParl": (94.11, 96.75, 6.83), "USLegis": (78.02, 85.21, 29.72), "UNvote": (62.05, 67.28, 69.19),
}  # fmt: skip


def pairs(events):
    return list(zip(events.src.tolist(), events.dst.tolist(), strict=True))


def triples(events):
    return [(*pair, time) for pair, time in zip(pairs(events), events.time.tolist(), strict=True)]


def test_split():
    splits, (val_time, test_time) = split_events(make_dataset(EVENTS), 0.2, 0.1), np.quantile(EVENTS.time, [0.7, 0.9])
    late = EVENTS[EVENTS.time > val_time]
    population = tuple(set(late.src.numpy()).union(set(late.dst.numpy())))
    held_out = set(random.Random(2020).sample(population, len(EVENTS.nodes()) // 10))
    train = [event for event in triples(EVENTS) if event[2] <= val_time and not held_out & set(event[:2])]
    known = {node for event in train for node in event[:2]}
    assert triples(splits.train) == train
    for part, keep in (("validation", late.time <= test_time), ("test", late.time > test_time)):
        assert triples(getattr(splits, part)) == triples(late[keep])
        assert triples(getattr(splits, f"new_node_{part}")) == [e for e in triples(late[keep]) if set(e[:2]) - known]


def test_an_empty_split_is_named():
    with pytest.raises(DiffDyGError, match=r"validation split of made is empty.*2 distinct times"):
        split_events(make_dataset(make_events(range(1, 11), range(2, 12), [1] * 9 + [2])), 0.15, 0.15)


def test_random_negatives_follow_numpys_stream():
    stream, expected = np.random.RandomState(2), []
    for size in (200, 200, 50):
        stream.randint(0, len(set(EVENTS.src.tolist())), size)
        expected += list(np.unique(EVENTS.dst)[stream.randint(0, len(set(EVENTS.dst.tolist())), size)])
    negatives = draw_negatives("random", EVENTS[-450:], EVENTS, 2, 0)
    assert (negatives.dst.tolist(), negatives.src.tolist()) == (expected, EVENTS.src[-450:].tolist())


@pytest.mark.parametrize("strategy", ["historical", "inductive"])
@pytest.mark.parametrize("seed", range(3))
def test_negatives_seen_before(strategy, seed):
    positives, until = EVENTS[650:], 70.0
    negatives = draw_negatives(strategy, positives, EVENTS, seed, until)
    for start in range(0, len(positives), 200):
        batch, drawn = positives[start : start + 200], pairs(negatives)[start : start + 200]
        pool = {event[:2] for event in triples(EVENTS) if event[2] <= batch.time[0]}
        pool -= {event[:2] for event in triples(EVENTS) if batch.time[0] <= event[2] <= batch.time[-1]}
        pool -= {event[:2] for event in triples(EVENTS) if event[2] <= until and strategy == "inductive"}
        filled = max(len(batch) - len(pool), 0)
        assert set(drawn[filled:]) <= pool
        assert len(set(drawn[filled:])) == len(batch) - filled
        assert len(set(drawn[:filled]) - set(pairs(batch))) == filled


def test_historical_negatives_are_uniform_over_pairs_not_events():
    events = make_events([1] * 50 + [2, 3, 4, 5], [2] * 50 + [3, 4, 5, 6], [0] * 53 + [1])
    counts = Counter(pairs(draw_negatives("historical", events[-1:], events, seed, 0))[0] for seed in range(400))
    assert counts.keys() == {(1, 2), (2, 3), (3, 4), (4, 5)}
    assert min(counts.values()) > 70


def test_samplers_take_a_graph_whose_pairs_would_not_fit_in_memory():
    events = make_events(range(1, 200_001), range(300_001, 500_001), range(200_000))
    for strategy in ("inductive", "filtered"):
        assert not set(pairs(draw_negatives(strategy, events[-400:], events, 0, 199_900))) & {pairs(events)[-1]}


def test_filtered_negatives_are_never_real_and_reach_all_others():
    dense = random_events(count=900, nodes=8, moments=6)
    passes, real = [draw_negatives("filtered", dense, dense, seed, 0) for seed in range(20)], set(triples(dense))
    drawn = {(*pair, t) for negatives in passes for pair, t in zip(pairs(negatives), dense.time.tolist(), strict=True)}
    free = {(u, v, t) for u, _, t in real for v in dense.dst.tolist()} - real
    assert {event for event in drawn if event[1]} == free
    assert (
        {(u, t) for u, v, t in drawn if not v} == {(u, t) for u, _, t in real} - {(u, t) for u, _, t in free} != set()
    )


@pytest.mark.parametrize("levels", [1, 2, 7, 10**9])
def test_metrics_equal_scikit_learns(levels):
    generator = np.random.default_rng(levels)
    scores, labels, groups = (generator.integers(limit, size=900) for limit in (levels, 2, 6))
    precision, area = grouped_metrics(scores.astype(float), labels, 3 * groups)
    for group in range(6):
        own = labels[groups == group], scores[groups == group]
        assert (precision[group], area[group]) == pytest.approx((average_precision_score(*own), roc_auc_score(*own)))


def test_oracle_and_breakdown():
    splits = split_events(make_dataset(EVENTS), 0.15, 0.3)
    evaluation, case, test = LinkEvaluation(splits, False), ("random", "test"), splits.test
    wrong = list(zip(test.src.tolist(), evaluation.negatives(case).dst.tolist(), test.time.tolist(), strict=True))
    equal, from_source = Counter(triples(test)), Counter((u, t) for u, _, t in triples(test))
    negative = oracle_scores(test, *evaluation.negatives(case), test.time)
    assert negative.tolist() == [equal[u, v, t] / from_source[u, t] for u, v, t in wrong]
    shares = [np.mean([query in equal for query in wrong[start : start + 200]]) for start in range(0, len(test), 200)]
    assert evaluation.oracle(case)["real_negative_share"] == pytest.approx(np.mean(shares))

    positive = torch.rand(len(test)).double()
    parts = evaluation.breakdown(case, positive, negative, Scorer(None, make_graph(EVENTS, 40), Runtime()))
    new = torch.tensor([(u, v) not in pairs(EVENTS[EVENTS.time < t]) for u, v, t in triples(test)])
    labels = [1] * int(new.sum()) + [0] * int(new.sum())
    assert parts["new_pairs"]["roc_auc"] == pytest.approx(
        roc_auc_score(labels, torch.cat([positive[new], negative[new]]))
    )
    assert parts["repeated_pairs"]["events"] == (~new).sum()
    assert sum(part["events"] for part in parts["over_time"]) == len(test)


def test_a_nan_score_is_an_error():
    model = small_model("GraphMixer")
    model.decoder.logit.bias.data.fill_(torch.nan)
    with pytest.raises(DiffDyGError, match=r"query \(source 1, .* as nan"):
        Scorer(model, make_graph(EVENTS, 40), Runtime.choose(-1, "float32")).pairs(
            *torch.ones(2, 1).long(), EVENTS.time[:1]
        )


@pytest.mark.parametrize("name", MEASURED)
def test_real_datasets_give_dyglibs_figures(name):
    if not (REAL_DATA / name).is_dir():
        pytest.skip("set DIFFDYG_TEST_DATA to a folder with this dataset")
    splits, measured = split_events(read_dataset(REAL_DATA / name, name), 0.15, 0.15), MEASURED[name]
    assert {part: len(getattr(splits, part)) for part in measured["events"]} == measured["events"]
    assert len(splits.train.nodes()) == measured["train_nodes"]
    assert splits.train.edge.sum() == measured["sum_of_train_edge_ids"]
    evaluation = LinkEvaluation(splits, False)
    drawn = {part: evaluation.negatives(("random", part)).dst[:6].tolist() for part in PARTS}
    assert drawn == measured["first_random_negative_destinations"]
    found = evaluation.oracle(("random", "test"))
    figures = found["oracle"]["average_precision"], found["oracle"]["roc_auc"], found["real_negative_share"]
    assert tuple(round(100 * figure, 2) for figure in figures) == ORACLE[name]
    for strategy, expected in measured.get("edgebank_best_configs_same_time_visible", {}).items():
        flags = {"same_time_visible": True, "load_best_configs": True, "negative_sample_strategy": strategy}
        (result,) = diffdyg.evaluate("EdgeBank", name, data_dir=REAL_DATA, num_runs=1, **flags)
        ours = {metric: float(value) for metric, value in result["test metrics"].items()}
        assert ours == pytest.approx(expected, abs=1e-9 if strategy == "random" else 0.007)


@pytest.mark.parametrize("name", ["Heuristic", "EdgeBank"])
def test_a_sample_is_whole_batches_with_the_scores_that_they_have_among_all(name):
    events = random_events(count=2500, nodes=40, moments=900)
    splits, case = split_events(make_dataset(events), 0.1, 0.5), ("historical", "test")
    scorer = Scorer(small_model(name), make_graph(events, 40), Runtime())
    everything, sample = LinkEvaluation(splits, False), LinkEvaluation(splits, False, most_events=600)
    positive, negative = everything.score(scorer, [case])[case]
    batches = [(positive.split(200)[k], negative.split(200)[k]) for k in (0, 3, 6)]
    expected = [roc_auc_score([1] * len(a) + [0] * len(b), torch.cat([a, b])) for a, b in batches]
    found = sample.metrics(case, *sample.score(scorer, [case])[case])
    assert (found["roc_auc"], found["sampled_events"]) == (pytest.approx(np.mean(expected)), len(splits.test) - 800)
