"""DyGFormer: one transformer over patches of both ends' histories, with neighbour co-occurrence (Yu et al. 2023).

Padding is attended to and averaged, as in the reference, but sequences always have the configured length: padding
to a batch's longest history would let a score depend on its batch-mates.
"""

from dataclasses import dataclass

from torch import Tensor, nn

from models.base import DataShape
from models.flags import ChannelWidth, DropoutRate, NumHeads, NumLayers, PatchSize, SequenceLength, TimeWidth
from models.layers.basic import CountEncoder, join_channels
from models.layers.blocks import PreNormBlock
from models.layers.dropout import drops
from models.layers.sequences import AttentionView, PatchLinear, SequenceEncoder, by_pair, co_occurrence, pad_to_patches
from models.layers.time_encoding import TimeEncoder
from models.registry import register
from utils.device.skipping import RepeatedTokens
from utils.sampling.neighborhoods import rooted_history
from utils.sampling.temporal_graph import Neighbors, TemporalGraph


@dataclass(frozen=True)
class DyGFormerConfig:
    max_input_sequence_length: SequenceLength = 32
    patch_size: PatchSize = 1
    channel_embedding_dim: ChannelWidth = 50
    num_layers: NumLayers = 2
    num_heads: NumHeads = 2
    time_feat_dim: TimeWidth = 100
    dropout: DropoutRate = 0.1


PATCH_SIZES = {
    "reddit": 2, "UNvote": 4, "mooc": 8, "enron": 8, "Flights": 8, "USLegis": 8, "UNtrade": 8, "lastfm": 16,
    "CanParl": 64,
}  # fmt: skip
TUNED = {
    "patch_size": PATCH_SIZES,
    "max_input_sequence_length": {dataset: 32 * size for dataset, size in PATCH_SIZES.items()},
    "dropout": {"enron": 0.0, "USLegis": 0.0, "UNtrade": 0.0, "Contacts": 0.0, "reddit": 0.2, "UNvote": 0.2},
}


@register("DyGFormer", DyGFormerConfig, tuned=TUNED)
class DyGFormer(SequenceEncoder):
    gains_from_bfloat16 = True

    def __init__(self, config: DyGFormerConfig, data: DataShape) -> None:
        super().__init__(config, data)
        channel, patch, length = config.channel_embedding_dim, config.patch_size, config.max_input_sequence_length
        self.floats_per_pair = 2 * length * max(16 * channel // patch, config.time_feat_dim)
        self.time_encoder, self.count_encoder = (
            TimeEncoder(config.time_feat_dim),
            CountEncoder(channel, range(length + 1)),
        )
        self.node_channel, self.edge_channel, self.time_channel, self.count_channel = (
            PatchLinear(patch, [width], channel)
            for width in (data.node_dim, data.edge_dim, config.time_feat_dim, channel)
        )
        self.blocks = nn.ModuleList(
            PreNormBlock(4 * channel, config.num_heads, config.dropout, self.differential, depth)
            for depth in range(config.num_layers)
        )
        self.output = nn.Linear(4 * channel, data.embed_dim)

    def sequences(self, past: TemporalGraph, roots: Tensor, time: Tensor) -> Neighbors:
        slots = rooted_history(past, roots, time, self.config.max_input_sequence_length)
        return pad_to_patches(slots, self.config.patch_size)

    def encode(self, past: TemporalGraph, slots: Neighbors, roots: Tensor, time: Tensor) -> tuple[Tensor, ...]:
        channels = [
            self.node_channel(past.node_features[slots.node]),
            self.edge_channel(past.edge_features[slots.edge]),
            self.time_channel(self.time_encoder(time[:, None] - slots.time, slots.valid)),
            self.count_channel(self.count_encoder(co_occurrence(slots.node))),
        ]
        joint = by_pair(join_channels(channels)).flatten(1, 2)  # the source's patches, then the destination's
        has_events = by_pair(slots.valid).reshape(*joint.shape[:2], -1).any(2)
        layout = RepeatedTokens.padding(has_events, noisy=drops(self.blocks))
        z = layout.pack(joint)
        for block in self.blocks:
            z = block(z, layout)
        by_end = layout.unpack(z).unflatten(1, (2, -1))
        return self.output(by_end.mean(2)).unbind(1)

    def attention(self, past: TemporalGraph, slots: Neighbors, roots: Tensor, time: Tensor) -> AttentionView:
        maps = self._last_maps(past, slots, roots, time).map(lambda joint: joint[:, None])
        nodes = by_pair(slots.node).reshape(len(roots) // 2, 1, -1, self.config.patch_size)
        return AttentionView(maps, nodes, nodes, ["source, then destination"])
