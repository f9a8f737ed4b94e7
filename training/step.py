"""One training step. Precision, compilation and CUDA graphs are applied here, so that models stay plain."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from evaluate_models_utils.scoring import Scorer
from models.base import LinkPredictor
from models.losses import LOSSES
from training.settings import Training
from utils.device.cuda_graphs import padded_rows
from utils.errors import DiffDyGError
from utils.progress import note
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
    model: LinkPredictor,
    past: TemporalGraph,
    src: Tensor,
    candidates: Tensor,
    time: Tensor,
    weight: Tensor,
    loss: str = "own",
) -> Tensor:
    """The weighted sum of the rows' losses. A row's first candidate is the real one.

    `src` is [B], or [B, 2] where the first negative has a source of its own.
    """
    present = candidates[:, 1:] > 0
    if src.ndim == 1:
        scores = model(past, src, candidates, time)
    else:
        src = torch.cat([src, src[:, :1].expand(-1, candidates.shape[1] - 2)], 1)
        times = time[:, None].expand_as(src)
        scores = model(past, src.flatten(), candidates.reshape(-1, 1), times.flatten()).view_as(src)
    return (LOSSES.get(loss, model.loss)(scores.float(), present) * weight).sum()


class WeightAverage:
    """A running mean of the weights over an epoch. Step k counts about k⁴, so a poor start is soon forgotten."""

    def __init__(self, module: nn.Module, enabled: bool) -> None:
        self._weights = [parameter.detach() for parameter in module.parameters() if enabled]
        self._means, self._steps = [weight.clone() for weight in self._weights], 0

    def add_step(self) -> None:
        self._steps += 1
        if self._weights:
            torch._foreach_lerp_(self._means, self._weights, 5 / (self._steps + 4))

    def apply(self) -> None:
        for weight, mean in zip(self._weights, self._means, strict=True):
            weight.copy_(mean)  # in place: a CUDA graph holds its address


class TrainingStep:
    def __init__(self, scorer: Scorer, training: Training, compiled: bool = False) -> None:
        """`scorer` holds the model and the training graph. If it replays, so does the step."""
        self.scorer, self.training = scorer, training
        self.optimizer = make_optimizer(scorer.model.parameters(), training)
        # Compiling a function of the model, not the model, lets the next seed reuse the result.
        self._compiled_loss = torch.compile(link_loss, dynamic=False) if compiled else None
        self._steps = 0

    def __call__(self, src: Tensor, candidates: Tensor, time: Tensor) -> Tensor:
        """Update the weights, and return the batch's mean loss without waiting for the device."""
        size, full, replay = len(src), self.training.batch_size, self.scorer.replay
        weight = torch.full((size,), 1 / size, device=src.device)
        if (replay or self._compiled_loss) and size < full:  # the last batch takes the others' shape, at no weight
            src, candidates, time = (padded_rows(column, full) for column in (src, candidates, time))
            weight = F.pad(weight, (0, full - size))
        self._steps += 1
        batch = src, candidates, time, weight
        return replay(self._step, *batch) if replay else self._step(*batch)

    def _step(self, *batch: Tensor) -> Tensor:
        loss = None
        if self._compiled_loss and self._steps > 1:  # the first step builds the indexes that the model reads
            try:
                loss = self._backward(self._compiled_loss, batch)
            except Exception as error:  # a missing compiler, header or Triton has no exception of its own
                cause = str(error).strip().partition("\n")[0]
                note(f"The step could not be compiled, so training goes on without ({type(error).__name__}: {cause}).")
                self._compiled_loss = None
        if loss is None:
            loss = self._backward(link_loss, batch)
        self.optimizer.step()
        return loss

    def _backward(self, loss_of: Callable[..., Tensor], batch: tuple[Tensor, ...]) -> Tensor:
        scorer, losses = self.scorer, []
        self.optimizer.zero_grad()
        # Scores do not depend on their batch-mates, so a batch can be cut up to bound memory.
        rows, width = batch[1].shape
        calls = -(-rows // max(scorer.pairs_per_call(training=True) // width, 1))
        with scorer.runtime.fast_products():
            for part in zip(*(column.chunk(calls) for column in batch), strict=True):
                with scorer.runtime.autocast():
                    loss = loss_of(scorer.model, scorer.past, *part, self.training.loss)
                loss.backward()
                losses.append(loss.detach())
        return torch.stack(losses).sum()
