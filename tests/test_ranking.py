"""Ranking against a scan of every destination, TGB's evaluator and scikit-learn's NDCG."""

from collections import defaultdict

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import make_dataset, make_graph, random_events, run, small_model
from sklearn.metrics import ndcg_score

import diffdyg
from evaluate_models_utils.metrics import ranking_metrics
from evaluate_models_utils.ranking import RankingEvaluation
from evaluate_models_utils.scoring import Scorer
from evaluate_models_utils.settings import Ranking
from evaluate_models_utils.wide_scoring import score_against
from models.layers.shortlist import likely_destinations
from utils.data.splits import split_events
from utils.device.runtime import Runtime

EVENTS = random_events(count=900, nodes=300, moments=200)
DESTINATIONS = EVENTS.dst.unique()


def scorer_of(name, undirected=False, **settings):
    model = small_model(name, nodes=300, **settings)
    model.fit(make_graph(EVENTS[:600], 300), 0)
    return Scorer(model, make_graph(EVENTS, 300), Runtime(), undirected)


def scanned_lists(scorer, splits, horizon, exclude_seen, shortlist=None):
    """For each source and time asked at: its answers, and the score of each destination that may be listed."""
    test, answers = splits.test, defaultdict(list)
    times = test.time[0] + (test.time - test.time[0]) // horizon * horizon if horizon else test.time
    for u, v, t in zip(test.src.tolist(), test.dst.tolist(), times.tolist(), strict=True):
        answers[t, u].append(v)
    scorer.feed(splits.validation).finish()
    feed = scorer.feed(test)
    for (t, u), wanted in sorted(answers.items()):
        past, time = EVENTS[EVENTS.time < t], torch.full(DESTINATIONS.shape, t).double()
        seen = set(past.dst[past.src == u].tolist()) | set(past.src[past.dst == u].tolist() * scorer.undirected)
        scores = scorer.pairs(torch.full_like(DESTINATIONS, u), DESTINATIONS, time, feed)
        if shortlist:
            likely = likely_destinations(scorer.past, torch.tensor([u]), time[:1], shortlist)
            scores[~torch.isin(DESTINATIONS, likely)] = -1e9
        scores = dict(zip(DESTINATIONS.tolist(), scores.tolist(), strict=True))
        scores = {v: score for v, score in scores.items() if not (exclude_seen and v in seen)}
        if not horizon or u in past.nodes():
            yield [v for v in wanted if v in scores], scores


@pytest.mark.parametrize(
    ("name", "undirected", "horizon", "exclude_seen", "shortlist"),
    [
        ("Heuristic", False, 0, False, None),
        ("Heuristic", True, 0, True, None),
        ("HistoryRank", False, 0, False, None),
        ("HistoryRank", False, 9, True, None),
        ("HistoryRank", True, 40, False, None),
        ("EdgeBank", False, 9, False, None),
        ("JODIE", False, 0, False, None),
        ("JODIE", True, 9, True, None),
        ("Heuristic", False, 0, True, 12),
    ],
)
def test_ranking_against_all_equals_a_scan(name, undirected, horizon, exclude_seen, shortlist):
    splits, scorer = split_events(make_dataset(EVENTS), 0.15, 0.15, horizon=horizon), scorer_of(name, undirected)
    scorer.feed(splits.train).finish()
    settings = Ranking("all", (10,), exclude_seen=exclude_seen, shortlist=shortlist, ranking_memory_mb=1)
    found, reciprocal = RankingEvaluation(splits, settings).measure(scorer)["metrics"]["all"], []
    for wanted, scores in scanned_lists(scorer, splits, horizon, exclude_seen, shortlist):
        wrong = np.array([score for v, score in scores.items() if v not in wanted])
        own = [1 / (1 + ((wrong > scores[v]).sum() + (wrong >= scores[v]).sum()) / 2) for v in wanted]
        reciprocal += [max(own)] if horizon and own else own
    assert found["queries"] == len(reciprocal) > 20
    assert found["mrr"] == pytest.approx(np.mean(reciprocal), abs=2e-4)


def test_the_metrics_of_lists_equal_scikit_learns():
    generator = np.random.default_rng(0)
    scores, wanted = generator.random((30, 25)), generator.random((30, 25)) < 0.3
    wanted[:, 0] = True
    unit, column = np.nonzero(wanted)
    rank = 1 + ((scores[unit] > scores[unit, column, None]) & ~wanted[unit]).sum(1)
    found = ranking_metrics(torch.tensor(rank).double(), torch.tensor(unit), torch.ones(len(unit)).bool(), [5])
    top = np.take_along_axis(wanted, (-scores).argsort(1)[:, :5], 1)
    assert found["ndcg@5"] == pytest.approx(ndcg_score(wanted, scores, k=5))
    assert (found["recall@5"], found["hits@5"]) == pytest.approx(
        ((top.sum(1) / wanted.sum(1)).mean(), top.any(1).mean())
    )


