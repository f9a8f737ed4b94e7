"""One seed's model, and its passes over the data."""

from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor

from evaluate_models_utils.ranking import RankingEvaluation
from evaluate_models_utils.scoring import Scorer
from evaluate_models_utils.settings import Ranking
from training.loop import check_loss
from training.recipe import Recipe
from training.split_data import SplitData
from training.step import TrainingStep, WeightAverage
from utils.data.events import Events
from utils.device.cuda_graphs import Replayer
from utils.device.runtime import Runtime
from utils.hashing import derive_seed
from utils.progress import progress
from utils.sampling.negatives import random_choices, training_pairs

_STEPS_PER_LOSS_CHECK = 256  # reading the loss waits for the GPU
_QUICK_RANKING = Ranking("100", hits_at=(), max_events=2000)


class LinkTrainer:
    def __init__(
        self, recipe: Recipe, data: SplitData, runtime: Runtime, seed: int, compiled: bool = False, replay: bool = False
    ) -> None:
        self.recipe, self.data, self.runtime, self.seed, self._compiled = recipe, data, runtime, seed, compiled
        self.model = recipe.new_model(data.shape, seed).to(runtime.device)
        replayer = Replayer() if replay else None
        self._learner = Scorer(self.model, data.training_graph.seeded(seed), runtime, replay=replayer)
        self.model.fit(self._learner.past, seed)

    @cached_property
    def step(self) -> TrainingStep:
        assert self.recipe.training is not None
        return TrainingStep(self._learner, self.recipe.training, self._compiled)

    @cached_property
    def scorer(self) -> Scorer:
        """On the full graph, for validation."""
        replayer = Replayer() if self._learner.replay and self._learner.has_state else None
        past = self.data.full_graph.seeded(self.seed)
        return Scorer(self.model, past, self.runtime, self.data.dataset.undirected, replayer)

    def observe_training_events(self) -> None:
        """What stands in for the epochs of a model without gradient training."""
        self.model.eval()
        self._learner.reset(self.seed)
        self._learner.feed(self.data.splits.train).finish()

    def train_epoch(self, epoch: int, foretell: bool = False) -> float:
        """The mean loss."""
        training, learner, device = self.step.training, self._learner, self.runtime.device
        torch.manual_seed(derive_seed(self.seed, epoch))  # so that a resumed run draws what an unbroken one does
        self.model.train()
        learner.past.reseed(self.seed, epoch)
        learner.reset(derive_seed(self.seed, epoch))

        events = self.data.splits.train
        feed, asked = learner.feed(events), self.data.splits.asked(events)
        visible = feed.visible(asked.time, self.recipe.protocol.same_time_visible)
        src, pairs = (ids.to(device) for ids in training_pairs(events, training.historical_share))
        asked, total = asked.to(device), torch.zeros((), device=device)

        average = WeightAverage(self.model, training.average_weights)
        starts = range(0, len(events), training.batch_size)
        for number, start in enumerate(progress(starts, f"Epoch {epoch}", foretell), 1):
            rows = slice(start, start + training.batch_size)
            feed.advance(int(visible[start]))  # a step has one state: the one that its earliest query may see
            total += self.step(src[rows], self._candidates(asked[rows], pairs[rows, 1:]), asked.time[rows])
            average.add_step()
            if not self.runtime.on_gpu or number % _STEPS_PER_LOSS_CHECK == 0:
                check_loss(float(total), epoch)
        average.apply()
        feed.finish()
        return check_loss(float(total) / len(starts), epoch)

    @cached_property
    def _destinations(self) -> Tensor:
        return self._learner.past.events.dst.unique()

    @torch.no_grad()
    def _candidates(self, batch: Events, drawn: Tensor) -> Tensor:
        """The real destination, then the negatives. One was drawn for the whole epoch, as in the published protocol."""
        if more := self.step.training.train_negatives - 1:
            drawn = torch.cat([drawn, random_choices(self._destinations, len(batch), more)], 1)
        negatives = self.model.training_negatives(self._learner.past, batch.src, batch.dst, batch.time, drawn)
        return torch.cat([batch.dst[:, None], negatives], 1)

    def measure(self, part: str) -> dict[str, float]:
        """The metrics that pick the best epoch, on the validation or test events."""
        if self.recipe.training and self.recipe.training.stop_on == "mrr":
            return {"mrr": quick_mrr(self.scorer, self.data, part)}
        case, evaluation = ("random", part), self.data.evaluation
        metrics = evaluation.metrics(case, *evaluation.score(self.scorer, [case])[case])
        return {name: metrics[name] for name in ("average_precision", "roc_auc")}


def quick_mrr(scorer: Scorer, data: SplitData, part: str = "validation") -> float:
    """Of up to 2,000 evenly spaced queries, against 100 negatives each."""
    settings = replace(_QUICK_RANKING, ranking_split="test" if part == "test" else "validation")
    metrics = RankingEvaluation(data.splits, settings, data.protocol.same_time_visible).measure(scorer)["metrics"]
    return float(metrics["all"]["mrr"]) if metrics else 0.0
