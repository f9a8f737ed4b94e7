"""Training one choice of settings after another on one copy of the data, and scoring each on validation events."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from experiments.grid import Row
from models.base import Shortlister
from training.link_trainer import quick_mrr
from training.loop import Epoch, best_epoch, is_over
from training.recipe import Recipe, SettingValues
from training.setup import Setup

_KEYS = {"AP": "average_precision", "MRR": "mrr"}
_STOP_ON = {"AP": "ap_and_auc", "MRR": "mrr"}


def with_metric(row: Row, dataset: str, metric: str) -> tuple[Row, str]:
    """The row, set to pick its best epoch by the metric; and the metric, if that was left to the model."""
    training = row.recipe(dataset).training
    if metric == "auto":
        ranks = issubclass(row.spec.model_class, Shortlister) or (training and training.stop_on == _STOP_ON["MRR"])
        metric = "MRR" if ranks else "AP"
    return replace(row, changes={**row.changes, "stop_on": _STOP_ON[metric]}), metric


@dataclass(frozen=True)
class Trials:
    """They save no model, and never score a test event."""

    row: Row
    setup: Setup
    metric: str
    seed: int

    def recipe(self, values: SettingValues) -> Recipe:
        row = replace(self.row, changes={**self.row.changes, **values})
        return replace(row.recipe(self.setup.data.dataset.name), protocol=self.setup.recipe.protocol)

    def score(self, values: SettingValues, is_behind: Callable[[int, float], bool]) -> float | None:
        """The best epoch's. None if `is_behind`, which is told each epoch and the score so far, ends it early."""
        recipe = self.recipe(values)
        trainer = replace(self.setup, recipe=recipe).trainer(self.seed)
        if recipe.training is None:
            trainer.observe_training_events()
            if self.metric == "MRR":
                return quick_mrr(trainer.scorer, self.setup.data)
            return trainer.measure("validation")[_KEYS["AP"]]

        epochs: list[Epoch] = []
        while True:
            trainer.train_epoch(len(epochs) + 1, foretell=not epochs)
            epochs.append({"validation": trainer.measure("validation")})
            score = epochs[best_epoch(epochs) - 1]["validation"][_KEYS[self.metric]]
            behind = is_behind(len(epochs), score)
            if is_over(epochs, recipe.training):
                return score
            if behind:
                return None
