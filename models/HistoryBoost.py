"""HistoryBoost: gradient-boosted trees on exact counts of a pair's past. It fits in seconds on a CPU.

scikit-learn grows the trees. They are then kept as plain arrays, so that loading a model runs no code.
"""

from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
import torch
from torch import Tensor, nn

from models.base import DataShape, LinkPredictor
from models.flags import NumPartners
from models.layers.history_features import HistoryFeatures, latest_partners, sample_pairs
from models.registry import register
from utils.sampling.temporal_graph import TemporalGraph
from utils.settings import Option

_PAIRS_AT_ONCE, _HELD_OUT_SHARE = 2048, 0.25
_NODE_FIELDS = ("is_leaf", "left", "right", "feature_idx", "num_threshold", "value")


@dataclass(frozen=True)
class HistoryBoostConfig:
    num_partners: NumPartners = 12
    num_trees: Annotated[int, Option("most trees", minimum=1, below=10_001)] = 150
    tree_depth: Annotated[int, Option("most splits from a tree's root to a leaf", minimum=1, below=11)] = 4
    max_train_events: Annotated[int, Option("most training events to fit on, drawn at random", minimum=1)] = 100_000


class Forest(nn.Module):
    """Trees as one table of nodes. A leaf is its own child, so that every row can take the same number of steps."""

    column: Tensor
    threshold: Tensor
    child: Tensor
    value: Tensor

    def __init__(self, trees: int, depth: int) -> None:
        super().__init__()
        self.depth, self.nodes_per_tree = depth, 2 ** (depth + 1)
        size = trees * self.nodes_per_tree
        self.register_buffer("column", torch.zeros(size, dtype=torch.long))
        self.register_buffer("threshold", torch.zeros(size, dtype=torch.float64))
        self.register_buffer("child", torch.arange(size)[:, None].repeat(1, 2))
        self.register_buffer("value", torch.zeros(size, dtype=torch.float64))

    def copy_from(self, classifier: Any) -> None:
        """From a HistGradientBoostingClassifier fitted on balanced classes, so that its prior logit is 0."""
        for number, (tree,) in enumerate(classifier._predictors):  # scikit-learn has no public way to read them
            nodes = {name: torch.tensor(tree.nodes[name].tolist(), dtype=torch.float64) for name in _NODE_FIELDS}
            first, is_leaf = number * self.nodes_per_tree, nodes["is_leaf"][:, None] > 0
            rows = slice(first, first + len(is_leaf))
            children = torch.stack([nodes["left"], nodes["right"]], 1)
            self.child[rows] = first + torch.where(is_leaf, torch.arange(len(is_leaf))[:, None], children)
            self.column[rows], self.threshold[rows] = nodes["feature_idx"], nodes["num_threshold"]
            self.value[rows] = nodes["value"]

    def forward(self, table: Tensor) -> Tensor:
        """A logit for each row."""
        node = torch.arange(0, len(self.value), self.nodes_per_tree, device=table.device).expand(len(table), -1)
        for _ in range(self.depth):
            goes_right = table.gather(1, self.column.take(node)) > self.threshold.take(node)
            node = self.child.take(2 * node + goes_right)
        return self.value.take(node).sum(1)


@register("HistoryBoost", HistoryBoostConfig, defaults={"num_runs": 1})
class HistoryBoost(LinkPredictor):
    trainable = False

    def __init__(self, config: HistoryBoostConfig, data: DataShape) -> None:
        super().__init__(config, data)
        self.features, self.forest = HistoryFeatures(), Forest(config.num_trees, config.tree_depth)
        self.floats_per_pair = max(16 * config.num_trees, 32 * config.num_partners**2)

    def table(self, past: TemporalGraph, src: Tensor, dst: Tensor, time: Tensor) -> Tensor:
        """A row for each pair: both ends' own columns, and the means of their partners'."""
        roots, time = torch.cat([src, dst]), time.repeat(2)
        partners = latest_partners(past, roots, time, self.config.num_partners)
        ties = torch.cat(list(self.features.of_partners(past, partners.node, roots, time).values()), -1)
        count = partners.valid.sum(1, keepdim=True)
        means = (ties * partners.valid[..., None]).sum(1, dtype=torch.float64) / count.clamp(min=1)
        ends = torch.cat([*self.features.of_ends(past, roots, time).values(), means.float(), count], 1)
        return torch.cat(ends.chunk(2), 1)

    def fit(self, train: TemporalGraph, seed: int) -> None:
        self.features.fit(train)
        pairs = sample_pairs(train, self.config.max_train_events, seed)
        portions = zip(*(column.split(_PAIRS_AT_ONCE) for column in pairs), strict=True)
        table = torch.cat([self.table(train, *some).cpu() for some in portions]).numpy()
        is_real, time = np.arange(len(table)) < len(table) // 2, pairs[2].cpu().numpy()

        # On a few snapshots, later trees only memorise who was active when. The latest events show where that starts.
        trees, late = self.config.num_trees, time > np.quantile(time, 1 - _HELD_OUT_SHARE)
        if late.any():
            stages = self._grow(table[~late], is_real[~late], trees, seed).staged_decision_function(table[late])
            margins = (np.where(is_real[late], logits, -logits) for logits in stages)
            trees = 1 + int(np.argmin([np.logaddexp(0, -margin).mean() for margin in margins]))
        self.forest.copy_from(self._grow(table, is_real, trees, seed))

    def _grow(self, table: np.ndarray, is_real: np.ndarray, trees: int, seed: int) -> Any:
        from sklearn.ensemble import HistGradientBoostingClassifier  # slow to import, and scoring does without it

        return HistGradientBoostingClassifier(
            max_iter=trees,
            max_depth=self.config.tree_depth,
            max_leaf_nodes=None,
            min_samples_leaf=min(400, len(table) // 100 + 1),
            max_features=0.2,
            max_bins=31,
            early_stopping=False,
            random_state=seed,
        ).fit(table, is_real)

    def score_pairs(self, past: TemporalGraph, src: Tensor, dst: Tensor, time: Tensor) -> Tensor:
        return self.forest(self.table(past, src, dst, time))
