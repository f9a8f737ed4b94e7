"""Which candidates a source has had before."""

import torch
from torch import Tensor

from utils.sampling.temporal_graph import TemporalGraph


def ranges(sizes: Tensor) -> tuple[Tensor, Tensor]:
    """Rows of the given sizes laid end to end: each item's row, and its place in that row."""
    row = torch.repeat_interleave(sizes)
    return row, torch.arange(len(row), device=sizes.device) - (sizes.cumsum(0) - sizes)[row]


def seen_pairs(past: TemporalGraph, src: Tensor, candidates: Tensor, time: Tensor, either_way: bool) -> Tensor:
    """[B, C] on the CPU: whether the source had an event to the candidate, or with `either_way` from it, before.

    `candidates` are [B, C], or [C] in rising order for all rows.
    """
    src, candidates, time = (column.to(past.device) for column in (src, candidates, time))
    history = past.history(src, time)
    if history.size.sum() > 4 * len(src) * candidates.shape[-1]:  # asking about each pair is then quicker
        look_up = past.shared_history if either_way else past.pair_history
        return (look_up(src[:, None], candidates, time[:, None]).size > 0).cpu()

    row, rank = ranges(history.size)
    entries = history.rows(row).at(rank[:, None])[:, 0]
    if not either_way:
        row, entries = row[entries % 2 == 0], entries[entries % 2 == 0]
    partners = past.other_end(entries)
    if candidates.ndim == 2:
        rows = torch.arange(len(src), device=src.device)[:, None]
        return torch.isin((rows << 32) | candidates, (row << 32) | partners).cpu()
    column = torch.searchsorted(candidates, partners).clamp(max=len(candidates) - 1)
    found = candidates[column] == partners
    seen = torch.zeros(len(src), len(candidates), dtype=torch.bool)
    seen[row[found].cpu(), column[found].cpu()] = True
    return seen
