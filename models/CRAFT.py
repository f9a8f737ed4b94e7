"""CRAFT: each candidate's learned embedding attends over the source's latest neighbours.

It follows luyi256/CRAFT, and with --count_repeats it is CRAFT-R. A node that training never saw has a zero embedding.
"""

from dataclasses import dataclass
from typing import Annotated

import torch
from torch import Tensor, nn

from models.base import DataShape, LinkPredictor
from models.flags import DropoutRate, NumHeads, NumLayers, NumNeighbors
from models.layers.attention import Attention
from models.layers.dropout import Dropout
from models.layers.node_embedding import NodeEmbedding
from models.layers.norms import LayerNorm
from models.registry import register
from utils.device.skipping import Layout
from utils.sampling.neighborhoods import rooted_history
from utils.sampling.temporal_graph import TemporalGraph
from utils.settings import Option

INITIAL_STD, EPSILON = 0.02, 1e-12
NEVER_ACTIVE = -100_000.0  # the elapsed time of a candidate without events


@dataclass(frozen=True)
class CRAFTConfig:
    num_neighbors: NumNeighbors = 30
    embedding_size: Annotated[int, Option("width of a node's embedding", minimum=2)] = 64
    num_layers: NumLayers = 2
    num_heads: NumHeads = 2
    count_repeats: Annotated[bool, Option("CRAFT-R: count the candidate among the source's neighbours")] = False
    dropout: DropoutRate = 0.1


DEFAULTS = {"loss": "bpr", "stop_on": "mrr", "patience": 15}
_SMALL_DATASETS = ["wikipedia", "reddit", "mooc", "lastfm", "uci", "Flights"]
TUNED = {
    "embedding_size": {"*": 128} | dict.fromkeys(_SMALL_DATASETS, 64),
    "count_repeats": dict.fromkeys(_SMALL_DATASETS, True),
}


class CrossBlock(nn.Module):
    """Each sublayer's output is normalised before it is added."""

    def __init__(self, width: int, heads: int, rate: float) -> None:
        super().__init__()
        self.attention = Attention(width, heads, rate=rate)
        self.feed_forward = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))
        self.attention_norm, self.feed_forward_norm = LayerNorm(width, EPSILON), LayerNorm(width, EPSILON)
        self.dropout = Dropout(rate)

    def forward(self, h: Tensor, layout: Layout, context: tuple[Tensor, Layout]) -> Tensor:
        h = h + self.attention_norm(self.dropout(self.attention(h, layout, context)))
        return h + self.feed_forward_norm(self.dropout(self.feed_forward(h)))


def number_encoder(width: int, rate: float) -> nn.Sequential:
    return nn.Sequential(nn.Linear(1, width), LayerNorm(width, EPSILON), Dropout(rate))


@register("CRAFT", CRAFTConfig, defaults=DEFAULTS, tuned=TUNED)
class CRAFT(LinkPredictor):
    def __init__(self, config: CRAFTConfig, data: DataShape) -> None:
        super().__init__(config, data)
        width, rate = config.embedding_size, config.dropout
        joined = width * (2 + config.count_repeats)
        self.floats_per_pair = 2 * (config.num_neighbors + 4) * width
        self.embedding = NodeEmbedding(data.num_nodes, width, INITIAL_STD)
        self.position = nn.Embedding(config.num_neighbors, width)
        self.norm, self.dropout = LayerNorm(width, EPSILON), Dropout(rate)
        self.blocks = nn.ModuleList(CrossBlock(width, config.num_heads, rate) for _ in range(config.num_layers))
        self.elapsed_encoder = number_encoder(width, rate)
        self.repeat_encoder = number_encoder(width, rate) if config.count_repeats else None
        self.output = nn.Sequential(nn.Linear(joined, joined), nn.PReLU(init=0.15), Dropout(rate), nn.Linear(joined, 1))
        for layer in self.modules():
            if isinstance(layer, nn.Linear | nn.Embedding):
                nn.init.normal_(layer.weight, std=INITIAL_STD)
            if isinstance(layer, nn.Linear):
                nn.init.zeros_(layer.bias)

    def forward(self, past: TemporalGraph, src: Tensor, candidates: Tensor, time: Tensor) -> Tensor:
        neighbors = rooted_history(past, src, time, 1 + self.config.num_neighbors).node[:, 1:]
        # A source without history attends to its padding, as in the reference.
        slots = Layout.of((neighbors > 0) | (neighbors[:, :1] == 0))
        context = slots.pack(self.embedding(neighbors) + self.position.weight)
        context = self.dropout(self.norm(context))

        queries = Layout(*candidates.shape)
        h = self.dropout(self.norm(self.embedding(queries.pack(candidates))))
        for block in self.blocks:
            h = block(h, queries, (context, slots))

        last = past.history(candidates, time[:, None]).latest(1)
        elapsed = torch.where(last > 0, time[:, None, None] - past.time_of(last), NEVER_ACTIVE)
        parts = [queries.unpack(h), self.elapsed_encoder(elapsed.float())]
        if self.repeat_encoder is not None:
            repeats = (candidates[..., None] == neighbors[:, None]).sum(-1, keepdim=True)
            parts.append(self.repeat_encoder(repeats.float()))
        return self.output(torch.cat(parts, -1)).squeeze(-1)
