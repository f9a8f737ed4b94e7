"""CNEN: counts common neighbours through two small hash tables per node (Cheng et al. 2024).

Unlike the reference, the tables are emptied every epoch, never take in padding, use every slot, and keep the last
of colliding writes. Sequences always have the configured length.
"""

from dataclasses import dataclass
from typing import Annotated

import torch
from torch import Tensor, nn

from models.base import DataShape, PairEncoder, Stateful
from models.flags import ChannelWidth, DropoutRate, NumLayers, SequenceLength, TimeWidth
from models.layers.basic import FeatureLinear, Linear, join_channels
from models.layers.dropout import Dropout
from models.layers.norms import LayerNorm
from models.layers.sequences import partner
from models.layers.time_encoding import TimeEncoder
from models.registry import register
from utils.data.events import Events
from utils.device.skipping import last_writer
from utils.hashing import below, mix
from utils.sampling.neighborhoods import rooted_history
from utils.sampling.temporal_graph import TemporalGraph
from utils.settings import Option


@dataclass(frozen=True)
class CNENConfig:
    max_input_sequence_length: SequenceLength = 10
    memory_dim: Annotated[int, Option("slots in the long table; the short one has a quarter", minimum=4)] = 64
    channel_embedding_dim: ChannelWidth = 50
    num_layers: NumLayers = 2
    time_feat_dim: TimeWidth = 100
    dropout: DropoutRate = 0.1


TUNED = {
    "max_input_sequence_length": {
        "UNvote": 2, "mooc": 4, "enron": 4, "UNtrade": 20, "SocialEvo": 32, "reddit": 64, "lastfm": 100, "Flights": 100,
    },
    "memory_dim": {"UNvote": 4, "enron": 32, "reddit": 128},
}  # fmt: skip


@register("CNEN", CNENConfig, tuned=TUNED)
class CNEN(Stateful, PairEncoder):
    gains_from_bfloat16 = True
    long_table: Tensor
    short_table: Tensor

    def __init__(self, config: CNENConfig, data: DataShape) -> None:
        super().__init__(config, data)
        channel, width = config.channel_embedding_dim, 4 * config.channel_embedding_dim
        self.floats_per_pair = 2 * config.max_input_sequence_length * width
        self.add_state("long_table", config.memory_dim, dtype=torch.int32)
        self.add_state("short_table", config.memory_dim // 4, dtype=torch.int32)
        self.time_encoder = TimeEncoder(config.time_feat_dim)
        self.node_channel, self.edge_channel, self.time_channel, self.structure_channel = (
            FeatureLinear(inputs, channel) for inputs in (data.node_dim, data.edge_dim, config.time_feat_dim, 5)
        )
        self.layers = nn.ModuleList(
            nn.Sequential(Linear(width, width), nn.ReLU(), Dropout(config.dropout), LayerNorm(width))
            for _ in range(config.num_layers)
        )
        self.output = nn.Linear(width, data.embed_dim)

    def embed(self, past: TemporalGraph, src: Tensor, dst: Tensor, time: Tensor) -> tuple[Tensor, ...]:
        roots, time = torch.cat([src, dst]), time.repeat(2)
        slots = rooted_history(past, roots, time, self.config.max_input_sequence_length)
        structure = []
        for table in (self.long_table, self.short_table):
            theirs, own = table[slots.node], table[roots]
            own = own.masked_fill(own == 0, -1)  # empty slots never match
            structure += [(theirs == end[:, None]).sum(-1, dtype=torch.int32) for end in (own, partner(own))]
        structure.append((slots.node == partner(roots)[:, None]).int())
        channels = [
            self.node_channel(past.node_features[slots.node]),
            self.edge_channel(past.edge_features[slots.edge]),
            self.time_channel(self.time_encoder(time[:, None] - slots.time, slots.valid)),
            self.structure_channel(torch.stack(structure, -1).float()),
        ]
        x = join_channels(channels)
        for layer in self.layers:
            x = layer(x)
        return self.output(x.mean(1)).chunk(2)

    def observe(self, past: TemporalGraph, events: Events) -> None:
        roots = torch.cat([events.src, events.dst])
        sequences = rooted_history(past, roots, events.time.repeat(2), self.config.max_input_sequence_length).node
        ends = roots[:, None].expand_as(sequences)
        # Each end takes in its partner's sequence; then each node of a sequence takes in that end's partner.
        owners, ids = torch.cat([ends, sequences]).flatten(), torch.cat([partner(sequences), partner(ends)]).flatten()
        real = (owners > 0) & (ids > 0)
        owners, ids = owners * real, ids * real  # padding writes a zero into node 0's empty table
        for table in (self.long_table, self.short_table):
            cells = owners * table.shape[1] + slot_of(ids, table.shape[1])
            table.view(-1)[cells] = ids[last_writer(cells)].int()


def slot_of(ids: Tensor, slots: int) -> Tensor:
    return below(mix(ids, slots << 32), slots)
