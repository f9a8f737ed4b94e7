"""Other readings of what the DiffDyG paper leaves open, on validation events alone. Test events are never scored.

    python benchmarks/readings.py --dataset_name uci

Each class is also a model: `--model_file benchmarks/readings.py --model_name HeadNorm` trains or audits one.
"""

import argparse
import sys
from pathlib import Path

import torch
from tabulate import tabulate
from torch import Tensor, nn
from torch.nn.utils import parametrize

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from commands.choices import new_setup
from models.base import DataShape
from models.DiffDyG import DEFAULTS, DiffDyG, DiffDyGConfig
from models.layers.attention import Attention
from models.layers.norms import RMSNorm
from models.layers.sequences import by_pair, co_occurrence, partner
from models.registry import find_model, register
from utils.device.skipping import Layout
from utils.progress import note
from utils.sampling.neighborhoods import occurrences
from utils.sampling.temporal_graph import Neighbors, TemporalGraph

READINGS = ("HeadNorm", "VectorLambda", "JointSequence", "SecondHopByNeighbor", "HopToOtherEnd")


def _attentions(model: nn.Module) -> list[tuple[Attention, float]]:
    """Each layer's, with the value that its λ starts at."""
    layers = [layer for layer in model.modules() if isinstance(layer, Attention)]
    return [(layer, layer.lambda_.item()) for layer in layers if layer.lambda_ is not None]


class _NormedHeads(nn.Module):
    def __init__(self, width: int, scale: float) -> None:
        super().__init__()
        self.width, self.scale, self.norm = width, scale, RMSNorm(width)

    def forward(self, heads: Tensor) -> Tensor:
        return self.scale * self.norm(heads.unflatten(-1, (-1, self.width))).flatten(-2)


@register("HeadNorm", DiffDyGConfig, defaults=DEFAULTS)
class HeadNorm(DiffDyG):
    """Each head's output is normalised, and scaled by 1 − λ's starting value."""

    def __init__(self, config: DiffDyGConfig, data: DataShape) -> None:
        super().__init__(config, data)
        for attention, start in _attentions(self):
            attention.add_module("out", nn.Sequential(_NormedHeads(attention.head_dim, 1 - start), attention.out))


class _FromVectors(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.queries, self.keys = (nn.Parameter(0.1 * torch.randn(2, width)) for _ in range(2))

    def forward(self, start: Tensor) -> Tensor:
        first, second = (self.queries * self.keys).sum(1).exp()
        return first - second + start.detach()


@register("VectorLambda", DiffDyGConfig, defaults=DEFAULTS)
class VectorLambda(DiffDyG):
    """λ = exp(q₁·k₁) − exp(q₂·k₂) + its starting value, with four learned vectors."""

    def __init__(self, config: DiffDyGConfig, data: DataShape) -> None:
        super().__init__(config, data)
        for attention, _ in _attentions(self):
            parametrize.register_parametrization(attention, "lambda_", _FromVectors(config.attention_dim))


@register("JointSequence", DiffDyGConfig, defaults=DEFAULTS)
class JointSequence(DiffDyG):
    """Both ends' tokens are one sequence, as in DyGFormer."""

    def encode(self, past: TemporalGraph, slots: Neighbors, roots: Tensor, time: Tensor) -> tuple[Tensor, ...]:
        apart, joint = Layout.of(slots.valid), Layout.of(by_pair(slots.valid).flatten(1, 2))
        tokens = apart.unpack(self.tokens(past, apart, slots, time, co_occurrence(slots.node)))
        z = joint.pack(by_pair(tokens).flatten(1, 2))
        for block in self.blocks:
            z = block(z, joint)
        by_end = torch.cat(joint.unpack(z).chunk(2, 1))
        return self.output(apart.mean(apart.pack(by_end))).chunk(2)


@register("SecondHopByNeighbor", DiffDyGConfig, defaults=DEFAULTS)
class SecondHopByNeighbor(DiffDyG):
    """The second hop is the latest event of each of the latest neighbours, before the end met that neighbour."""

    def sequences(self, past: TemporalGraph, roots: Tensor, time: Tensor) -> Neighbors:
        frontier = past.neighbors(roots, time, self.config.num_neighbors)
        slots = Neighbors.join([Neighbors.root(roots, time), frontier])
        for _ in range(self.config.num_hops - 1):
            latest = frontier.map(lambda field: field[:, -self.config.num_second_hop_neighbors :])
            frontier = past.neighbors(latest.node, latest.time, 1).map(lambda field: field.flatten(1))
            slots = Neighbors.join([slots, frontier.keep(occurrences(frontier.node, slots.node) == 0)])
        return slots


@register("HopToOtherEnd", DiffDyGConfig, defaults=DEFAULTS)
class HopToOtherEnd(DiffDyG):
    """The hop channel holds a node's fewest hops from the other end, or one more than the most if it is not there."""

    def encode(self, past: TemporalGraph, slots: Neighbors, roots: Tensor, time: Tensor) -> tuple[Tensor, ...]:
        assert self.hop_channel is not None
        layout = Layout.of(slots.valid)
        is_same = slots.node[:, :, None] == partner(slots.node)[:, None]
        hops = torch.where(is_same, self.hops, self.config.num_hops + 1).amin(2)
        tokens = self.tokens(past, layout, slots, time, co_occurrence(slots.node))
        other_channels = tokens[:, : -self.config.channel_embedding_dim]
        z = torch.cat([other_channels, self.hop_channel(layout.pack(hops)[:, None].float())], 1)
        for block in self.blocks:
            z = block(z, layout)
        return self.output(layout.mean(z)).chunk(2)


def validation_aps(model: str, dataset: str, seed: int, epochs: int) -> list[float]:
    """After each epoch."""
    trainer, scores = new_setup({"dataset_name": dataset}, find_model(model), training=True).trainer(seed), []
    for epoch in range(1, epochs + 1):
        trainer.train_epoch(epoch)
        scores.append(100 * trainer.measure("validation")["average_precision"])
        note(f"{model}, seed {seed}, epoch {epoch}: {scores[-1]:.2f}")
    return scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--dataset_name", default="synthetic")
    parser.add_argument("--models", nargs="+", default=["DiffDyG", *READINGS], choices=["DiffDyG", *READINGS])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--num_epochs", type=int, default=2)
    args = parser.parse_args()
    rows = [[model, *validation_aps(model, args.dataset_name, args.seed, args.num_epochs)] for model in args.models]
    header = ["Validation AP, %", *(f"Epoch {epoch + 1}" for epoch in range(args.num_epochs))]
    print(tabulate(rows, header, "pipe", floatfmt=".2f"))


if __name__ == "__main__":
    main()
