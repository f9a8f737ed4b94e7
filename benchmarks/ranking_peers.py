"""implicit's ALS and kNN, and RecTools' EASE and SASRec, on the lists that HistoryRank is judged by.

    pip install implicit "rectools[torch]"
    python benchmarks/ranking_peers.py online-retail.csv.gz --bipartite --horizon 7d

Each peer is tuned one setting at a time on the last validation windows, and then ranked on the test windows by the
project's own evaluation. ALS, kNN and EASE are fitted anew at the start of every window. SASRec is trained once,
on everything before the first window, and reads each source's latest events at every window.
"""

import argparse
import json
import logging
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from torch import Tensor

import diffdyg
from evaluate_models_utils.ranking import RankingEvaluation
from evaluate_models_utils.scoring import Scorer
from evaluate_models_utils.settings import Ranking
from models.base import DataShape, LinkPredictor
from training.settings import Protocol
from training.split_data import SplitData
from utils.data.datasets import read_dataset
from utils.data.events import Events
from utils.data.splits import Splits
from utils.device.runtime import Runtime
from utils.sampling.temporal_graph import TemporalGraph

Settings = dict[str, Any]
Recommend = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray, np.ndarray]]
_HALF_LIVES = [1.0, 0.2, 0.04, 0.008]  # as shares of the past events


class Peer(LinkPredictor):
    """A recommender's top 10s as scores. Recently popular destinations fill a list that it leaves short."""

    trainable, returns_logits, floats_per_pair = False, False, 1
    grid: ClassVar[dict[str, list[Any]]]  # the first value of each setting is where tuning starts

    def __init__(self, settings: Settings, data: DataShape, options: argparse.Namespace) -> None:
        super().__init__(settings, data)
        self.options = options
        self.window: tuple[float, Recommend, Tensor] | None = None

    def recommender(self, before: Events) -> Recommend:
        """A function from distinct sources to rows of source, destination and rank from 0."""
        raise NotImplementedError

    def forward(self, past: TemporalGraph, src: Tensor, candidates: Tensor, time: Tensor) -> Tensor:
        scores = torch.empty(candidates.shape)
        for moment in time.unique():
            if self.window is None or self.window[0] != float(moment):
                before = past.events[: int(past.count_before(moment))]
                popular = torch.from_numpy(weighted_pairs(before, self.data.num_nodes, 0.02).sum(0).A1)
                self.window = float(moment), self.recommender(before), popular / (1 + popular.max())
            _, recommend, popular = self.window
            sources, line = src[time == moment].unique(return_inverse=True)
            source, destination, rank = (torch.tensor(np.asarray(part, int)) for part in recommend(sources.numpy()))
            table = popular.repeat(len(sources), 1)
            table[torch.searchsorted(sources, source), destination] = 11.0 - rank
            scores[time == moment] = table[line].gather(1, candidates[time == moment])
        return scores


def weighted_pairs(events: Events, nodes: int, half_life: float) -> Any:
    """Sources by destinations, with each event's weight halved for every `half_life` of the events since."""
    weights = 0.5 ** (np.linspace(1, 0, len(events), dtype=np.float32) / half_life)
    pairs = sparse.csr_matrix((weights + 1e-6, (events.src.numpy(), events.dst.numpy())), (nodes + 1, nodes + 1))
    return pairs.log1p()


