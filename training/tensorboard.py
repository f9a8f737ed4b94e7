"""Each epoch's loss and metrics, written for TensorBoard."""

from training.loop import Epoch
from training.runs import SeedFiles
from utils.errors import DiffDyGError


class TensorBoard:
    """An epoch listener. Each seed has a folder beside its log, so `tensorboard --logdir logs` shows all runs."""

    def __init__(self) -> None:
        try:
            from torch.utils.tensorboard import SummaryWriter
        except ImportError as error:
            raise DiffDyGError('--tensorboard needs the tensorboard extra: pip install ".[tensorboard]"') from error
        self._open = SummaryWriter

    def __call__(self, files: SeedFiles, number: int, epoch: Epoch) -> None:
        # Closed after each epoch, so that a kill loses nothing. The purge hides what an overwritten run wrote.
        with self._open(str(files.log.path.with_suffix("")), purge_step=number, filename_suffix=f".{number}") as writer:
            writer.add_scalar("loss", epoch["loss"], number)
            writer.add_scalar("seconds", epoch["seconds"], number)
            for part in ("validation", "test"):
                for name, value in epoch.get(part, {}).items():
                    writer.add_scalar(f"{part}/{name}", value, number)
