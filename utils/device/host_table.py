"""Edge features that are too large for the GPU."""

import torch
from torch import Tensor

# The rest of the GPU's memory is for the indexes, the model and its activations.
_LARGEST_SHARE = 0.4


class HostTable:
    """A table in host memory that is indexed like a tensor on the device. Each look-up waits for the device."""

    def __init__(self, rows: Tensor) -> None:
        self.rows, self.shape = rows, rows.shape

    def __getitem__(self, ids: Tensor) -> Tensor:
        return self.rows[ids.cpu()].to(ids.device)


def fits_on(device: torch.device, table: Tensor) -> bool:
    return device.type != "cuda" or table.nbytes <= _LARGEST_SHARE * torch.cuda.mem_get_info(device)[0]
