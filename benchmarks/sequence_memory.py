"""The memory that a training step keeps for its backward pass, as sequences grow: HOT beside DyGFormer.

    python benchmarks/sequence_memory.py

It counts the saved tensors of one query with its negative, at patch size 1, so it does not depend on the machine.
"""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import torch
from tabulate import tabulate
from torch import Tensor

from models.base import DataShape
from models.registry import find_model
from training.step import link_loss
from utils.data.synthetic import synthetic_dataset
from utils.settings import build

LENGTHS = (128, 256, 512, 1024, 2048)
VARIANTS = {"HOT": {}, "HOT, no second hop": {"num2hop": 0}, "DyGFormer": {}}


def saved_megabytes(variant: str, length: int) -> float:
    spec, dataset = find_model(variant.split(",")[0]), synthetic_dataset(num_events=2000, num_nodes=10)
    config: object = build(spec.config_class, VARIANTS[variant], {"max_input_sequence_length": length})
    model, (past,) = (
        spec.model_class(config, DataShape(10, 10, 2000)),
        dataset.graphs(torch.device("cpu"), dataset.events),
    )
    storages: dict[int, int] = {}

    def count(tensor: Tensor) -> Tensor:
        storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(count, lambda tensor: tensor):
        link_loss(model, past, torch.tensor([1]), torch.tensor([[2, 3]]), dataset.events.time[-1:], torch.ones(1))
    weights = {parameter.untyped_storage().data_ptr() for parameter in model.parameters()}
    return sum(size for address, size in storages.items() if address not in weights) / 2**20


if __name__ == "__main__":
    rows = [[variant, *(f"{saved_megabytes(variant, length):,.0f}" for length in LENGTHS)] for variant in VARIANTS]
    print(tabulate(rows, ["MB at length", *map(str, LENGTHS)], "github", disable_numparse=True))
