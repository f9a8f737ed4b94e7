"""Our splits and negatives against what DyGLib's own code gave on two generated graphs with ties."""

import json

import numpy as np
import pytest
from helpers import REFERENCE, make_dataset, make_events

from evaluate_models_utils.link_evaluation import LinkEvaluation
from utils.data.splits import split_events

GRAPHS = json.loads((REFERENCE / "dyglib_splits.json").read_text())["graphs"]
EVALUATED = ["validation", "new_node_validation", "test", "new_node_test"]
BATCH = 200


def numbers(text):
    return [int(word) for word in text.split()]


def selected(items, mask):
    bits = int(mask, 16)
    return [item for place, item in enumerate(items) if bits >> place & 1]


def pairs(events):
    return list(zip(events.src.tolist(), events.dst.tolist(), strict=True))


@pytest.fixture(params=GRAPHS)
def dyglib(request):
    return GRAPHS[request.param]


@pytest.fixture
def splits(dyglib):
    events = make_events(*(numbers(dyglib[column]) for column in ("src", "dst", "time")))
    return split_events(make_dataset(events), 0.15, 0.15)


@pytest.mark.parametrize("part", ["train", *EVALUATED])
def test_each_part_has_dyglibs_events(dyglib, splits, part):
    assert getattr(splits, part).edge.tolist() == selected(splits.everything.edge.tolist(), dyglib["parts"][part])


def test_training_lacks_just_the_events_of_dyglibs_held_out_nodes(dyglib, splits):
    held_out = set(numbers(dyglib["held_out"]))
    early = splits.everything[splits.everything.time < splits.validation.time[0]]
    assert len(splits.train) < len(early)
    assert pairs(splits.train) == [pair for pair in pairs(early) if held_out.isdisjoint(pair)]


@pytest.mark.parametrize("part", EVALUATED)
def test_random_negatives_are_dyglibs_draws(dyglib, splits, part):
    negatives = LinkEvaluation(splits, False).negatives(("random", part))
    assert negatives.src.tolist() == getattr(splits, part).src.tolist()
    assert negatives.dst.tolist() == numbers(dyglib["random"][part])


@pytest.mark.parametrize("part", EVALUATED)
@pytest.mark.parametrize("strategy", ["historical", "inductive"])
def test_negatives_from_the_past_come_from_exactly_dyglibs_pools(dyglib, splits, strategy, part, monkeypatch):
    """DyGLib's own draws depend on the order of a set. Ours, drawn many times, must reach all of a pool and no more."""
    stream = np.random.default_rng(0)
    monkeypatch.setattr(np.random, "default_rng", lambda seed: stream)
    draws = [pairs(LinkEvaluation(splits, False).negatives((strategy, part))) for _ in range(250)]
    positives, distinct = pairs(getattr(splits, part)), sorted(set(pairs(splits.everything)))
    for start, mask in zip(range(0, len(positives), BATCH), dyglib[strategy][part], strict=True):
        pool, batch = set(selected(distinct, mask)), positives[start : start + BATCH]
        shortfall, reached = max(len(batch) - len(pool), 0), set()
        for drawn in draws:
            # A pool that is too small is used whole, after random pairs that are not in the batch.
            filling, from_pool = drawn[start : start + shortfall], drawn[start + shortfall : start + BATCH]
            assert set(filling).isdisjoint(batch)
            assert len(set(from_pool)) == len(batch) - shortfall
            reached.update(from_pool)
        assert reached == pool