class Implicit(Peer):
    def fitted(self, pairs: Any) -> Any:
        raise NotImplementedError

    def recommender(self, before: Events) -> Recommend:
        pairs = weighted_pairs(before, self.data.num_nodes, self.config["half_life"])
        users, items = before.src.unique().numpy(), before.dst.unique().numpy()
        pairs = pairs[users][:, items]
        model = self.fitted(pairs)

        def recommend(sources: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            rows = np.flatnonzero(np.isin(users, sources))
            found, scores = model.recommend(rows, pairs[rows], 10, self.options.exclude_seen)
            row, rank = np.nonzero((found >= 0) & (scores > 0))
            return users[rows[row]], items[found[row, rank]], rank

        return recommend


class ALS(Implicit):
    grid: ClassVar = {"half_life": _HALF_LIVES, "alpha": [10, 3, 100], "factors": [64, 16, 192]}

    def fitted(self, pairs: Any) -> Any:
        from implicit.als import AlternatingLeastSquares

        model = AlternatingLeastSquares(self.config["factors"], 1.0, 1.0, iterations=8, random_state=0)
        confidence = pairs.copy()
        confidence.data = 1 + self.config["alpha"] * confidence.data
        model.fit(confidence, show_progress=False)
        return model


class KNN(Implicit):
    grid: ClassVar = {"half_life": _HALF_LIVES, "kind": ["Cosine", "TFIDF", "BM25"], "neighbors": [50, 3, 300]}

    def fitted(self, pairs: Any) -> Any:
        from implicit import nearest_neighbours

        model = getattr(nearest_neighbours, self.config["kind"] + "Recommender")(self.config["neighbors"])
        model.fit(pairs.astype(np.float64), show_progress=False)
        return model


class RecTools(Peer):
    def recommending(self, model: Any, dataset: Any) -> Recommend:
        def recommend(sources: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            lists = model.recommend(sources, dataset, 10, self.options.exclude_seen, on_unsupported_targets="ignore")
            return lists["user_id"].to_numpy(), lists["item_id"].to_numpy(), lists["rank"].to_numpy() - 1

        return recommend

    @staticmethod
    def dataset(users: np.ndarray, items: np.ndarray, weights: Any) -> Any:
        """Rows are taken to be in time order."""
        from rectools.dataset import Dataset

        rows = {"user_id": users, "item_id": items, "weight": weights, "datetime": np.arange(len(users))}
        return Dataset.construct(pd.DataFrame(rows))


class EASE(RecTools):
    grid: ClassVar = {"half_life": _HALF_LIVES, "regularization": [100, 10, 1000]}

    def recommender(self, before: Events) -> Recommend:
        from rectools.models import EASEModel

        pairs = weighted_pairs(before, self.data.num_nodes, self.config["half_life"]).tocoo()
        kept = np.isin(pairs.col, np.argsort(-pairs.sum(0).A1)[: self.options.ease_items])
        dataset = self.dataset(pairs.row[kept].astype(int), pairs.col[kept].astype(int), pairs.data[kept])
        return self.recommending(EASEModel(self.config["regularization"]).fit(dataset), dataset)


class SASRec(RecTools):
    grid: ClassVar = {"learning_rate": [0.01, 0.003]}
    trained: tuple[Any] | None = None  # in a tuple, or torch would take it for a layer

    def recommender(self, before: Events) -> Recommend:
        dataset = self.dataset(before.src.numpy(), before.dst.numpy(), 1.0)
        if self.trained is None:
            self.trained = (self._train(dataset, before),)
        return self.recommending(self.trained[0], dataset)

    def _train(self, dataset: Any, before: Events) -> Any:
        from pytorch_lightning import Trainer
        from rectools.models import SASRecModel

        length = int(np.clip(2 * len(before) / len(before.src.unique()), 10, 50))
        quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
        torch.manual_seed(0)
        model = SASRecModel(
            n_blocks=1,
            n_heads=1,
            n_factors=64,
            session_max_len=length,
            loss="sampled_softmax",
            n_negatives=32,
            batch_size=2500 // length,
            lr=self.config["learning_rate"],
            get_trainer_func=lambda: Trainer(max_steps=self.options.sasrec_steps, accelerator="cpu", **quiet),
        )
        with torch.enable_grad():
            return model.fit(dataset)


PEERS: dict[str, type[Peer]] = {"ALS": ALS, "kNN": KNN, "EASE": EASE, "SASRec": SASRec}


def measure(name: str, settings: Settings, splits: Splits, ranking: Ranking, options: argparse.Namespace) -> Settings:
    nodes = int(splits.everything.nodes().max())
    peer = PEERS[name](settings, DataShape(nodes, nodes, len(splits.train)), options)
    scorer = Scorer(peer, TemporalGraph.without_features(splits.everything), Runtime.choose(-1, "float32"))
    metrics: Settings = RankingEvaluation(splits, ranking).measure(scorer)["metrics"]["all"]
    return metrics


def tuned(name: str, splits: Splits, ranking: Ranking, options: argparse.Namespace) -> tuple[Settings, float]:
    """The best settings and their NDCG@10, on the last whole validation windows."""
    asked_at = splits.validation.asked_at(splits.horizon)
    starts = asked_at.unique()[-1 - options.tuning_windows :]
    splits = replace(splits, validation=splits.validation[(asked_at >= starts[0]) & (asked_at < starts[-1])])
    ranking, grid = replace(ranking, ranking_split="validation"), PEERS[name].grid
    best = {setting: values[0] for setting, values in grid.items()}
    best_ndcg = measure(name, best, splits, ranking, options)["ndcg@10"]
    for setting, values in grid.items():
        for value in values[1:]:
            trial = best | {setting: value}
            if (ndcg := measure(name, trial, splits, ranking, options)["ndcg@10"]) > best_ndcg:
                best, best_ndcg = trial, ndcg
    return best, best_ndcg


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("log", help="a file with the columns source, destination and time")
    parser.add_argument("--bipartite", action="store_true")
    parser.add_argument("--horizon", default="7d")
    parser.add_argument("--exclude_seen", action="store_true")
    parser.add_argument("--max_events", type=int, help="rank an even sample of so many lists")
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=list(PEERS))
    parser.add_argument("--tuning_windows", type=int, default=1)
    parser.add_argument("--ease_items", type=int, default=2500, help="EASE keeps the most popular; its cost is cubic")
    parser.add_argument("--sasrec_steps", type=int, default=200, help="each on 2,500 positions")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.INFO)

    with tempfile.TemporaryDirectory() as work:
        folder = diffdyg.preprocess(options.log, "log", data_dir=work, bipartite=options.bipartite)
        dataset = read_dataset(folder, "log")
    splits = SplitData(dataset, Protocol(horizon=options.horizon), torch.device("cpu")).splits
    ranking = Ranking("all", (10,), exclude_seen=options.exclude_seen, max_events=options.max_events)
    for name in options.peers:
        started = time.process_time()
        settings, validation = tuned(name, splits, ranking, options)
        test = measure(name, settings, splits, ranking, options)
        figures = {"validation ndcg@10": validation, "test ndcg@10": test["ndcg@10"], "lists": test["queries"]}
        print(
            json.dumps({"peer": name, **settings, **figures, "cpu seconds": time.process_time() - started}), flush=True
        )


if __name__ == "__main__":
    main()
