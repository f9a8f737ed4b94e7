"""HOT: DyGFormer's inputs with second-hop events, through a block-recurrent transformer (Besta et al. 2023).

The second hop is cut at the query's time. Times are cosine and sine pairs, and each side's count has its own network,
as in the paper. Hop markers follow the tokens, and sequences always have the configured length.
"""

from dataclasses import dataclass
from typing import Annotated

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from models.base import DataShape
from models.DyGFormer import PATCH_SIZES
from models.flags import ChannelWidth, NumHeads, NumLayers, PatchSize, TimeWidth
from models.layers.attention import AttentionMaps
from models.layers.basic import CountEncoder, join_channels
from models.layers.block_recurrent import BlockRecurrentTransformer
from models.layers.sequences import AttentionView, PatchLinear, SequenceEncoder, co_occurrence, pad_to_patches
from models.layers.time_encoding import PairedTimeEncoder
from models.registry import register
from utils.sampling.temporal_graph import Neighbors, TemporalGraph
from utils.settings import Option


@dataclass(frozen=True)
class HOTConfig:
    max_input_sequence_length: Annotated[int, Option("first-hop events", minimum=1)] = 32
    num2hop: Annotated[int, Option("second-hop events for each first-hop one", minimum=0)] = 1
    patch_size: PatchSize = 1
    channel_embedding_dim: ChannelWidth = 50
    num_layers: NumLayers = 2
    num_heads: NumHeads = 4
    block_size: Annotated[int, Option("tokens in a block", minimum=1)] = 16
    segment_size: Annotated[int, Option("tokens that a gradient can pass through", minimum=1)] = 32
    num_state_vectors: Annotated[int, Option("vectors of recurrent state", minimum=1)] = 32
    time_feat_dim: TimeWidth = 100


_PATCH_SIZES = PATCH_SIZES | {"CanParl": 32}
TUNED = {
    "patch_size": _PATCH_SIZES,
    "max_input_sequence_length": {dataset: 32 * size for dataset, size in _PATCH_SIZES.items()},
}


@register("HOT", HOTConfig, tuned=TUNED)
class HOT(SequenceEncoder):
    gains_from_bfloat16 = True

    def __init__(self, config: HOTConfig, data: DataShape) -> None:
        super().__init__(config, data)
        channel, patch = config.channel_embedding_dim, config.patch_size
        slots = 1 + config.max_input_sequence_length * (1 + config.num2hop)
        self.floats_per_pair = slots * max(20 * channel // patch, 2 * config.time_feat_dim)
        self.time_encoder = PairedTimeEncoder(config.time_feat_dim)
        counts = range(slots + 1)
        self.src_counts, self.dst_counts = CountEncoder(channel, counts), CountEncoder(channel, counts)
        self.node_channel, self.edge_channel, self.time_channel, self.count_channel = (
            PatchLinear(patch, widths, channel)
            for widths in ([data.node_dim, 2], [data.edge_dim], [config.time_feat_dim], [channel])
        )
        sizes = config.block_size, config.segment_size, config.num_state_vectors
        self.network = BlockRecurrentTransformer(8 * channel, config.num_heads, config.num_layers, *sizes)
        self.output = nn.Linear(4 * channel, data.embed_dim)

    def sequences(self, past: TemporalGraph, roots: Tensor, time: Tensor) -> Neighbors:
        """The root, the second-hop groups from the newest neighbour's on, then the first hop; gaps not yet closed."""
        first = past.neighbors(roots, time, self.config.max_input_sequence_length)
        second = past.neighbors(first.node.flip(1), time[:, None], self.config.num2hop)
        return Neighbors.join([Neighbors.root(roots, time), second.map(lambda field: field.flatten(1)), first])

    def _closed_up(self, slots: Neighbors) -> tuple[Neighbors, Tensor]:
        """The slots with all padding on the right, and which of them are first-hop events."""
        order = (~slots.valid).byte().argsort(stable=True)
        slots = pad_to_patches(slots.gather(order), self.config.patch_size)
        first_hop = order >= order.shape[1] - self.config.max_input_sequence_length
        return slots, F.pad(first_hop, (0, slots.node.shape[1] - order.shape[1])) & slots.valid

    def _tokens(self, past: TemporalGraph, slots: Neighbors, time: Tensor) -> Tensor:
        slots, first_hop = self._closed_up(slots)
        markers = torch.stack([first_hop, ~first_hop], -1).float()
        of_u, of_v = co_occurrence(slots.node).chunk(2)
        in_source, in_destination = torch.cat([of_u, of_v.flip(-1)]).chunk(2, -1)
        channels = [
            self.node_channel(past.node_features[slots.node], markers),
            self.edge_channel(past.edge_features[slots.edge]),
            self.time_channel(self.time_encoder(time[:, None] - slots.time, slots.valid)),
            self.count_channel(self.src_counts(in_source) + self.dst_counts(in_destination)),
        ]
        return torch.cat(join_channels(channels).chunk(2), -1)

    def encode(self, past: TemporalGraph, slots: Neighbors, roots: Tensor, time: Tensor) -> tuple[Tensor, ...]:
        tokens, _ = self.network(self._tokens(past, slots, time))
        return self.output(tokens.mean(1).unflatten(1, (2, -1))).unbind(1)

    def attention(self, past: TemporalGraph, slots: Neighbors, roots: Tensor, time: Tensor) -> AttentionView:
        """One group per block, whose keys are the previous block and its own. A token holds a patch of each end."""
        _, runs = self.network(self._tokens(past, slots, time))
        patches = torch.cat(self._closed_up(slots)[0].node.unflatten(1, (-1, self.config.patch_size)).chunk(2), -1)
        block, maps, queries, keys = self.config.block_size, [], [], []
        for run, nodes in zip(runs, patches.split(self.network.runs(patches.shape[1]), 1), strict=True):
            short = block - run.shape[2]  # a run of less than one block
            run = F.pad(run.float().transpose(2, 3), (short, short, 0, short))
            nodes = F.pad(nodes, (0, 0, 0, -nodes.shape[1] % block)).unflatten(1, (-1, block))
            maps.append(run)
            queries.append(nodes)
            keys.append(torch.cat([F.pad(nodes, (0, 0, 0, 0, 1, -1)), nodes], 2))
        names = [f"block {number + 1}" for number in range(sum(run.shape[1] for run in runs))]
        return AttentionView(AttentionMaps(torch.cat(maps, 1), None), torch.cat(queries, 1), torch.cat(keys, 1), names)
