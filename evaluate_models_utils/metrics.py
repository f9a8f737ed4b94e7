"""Average precision and ROC AUC as scikit-learn defines them, ties included, for many groups at once."""

import numpy as np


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


def paired_metrics(positive: np.ndarray, negative: np.ndarray, groups: np.ndarray | None = None) -> dict[str, float]:
    """The mean over groups, or the pooled value, for one negative score per positive one."""
    groups = np.zeros(len(positive), dtype=np.int64) if groups is None else groups
    labels = np.arange(2 * len(positive)) < len(positive)
    precision, area = grouped_metrics(np.concatenate([positive, negative]), labels, np.tile(groups, 2))
    return {"average_precision": float(precision.mean()), "roc_auc": float(area.mean())}


def roc_auc(scores: np.ndarray, labels: np.ndarray) -> float:
    return float(grouped_metrics(scores, labels, np.zeros(len(scores), dtype=np.int64))[1][0])
