"""AP and ROC AUC as scikit-learn defines them, ties included, for many groups at once; and the metrics of ranks."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from torch import Tensor

from utils.files import Result

TIME_BLOCKS = 40


def grouped_metrics(scores: np.ndarray, labels: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """AP and AUC of each group that occurs, in the groups' order. Each needs both classes."""
    order = np.lexsort((-scores, groups))
    scores, labels, groups = scores[order], labels[order], groups[order]
    starts_group = np.r_[True, groups[1:] != groups[:-1]]
    thresholds = np.flatnonzero(starts_group | np.r_[True, scores[1:] != scores[:-1]])
    positives = np.add.reduceat(labels.astype(np.int64), thresholds)
    negatives = np.diff(thresholds, append=len(scores)) - positives
    first, group = np.flatnonzero(starts_group[thresholds]), starts_group[thresholds].cumsum() - 1

    def running(counts: np.ndarray) -> np.ndarray:
        total = counts.cumsum()
        return np.asarray(total - (total - counts)[first][group])

    true, false = running(positives), running(negatives)
    all_positives, all_negatives = np.add.reduceat(positives, first), np.add.reduceat(negatives, first)
    precision = np.add.reduceat(positives * true / (true + false), first) / all_positives
    return precision, np.add.reduceat(negatives * (true - positives / 2), first) / (all_positives * all_negatives)


def paired_metrics_by_group(positive: np.ndarray, negative: np.ndarray, groups: np.ndarray) -> dict[str, np.ndarray]:
    """For one negative score per positive one."""
    labels = np.arange(2 * len(positive)) < len(positive)
    precision, area = grouped_metrics(np.concatenate([positive, negative]), labels, np.tile(groups, 2))
    return {"average_precision": precision, "roc_auc": area}


def paired_metrics(positive: np.ndarray, negative: np.ndarray, groups: np.ndarray | None = None) -> dict[str, float]:
    """The mean over groups, or the pooled value."""
    groups = np.zeros(len(positive), dtype=np.int64) if groups is None else groups
    return {name: float(each.mean()) for name, each in paired_metrics_by_group(positive, negative, groups).items()}


def roc_auc(scores: np.ndarray, labels: np.ndarray) -> float:
    return float(grouped_metrics(scores, labels, np.zeros(len(scores), dtype=np.int64))[1][0])


def in_blocks(values: np.ndarray) -> list[float]:
    """Means over consecutive stretches of time, from which two models' difference can be resampled."""
    return [float(block.mean()) for block in np.array_split(values, min(TIME_BLOCKS, len(values)))]


def ranking_metrics(rank: Tensor, units: Tensor, counted: Tensor, cutoffs: Sequence[int], share: float = 1) -> Result:
    """Means over units, each a list with one or more answers. `rank` is an answer's among the negatives alone.

    Only `counted` answers earn anything. If the units are a `share` of all, standard errors are given too.
    """
    order = np.lexsort((rank.numpy(), units.numpy()))
    answers = pd.DataFrame({"unit": units.numpy()[order], "position": rank.numpy()[order]})
    answers["position"] += answers.groupby("unit").cumcount()  # a list's better answers stand ahead too
    answers = answers[counted.numpy()[order]]
    unit, position = np.unique(answers["unit"], return_inverse=True)[1], answers["position"].to_numpy()
    sizes, best = np.bincount(unit), answers.groupby("unit")["position"].min().to_numpy()

    values = {"mrr": 1 / best}
    ideal = np.cumsum(1 / np.log2(np.arange(sizes.max()) + 2))
    for k in cutoffs:
        values[f"hits@{k}"] = best <= k
        values[f"recall@{k}"] = np.bincount(unit, position <= k) / sizes
        values[f"ndcg@{k}"] = np.bincount(unit, (position <= k) / np.log2(1 + position)) / ideal[sizes.clip(max=k) - 1]
    metrics: Result = {"events": len(unit), "queries": len(sizes)}
    metrics |= {name: float(each.mean()) for name, each in values.items()}
    if share < 1 and len(sizes) > 1:
        scale = np.sqrt((1 - share) / len(sizes))
        metrics["standard_error"] = {name: float(each.std(ddof=1) * scale) for name, each in values.items()}
    return metrics | {"blocks": {name: in_blocks(each) for name, each in values.items()}}
