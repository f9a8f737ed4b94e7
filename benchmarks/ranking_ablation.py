"""HistoryRank's validation figures when its network is trained and asked without one group of columns.

    python benchmarks/ranking_ablation.py processed_data/uci

The shortlists stay as they are. The figure is MRR or, with a horizon, NDCG@10.
"""

import argparse
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from torch import Tensor

from evaluate_models_utils.ranking import RankingEvaluation
from evaluate_models_utils.scoring import Scorer
from evaluate_models_utils.settings import Ranking
from models.base import DataShape
from models.HistoryRank import HistoryRank, HistoryRankConfig
from models.layers.shortlist import Shortlists
from models.layers.shortlist_walk import GROUPS
from training.settings import Protocol
from training.split_data import SplitData
from utils.data.datasets import read_dataset
from utils.device.heap import keep_freed_memory
from utils.device.runtime import Runtime
from utils.sampling.temporal_graph import TemporalGraph


class Ablated(HistoryRank):
    def __init__(self, config: HistoryRankConfig, data: DataShape) -> None:
        super().__init__(config, data)
        self.without: list[int] = []
        self.walks: dict[tuple[int, bytes, bytes], Shortlists] = {}

    def find(self, past: TemporalGraph, src: Tensor, time: Tensor) -> Shortlists:
        key = len(past), src.numpy().tobytes(), time.numpy().tobytes()
        if key not in self.walks:  # every variant asks the same queries
            self.walks[key] = super().find(past, src, time)
        columns = self.walks[key].columns.clone()
        columns[..., self.without] = 0
        return self.walks[key]._replace(columns=columns)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset", type=Path, help="a processed dataset's folder")
    parser.add_argument("--horizon", default="")
    parser.add_argument("--max_train_queries", type=int, default=10_000)
    parser.add_argument("--max_passes", type=int, default=4)
    parser.add_argument("--max_events", type=int, default=3000)
    options = parser.parse_args()
    keep_freed_memory()
    dataset, runtime = read_dataset(options.dataset, options.dataset.name), Runtime.choose(-1, "float32")
    data = SplitData(dataset, Protocol(hold_out_nodes=False, horizon=options.horizon), runtime.device)
    evaluation = RankingEvaluation(data.splits, Ranking("all", (10,), "validation", max_events=options.max_events))

    config = HistoryRankConfig(max_train_queries=options.max_train_queries, max_passes=options.max_passes)
    model = Ablated(config, data.shape)
    for name, columns in {"nothing": [], **GROUPS}.items():
        model.without = columns
        model.fit(data.training_graph, 0)
        metrics = evaluation.measure(Scorer(model, data.full_graph, runtime))["metrics"]["all"]
        print(f"without {name:12}{100 * metrics['ndcg@10' if data.horizon else 'mrr']:6.2f}", flush=True)


if __name__ == "__main__":
    main()
