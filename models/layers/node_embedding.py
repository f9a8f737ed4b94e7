"""A learned vector for each node."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class NodeEmbedding(nn.Module):
    """Like `nn.Embedding` for ids 1 to `num_nodes`, but safe for any id.

    Padding (id 0) and ids above `num_nodes` get zeros. Once training has begun, so does a node that no training step
    has looked up, since its vector is still the random one that it started with.
    """

    untrained: Tensor

    def __init__(self, num_nodes: int, width: int, std: float = 0.02) -> None:
        super().__init__()
        self.weight = nn.Parameter(F.pad(std * torch.randn(num_nodes, width), (0, 0, 1, 0)))
        # Row 0 says whether the layer as a whole is untrained.
        self.register_buffer("untrained", torch.ones(num_nodes + 1, dtype=torch.bool))

    def forward(self, nodes: Tensor) -> Tensor:
        """[..., width] for ids [...]."""
        rows = nodes * (nodes < self.weight.shape[0])
        if self.training and torch.is_grad_enabled():
            self.untrained.index_fill_(0, F.pad(rows.flatten(), (1, 0)), False)
        else:
            rows = rows * (self.untrained[rows] == self.untrained[0])
        return F.embedding(rows, self.weight, padding_idx=0)
