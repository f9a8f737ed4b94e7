"""What simple methods score on the same queries, to set a model's figures against."""

from collections.abc import Sequence
from dataclasses import replace

from evaluate_models_utils.link_evaluation import Case, LinkEvaluation
from evaluate_models_utils.ranking import RankingEvaluation
from evaluate_models_utils.scoring import Scorer
from evaluate_models_utils.settings import Ranking
from evaluate_models_utils.wide_scoring import has_shortlist
from models.base import DataShape, NodeEncoder, Shortlister
from models.EdgeBank import EdgeBank, EdgeBankConfig
from models.Heuristic import Heuristic, HeuristicConfig
from utils.data.events import Events, pair_key
from utils.data.splits import Splits
from utils.device.heap import release_freed_memory
from utils.device.runtime import Runtime
from utils.files import Result
from utils.sampling.temporal_graph import TemporalGraph
from utils.settings import build

RULES = ("latest_then_popular", "co_occurrence", "recent_popularity")
_NO_SIZES = DataShape(0, 0, 0)
# A top 10 after training should cost about half a minute on a laptop, whatever the model.
_MOST_CELLS, _MOST_FLOATS, _MOST_LISTS = 4 * 10**7, 10**9, 10**5
_FEWEST_QUERIES, _MOST_QUERIES, _RERANKED = 300, 5000, 100
_RARE_REPEATS = 0.01


def edge_bank_metrics(
    evaluation: LinkEvaluation, cases: Sequence[Case], config: EdgeBankConfig, undirected: bool = False
) -> dict[Case, Result]:
    release_freed_memory()
    no_graph = TemporalGraph.without_features(Events.empty())  # the bank is all that it reads
    bank = Scorer(EdgeBank(config, _NO_SIZES), no_graph, Runtime(), undirected)
    bank.observe(evaluation.splits.train)
    return {case: evaluation.metrics(case, *scores) for case, scores in evaluation.score(bank, cases).items()}


def top_ten(scorer: Scorer, splits: Splits) -> Result:
    """The model's and the rules' top 10s for the same test events. The state must be that at the end of training."""
    settings = _affordable_ranking(scorer, splits)
    rankings = {"model": RankingEvaluation(splits, settings).measure(scorer)}
    evaluation = RankingEvaluation(splits, replace(settings, shortlist=None))
    for rule in RULES:
        model = Heuristic(build(HeuristicConfig, {"heuristic": rule}), scorer.model.data)
        rankings[rule] = evaluation.measure(Scorer(model, scorer.past.on_cpu(), Runtime(), scorer.undirected))
    return rankings


def _affordable_ranking(scorer: Scorer, splits: Splits) -> Ranking:
    """All destinations for as many events as the model can afford. A model too slow for that re-ranks a shortlist."""
    train, destinations = splits.train, len(splits.everything.dst.unique())
    repeats = 1 - len(pair_key(train.src, train.dst).unique()) / len(train)
    queries, shortlist = min(_MOST_QUERIES, _MOST_CELLS // destinations), None
    shares_embeddings = isinstance(scorer.model, NodeEncoder) and splits.horizon
    if not has_shortlist(scorer) and not shares_embeddings:
        # On an undirected graph, a shortlister makes a list from each candidate as well.
        pairs = _MOST_LISTS if isinstance(scorer.model, Shortlister) else _MOST_FLOATS // scorer.model.floats_per_pair
        if pairs // destinations < _FEWEST_QUERIES and destinations > _RERANKED:
            shortlist = _RERANKED
        queries = min(queries, pairs // (shortlist or destinations))
    queries = max(queries, _FEWEST_QUERIES)
    return Ranking("all", (10,), exclude_seen=repeats < _RARE_REPEATS, max_events=queries, shortlist=shortlist)
