"""Training and scoring the node classifier, on the frozen link-prediction model of the same seed."""

import time
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional as F

from evaluate_models_utils.node_evaluation import NodeClassifier, classifier_metrics, encode_events, split_labels
from training.checkpoints import RESUME, TENSORS, Checkpoint, Tensors, copied, read_notes, read_tensors
from training.loop import Epoch, Epochs, check_loss, mark_finished
from training.recipe import SettingValues, differences
from training.runs import NotTrained, SeedFiles, exclusive
from training.settings import Execution, Protocol, Training
from training.setup import Setup
from training.step import WeightAverage, make_optimizer
from utils.data.datasets import Dataset
from utils.data.splits import Splits, split_events
from utils.files import Damaged, Result, digest
from utils.hashing import derive_seed
from utils.progress import note

TASK = "node_classification"


@dataclass(frozen=True)
class ClassifierRecipe:
    training: Training
    dropout: float

    def record(self) -> dict[str, object]:
        return asdict(self.training) | {"dropout": self.dropout}


def labelled_splits(dataset: Dataset, protocol: Protocol) -> tuple[Splits, dict[str, Tensor]]:
    """No nodes are held out."""
    splits = split_events(dataset, protocol.val_ratio, protocol.test_ratio, hold_out_nodes=False)
    return splits, split_labels(dataset, splits)


def classifier_from(tensors: Tensors) -> NodeClassifier:
    classifier = NodeClassifier(tensors["0.weight"].shape[1], 0.0)
    classifier.load_state_dict(tensors)
    return classifier.eval()


def best_classifier(encoder: Checkpoint, output_dir: Path, preferred: SettingValues) -> Path | None:
    """The folder of the encoder's finished classifier that is nearest to the settings, then best on validation."""
    files, merits = SeedFiles.of(encoder.record, output_dir), {}
    for folder in encoder.folder.glob(f"{TASK}_*"):
        if _is_finished(folder):
            result = files.result(f"{folder.name}_") or {"classifier": {}, "metrics": {"validation": {"roc_auc": -1}}}
            unlike = differences(result["classifier"], preferred)
            merits[folder] = -len(unlike), result["metrics"]["validation"]["roc_auc"]
    return max(merits, key=merits.__getitem__, default=None)


def _is_finished(folder: Path) -> bool:
    try:
        read_notes(folder / TENSORS)
    except Damaged:
        return False
    return not (folder / RESUME).exists()


class NodeClassification:
    """One seed. The classifier is so small that the CPU is the fastest place for it."""

    def __init__(self, setup: Setup, encoder: Checkpoint) -> None:
        self.setup, self.encoder, self.files = setup, encoder, SeedFiles.of(encoder.record, setup.output_dir)
        self.splits, self.labels = labelled_splits(setup.data.dataset, setup.recipe.protocol)

    @cached_property
    def embeddings(self) -> dict[str, Tensor]:
        scorer, protocol = self.setup.saved_scorer(self.encoder), self.setup.recipe.protocol
        return encode_events(scorer, self.splits, self.encoder.seed, protocol.same_time_visible)

    def train(self, recipe: ClassifierRecipe, execution: Execution) -> Result:
        name = f"{TASK}_{digest(recipe.record())}"
        folder = self.encoder.folder / name
        with exclusive(folder):
            result = self.files.result(f"{name}_")
            if result and _is_finished(folder) and not execution.overwrite:
                note(f"Seed {self.files.seed} is already finished. --overwrite trains it again.")
            else:
                result = self._train(recipe, execution, folder)
            self.files.publish(result, f"{TASK}_", keep_as=f"{name}_")
            mark_finished(folder)
        return result

    def _train(self, recipe: ClassifierRecipe, execution: Execution, folder: Path) -> Result:
        started, width = time.perf_counter(), self.embeddings["train"].shape[1]
        torch.manual_seed(self.files.seed)
        classifier = NodeClassifier(width, recipe.dropout)
        epochs = Epochs(classifier, make_optimizer(classifier.parameters(), recipe.training), recipe.training, folder)
        try:
            if not execution.overwrite:
                epochs.resume(folder / RESUME)
                self.files.log(f"Resuming after epoch {len(epochs.done)}.")
        except Damaged:
            pass  # there is nothing to go on from
        for number in epochs:
            begun = time.perf_counter()
            epoch: Epoch = {"loss": self._train_epoch(classifier, epochs, number)}
            epoch |= {
                "train_seconds": time.perf_counter() - begun,
                "validation": self._measure(classifier, "validation"),
            }
            if number % execution.test_interval_epochs == 0:
                epoch["test"] = self._measure(classifier, "test")
            epoch["seconds"] = time.perf_counter() - begun
            self.files.log(epochs.add(epoch, copied(classifier.state_dict())))
        result = self._result(classifier_from(epochs.best)) | epochs.finish()
        return result | {"classifier": recipe.record(), "timings": {"train_seconds": time.perf_counter() - started}}

    def _train_epoch(self, classifier: NodeClassifier, epochs: Epochs, number: int) -> float:
        torch.manual_seed(derive_seed(self.files.seed, number))
        classifier.train()
        size, losses = epochs.training.batch_size, []
        average = WeightAverage(classifier, epochs.training.average_weights)
        for inputs, labels in zip(self.embeddings["train"].split(size), self.labels["train"].split(size), strict=True):
            epochs.optimizer.zero_grad()
            loss = F.binary_cross_entropy_with_logits(classifier(inputs), labels)
            loss.backward()
            epochs.optimizer.step()
            average.add_step()
            losses.append(loss.item())
        average.apply()
        return check_loss(sum(losses) / len(losses), number)

    def evaluate(self, preferred: SettingValues) -> Result:
        folder = best_classifier(self.encoder, self.setup.output_dir, preferred)
        if folder is None:
            raise NotTrained(f"{self.encoder.folder} has no classifier. Run train_node_classification.py first.")
        self.files.log(f"Using {folder}")
        result = self._result(classifier_from(read_tensors(folder / TENSORS)[0]))
        self.files.publish(result, f"evaluate_{TASK}_", keep_as=f"evaluate_{folder.name}_")
        return result

    def _measure(self, classifier: NodeClassifier, part: str) -> dict[str, float]:
        return classifier_metrics(classifier, self.embeddings[part], self.labels[part])

    def _result(self, classifier: NodeClassifier) -> Result:
        metrics = {part: self._measure(classifier, part) for part in ("validation", "test")}
        return self.setup.result(self.encoder.record, TASK, metrics) | {"metrics": metrics}
