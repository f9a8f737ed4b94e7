"""The node memory of TGN, JODIE and DyRep."""

from typing import Any

import torch
from torch import Tensor, nn

from models.base import DataShape, NodeEncoder, Stateful
from models.layers.basic import linear, linear_over, widened
from models.layers.graph_attention import GraphAttention
from models.layers.time_encoding import TimeEncoder
from utils.data.events import Events
from utils.device.skipping import Distinct, last_writer
from utils.sampling.temporal_graph import TemporalGraph


class RNNCell(nn.RNNCell):
    """The input may be narrower than `input_size`: its other columns count as zeros."""

    def forward(self, x: Tensor, h: Tensor) -> Tensor:  # type: ignore[override]
        from_x = linear_over(self.weight_ih, self.bias_ih, (x, self.input_size))
        return (from_x + linear(h, self.weight_hh, self.bias_hh)).tanh()


class GRUCell(nn.GRUCell):
    """Takes a narrower input too. torch.compile has no shape rule for the fused kernel of torch's own on a GPU."""

    def forward(self, x: Tensor, h: Tensor) -> Tensor:  # type: ignore[override]
        x_reset, x_keep, x_new = linear_over(self.weight_ih, self.bias_ih, (x, self.input_size)).float().chunk(3, 1)
        h_reset, h_keep, h_new = linear(h, self.weight_hh, self.bias_hh).float().chunk(3, 1)
        reset, keep = (x_reset + h_reset).sigmoid(), (x_keep + h_keep).sigmoid()
        return torch.lerp((x_new + reset * h_new).tanh(), h, keep)


class MemoryModel(Stateful, NodeEncoder):
    """Each node has a memory and one pending message, which the cell applies anew whenever the node is read.

    A message is [own memory ‖ partner ‖ φ(gap) ‖ edge features]. Only its middle is stored, with the edge's id.
    """

    floats_per_pair = 2**11
    memory: Tensor
    message: Tensor
    message_edge: Tensor  # 0 where a node has no message
    message_time: Tensor

    def __init__(self, config: Any, data: DataShape, cell: type[GRUCell] | type[RNNCell]) -> None:
        super().__init__(config, data)
        self.time_encoder = TimeEncoder(config.time_feat_dim)
        self.cell = cell(2 * data.embed_dim + config.time_feat_dim + data.edge_dim, data.embed_dim)
        self.add_state("memory", data.embed_dim)
        self.add_state("message", data.embed_dim + config.time_feat_dim)
        self.add_state("message_edge", dtype=torch.long)
        self.add_state("message_time", dtype=torch.float64)

    def current_memory(self, past: TemporalGraph, nodes: Tensor) -> Tensor:
        """The memory of nodes [N] with their pending messages applied."""
        distinct = Distinct(nodes)
        nodes = distinct.pick(nodes)
        memory, edge = self.memory[nodes], self.message_edge[nodes]
        message = torch.cat([memory, self.message[nodes], past.edge_features[edge]], 1)
        updated = self.cell(message, memory).float()
        return distinct.spread(updated * (edge > 0)[:, None])  # without a message the memory is still zero

    def attend(self, attention: GraphAttention, past: TemporalGraph, nodes: Tensor, time: Tensor) -> Tensor:
        """Graph attention over memory plus node features."""

        def inputs(ids: Tensor) -> Tensor:
            memory, features = self.current_memory(past, ids), attention.node_inputs(past, ids)
            return memory + widened(features, memory.shape[1]) if features.shape[1] else memory

        return attention(past, nodes, time, inputs, self.time_encoder)

    def partner_input(self, past: TemporalGraph, partners: Tensor, time: Tensor) -> Tensor:
        return self.current_memory(past, partners)

    def observe(self, past: TemporalGraph, events: Events) -> None:
        # Source-side messages are written first, so a destination-side one wins even if it is earlier.
        nodes = torch.cat([events.src, events.dst])
        distinct = Distinct(nodes, exact=True)
        winner = distinct.pick(last_writer(nodes))
        nodes, partners = nodes[winner], torch.cat([events.dst, events.src])[winner]
        time, edge = events.time.repeat(2)[winner], events.edge.repeat(2)[winner]
        partner = self.partner_input(past, partners, time)
        gap = self.time_encoder(time - self.message_time[nodes])
        self.memory[nodes] = self.current_memory(past, nodes)
        self.message[nodes] = torch.cat([partner.float(), gap], 1)
        self.message_edge[nodes], self.message_time[nodes] = edge, time
