"""A small seeded dataset, so that the first run needs no download."""

import numpy as np
import torch

from utils.data.datasets import Dataset
from utils.data.events import Events

_COMMUNITIES, _REPEAT_SHARE, _COMMUNITY_SHARE, _FLAGGED_SHARE = 8, 0.5, 0.9, 0.12


def synthetic_dataset(drift: float = 0.2, num_events: int = 6000, num_nodes: int = 240, seed: int = 0) -> Dataset:
    """Sources repeat recent partners or pick new ones in their community.

    Over the stream, a share `drift` of the nodes change community and activity, and repeats become rarer by the same
    share. Node features show the first community. Flagged nodes, labelled 1, have shifted edge features.
    """
    generator = np.random.RandomState(seed)  # its stream is frozen, so saved models keep matching their data
    community = generator.randint(_COMMUNITIES, size=num_nodes)
    activity = generator.lognormal(sigma=0.8, size=num_nodes)
    flagged = generator.random(num_nodes) < _FLAGGED_SHARE
    node_features = np.eye(_COMMUNITIES)[community] + generator.normal(scale=0.3, size=(num_nodes, _COMMUNITIES))
    moves_at = np.where(generator.random(num_nodes) < drift, generator.randint(num_events, size=num_nodes), -1)

    partners: list[list[int]] = [[] for _ in range(num_nodes)]
    pairs = np.empty((num_events, 2), dtype=np.int64)

    def draw(weights: np.ndarray) -> int:
        total = weights.cumsum()
        return int(total.searchsorted(generator.random() * total[-1], side="right"))

    for event in range(num_events):
        for node in np.flatnonzero(moves_at == event):
            community[node], activity[node] = generator.randint(_COMMUNITIES), generator.lognormal(sigma=0.8)
            partners[node].clear()
        src = draw(activity)
        if partners[src] and generator.random() < _REPEAT_SHARE * (1 - drift * event / num_events):
            dst = partners[src][-min(int(generator.geometric(0.4)), len(partners[src]))]
        else:
            others = np.arange(num_nodes) != src
            near = others & (community == community[src])
            dst = draw(activity * (near if near.any() and generator.random() < _COMMUNITY_SHARE else others))
        partners[src].append(dst)
        partners[dst].append(src)
        pairs[event] = src, dst

    time = np.floor(generator.exponential(10.0, num_events).cumsum())  # whole seconds, so some times tie
    labels = flagged[pairs[:, 0]]
    edge_features = generator.normal(size=(num_events, 4)) + 1.5 * labels[:, None]
    ends = torch.from_numpy(pairs.T + 1).contiguous()
    events = Events(ends[0], ends[1], torch.from_numpy(time), torch.arange(1, num_events + 1))
    nodes, edges = (torch.from_numpy(np.pad(rows, ((1, 0), (0, 0)))).float() for rows in (node_features, edge_features))
    return Dataset("synthetic", events, torch.from_numpy(labels).float(), nodes, edges, _COMMUNITIES, 4)
