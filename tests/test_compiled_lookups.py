"""Every look-up that a model makes finds the same events when it is compiled.

Compiled for a GPU, torch 2.11 and 2.12 drop the offset of a slice that is searched, which lets a query see the future.
Without a GPU, the look-ups are traced instead, and none may search such a slice.
"""

from functools import partial

import pytest
import torch
from helpers import TRAINABLE, make_graph, random_events, small_model
from torch.utils._python_dispatch import TorchDispatchMode

from models.base import Stateful
from models.layers.history_features import HistoryFeatures, latest_partners
from models.layers.sequences import co_occurrence
from models.RepeatMixer import _second_order_entries
from utils.device.skipping import fixed_shapes, last_writer
from utils.sampling.neighborhoods import next_hop, rooted_history, sample_tree
from utils.sampling.temporal_graph import TemporalGraph

EVENTS = random_events(start=1.0)
TPNET = small_model("TPNet", snapshot_seconds=3)
HISTORY_FEATURES = {device: HistoryFeatures().to(device) for device in ["cpu"] + ["cuda"] * torch.cuda.is_available()}


def span(found):
    return found.size, found.latest(3)


def history_features(past, nodes, time):
    features = HISTORY_FEATURES[nodes.device.type]
    partners = past.neighbors(nodes, time, 3).node
    return features.of_ends(past, nodes, time), features.of_partners(past, partners, nodes, time)


def second_hop(past, nodes, time):
    first = past.neighbors(nodes, time, 3).node
    return next_hop(past, first, first, time, 2)


def sampled(strategy, past, nodes, time):
    return sample_tree(past, nodes, time, 3, 2, strategy, 0.01)


# Each takes the past, the nodes of both ends of some pairs, and their times.
LOOKUPS = {
    "count_before": lambda past, nodes, time: past.count_before(time),
    "history": lambda past, nodes, time: span(past.history(nodes, time)),
    "shared_history": lambda past, nodes, time: span(past.shared_history(nodes, nodes.flip(0), time)),
    "pair_history": lambda past, nodes, time: span(past.pair_history(*nodes.chunk(2), time.chunk(2)[1])),
    "recent": partial(sampled, "recent"),
    "uniform": partial(sampled, "uniform"),
    "time_interval_aware": partial(sampled, "time_interval_aware"),
    "next_hop": second_hop,
    "rooted_history": lambda past, nodes, time: rooted_history(past, nodes, time, 4),
    "co_occurrence": lambda past, nodes, time: co_occurrence(past.neighbors(nodes, time, 5).node[:, 1:]),
    "last_writer": lambda past, nodes, time: last_writer(nodes[1:]),
    "latest_partners": lambda past, nodes, time: latest_partners(past, nodes, time, 2),
    "history_features": history_features,
    "RepeatMixer": lambda past, nodes, time: _second_order_entries(past, past.neighbors(nodes, time, 3).node, time),
    "TPNet": lambda past, nodes, time: TPNET._retime(past, time),
}


def arguments(lookup, runs, device):
    """A graph whose indexes are built, as they are before a step is compiled, and queries at events' own times."""
    events = EVENTS.to(torch.device(device))
    batch = events[20::35]
    query = torch.cat([batch.src, batch.dst]), batch.time.repeat(2)
    past = TemporalGraph.without_features(events if runs == 1 else events[:200])
    if runs == 2:
        lookup(past, *query)
        past.append(events[200:])
    return past, *query


def assert_compiles_to_the_same(name, runs, device):
    lookup = LOOKUPS[name]
    query = arguments(lookup, runs, device)
    expected = lookup(*query)
    torch.compiler.reset()
    found = torch.compile(lookup, fullgraph=True, dynamic=False)(*query)
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=0)  # exact for whole numbers


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("runs", [1, 2])
@pytest.mark.parametrize("name", LOOKUPS)
def test_compiled_for_a_gpu_it_finds_what_it_did(name, runs):
    assert_compiles_to_the_same(name, runs, "cuda")


class Searches(TorchDispatchMode):
    """Where in its storage each searched tensor starts."""

    def __init__(self):
        super().__init__()
        self.offsets = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        searched = {torch.ops.aten.searchsorted: 0, torch.ops.aten.bucketize: 1}.get(operator.overloadpacket)
        if searched is not None:
            self.offsets.append(args[searched].storage_offset())
        return operator(*args, **(kwargs or {}))


def test_a_search_in_a_slice_is_noticed():
    times = torch.arange(5.0)
    with Searches() as searches:
        torch.searchsorted(times[1:], times)
        torch.bucketize(times, times[2:].contiguous())
    assert searches.offsets == [1, 2]


@pytest.mark.parametrize("runs", [1, 2])
@pytest.mark.parametrize("name", LOOKUPS)
def test_no_lookup_searches_a_slice(name, runs):
    query = arguments(LOOKUPS[name], runs, "cpu")
    with fixed_shapes(), Searches() as searches:
        LOOKUPS[name](*query)
    assert set(searches.offsets) == {0}


@pytest.mark.parametrize("name", TRAINABLE)
@torch.no_grad()
def test_no_model_searches_a_slice(name):
    """Also covers a search that the list above lacks."""
    model, past, batch = small_model(name, snapshot_seconds=3), make_graph(EVENTS), EVENTS[200:204]
    with fixed_shapes(), Searches() as searches:
        model(past, batch.src, batch.dst[:, None], batch.time)
        if isinstance(model, Stateful):
            model.observe(past, batch)
    assert set(searches.offsets) == {0}
