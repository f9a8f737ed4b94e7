"""A model's declared size per pair bounds its memory on the path that a GPU takes, where calls are sized by it."""

import weakref

import pytest
import torch
from helpers import MODELS, make_graph, random_events
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from models.base import EMBEDDING_DIM, DataShape, Shortlister
from models.registry import find_model
from utils.device.skipping import fixed_shapes
from utils.settings import build

SCORING_BYTES_PER_FLOAT, TRAINING_BYTES_PER_FLOAT = 40, 200
EVENTS = random_events()
# A shortlister's memory goes by sources, and it takes those in portions of its own.
SIZED_BY_PAIR = [name for name in MODELS if not issubclass(find_model(name).model_class, Shortlister)]


class PeakMemory(TorchDispatchMode):
    """The most bytes that the results of operators have held at once."""

    def __init__(self):
        super().__init__()
        self.live, self.peak = {}, 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **(kwargs or {}))
        inputs = {storage.data_ptr() for storage in storages((args, kwargs))}
        for storage in storages(result):
            if storage.data_ptr() not in inputs:
                self.live[storage.data_ptr()] = storage.nbytes()
                weakref.finalize(storage, self.live.pop, storage.data_ptr(), None)
        self.peak = max(self.peak, sum(self.live.values()))
        return result


def storages(values):
    return [value.untyped_storage() for value in tree_leaves(values) if isinstance(value, torch.Tensor)]


def peak_bytes(model, past, pairs, training):
    """With one candidate a source, which shares the least."""
    batch = past.events[-pairs:]
    model.train(training).zero_grad()
    with fixed_shapes(), torch.set_grad_enabled(training), PeakMemory() as memory:
        scores = model(past, batch.src, batch.dst[:, None], batch.time)
        if training:
            scores.sum().backward()
    return memory.peak


def bytes_per_pair(model, past, pairs, training):
    """The growth with the number of pairs. Indexes and the weights' gradients do not grow."""
    _, few, more = (peak_bytes(model, past, count, training) for count in (1, pairs, 2 * pairs))
    return (more - few) / pairs


def test_the_meter_sees_what_is_made_and_freed():
    with PeakMemory() as memory:
        kept = torch.ones(1000)
        for _ in range(3):
            (kept + 1).view(10, 100).neg_()
    assert memory.peak == 8000


@pytest.mark.parametrize("name", SIZED_BY_PAIR)
def test_a_call_peaks_below_the_declared_size(name):
    spec, past = find_model(name), make_graph(EVENTS, node_width=EMBEDDING_DIM, edge_width=EMBEDDING_DIM)
    model = spec.model_class(build(spec.config_class, {"num_trees": 5}), DataShape(20, 20, len(EVENTS)))
    model.fit(past, 0)
    floats = model.fixed_floats_per_pair or model.floats_per_pair
    pairs = max(2, min(128, 2**18 // floats))
    assert bytes_per_pair(model, past, pairs, training=False) < SCORING_BYTES_PER_FLOAT * floats
    if model.trainable:
        assert bytes_per_pair(model, past, pairs, training=True) < TRAINING_BYTES_PER_FLOAT * floats
