"""TPNet: random projections of time-decayed walk counts, read through a mixer (Lu et al. 2024).

The projection's width comes from the training set's size. Each node's walks decay lazily, from its own time stamp.
"""

import math
from dataclasses import dataclass
from typing import Annotated

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from models.base import DataShape, PairEncoder, Stateful
from models.flags import DropoutRate, NeighborStrategy, NumLayers, NumNeighbors, TimeScaling, TimeWidth
from models.layers.basic import FeatureLinear, LinkDecoder, mlp
from models.layers.blocks import pooled_mixer
from models.layers.sequences import partner
from models.layers.time_encoding import TimeEncoder
from models.registry import register
from utils.data.events import Events, pair_key
from utils.device.runtime import full_precision
from utils.device.skipping import Distinct
from utils.hashing import mix, unit_interval
from utils.sampling.temporal_graph import TemporalGraph
from utils.settings import Option


@dataclass(frozen=True)
class TPNetConfig:
    num_neighbors: NumNeighbors = 20
    sample_neighbor_strategy: NeighborStrategy = "recent"
    time_scaling_factor: TimeScaling = 1e-6
    num_layers: NumLayers = 2
    rp_num_layer: Annotated[int, Option("longest walk", minimum=1)] = 3
    rp_time_decay_weight: Annotated[float, Option("decay rate λ of a walk's steps", minimum=0)] = 1e-6
    snapshot_seconds: Annotated[int, Option("space distinct times this far apart; 0 keeps them", minimum=0)] = 0
    time_feat_dim: TimeWidth = 100
    dropout: DropoutRate = 0.1


DEFAULTS = {
    "snapshot_seconds": {"Flights": 86_400, "Contacts": 300}
    | dict.fromkeys(["CanParl", "USLegis", "UNtrade", "UNvote"], 31_536_000)
}
TUNED = {
    "rp_time_decay_weight": {
        "Contacts": 1e-4, "mooc": 1e-5, "CanParl": 1e-5, "UNvote": 1e-5, "lastfm": 1e-7, "uci": 1e-7, "UNtrade": 1e-7,
    },
    "sample_neighbor_strategy": {"CanParl": "uniform"},
}  # fmt: skip


@register("TPNet", TPNetConfig, defaults=DEFAULTS, tuned=TUNED)
class TPNet(Stateful, PairEncoder):
    gains_from_bfloat16 = True
    walks: Tensor  # [nodes, level, r]; level 0 is the node's random vector
    stamp: Tensor  # the time that each node's walks are decayed to
    clock: Tensor
    seed: Tensor

    def __init__(self, config: TPNetConfig, data: DataShape) -> None:
        super().__init__(config, data)
        width, levels = data.embed_dim, config.rp_num_layer + 1
        gram = (2 * levels) ** 2
        self.floats_per_pair = 8 * config.num_neighbors * width
        self.add_state("walks", levels, min(10 * int(math.log(2 * (data.train_events + 1))), data.train_nodes + 1))
        self.add_state("stamp", dtype=torch.float64)
        self.add_state("clock", dtype=torch.float64, per_node=False)
        self.add_state("seed", dtype=torch.long, per_node=False)
        self.time_encoder, self.pair_encoder = TimeEncoder(config.time_feat_dim), mlp(gram, 4 * gram, gram)
        self.projection = FeatureLinear([data.node_dim, config.time_feat_dim, data.edge_dim, 2 * gram], 2 * width)
        self.projection_out = nn.Linear(2 * width, width)
        self.blocks = pooled_mixer(config.num_layers, config.num_neighbors, width, config.dropout)
        self.decoder = LinkDecoder(2 * width + gram, width)
        self.reset(0)

    def reset(self, seed: int) -> None:
        super().reset(seed)
        self.seed.fill_(seed)
        self._draw_vectors(0)

    def restore(self, snapshot: dict[str, Tensor]) -> None:
        super().restore(snapshot)
        self._draw_vectors(len(snapshot["walks"]))

    def reserve(self, num_nodes: int) -> None:
        known = len(self.walks)
        super().reserve(num_nodes)
        self._draw_vectors(known)

    def _draw_vectors(self, first: int) -> None:
        """N(0, 1/r) from a hash of the node's id, so a node's vector does not depend on how many others there are."""
        r, device = self.walks.shape[2], self.walks.device
        for nodes in torch.arange(first, len(self.walks), device=device).split(2**14):
            uniform = unit_interval(mix(self.seed, nodes[:, None], torch.arange(r, device=device)))
            self.walks[nodes, 0] = (torch.special.ndtri(uniform) / math.sqrt(r)).float()

    def _retime(self, past: TemporalGraph, time: Tensor) -> Tensor:
        if not self.config.snapshot_seconds:
            return time
        moments = past.derived("distinct times", lambda graph: graph.events.time.unique_consecutive())
        return torch.searchsorted(moments, time.contiguous()).double() * float(self.config.snapshot_seconds)

    def _decayed(self, nodes: Tensor, time: Tensor) -> Tensor:
        level = torch.arange(self.walks.shape[1], device=nodes.device)
        age = (time - self.stamp[nodes]).clamp(min=0)[..., None]
        # Factors this small change no feature, and denormal numbers are slow.
        factor = F.threshold((-self.config.rp_time_decay_weight * age * level).exp(), 1e-15, 0.0)
        return self.walks[nodes] * factor.float()[..., None]

    def _pair_features(self, a: Tensor, b: Tensor) -> Tensor:
        """The code of the inner products between the walks of a and of b."""
        distinct = Distinct(pair_key(a, b).flatten())  # saves a tenth of a step
        with full_precision(a):
            ends = torch.stack([distinct.pick(a.flatten()), distinct.pick(b.flatten())], 1)
            stacked = self._decayed(ends, self.clock).flatten(1, 2)
            gram = (stacked @ stacked.transpose(1, 2)).flatten(1).relu().log1p()
        return distinct.spread(self.pair_encoder(gram)).unflatten(0, a.shape)

    def embed(self, past: TemporalGraph, src: Tensor, dst: Tensor, time: Tensor) -> tuple[Tensor, ...]:
        config, roots, time = self.config, torch.cat([src, dst]), time.repeat(2)
        strategy, scale = config.sample_neighbor_strategy, config.time_scaling_factor
        slots = past.neighbors(roots, time, config.num_neighbors, strategy, time_scaling_factor=scale)
        gaps = self._retime(past, time)[:, None] - self._retime(past, slots.time) * slots.valid
        ends = torch.stack([src, dst], 1).repeat(2, 1)[:, None]
        relative = self._pair_features(*torch.broadcast_tensors(slots.node[..., None], ends)).flatten(2)
        timing = self.time_encoder(gaps.clamp(min=0).log1p())
        x = self.projection(past.node_features[slots.node], timing, past.edge_features[slots.edge], relative)
        z_u, z_v = self.blocks(self.projection_out(x.relu())).chunk(2)
        return z_u, z_v, self._pair_features(src, dst)

    def observe(self, past: TemporalGraph, events: Events) -> None:
        nodes, time = torch.cat([events.src, events.dst]), self._retime(past, events.time).repeat(2)
        self.clock.copy_(time[-1])
        walks = self._decayed(nodes, self.clock)
        weight = (-self.config.rp_time_decay_weight * (self.clock - time)).exp().float()
        self.walks[nodes], self.stamp[nodes] = walks, self.clock
        self.walks.index_add_(0, nodes, F.pad(partner(walks)[:, :-1] * weight[:, None, None], (0, 0, 1, 0)))
