"""Node classification on a frozen encoder: every event is encoded once."""

import torch
from torch import Tensor, nn

from evaluate_models_utils.metrics import roc_auc
from evaluate_models_utils.scoring import Scorer
from models.base import PairEncoder
from models.layers.dropout import Dropout
from utils.data.datasets import Dataset
from utils.data.splits import Splits
from utils.errors import DiffDyGError

PARTS = ("train", "validation", "test")


class NodeClassifier(nn.Sequential):
    def __init__(self, width: int, rate: float) -> None:
        hidden = [nn.Linear(width, 80), nn.ReLU(), Dropout(rate), nn.Linear(80, 10), nn.ReLU(), Dropout(rate)]
        super().__init__(*hidden, nn.Linear(10, 1), nn.Flatten(0))


def split_labels(dataset: Dataset, splits: Splits) -> dict[str, Tensor]:
    values = dataset.labels.unique().tolist()
    if len(values) == 1:
        raise DiffDyGError(
            f"{dataset.name} has no labels to learn: every event's label is {values[0]:g}. Of the benchmarks, "
            "wikipedia, reddit and mooc have labels; for your own data, import it with --label."
        )
    if values != [0, 1]:
        raise DiffDyGError(
            f"Labels must be 0 or 1, but {dataset.name} has values from {values[0]:g} to {values[-1]:g}."
        )
    labels = {part: dataset.labels[getattr(splits, part).edge - 1] for part in PARTS}
    for part, own in labels.items():
        if own.min() == own.max():
            raise DiffDyGError(
                f"Every {part} label of {dataset.name} is {own[0]:g}, and each split needs both classes."
            )
    return labels


def encode_events(scorer: Scorer, splits: Splits, seed: int, same_time_visible: bool) -> dict[str, Tensor]:
    """The source's embedding at each event. State starts empty and runs on through the three parts."""
    model, encoded = scorer.model, {}
    assert isinstance(model, PairEncoder)
    model.eval()
    scorer.reset(seed)
    for part in PARTS:
        events = getattr(splits, part)
        feed = scorer.feed(events)
        visible = feed.visible(events.time, same_time_visible)
        encoded[part] = scorer.map(
            lambda *query: model.embed(scorer.past, *query)[0].float(),
            events.src,
            events.dst,
            events.time,
            feed,
            visible,
        )
        feed.finish()
    return encoded


@torch.no_grad()
def classifier_metrics(classifier: NodeClassifier, embeddings: Tensor, labels: Tensor) -> dict[str, float]:
    """One AUC over the whole part."""
    return {"roc_auc": roc_auc(classifier.eval()(embeddings).numpy(), labels.numpy())}