def test_ranking_against_a_sample_equals_tgbs_evaluator():
    from tgb.linkproppred.evaluate import Evaluator

    splits, scorer = (
        split_events(make_dataset(EVENTS), 0.15, 0.15),
        scorer_of("Heuristic", heuristic="common_neighbors"),
    )
    evaluation, test, judged = RankingEvaluation(splits, Ranking("15", (10,))), splits.test, []
    for row, negatives in enumerate(evaluation.negatives(torch.arange(len(test)))):
        event = test[row : row + 1]
        real = test.dst[(test.src == event.src) & (test.time == event.time)]
        assert len(set(negatives.tolist()) & set(DESTINATIONS.tolist()) - set(real.tolist())) == 15
        scores = scorer.forward(event.src, torch.cat([event.dst, negatives])[None], event.time).numpy()
        arguments = {"y_pred_pos": scores[:, 0], "y_pred_neg": scores[:, 1:], "eval_metric": ["mrr"]}
        judged.append(Evaluator("tgbl-wiki").eval(arguments))
    found = evaluation.measure(scorer)["metrics"]["all"]
    assert {name: found[name] for name in judged[0]} == pytest.approx(pd.DataFrame(judged).mean().to_dict())


def test_an_even_sample_comes_with_its_standard_error():
    splits, scorer = split_events(make_dataset(EVENTS), 0.15, 0.5), scorer_of("Heuristic")
    everything = RankingEvaluation(splits, Ranking("all"))
    reciprocal = 1 / everything.rank(scorer, torch.arange(len(splits.test))).numpy()
    some = reciprocal[np.linspace(0, len(reciprocal) - 1, 100).round().astype(int)]
    found = RankingEvaluation(splits, Ranking("all", max_events=100)).measure(scorer)["metrics"]["all"]
    assert found["mrr"] == pytest.approx(some.mean())
    assert found["standard_error"]["mrr"] == pytest.approx(some.std(ddof=1) / 10 * (1 - 100 / len(reciprocal)) ** 0.5)
    assert "standard_error" not in everything.measure(scorer)["metrics"]["all"]


def test_each_destination_is_embedded_once_for_all_sources_at_one_time(monkeypatch):
    scorer, embedded = scorer_of("TGN"), []
    embed = scorer.model.embed_nodes
    monkeypatch.setattr(scorer.model, "embed_nodes", lambda *query: embedded.append(len(query[1])) or embed(*query))
    src, time = torch.arange(1, 101), torch.full((100,), 150.0).double()
    scores = torch.cat([scores for _, scores in score_against(scorer, src, DESTINATIONS, time, cells=2000)])
    assert sum(embedded) == len(DESTINATIONS) + 100
    expected = scorer.run(scorer.forward, src, DESTINATIONS.expand(100, -1), time)
    torch.testing.assert_close(scores.float(), expected, atol=1e-5, rtol=0)


def test_pairs_of_one_source_and_time_reach_the_model_as_one_row():
    scorer, shapes = scorer_of("Heuristic"), []
    scorer.model.register_forward_pre_hook(lambda _, query: shapes.append(tuple(query[2].shape)))
    src, dst = torch.cartesian_prod(torch.arange(1, 8), torch.arange(1, 6))[torch.randperm(35)].T
    scorer.pairs(src.repeat(2), dst.repeat(2), torch.full((70,), 99.0).double())
    assert shapes == [(7, 5)]


def test_a_run_on_imported_data_ends_with_its_top_ten_beside_the_rules(capsys):
    diffdyg.preprocess(pd.DataFrame({"user": EVENTS.src, "item": EVENTS.dst, "time": EVENTS.time}), "shop")
    flags = {"model_name": "HistoryBoost", "dataset_name": "shop", "horizon": 10}
    assert run("train_link_prediction", **flags, num_trees=5) == 0
    rows = capsys.readouterr().out.partition("Top 10")[2].splitlines()
    for label, model in (
        ("HistoryBoost", {}),
        ("rule: co_", {"model_name": "Heuristic", "heuristic": "co_occurrence"}),
    ):
        metrics = diffdyg.evaluate(**flags | model, num_negatives="all")[0]["ranking"]["metrics"]["all"]
        (row,) = (row for row in rows if row.startswith(label))
        assert row.split()[-1] == f"{100 * metrics['ndcg@10']:.2f}"
