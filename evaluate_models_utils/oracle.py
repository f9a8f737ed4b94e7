"""What a scorer gets that knows every event being tested, but not the negative draws or the order of the rows."""

import torch
from torch import Tensor

from utils.data.events import Events, pair_key
from utils.sampling.neighborhoods import occurrences


def same_time_counts(events: Events, src: Tensor, dst: Tensor, time: Tensor) -> tuple[Tensor, Tensor]:
    """For each query, how many events equal it, and how many share its source and time."""
    moment = torch.cat([events.time, time]).unique(return_inverse=True)[1]
    source = pair_key(moment, torch.cat([events.src, src])).unique(return_inverse=True)[1]
    triple, known = pair_key(source, torch.cat([events.dst, dst])), len(events)
    return occurrences(triple[known:], triple[:known]), occurrences(source[known:], source[:known])


def oracle_scores(events: Events, src: Tensor, dst: Tensor, time: Tensor) -> Tensor:
    """The share of the source's events at that time that go to the destination."""
    equal, from_source = same_time_counts(events, src, dst, time)
    return equal.double() / from_source.clamp(min=1)
