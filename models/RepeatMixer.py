"""RepeatMixer: a mixer over the events around a pair's repeats, of first and second order (Zou et al. 2024)."""

import math
from dataclasses import dataclass
from typing import Annotated

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from models.base import DataShape, PairEncoder
from models.flags import DropoutRate, NumLayers, NumNeighbors, TimeWidth
from models.layers.basic import FeatureLinear, LinkDecoder
from models.layers.blocks import pooled_mixer
from models.layers.sequences import by_pair, partner
from models.layers.time_encoding import TimeEncoder
from models.registry import register
from utils.sampling.temporal_graph import Neighbors, TemporalGraph
from utils.settings import Option

REPEATS, SECOND_ORDER_SOURCES, WINDOW = 10, 5, 16


@dataclass(frozen=True)
class RepeatMixerConfig:
    num_neighbors: NumNeighbors = 20
    num_layers: NumLayers = 2
    high_order: Annotated[bool, Option("add the second-order branch")] = True
    time_feat_dim: TimeWidth = 100
    dropout: DropoutRate = 0.1


TUNED = {
    "num_layers": 3,
    "num_neighbors": {"*": 32, "wikipedia": 30, "mooc": 64, "CanParl": 64, "UNtrade": 64},
    "dropout": {
        "lastfm": 0.0, "UNvote": 0.0, "Flights": 0.2, "CanParl": 0.2, "SocialEvo": 0.3, "mooc": 0.4, "uci": 0.4,
        "USLegis": 0.4, "enron": 0.5,
    },
}  # fmt: skip


@register("RepeatMixer", RepeatMixerConfig, tuned=TUNED, tuned_for={"node_classification": {"dropout": 0.6}})
class RepeatMixer(PairEncoder):
    gains_from_bfloat16 = True

    def __init__(self, config: RepeatMixerConfig, data: DataShape) -> None:
        super().__init__(config, data)
        width, tokens = data.embed_dim, 2 * config.num_neighbors
        inputs = [data.edge_dim, config.time_feat_dim, 2 * width]
        self.floats_per_pair = 8 * tokens * width
        self.time_encoder = TimeEncoder(config.time_feat_dim, trainable=False)
        self.side, self.order = nn.Embedding(2, width), nn.Embedding(2, width)
        self.first_projection = FeatureLinear(inputs, width)
        self.first_mixer = pooled_mixer(config.num_layers, tokens, width, config.dropout)
        if config.high_order:
            self.second_projection = FeatureLinear(inputs, width)
            self.second_mixer = pooled_mixer(config.num_layers, tokens, width, config.dropout)
        self.decoder = LinkDecoder(width, width // 2)

    def embed(self, past: TemporalGraph, src: Tensor, dst: Tensor, time: Tensor) -> tuple[Tensor, ...]:
        """One embedding, of the pair."""
        count, roots, time = self.config.num_neighbors, torch.cat([src, dst]), time.repeat(2)
        (s_0, s_1), (o_0, o_1) = self.side.weight, self.order.weight
        latest = past.history(roots, time).latest(count)
        repeats = past.shared_history(roots, partner(roots), time)
        shared = F.pad(repeats.latest(min(REPEATS, count)), (max(count - REPEATS, 0), 0))
        first = past.read(torch.where(repeats.size[:, None] > 0, shared, latest))

        rows = self.first_projection(*self._inputs(past, first, time, [s_1, o_0], [s_0, o_0]))
        joint = by_pair(rows).flatten(1, 2)
        by_time = by_pair(first.time.masked_fill(~first.valid, -math.inf)).flatten(1).argsort(stable=True)
        z_1 = self.first_mixer(joint.gather(1, by_time[..., None].expand_as(joint)))
        if not self.config.high_order:
            return (z_1,)

        near = past.read(latest)
        far = past.read(_second_order_entries(past, near.node, time))
        near_rows = self.second_projection(*self._inputs(past, near, time, [s_1, o_0], [s_0, o_0]))
        far_rows = self.second_projection(*self._inputs(past, far, time, [o_1, s_1], [s_0, o_1]))
        gate, value = self.second_mixer(torch.cat([near_rows, partner(far_rows)], 1)).chunk(2)
        z_2 = gate.sigmoid() * value.tanh()
        correlations = [_correlation(time[:, None] - slots.time) for slots in (first, far)]
        w_1, w_2 = torch.stack(correlations, 1).softmax(1).float().chunk(2, 1)
        return (w_1 * z_1 + w_2 * z_2,)

    def _inputs(self, past: TemporalGraph, slots: Neighbors, time: Tensor, *sides: list[Tensor]) -> list[Tensor]:
        """Each slot's edge features and φ(Δ), and the two markers of the sources' side or of the destinations'."""
        markers = torch.cat([torch.cat(side).expand(time.shape[0] // 2, 1, -1) for side in sides])
        return [past.edge_features[slots.edge], self.time_encoder(time[:, None] - slots.time, slots.valid), markers]


def _second_order_entries(past: TemporalGraph, near: Tensor, time: Tensor) -> Tensor:
    """The last K entries of windows in the last neighbours' histories that end where they met the other side's."""
    count, sources = near.shape[1], near[:, -SECOND_ORDER_SOURCES:]
    history = past.history(sources, time[:, None])
    targets = partner(near).sort(1).values
    targets = targets * (targets.diff(dim=1, prepend=targets[:, :1] * 0) != 0)  # each node once
    met = past.shared_history(sources[:, :, None], targets[:, None], time[:, None, None]).latest(REPEATS).flatten(2)
    anchors = met.topk(REPEATS).values.flip(-1)
    found, size = anchors > 0, history.size[..., None]

    # Each window is a range of ranks in its source's history, cut so that it does not overlap the one before.
    end = (past.find("node", sources[..., None], anchors).size + 1) * found
    reach = (size // found.sum(-1, keepdim=True).clamp(min=1)).clamp(max=WINDOW)
    start = torch.maximum(end - 1 - reach, F.pad(end, (1, -1)))
    whole = ~found[..., -1:] & (torch.arange(REPEATS, device=near.device) == REPEATS - 1)
    end = torch.where(whole, size, end)
    total = (end - start).flatten(1).cumsum(1)

    place = total[:, -1:] + torch.arange(-count, 0, device=near.device)
    window = torch.searchsorted(total, place, right=True).clamp(max=total.shape[1] - 1)
    rank = end.flatten(1).gather(1, window) - (total.gather(1, window) - place)
    owner = sources.gather(1, window // REPEATS) * (place >= 0)
    return past.history(owner, time[:, None]).at(rank[..., None])[..., 0]


def _correlation(gaps: Tensor) -> Tensor:
    """Pearson's ρ between the two sides' gaps; 0 if either is constant."""
    gaps = gaps - gaps[:, :1]  # so that a constant row is exactly zero
    u, v = F.normalize(gaps - gaps.mean(1, keepdim=True), eps=1e-300).chunk(2)
    return (u * v).sum(1)
