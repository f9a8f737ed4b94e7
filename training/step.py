"""One training step. Precision, compilation and CUDA graphs are applied here, so that models stay plain."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from evaluate_models_utils.scoring import BLOCK, Scorer
from models.base import LinkPredictor
from training.settings import Training
from utils.data.events import Events
from utils.device.cuda_graphs import Replayed
from utils.errors import DiffDyGError
from utils.sampling.temporal_graph import TemporalGraph


def make_optimizer(parameters: Iterable[nn.Parameter], training: Training) -> torch.optim.Optimizer:
    trained = [parameter for parameter in parameters if parameter.requires_grad]
    if not trained:
        raise DiffDyGError("The model has no parameters to train. Set `trainable = False` on its class.")
    rate, decay, on_gpu = training.learning_rate, training.weight_decay, trained[0].is_cuda
    if training.optimizer == "Adam":
        return torch.optim.Adam(trained, rate, weight_decay=decay, fused=True, capturable=on_gpu)
    if training.optimizer == "RMSprop":
        return torch.optim.RMSprop(trained, rate, weight_decay=decay, capturable=on_gpu)
    return torch.optim.SGD(trained, rate, weight_decay=decay)


def link_loss(
    model: LinkPredictor, past: TemporalGraph, src: Tensor, candidates: Tensor, time: Tensor, weight: Tensor
) -> Tensor:
    """Weighted binary cross-entropy. A row's candidates are its positive and its negative, with one source or two."""
    if src.ndim == 2:
        src, candidates, time = src.flatten(), candidates.reshape(-1, 1), time[:, None].expand(-1, 2).flatten()
    positive, negative = model(past, src, candidates, time).float().reshape(-1, 2).unbind(1)
    return ((F.softplus(-positive) + F.softplus(negative)) * weight).sum() / 2


class WeightAverage:
    """A running mean of the weights over some steps. Step k counts about k⁴, so a poor start is soon forgotten."""

    def __init__(self, parameters: Iterable[nn.Parameter]) -> None:
        self._weights = [parameter.detach() for parameter in parameters]
        self._means, self._steps = [weight.clone() for weight in self._weights], 0

    def add_step(self) -> None:
        self._steps += 1
        torch._foreach_lerp_(self._means, self._weights, 5 / (self._steps + 4))

    def apply(self) -> None:
        torch._foreach_copy_(self._weights, self._means)  # in place: a CUDA graph holds their addresses


class TrainingStep:
    def __init__(self, scorer: Scorer, training: Training, compiled: bool = False, cuda_graphs: bool = True) -> None:
        """`scorer` holds the model and the training graph."""
        self.scorer, self.batch_size = scorer, training.batch_size
        self.optimizer = make_optimizer(scorer.model.parameters(), training)
        self._rows_per_call = scorer.runtime.pairs_per_call(scorer.model.floats_per_pair) // 2
        # Compiling a function of the model, not the model, lets the next seed reuse the result.
        self._loss: Callable[..., Tensor] = link_loss
        self._later_loss: Callable[..., Tensor] = torch.compile(link_loss, dynamic=False) if compiled else link_loss
        replay = cuda_graphs and scorer.runtime.on_gpu and not scorer.past.features_on_host
        self._fixed_size = compiled or replay
        self._run: Callable[..., Tensor] = Replayed(self._step) if replay else self._step
        self._observe_block: Callable[..., Tensor] = Replayed(self._observe) if replay else self._observe

    def __call__(self, src: Tensor, candidates: Tensor, time: Tensor) -> Tensor:
        """Update the weights, and return the batch's mean loss without waiting for the device."""
        size = len(src)
        weight = torch.full((size,), 1 / size, device=src.device)
        if self._fixed_size and size < self.batch_size:  # the last batch takes the others' shape, at no weight
            rows = torch.arange(self.batch_size, device=src.device).clamp(max=size - 1)
            src, candidates, time, weight = (
                src[rows],
                candidates[rows],
                time[rows],
                F.pad(weight, (0, len(rows) - size)),
            )
        return self._run(src, candidates, time, weight)

    def _step(self, *batch: Tensor) -> Tensor:
        self.optimizer.zero_grad()
        losses = []
        # Scores do not depend on their batch-mates, so a batch can be cut up to bound memory.
        calls = -(-len(batch[0]) // self._rows_per_call)
        for part in zip(*(column.chunk(calls) for column in batch), strict=True):
            with self.scorer.runtime.autocast():
                loss = self._loss(self.scorer.model, self.scorer.past, *part)
            loss.backward()
            losses.append(loss.detach())
        self.optimizer.step()
        self._loss = self._later_loss  # the first step runs plain, and builds the indexes that the model reads
        return torch.stack(losses).sum()

    def observe(self, events: Events) -> None:
        if self.scorer.has_state:
            observe = self._observe_block if len(events) == BLOCK else self._observe
            observe(events.src, events.dst, events.time, events.edge)

    def _observe(self, src: Tensor, dst: Tensor, time: Tensor, edge: Tensor) -> Tensor:
        self.scorer.observe(Events(src, dst, time, edge))
        return src
