"""What TIDFormer's reference gains by reading the other queries of a call, on validation events alone.

    python benchmarks/tidformer_leak.py --dataset_name uci

The model is ours, with the reference's way of finding second-order matches. As there, a batch's real events are one
call and its negatives another. It is also scored with the same queries dealt evenly between the two calls.
"""

import argparse
import statistics
import sys
from pathlib import Path

import torch
from sklearn.metrics import average_precision_score
from tabulate import tabulate
from torch import Tensor

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from benchmarks.timing import BATCH
from commands.choices import new_setup
from models.base import DataShape
from models.layers.sequences import partner
from models.registry import find_model, register
from models.TIDFormer import TIDFormer, TIDFormerConfig
from training.link_trainer import LinkTrainer
from utils.progress import note
from utils.sampling.negatives import draw_negatives
from utils.sampling.temporal_graph import TemporalGraph


@register("ReadsTheCall", TIDFormerConfig)
class ReadsTheCall(TIDFormer):
    def __init__(self, config: TIDFormerConfig, data: DataShape) -> None:
        super().__init__(config, data)
        self.floats_per_pair = 1  # so that a batch is not cut up

    def forward(self, past: TemporalGraph, src: Tensor, candidates: Tensor, time: Tensor) -> Tensor:
        return torch.stack([self.score_pairs(past, src, dst, time) for dst in candidates.T], 1)

    def second_order_matches(self, past: TemporalGraph, nodes: Tensor, roots: Tensor, time: Tensor) -> Tensor:
        """A neighbour's history is known only if it is the same end of an earlier row, and is the first such row's."""
        slots, ends = self.sequences(past, roots, time).node.unflatten(0, (2, -1)), roots.view(2, -1)
        is_first = ~(ends[:, :, None] == ends[:, None]).tril(-1).any(2)
        is_neighbor = (partner(nodes).view(2, -1, 1, nodes.shape[1]) == ends[:, None, :, None]).any(3)
        consulted = (is_neighbor & is_first[:, None]).tril(-1)
        holds = torch.zeros(*ends.shape, self.data.num_nodes + 1).scatter_(2, slots, 1)
        return (consulted.float() @ holds).flatten(0, 1).gather(1, nodes) > 0


@torch.no_grad()
def validation_ap(trainer: LinkTrainer, mixed: bool) -> float:
    splits, model, scores = trainer.data.splits, trainer.model.eval(), []
    events = splits.validation
    negatives = draw_negatives("random", events, splits.everything, 0, float(splits.train.time[-1])).dst
    for rows in torch.arange(len(events)).split(BATCH):
        is_real = torch.tensor([True, False]) ^ (mixed & (rows[:, None] % 2 == 1))
        candidates = torch.where(is_real, events.dst[rows, None], negatives[rows, None])
        with trainer.runtime.autocast():
            logits = model(trainer.scorer.past, events.src[rows], candidates, events.time[rows])
        scores.append(average_precision_score(is_real.flatten(), logits.flatten()))
    return 100 * statistics.mean(scores)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--dataset_name", default="synthetic")
    parser.add_argument("--num_epochs", type=int, default=3)
    args, rows = parser.parse_args(), []
    flags = {"dataset_name": args.dataset_name, "gpu": -1}
    trainer = new_setup(flags, find_model("ReadsTheCall"), training=True).trainer(0)
    for epoch in range(1, args.num_epochs + 1):
        trainer.train_epoch(epoch)
        rows.append([epoch, validation_ap(trainer, mixed=False), validation_ap(trainer, mixed=True)])
        note("Epoch {}: {:.2f}, {:.2f}".format(*rows[-1]))
    print(tabulate(rows, ["Epoch", "Validation AP, a call for each label", "Mixed calls"], "pipe", floatfmt=".2f"))


if __name__ == "__main__":
    main()
