"""Scoring leaves a model as it was, and a model's copies go their own ways."""

import copy
import io
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from helpers import MODELS, make_graph, random_events, small_model

from models.base import Stateful
from models.layers.attention import Attention
from models.registry import find_model
from utils.device.skipping import Layout, fixed_shapes, shapes_are_fixed
from utils.sampling.pair_bank import PairBank

EVENTS = random_events()
BANKS = [
    ("EdgeBank", {"edge_bank_memory_mode": "repeat_threshold_memory"}),
    ("EdgeBank", {"edge_bank_memory_mode": "time_window_memory", "time_window_mode": "repeat_interval"}),
]
STATEFUL = [(name, {}) for name in MODELS if issubclass(find_model(name).model_class, Stateful)] + BANKS


@torch.no_grad()
def scores(model, past):
    nodes = torch.arange(1, 11)
    return model(past, nodes, nodes.expand(10, -1), torch.full((10,), 200.0).double())


@torch.no_grad()
def after(model, past, *blocks):
    for block in blocks:
        model.observe(past, block)
    return model


def contents(model):
    """Everything that the model's modules hold, as bytes."""

    class ByValue(pickle.Pickler):
        def persistent_id(self, value):
            return repr(value.tolist()) if isinstance(value, torch.Tensor) else None

    buffer = io.BytesIO()
    ByValue(buffer).dump(model)
    return buffer.getvalue()


@pytest.mark.parametrize(("name", "settings"), [(name, {}) for name in MODELS] + BANKS)
def test_threads_score_alike_and_change_nothing(name, settings):
    model, past = small_model(name, num_trees=2, **settings), make_graph(EVENTS)
    model.fit(past, 0)
    if isinstance(model.eval(), Stateful):
        after(model, past, EVENTS[:100], EVENTS[100:120])
    before = contents(model)
    expected = scores(model, past)
    with ThreadPoolExecutor(3) as pool:
        assert all(found.equal(expected) for found in pool.map(scores, [model] * 3, [past] * 3))
    assert contents(model) == before


def test_one_threads_switches_do_not_reach_another():
    layer, x, seen = Attention(4, 1), torch.randn(3, 4), []

    def score():
        layer(x, Layout(1, 3))
        seen.append(shapes_are_fixed(x))

    with fixed_shapes(), layer.recording() as maps:
        thread = threading.Thread(target=score)
        thread.start()
        thread.join()
        score()
    assert (seen, len(maps)) == ([False, True], 1)


@pytest.mark.parametrize(("name", "settings"), STATEFUL)
def test_copies_and_snapshots_are_independent(name, settings):
    past, empty = make_graph(EVENTS), small_model(name, **settings)
    start, one_way, another = EVENTS[:50], EVENTS[50:70], EVENTS[200:260]
    expected = [scores(after(copy.deepcopy(empty), past, start, block), past) for block in (one_way, another)]
    assert not torch.equal(*expected)

    original = after(copy.deepcopy(empty), past, start)
    duplicate, snapshot = copy.deepcopy(original), original.snapshot()
    empty.restore(snapshot)
    for model, block in ((original, one_way), (duplicate, another), (empty, another)):
        after(model, past, block)
    assert torch.equal(scores(original, past), expected[0])
    assert torch.equal(scores(duplicate, past), expected[1])
    assert torch.equal(scores(empty, past), expected[1])

    duplicate.restore(original.snapshot())
    original.restore(snapshot)
    assert torch.equal(scores(after(original, past, another), past), expected[1])
    assert torch.equal(scores(duplicate, past), expected[0])


def test_a_bank_that_goes_back_keeps_what_it_had_sorted():
    bulk = PairBank().extended(EVENTS[:200])
    earlier = bulk.extended(EVENTS[200:220]).holding(EVENTS[:210])
    assert earlier.earlier is bulk
    assert earlier.events().edge.tolist() == list(range(1, 211))
