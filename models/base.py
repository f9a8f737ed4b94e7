"""What the loops expect of a model, and base classes for the usual kinds."""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from models.layers.basic import LinkDecoder
from models.losses import cross_entropy
from utils.data.events import Events
from utils.device.skipping import Distinct
from utils.sampling.temporal_graph import TemporalGraph

EMBEDDING_DIM = 172


@dataclass(frozen=True)
class DataShape:
    """The sizes that a model is built for. Features count as at least 172 wide, as in DyGLib."""

    num_nodes: int
    train_nodes: int
    train_events: int
    node_dim: int = EMBEDDING_DIM
    edge_dim: int = EMBEDDING_DIM
    embed_dim: int = EMBEDDING_DIM
    horizon: float = 0.0  # the width of the windows that queries are about; 0 for the next event


class Reason(NamedTuple):
    """Something in the past that moved a score."""

    what: str
    value: float
    effect: float  # on the score, before any sigmoid
    entries: list[int]  # the events behind it, as the graph's entries


class LinkPredictor(nn.Module):
    """Maps queries and a view of the past to scores."""

    # False for a model that needs no gradient training, or that does its own in `fit`.
    trainable: ClassVar[bool] = True
    # About how many numbers the largest activation holds per scored pair. Calls are cut up by it.
    floats_per_pair = 2**13
    # The same where no repeats or padding are skipped, as on a GPU, if that is more.
    fixed_floats_per_pair: int | None = None
    # True for a model that is faster in bfloat16, and whose gradients there have been compared with float32's.
    gains_from_bfloat16: ClassVar[bool] = False
    runs_on_gpu: ClassVar[bool] = True
    # False for scores that only rank, such as counts.
    returns_logits: ClassVar[bool] = True

    def __init__(self, config: Any, data: DataShape) -> None:
        super().__init__()
        self.config, self.data = config, data

    def forward(self, past: TemporalGraph, src: Tensor, candidates: Tensor, time: Tensor) -> Tensor:
        """Scores [B, C] for sources [B], candidate destinations [B, C] and float64 times [B]."""
        count = candidates.shape[1]
        pairs = (
            src[:, None].expand(-1, count).flatten(),
            candidates.flatten(),
            time[:, None].expand(-1, count).flatten(),
        )
        distinct = Distinct(*pairs)
        return distinct.spread(self.score_pairs(past, *map(distinct.pick, pairs))).view(-1, count)

    def score_pairs(self, past: TemporalGraph, src: Tensor, dst: Tensor, time: Tensor) -> Tensor:
        """Scores [P] for P pairs."""
        raise NotImplementedError

    def one_direction(self, past: TemporalGraph, src: Tensor, candidates: Tensor, time: Tensor) -> Tensor:
        """On an undirected graph a pair's score is the mean of this for its two directions."""
        return self(past, src, candidates, time)

    def fit(self, train: TemporalGraph, seed: int) -> None:
        """Called once before training, for whatever is estimated without gradients. Keep it in buffers."""

    def training_negatives(self, past: TemporalGraph, src: Tensor, dst: Tensor, time: Tensor, drawn: Tensor) -> Tensor:
        """The destinations [B, K] to train against, padded with 0. `drawn` holds random ones."""
        return drawn

    def loss(self, scores: Tensor, present: Tensor) -> Tensor:
        """A loss [B] from scores [B, 1 + K], the real destination's first. `present` [B, K] is false at padding."""
        return cross_entropy(scores, present)


class Shortlister(LinkPredictor):
    """A model that finds a query's best destinations without scoring them all."""

    def shortlist(self, past: TemporalGraph, src: Tensor, time: Tensor) -> tuple[Tensor, Tensor]:
        """Distinct destinations [B, S], padded with 0, and the scores that `forward` gives them.

        `forward` must give any other destination a lower score than each of these.
        """
        raise NotImplementedError

    def explain(self, past: TemporalGraph, src: int, dst: int, time: float) -> list[Reason]:
        """What moved one query's score, the largest rise first."""
        raise NotImplementedError


