"""The features behind HistoryBoost and DiffDyGPlus against scans of the events, and the trees against scikit-learn."""

import dataclasses
import math

import numpy as np
import pytest
import torch
from helpers import history, left_padded, make_events, make_graph, random_events, small_model
from sklearn.ensemble import HistGradientBoostingClassifier

from models.HistoryBoost import Forest
from models.layers.history_features import (
    END_WIDTHS,
    ENTRIES_PER_PARTNER,
    PARTNER_WIDTHS,
    HistoryFeatures,
    latest_partners,
)

BOTH = ["HistoryBoost", "DiffDyGPlus"]


def close_to(values):
    return pytest.approx([float(value) for value in values], abs=1e-5)


def queries(seed, count=40):
    generator = torch.Generator().manual_seed(seed)
    roots = torch.randint(1, 21, (2, count), generator=generator).minimum(torch.arange(count) // 2 + 1)
    return roots.flatten(), torch.randint(0, 125, (count,), generator=generator).double().repeat(2)


class Scan:
    """The events before a time, as (position, source, destination, time)."""

    def __init__(self, events, time, features):
        columns = (column.tolist() for column in (events.src, events.dst, events.time))
        self.rows = [(position, *row) for position, row in enumerate(zip(*columns, strict=True)) if row[2] < time]
        self.time, self.tick, self.windows = time, float(features.tick), features.windows.tolist()

    def where(self, src=None, dst=None):
        return [row for row in self.rows if src in (None, row[1]) and dst in (None, row[2])]

    def between(self, a, b):
        return sorted(self.where(a, b) + self.where(b, a))

    def age(self, rows):
        return math.log1p((self.time - rows[-1][3] if rows else 16 * self.windows[-1]) / self.tick)

    def since(self, rows):
        return math.log1p(len(self.rows) - rows[-1][0] if rows else 2**22)


def grown_graph(events):
    """With its indexes built before the last events arrived, as when serving."""
    past, features = make_graph(events[:500]), HistoryFeatures()
    features.fit(past)
    roots, time = queries(9)
    features.of_ends(past, roots, time), features.of_partners(past, roots[:, None], roots, time)
    past.append(events[500:])
    return past, features


@pytest.mark.parametrize("seed", range(3))
def test_an_ends_columns_equal_a_scan(seed):
    events, (roots, time) = random_events(seed, count=1200), queries(seed)
    past, features = grown_graph(events)
    groups = features.of_ends(past, roots, time)
    assert {name: columns.shape[1] for name, columns in groups.items()} == END_WIDTHS
    for row, (a, b, when) in enumerate(zip(roots.tolist(), roots.roll(40).tolist(), time.tolist(), strict=True)):
        scan = Scan(events, when, features)
        streams = scan.where(a, b), scan.where(src=a), scan.where(dst=a)
        expected = [a == b]
        for rows in streams:
            expected += [bool(rows), math.log1p(len(rows)), scan.age(rows), scan.since(rows)]
        expected += [math.log1p(sum(r[3] >= when - span for r in rows)) for rows in streams for span in scan.windows]
        assert torch.cat([columns[row] for columns in groups.values()]).tolist() == close_to(expected)


@pytest.mark.parametrize("seed", range(3))
def test_partners_and_their_columns_equal_a_scan(seed):
    events, (roots, time), count = random_events(seed, count=700), queries(seed), 6
    past, features = grown_graph(events)
    slots = latest_partners(past, roots, time, count)
    groups = features.of_partners(past, slots.node, roots, time)
    assert {name: columns.shape[2] for name, columns in groups.items()} == PARTNER_WIDTHS
    for row, (a, b, when) in enumerate(zip(roots.tolist(), roots.roll(40).tolist(), time.tolist(), strict=True)):
        entries = history(events, a, when)[-ENTRIES_PER_PARTNER * count :]
        last_ones = sorted({entry[0]: entry for entry in entries}.values(), key=lambda entry: entry[1])
        assert list(zip(*(field[row].tolist() for field in slots), strict=True)) == left_padded(last_ones, count)

        scan, far_side = Scan(events, when, features), slots.node.roll(40, 0)[row].tolist()
        for slot, w in enumerate(slots.node[row].tolist()):
            if w:
                met, sent, received = scan.between(a, w), scan.where(b, w), scan.where(w, b)
                was_sent, active = met[-1][2] != a, sorted(scan.where(src=w) + scan.where(dst=w))
                linked = [not {w, x} & {a, b, 0} and bool(scan.between(w, x)) for x in far_side]
                expected = [
                    *(scan.age(met), scan.since(met), was_sent, w == a, w == b),
                    *(bool(sent + received), scan.age(scan.between(b, w))),
                    *(math.log1p(len(sent)), math.log1p(len(received))),
                    *(was_sent and bool(sent), not was_sent and bool(received)),
                    *(math.log1p(len(active)), scan.age(active)),
                    *(math.log1p(sum(linked)), sum(linked) / max(len(set(far_side) - {a, b, 0}), 1), sum(linked[-4:])),
                ]
                found = torch.cat([columns[row, slot] for columns in groups.values()])
                assert found.tolist() == close_to(expected)


def test_the_shortest_window_holds_one_snapshot_also_after_a_leap_year():
    years = (np.arange("2001", "2012", dtype="datetime64[Y]").astype("datetime64[s]")).astype(float)
    past, features = make_graph(make_events([1] * 11, [2] * 11, years)), HistoryFeatures()
    features.fit(past)
    roots, time = torch.tensor([1] * 10 + [2] * 10), torch.tensor(years[1:]).repeat(2)
    assert features.of_ends(past, roots, time)["windows"][:10, 0].tolist() == pytest.approx([math.log(2)] * 10)


@pytest.mark.parametrize("name", BOTH)
@torch.no_grad()
def test_scores_do_not_depend_on_the_unit_or_origin_of_time(name):
    events, scores = random_events(count=900), []
    for unit, origin in ((1, 0), (86_400_000, 1.7e12), (1 / 3600, -5)):
        moved = dataclasses.replace(events, time=events.time * unit + origin)
        torch.manual_seed(0)
        model, asked = small_model(name), moved[700:]
        model.fit(make_graph(moved[:600]), 0)
        scores.append(model(make_graph(moved), asked.src, asked.dst[:, None], asked.time))
    assert scores[0].std() > 1e-3
    for other in scores[1:]:
        torch.testing.assert_close(other, scores[0], atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", BOTH)
@pytest.mark.parametrize("times", [[5], [5, 5, 5], [1, 2], [1, 2, 2, 2, 2]])
@torch.no_grad()
def test_fits_on_very_few_events(name, times):
    past, model = make_graph(make_events([1] * len(times), range(2, len(times) + 2), times)), small_model(name)
    model.fit(past, 0)
    assert model(past, torch.tensor([1]), torch.tensor([[2, 9]]), torch.tensor([9.0]).double()).isfinite().all()


@pytest.mark.parametrize("part", [*list(END_WIDTHS)[1:], *list(PARTNER_WIDTHS)[1:]])
@torch.no_grad()
def test_an_ablation_ignores_its_own_group_and_no_other(part, monkeypatch):
    events, model = random_events(), small_model("DiffDyGPlus", without=part)
    query = make_graph(events), events.src[200:], events.dst[200:, None], events.time[200:]
    before, moved = model(*query), set()
    for name in (*END_WIDTHS, *PARTNER_WIDTHS):
        method = "of_ends" if name in END_WIDTHS else "of_partners"

        def shifted(*arguments, plain=getattr(model.features, method), name=name):  # noqa: B008
            groups = plain(*arguments)
            return groups | {name: groups[name] + 1}

        with monkeypatch.context() as patch:
            patch.setattr(model.features, method, shifted)
            moved |= {name} if not torch.equal(model(*query), before) else set()
    assert moved == {*END_WIDTHS, *PARTNER_WIDTHS} - {part}


@pytest.mark.parametrize("depth", [1, 3, 6])
def test_the_stored_trees_give_scikit_learns_logits(depth):
    generator = np.random.default_rng(depth)
    table = np.c_[generator.normal(size=(4000, 3)), generator.integers(4, size=(4000, 2))].astype(np.float32)
    signal = table[:, 0] * table[:, 3] + np.sin(3 * table[:, 1]) + generator.normal(size=4000)
    classifier = HistGradientBoostingClassifier(max_iter=12, max_depth=depth, max_leaf_nodes=None, min_samples_leaf=5)
    classifier.fit(table[:3000], signal[:3000] > np.median(signal[:3000]))
    forest = Forest(20, depth)
    forest.copy_from(classifier)
    np.testing.assert_allclose(forest(torch.from_numpy(table)), classifier.decision_function(table), atol=1e-9)
