"""Samplers against scans of the events, on graphs with ties, self-loops, empty histories and millisecond times."""

import math
from collections import Counter

import numpy as np
import plain_models
import pytest
import torch
from helpers import history, left_padded, make_events, random_events

from utils.data.events import Events
from utils.sampling.neighborhoods import next_hop, rooted_history, sample_tree
from utils.sampling.temporal_graph import TemporalGraph

GRAPHS = [random_events(seed, start=start) for seed, start in enumerate((0, 1.7e12, -60.5))]
RANDOM = ("uniform", "time_interval_aware")


def queries(events, count=60):
    time = events.time[torch.randint(len(events), (count,))] + torch.randint(-1, 2, (count,)) / 2
    return torch.randint(1, 21, (count,)), time


def rows(slots):
    return [list(zip(*row, strict=True)) for row in zip(*(field.tolist() for field in slots), strict=True)]


def each(*columns):
    return zip(*(column.tolist() for column in columns), strict=True)


@pytest.mark.parametrize("events", GRAPHS)
def test_recent_neighbors(events):
    graph, (nodes, time) = TemporalGraph.without_features(events), queries(events)
    scans = [history(events, node, when) for node, when in each(nodes, time)]
    assert rows(graph.neighbors(nodes, time, 5)) == [left_padded(scan, 5) for scan in scans]
    rooted = [[(node, 0, when), *scan[-4:]] for (node, when), scan in zip(each(nodes, time), scans, strict=True)]
    assert rows(rooted_history(graph, nodes, time, 5)) == [row + left_padded([], 5 - len(row)) for row in rooted]


@pytest.mark.parametrize("events", GRAPHS)
def test_pair_histories(events):
    graph, (a, time), (b, _) = TemporalGraph.without_features(events), queries(events, 300), queries(events, 300)
    a, b = a % 6 + 1, b % 6 + 1
    shared = [[entry for entry in history(events, u, t) if entry[0] == v] for u, v, t in each(a, b, time)]
    assert rows(graph.read(graph.shared_history(a, b, time).latest(3))) == [left_padded(row, 3) for row in shared]
    directed = [int(((events.src == u) & (events.dst == v) & (events.time < t)).sum()) for u, v, t in each(a, b, time)]
    assert graph.pair_history(a, b, time).size.tolist() == directed


@pytest.mark.parametrize("events", GRAPHS)
def test_trees_and_further_hops(events):
    graph, (nodes, time) = TemporalGraph.without_features(events), queries(events, 25)
    _, children, grandchildren = sample_tree(graph, nodes, time, 3, 2, "recent")
    expected = [[e for node, _, t in row for e in left_padded(history(events, node, t), 3)] for row in rows(children)]
    assert rows(grandchildren) == expected
    seen = torch.cat([nodes[:, None], children.node], 1)
    hops = [plain_models.further_hop(events, *query, 4) for query in each(children.node, seen, time)]
    assert rows(next_hop(graph, children.node, seen, time, 4)) == [left_padded(hop, 4) for hop in hops]


@pytest.mark.parametrize("strategy", RANDOM)
@pytest.mark.parametrize("events", GRAPHS)
def test_random_draws_are_sorted_past_events_and_depend_on_nothing_later(events, strategy):
    graph, (nodes, time) = TemporalGraph.without_features(events), queries(events, 30)
    drawn = rows(graph.neighbors(nodes, time, 6, strategy, time_scaling_factor=0.05))
    for (node, when), row in zip(each(nodes, time), drawn, strict=True):
        assert set(row) <= set(history(events, node, when) or left_padded([], 1))
        assert row == sorted(row, key=lambda entry: entry[1])
        alone = TemporalGraph.without_features(events[events.time < when])
        query = torch.tensor([node]), torch.tensor([when], dtype=torch.float64)
        assert rows(alone.neighbors(*query, 6, strategy, time_scaling_factor=0.05)) == [row]


@pytest.mark.parametrize("strategy", RANDOM)
def test_draws_change_with_seed_epoch_and_hop(strategy):
    graph, query = TemporalGraph.without_features(GRAPHS[0]), (torch.tensor([1]), torch.tensor([99.0]).double(), 9)
    drawn = []
    for seed, epoch, hop in ((0, 0, 0), (1, 0, 0), (0, 1, 0), (0, 0, 1), (0, 0, 0)):
        graph.reseed(seed, epoch)
        drawn.append(tuple(graph.neighbors(*query, strategy, hop=hop).edge[0].tolist()))
    assert len(set(drawn)) == 4
    assert drawn[0] == drawn[-1]


@pytest.mark.parametrize(("strategy", "scale"), [("uniform", 0), *(("time_interval_aware", s) for s in (0, 0.3, 1e3))])
def test_draws_follow_their_distribution(strategy, scale):
    times = [0, 1, 1, 4, 9, 10, 20]
    graph = TemporalGraph.without_features(make_events([1] * 8, range(2, 10), [*(1.7e12 + t for t in times), 2e12]))
    slots = graph.neighbors(
        torch.tensor([1]), torch.tensor([1.8e12]).double(), 60_000, strategy, time_scaling_factor=scale
    )
    shares = [1 / sum(math.exp(scale * (other - t)) for other in times[: j + 1]) for j, t in enumerate(times)]
    weights = np.exp(shares) if strategy != "uniform" else np.ones(7)
    counts = Counter(slots.edge[0].tolist())
    np.testing.assert_allclose([counts[edge] / 60_000 for edge in range(1, 8)], weights / weights.sum(), atol=0.006)


def test_appending_in_portions_equals_building_at_once():
    events, generator = random_events(count=6000, moments=900), np.random.default_rng(0)
    grown, size = TemporalGraph.without_features(Events.empty()), 0
    while size < len(events):
        step = int(generator.choice([1, 30, 700]))
        grown.append(events[size : size + step])
        size += step
        whole, (nodes, time) = TemporalGraph.without_features(events[:size]), queries(events[:size])
        for strategy in ("recent", "uniform", *["time_interval_aware"] * (size > 5000)):
            assert rows(grown.neighbors(nodes, time, 7, strategy)) == rows(whole.neighbors(nodes, time, 7, strategy))
        assert torch.equal(*(graph.pair_history(nodes, nodes.flip(0), time).latest(3) for graph in (grown, whole)))