class PairEncoder(LinkPredictor):
    """A model that embeds both ends of a pair and scores them with a decoder."""

    def __init__(self, config: Any, data: DataShape) -> None:
        super().__init__(config, data)
        self.decoder = LinkDecoder(2 * data.embed_dim, data.embed_dim)

    def embed(self, past: TemporalGraph, src: Tensor, dst: Tensor, time: Tensor) -> tuple[Tensor, ...]:
        """The decoder's inputs, [P, width] each: the source's embedding, the destination's, then any others."""
        raise NotImplementedError

    def score_pairs(self, past: TemporalGraph, src: Tensor, dst: Tensor, time: Tensor) -> Tensor:
        return self.decoder(*self.embed(past, src, dst, time))


class NodeEncoder(PairEncoder):
    """A model whose embedding of a node does not depend on its partner, so it serves every pair of one time."""

    def embed_nodes(self, past: TemporalGraph, nodes: Tensor, time: Tensor) -> Tensor:
        """Embeddings [N, embed_dim] of nodes [N] at times [N]."""
        raise NotImplementedError

    def embed_ends(self, past: TemporalGraph, nodes: Tensor, time: Tensor, sources: int) -> Tensor:
        """As `embed_nodes`, where the first `sources` nodes are sources and the others destinations."""
        distinct = Distinct(nodes, time)
        return distinct.spread(self.embed_nodes(past, distinct.pick(nodes), distinct.pick(time)))

    def embed(self, past: TemporalGraph, src: Tensor, dst: Tensor, time: Tensor) -> tuple[Tensor, ...]:
        return self.embed_ends(past, torch.cat([src, dst]), time.repeat(2), src.shape[0]).chunk(2)

    def forward(self, past: TemporalGraph, src: Tensor, candidates: Tensor, time: Tensor) -> Tensor:
        batch, count = candidates.shape
        nodes = torch.cat([src, candidates.flatten()])
        embeddings = self.embed_ends(past, nodes, torch.cat([time, time[:, None].expand(-1, count).flatten()]), batch)
        sources, destinations = embeddings.split([batch, batch * count])
        return self.decoder(sources[:, None], destinations.unflatten(0, (batch, count)))


class Stateful(LinkPredictor):
    """A model with state. The loop, not the model, decides which events it observes and when."""

    def __init__(self, config: Any, data: DataShape) -> None:
        super().__init__(config, data)
        self._state_is_per_node: dict[str, bool] = {}

    def add_state(self, name: str, *shape: int, dtype: torch.dtype = torch.float32, per_node: bool = True) -> None:
        """Declare a tensor of state that starts at zero. Change it in place only: a CUDA graph holds its address."""
        rows = [self.data.num_nodes + 1] if per_node else []
        self.register_buffer(name, torch.zeros((*rows, *shape), dtype=dtype), persistent=False)
        self._state_is_per_node[name] = per_node

    def observe(self, past: TemporalGraph, events: Events) -> None:
        """Take in one block of events. Called without gradients."""
        raise NotImplementedError

    def reset(self, seed: int) -> None:
        """Forget every event."""
        for name in self._state_is_per_node:
            self.get_buffer(name).zero_()

    def snapshot(self) -> dict[str, Tensor]:
        return {name: self.get_buffer(name).clone() for name in self._state_is_per_node}

    def restore(self, snapshot: dict[str, Tensor]) -> None:
        """Go back to a snapshot. Nodes added since then start empty."""
        for name, per_node in self._state_is_per_node.items():
            state, saved = self.get_buffer(name), snapshot[name]
            if per_node and len(saved) > len(state):
                setattr(self, name, state := state.new_empty(saved.shape))
            elif per_node:
                state[len(saved) :].zero_()
                state = state[: len(saved)]
            state.copy_(saved)

    def reserve(self, num_nodes: int) -> None:
        """Make room in the state for node ids up to `num_nodes`."""
        for name, per_node in self._state_is_per_node.items():
            state = self.get_buffer(name)
            if per_node and len(state) <= num_nodes:
                more = state.new_zeros(num_nodes + 1 + num_nodes // 8 - len(state), *state.shape[1:])
                setattr(self, name, torch.cat([state, more]))
