"""Losses [B] of scores [B, C] whose first column is the real destination. `present` [B, C − 1] marks the negatives."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

Loss = Callable[[Tensor, Tensor], Tensor]


def _mean(values: Tensor, present: Tensor) -> Tensor:
    return (values * present).sum(1) / present.sum(1).clamp(min=1)


def cross_entropy(scores: Tensor, present: Tensor) -> Tensor:
    """The negatives together weigh as much as the real destination."""
    return (F.softplus(-scores[:, 0]) + _mean(F.softplus(scores[:, 1:]), present)) / 2


def bpr(scores: Tensor, present: Tensor) -> Tensor:
    """Bayesian personalised ranking (Rendle et al. 2009)."""
    return _mean(F.softplus(scores[:, 1:] - scores[:, :1]), present)


def softmax(scores: Tensor, present: Tensor) -> Tensor:
    counted = F.pad(present, (1, 0), value=True)
    return scores.masked_fill(~counted, -torch.inf).logsumexp(1) - scores[:, 0]


LOSSES: dict[str, Loss] = {"cross_entropy": cross_entropy, "bpr": bpr, "softmax": softmax}
