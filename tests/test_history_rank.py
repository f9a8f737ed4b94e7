"""HistoryRank: its walk against scans of the events, its lists against its scores, and what it can learn."""

import dataclasses
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from helpers import ROOT, make_events, make_graph, random_events, small_model

from models.HistoryRank import FLOOR
from models.layers import shortlist_walk as walk
from models.layers.shortlist import find_shortlists, likely_destinations
from models.layers.shortlist_training import thin_out
from utils.sampling.temporal_graph import TemporalGraph

NODES = 150
EVENTS = random_events(count=2500, nodes=NODES, moments=900)


def plain(events):
    return TemporalGraph.without_features(events)


def in_two_runs(events):
    past = plain(events[:-400])
    past.index("node")
    past.append(events[-400:])
    assert len(past.index("node").runs) == 2
    return past


def fitted(train, horizon=0.0, seed=0, **settings):
    model = small_model("HistoryRank", **settings)
    model.data = dataclasses.replace(model.data, horizon=horizon)
    model.fit(train, seed)
    return model


def queries(src, time):
    src = torch.as_tensor(src)
    return src, torch.as_tensor(time, dtype=torch.float64).expand(src.shape)


def first_choices(model, past, src, time):
    nodes, scores = model.shortlist(past, src, time)
    return nodes.gather(1, scores.argmax(1, keepdim=True))[:, 0]


@pytest.fixture(scope="module")
def model():
    return fitted(make_graph(EVENTS[:1500], NODES), shortlist_length=40)


def scan(events, time):
    """Each node's (entry, other end, time), the latest first."""
    histories = {}
    for number, (src, dst, when) in enumerate(
        zip(events.src.tolist(), events.dst.tolist(), events.time.tolist(), strict=True), 1
    ):
        if when < time:
            histories.setdefault(src, []).insert(0, (2 * number, dst, when))
            histories.setdefault(dst, []).insert(0, (2 * number + 1, src, when))
    return histories


