"""Each rule equals a scan of the events, for wide and for narrow rows of candidates."""

import dataclasses
import math

import numpy as np
import pytest
import torch
from helpers import history, make_events, make_graph, random_events, small_model

from models.Heuristic import HeuristicConfig
from utils.sampling import candidate_counts, first_meetings
from utils.settings import settings_of

RULES = settings_of(HeuristicConfig)["heuristic"].choices
EVENTS, WINDOW, DEPTH = random_events(count=120), 25, 3
QUERIES = [(1, 0.0), (3, 2.0), (2, 30.0), (1, 60.0), (1, 60.0), (5, 60.0), (19, 90.0), (7, 100.5), (2, 500.0)]
CANDIDATES = [*range(1, 21), 3, 25]  # with a repeat, and an id that the graph has never had


@pytest.fixture(autouse=True)
def _shallower_than_the_histories(monkeypatch):
    monkeypatch.setattr(candidate_counts, "CO_VISIT_DEPTH", DEPTH)


def co_occurrence(events, u, v):
    rows = list(enumerate(zip(events.src.tolist(), events.dst.tolist(), strict=True)))
    total = 0
    for age, item in enumerate([dst for _, (src, dst) in rows if src == u][::-1][:DEPTH]):
        for visit, other in [(k, src) for k, (src, dst) in rows if dst == item][-DEPTH:]:
            before = [dst for k, (src, dst) in rows if src == other and k < visit][-5:]
            after = [dst for k, (src, dst) in rows if src == other and k > visit][:5]
            total += (DEPTH - age) * (before + after).count(v) * (other != u)
    return total


def by_scan(rule, u, v, t):
    def around(node):
        return {entry[0] for entry in history(EVENTS, node, t)} - {node}

    earlier, a, b = EVENTS[EVENTS.time < t], around(u), around(v)
    common, met = len(a & b), [entry[2] for entry in history(EVENTS, u, t) if entry[0] == v]
    popularity = len(history(earlier[-WINDOW:], v, t))
    share = popularity / (2 * WINDOW + 1)
    return {
        "latest_then_popular": lambda: 1 / (1 + int((earlier.time >= met[-1]).sum()) - share) if met else share - 1,
        "co_occurrence": lambda: co_occurrence(earlier, u, v) + share,
        "recent_popularity": lambda: popularity,
        "recency": lambda: 1 / (1 + t - met[-1]) if met else 0,
        "preferential_attachment": lambda: len(a) * len(b),
        "common_neighbors": lambda: common,
        "jaccard": lambda: common and common / len(a | b),
        "adamic_adar": lambda: sum(1 / math.log(max(len(around(z)), 2)) for z in a & b),
        "resource_allocation": lambda: sum(1 / len(around(z)) for z in a & b),
        "salton": lambda: common and common / math.sqrt(len(a) * len(b)),
        "sorensen": lambda: common and 2 * common / (len(a) + len(b)),
        "hub_promoted": lambda: common and common / min(len(a), len(b)),
        "hub_depressed": lambda: common and common / max(len(a), len(b)),
    }[rule]()


def ask(rule, past, queries=QUERIES, candidates=CANDIDATES):
    model = small_model("Heuristic", heuristic=rule, popularity_window=WINDOW)
    src, time = zip(*queries, strict=True)
    return model(past, torch.tensor(src), torch.tensor(candidates).expand(len(src), -1), torch.tensor(time).double())


@pytest.mark.parametrize("rule", RULES)
def test_a_rule_equals_a_scan_however_it_is_computed(rule, monkeypatch):
    past = make_graph(EVENTS[:100])
    ask(rule, past)
    past.append(EVENTS[100:])  # so that its indexes have two runs
    scores = ask(rule, past)
    np.testing.assert_allclose(scores, [[by_scan(rule, u, v, t) for v in CANDIDATES] for u, t in QUERIES])

    monkeypatch.setattr(first_meetings, "_ENTRIES_AT_ONCE", 37)
    monkeypatch.setattr(candidate_counts, "_CO_VISITS_AT_ONCE", 200)
    for entries, cells in ((0, 0), (1000, 0), (1000, 1000)):  # a search, a sorted list, a table by node
        monkeypatch.setattr(candidate_counts, "_ENTRIES_PER_SEARCH", entries)
        monkeypatch.setattr(candidate_counts, "_CELLS_PER_SEARCH", cells)
        assert torch.equal(ask(rule, past), scores)
        assert torch.equal(ask(rule, past, QUERIES[:1], [2]), scores[:1, 1:2])
        assert torch.equal(ask(rule, past, QUERIES, [2]), scores[:, 1:2])


@pytest.mark.parametrize("rule", [rule for rule in RULES if rule != "recency"])
def test_the_unit_of_time_has_no_effect(rule):
    events, queries = dataclasses.replace(EVENTS, time=EVENTS.time * 1024), [(u, t * 1024) for u, t in QUERIES]
    assert torch.equal(ask(rule, make_graph(events), queries), ask(rule, make_graph(EVENTS)))


def test_the_ranking_rules_order_a_shops_items():
    tea, cup, milk, soap = 11, 12, 13, 14
    bought = [(2, tea), (2, cup), (3, soap), (4, soap), (5, soap), (1, milk), (1, tea)]
    past = make_graph(make_events(*zip(*bought, strict=True), range(len(bought))))

    def best_first(rule):
        return (ask(rule, past, [(1, 9.0)], [tea, cup, milk, soap])[0].argsort(descending=True) + tea).tolist()

    assert best_first("latest_then_popular") == [tea, milk, soap, cup]
    assert best_first("co_occurrence") == [cup, soap, tea, milk]


def test_two_hubs_are_intersected_once_for_all_their_queries(monkeypatch):
    def counting(span, group, rank):
        walked.append(len(group))
        return candidate_counts.entries_at(span, group, rank)

    walked, others = [], torch.arange(3, 203).repeat_interleave(2)
    monkeypatch.setattr(first_meetings, "entries_at", counting)
    past = make_graph(make_events([1, 2] * 200, others, range(400)), 203)
    scores = ask("common_neighbors", past, [(1, float(t)) for t in range(401)], [2])
    assert scores[:, 0].tolist() == [t // 2 for t in range(401)]
    assert sum(walked) == 200
