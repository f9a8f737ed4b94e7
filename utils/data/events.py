"""A stream of timestamped interactions."""

from dataclasses import dataclass

import torch
from torch import Tensor

# Published figures score events in batches of this many, and state takes them in by the same blocks.
BLOCK = 200


@dataclass(frozen=True)
class Events:
    """Events in time order. Node and edge ids start at 1, and edge ids grow with time."""

    src: Tensor
    dst: Tensor
    time: Tensor  # float64
    edge: Tensor

    def __len__(self) -> int:
        return self.src.shape[0]

    def __getitem__(self, rows: slice | Tensor) -> "Events":
        return Events(self.src[rows], self.dst[rows], self.time[rows], self.edge[rows])

    def to(self, device: torch.device) -> "Events":
        return Events(self.src.to(device), self.dst.to(device), self.time.to(device), self.edge.to(device))

    def nodes(self) -> Tensor:
        """The distinct endpoints, sorted."""
        return torch.bincount(torch.cat([self.src, self.dst])).nonzero().squeeze(1)

    def asked_at(self, horizon: float) -> Tensor:
        """When each event is asked about: at its own time or, with a horizon, at the start of its window."""
        if not horizon or not len(self):
            return self.time
        # The small excess keeps an event on a window's edge in the window that it opens, whatever the rounding.
        window = ((self.time - self.time[0]) / horizon + 1e-9).floor()
        opens = (window.diff(prepend=window[:1] - 1) > 0).cumsum(0) - 1
        first_of_window = self.time[torch.searchsorted(opens, opens)]
        return torch.minimum(self.time[0] + window * horizon, first_of_window)

    @staticmethod
    def join(*parts: "Events") -> "Events":
        return Events(*(torch.cat([getattr(part, name) for part in parts]) for name in ("src", "dst", "time", "edge")))

    @staticmethod
    def empty() -> "Events":
        ids = torch.empty(0, dtype=torch.long)
        return Events(ids, ids, ids.double(), ids)


def pair_key(src: Tensor, dst: Tensor) -> Tensor:
    """One integer per ordered pair of ids below 2³¹."""
    return (src << 32) | dst


def number_rows(*columns: Tensor) -> Tensor:
    """A number from 0 for each row, in the rows' sorted order. Equal rows get the same one."""
    numbers = torch.zeros(len(columns[0]), dtype=torch.long)
    for column in columns:
        values = column.unique(return_inverse=True)[1] if column.is_floating_point() else column
        numbers = pair_key(numbers, values).unique(return_inverse=True)[1]
    return numbers