def scanned_walk(histories, src, cutoff):
    """The seeds, and each node's co-visits, shared seeds and similarity."""
    own = histories.get(src, [])
    seeds = list(dict.fromkeys(other for _, other, _ in own))[: walk.SEEDS]
    covisits, after, shared, similarity = Counter(), Counter(), Counter(), Counter()
    for number, seed in enumerate(seeds, 1):
        bridges = histories[seed][: max(walk.LAST_SEED_ENTRIES, 2 * walk.FIRST_SEED_ENTRIES // (1 + number))]
        weight, scale = 100 / (2 + number) / len(bridges) ** 0.5, 8 + cutoff / 200
        met = next(entry for entry, other, _ in own if other == seed)
        for peer in {other for _, other, _ in bridges} - {src}:
            bridge = next(entry for entry, other, _ in bridges if other == peer)
            shared[peer] += 1
            similarity[peer] += weight * (1 + scale / (scale + abs(bridge - met)))
            middle = [entry for entry, _, _ in histories[peer]].index(bridge ^ 1)
            for place, (_, other, _) in enumerate(histories[peer]):
                if abs(place - middle) <= walk.COVISITS_EACH_WAY and other != seed:
                    covisits[other] += 1
                    after[other] += 10 * weight / (1 + middle - place) if place < middle else 0
    return seeds, covisits, after, shared, similarity


@pytest.mark.parametrize("graph_of", [plain, in_two_runs])
@pytest.mark.parametrize(("src", "time"), [(1, 899), (2, 300), (7, 1000), (60, 820), (3, 4), (149, 500)])
def test_the_walk_counts_what_a_scan_counts(graph_of, src, time):
    past, histories, tick = graph_of(EVENTS), scan(EVENTS, time), 2.0
    cutoff, own = 2 * int((EVENTS.time < time).sum()) + 2, histories.get(src, [])
    seeds, covisits, after, shared, similarity = scanned_walk(histories, src, cutoff)
    lists = find_shortlists(past, *queries([src], time), 300, tick)

    def fresh(rows):
        return walk.LONG_AGO / (1 + (time - rows[0][2]) / tick) if rows else 0

    assert past.other_end(lists.seeds[0]).tolist() == seeds + [0] * (walk.SEEDS - len(seeds))
    counts = len(own), len({when for _, _, when in own}), len({other for _, other, _ in own})
    assert lists.source_columns[0, [walk.OWN_EVENTS, walk.OWN_MOMENTS, walk.OWN_PARTNERS]].tolist() == list(counts)
    listed = lists.nodes[lists.nodes > 0].tolist()
    assert {other for _, other, _ in own} <= set(listed) and len(set(listed)) == len(listed) > 0
    for place, node in enumerate(listed):
        theirs, met = histories[node], [row for row in own if row[1] == node]
        sent, received = ([row for row in met if row[0] % 2 == side] for side in (0, 1))
        latest = [other for _, other, _ in theirs[: walk.RETURNING_ENTRIES]]
        runs = [other for other, previous in zip(latest, [0, *latest], strict=False) if other != previous]
        expected = {
            walk.SENT: len(sent),
            walk.SENT_MOMENTS: len({when for _, _, when in sent}),
            walk.SENT_FRESHNESS: fresh(sent),
            walk.RECEIVED: len(received),
            walk.RECEIVED_FRESHNESS: fresh(received),
            walk.FIRST_FRESHNESS: fresh(met[-1:]),
            walk.BUSY_SINCE: sum(entry // 2 > met[0][0] // 2 for entry, _, _ in theirs) if met else 0,
            walk.RETURNING: 30 * (len(runs) - len(set(runs))) / (len(latest) + 4) if met else 0,
            walk.COVISITS: covisits[node],
            walk.COVISITS_AFTER: after[node],
            walk.SHARED_SEEDS: shared[node],
            walk.SIMILARITY: similarity[node],
            walk.EVENTS: len(theirs),
            walk.LAST_FRESHNESS: fresh(theirs),
            walk.LAST_SENT_FRESHNESS: fresh([row for row in theirs[: walk.CANDIDATE_ENTRIES] if row[0] % 2 == 0]),
            walk.OLDEST_FRESHNESS: fresh(theirs[-1:]),
            walk.PACE_16: walk.LONG_AGO * len(theirs[:16]) / (cutoff - theirs[:16][-1][0] + 2 * walk.LATEST_EVENTS),
        }
        assert lists.columns[0, place, list(expected)].tolist() == pytest.approx(list(expected.values()), rel=1e-4)
        assert lists.evidence[0, place, walk.WITH_SOURCE] == (met[0][0] if met else 0)
        assert lists.evidence[0, place, walk.OWN_LATEST] == theirs[0][0]


def test_a_walk_is_the_same_on_two_runs_alone_and_in_threads(monkeypatch):
    src, time = EVENTS.src[::25], EVENTS.time[::25]
    alone = [find_shortlists(plain(EVENTS), src[[row]], time[[row]], 30, 1.0) for row in range(len(src))]
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    past = in_two_runs(EVENTS)
    with ThreadPoolExecutor(4) as pool:
        for together in pool.map(lambda _: find_shortlists(past, src, time, 30, 1.0), range(4)):
            assert all(map(torch.equal, together, map(torch.cat, zip(*alone, strict=True))))


def test_the_budgets_cannot_overrun_the_scratch_arrays():
    bridges = sum(max(walk.LAST_SEED_ENTRIES, 2 * walk.FIRST_SEED_ENTRIES // (2 + seed)) for seed in range(walk.SEEDS))
    around, longest = 2 * walk.COVISITS_EACH_WAY + 1, walk.LONGEST
    reached = walk.OWN_ENTRIES + bridges * (1 + around) + walk.CLOSEST_PEERS * walk.PEER_ENTRIES
    assert reached + walk.LATEST_EVENTS + longest < walk.MOST_NODES < 2**walk.HASH_BITS
    assert walk.POPULAR_IN_FULL * (1 + np.log2(walk.POPULAR_EVENTS / walk.POPULAR_IN_FULL)) < walk.MOST_NODES
    assert max(walk.FIRST_SEED_ENTRIES * around, walk.RETURNING_ENTRIES, walk.PEER_ENTRIES) <= walk.OWN_ENTRIES


def test_the_list_holds_the_best_of_all_scores(model):
    past, (src, time) = make_graph(EVENTS, NODES), queries([1, 5, 5, 90, 149, 400], [899, 500, 20, 700, 700, 700])
    nodes, scores = model.shortlist(past, src, time)
    everyone = model(past, src, torch.arange(1, 500).expand(len(src), -1), time)
    for row, count in enumerate(nodes.count_nonzero(1).tolist()):
        best = everyone[row].topk(count)
        assert set((best.indices + 1).tolist()) == set(nodes[row, :count].tolist())
        assert torch.equal(everyone[row, nodes[row, :count] - 1], scores[row, :count])
        assert (everyone[row] >= FLOOR).sum() == count and 0 < scores[row].sum() <= 1.0001


def test_destinations_off_the_list_are_ordered_by_recent_popularity():
    counts = {10: 3, 11: 9, 12: 30, 13: 200}
    dst = [14] * 9 + [node for turn in range(200) for node, count in counts.items() if turn % (200 // count) == 0]
    events = make_events([2] * len(dst), dst, range(len(dst)))
    model, (src, time) = fitted(plain(events), shortlist_length=1), queries([1], len(dst))
    scores = model(plain(events), src, torch.tensor([[13, 12, 11, 10, 99]]), time)[0]
    assert (scores.diff() < 0).all() and scores[1] < FLOOR <= scores[0]
    long_ago, lately = model(plain(events), src, torch.tensor([[14, 11]]), time)[0]
    assert long_ago < lately


def test_lists_hold_unseen_destinations_and_never_a_source_of_a_bipartite_graph():
    generator = np.random.default_rng(0)
    src, dst = generator.integers(1, 6, 3000), 100 + generator.integers(300, size=3000)
    past = plain(make_events(src, dst, range(3000)))
    nodes = likely_destinations(past, *queries([1, 2, 77], 3000), 60)
    assert (nodes >= 100).all()
    for source in (1, 2):
        assert len(set(nodes[source - 1].tolist()) - set(dst[src == source].tolist())) >= 15


def test_a_source_without_history_gets_the_popular_destinations_in_order():
    dst = [node for turn in range(8) for node in (10, 11, 12) if turn < 2 * (node - 9)]
    past = plain(make_events(range(20, 20 + len(dst)), dst, range(len(dst))))
    assert likely_destinations(past, *queries([1, 1], [99, 0]), 5).tolist() == [[12, 11, 10, 0, 0], [0] * 5]


def test_a_source_is_on_its_own_list_only_after_a_self_loop():
    past = plain(make_events([1, 2, 3, 2, 1], [2, 1, 1, 3, 1], [0, 1, 2, 3, 4]))
    before, after = likely_destinations(past, *queries([1, 1], [4, 5]), 5).tolist()
    assert 1 not in before and 1 in after


@pytest.mark.parametrize("horizon", [0.0, 16.0])
def test_scores_do_not_depend_on_the_unit_or_origin_of_time(horizon):
    def scores(unit, origin):
        events = dataclasses.replace(EVENTS[:400], time=origin + unit * EVENTS.time[:400])
        model = fitted(plain(events[:300]), unit * horizon)
        return model(plain(events), events.src[300:], events.dst[300:, None], events.time[300:])

    torch.testing.assert_close(scores(3600, 1.7e9), scores(1, 0))


def test_fitting_again_gives_what_a_fresh_model_gets(model):
    again = fitted(make_graph(EVENTS[:200], NODES), seed=5, shortlist_length=40)
    again.fit(make_graph(EVENTS[:1500], NODES), 0)
    torch.testing.assert_close(again.state_dict(), model.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize("times", [[0], [0, 0, 0], [0, 1, 2]])
def test_fits_and_scores_the_smallest_graphs(times):
    past = plain(make_events([1] * len(times), [2] * len(times), times))
    src, time = queries([1, 9, 1], [5, 5, -1])
    scores = fitted(past)(past, src, torch.tensor([[2, 7]] * 3), time)
    assert (scores[:2, 0] > scores[:2, 1]).all() and not scores[2].any()


def test_thinning_keeps_the_answers_and_is_unbiased():
    is_answer = (torch.arange(200) == 170).expand(4000, -1)
    places, stands_for = thin_out(is_answer, torch.Generator().manual_seed(0))
    assert (places == 170).any(1).all() and places.shape[1] < 60
    expected = torch.zeros(4000, 200).scatter_(1, places, stands_for).mean(0)
    torch.testing.assert_close(expected, torch.ones(200), atol=0.25, rtol=0)


def test_learns_what_follows_what_from_other_sources():
    """Each source visits four consecutive items of a ring, so no pair repeats and all items are equally popular."""
    generator = np.random.default_rng(0)
    src, step = np.repeat(np.arange(400), 4), np.tile(np.arange(4), 400)
    dst, time = (generator.integers(40, size=400)[src] + step) % 40, src + 7.1 * step
    order = time.argsort()
    events = make_events(100 + src[order], 1 + dst[order], time[order])
    test = events[torch.from_numpy(step[order] > 0) & (events.time > events.time[1200])]
    chosen = first_choices(fitted(plain(events[:1200]), max_passes=4), plain(events), test.src, test.time)
    assert (chosen == test.dst).float().mean() > 0.9


def test_with_a_horizon_it_learns_the_window_and_not_the_next_event():
    """A source has bursts with ever new partners, and returns to its own home between them."""
    rows = [
        (source, 100 + source if step == 0 else 1000 + 10 * burst + source, 10 * burst + step + source / 10)
        for burst in range(40)
        for step in range(7)
        for source in range(1, 7)
    ]
    past, (src, time) = plain(make_events(*zip(*rows, strict=True))), queries(range(1, 7), 393)
    assert torch.equal(first_choices(fitted(past, max_passes=4), past, src, time), 1390 + src)
    assert torch.equal(first_choices(fitted(past, 30.0, max_passes=4), past, src, time), 100 + src)


def test_learns_from_a_rating():
    """A source tries two items, and then returns to the one that it rated higher."""
    generator = np.random.default_rng(0)
    tried = np.stack([generator.choice(30, 2, replace=False) for _ in range(600)]) + 1
    liked = generator.integers(2, size=600)
    dst = np.column_stack([tried, tried[np.arange(600), liked]]).ravel()
    ratings = np.column_stack([5 - 4 * liked, 1 + 4 * liked, np.full(600, 3)]).ravel()
    events = make_events(100 + np.repeat(np.arange(600), 3), dst, range(1800))
    tables, test = (torch.empty(700, 0), torch.tensor([0, *ratings]).float()[:, None]), events[1202::3]
    model, past = fitted(TemporalGraph(events[:1200], *tables), max_passes=5), TemporalGraph(events, *tables)
    assert (first_choices(model, past, test.src, test.time) == test.dst).float().mean() > 0.9
    reasons = model.explain(past, int(test.src[0]), int(test.dst[0]), float(test.time[0]))
    assert next(reason.effect for reason in reasons if "features" in reason.what) > 0


def test_learns_from_a_category():
    """A source takes an item that nobody else does, and then a common item of the same category."""
    generator = np.random.default_rng(0)
    kinds, rare = np.arange(1000) % 4, 100 + generator.permutation(900)
    common = 4 * generator.integers(1, 7, size=900) + kinds[rare]
    events = make_events(1000 + np.repeat(np.arange(900), 2), np.column_stack([rare, common]).ravel(), range(1800))
    features = torch.zeros(1900, 4)
    features[torch.arange(1, 1000), kinds[1:]] = 1
    test = events[1401::2]

    def share_in_category(table):
        train, past = (TemporalGraph(part, table, torch.empty(1801, 0)) for part in (events[:1400], events))
        model = fitted(train, max_passes=4, shortlist_length=40)
        return (kinds[first_choices(model, past, test.src, test.time)] == kinds[test.dst]).mean()

    assert share_in_category(features) > 0.9 and share_in_category(features[:, :0]) < 0.4


def test_explanations_name_the_events_behind_a_score(model):
    past, time = make_graph(EVENTS, NODES), 700.0
    histories, (nodes, scores) = scan(EVENTS, time), model.shortlist(past, *queries([30], time))
    seeds, covisits, *_ = scanned_walk(histories, 30, int(past.cutoff(torch.tensor(time).double())))
    for dst in (seeds[0], int(nodes[0, scores[0].argmax()])):
        reasons = model.explain(past, 30, dst, time)
        assert [reason.effect for reason in reasons] == sorted((reason.effect for reason in reasons), reverse=True)
        assert all((past.time_of(torch.tensor(reason.entries).long()) < time).all() for reason in reasons)
        covisited = next(reason for reason in reasons if "just before or after" in reason.what)
        assert covisited.value == covisits[dst] and covisited.effect != 0
        assert set(past.other_end(torch.tensor(covisited.entries)).tolist()) <= set(seeds) - {dst}

    met = [entry for entry, other, _ in histories[30] if other == seeds[0]]
    pair = next(reason for reason in model.explain(past, 30, seeds[0], time) if "between" in reason.what)
    assert (pair.value, pair.entries) == (len(met), met[:10])
    unlisted = min(set(histories) - set(nodes[0].tolist()) - {30})
    missed, popularity, *_ = model.explain(past, 30, unlisted, time)
    assert "missed the shortlist" in missed.what and popularity.value == len(histories[unlisted])
    assert [reason.value for reason in model.explain(past, 999, 998, time)] == [40, 0]


def test_the_registry_does_not_import_numba():
    code = "import sys; from models.registry import all_models; all_models(); sys.exit('numba' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT).returncode == 0
