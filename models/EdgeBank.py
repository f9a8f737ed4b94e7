"""EdgeBank: a pair scores 1 if it is in the bank of remembered pairs (Poursafaei et al. 2022)."""

from dataclasses import dataclass
from typing import Annotated, Literal

import torch
from torch import Tensor

from models.base import DataShape, Stateful
from models.registry import Table, register
from utils.data.events import Events, pair_key
from utils.sampling.temporal_graph import TemporalGraph
from utils.settings import Option


@dataclass(frozen=True)
class EdgeBankConfig:
    edge_bank_memory_mode: Annotated[
        Literal["unlimited_memory", "time_window_memory", "repeat_threshold_memory"], Option("which pairs are kept")
    ] = "unlimited_memory"
    time_window_mode: Annotated[Literal["fixed_proportion", "repeat_interval"], Option("how wide the window is")] = (
        "fixed_proportion"
    )
    # The same flag as the split's: fixed_proportion keeps this share of the events.
    test_ratio: float = 0.15


def _modes(proportion: str, interval: str, threshold: str) -> Table:
    windows = dict.fromkeys(proportion.split(), "fixed_proportion") | dict.fromkeys(interval.split(), "repeat_interval")
    memory = dict.fromkeys(windows, "time_window_memory") | dict.fromkeys(threshold.split(), "repeat_threshold_memory")
    return {"edge_bank_memory_mode": memory, "time_window_mode": windows}


TUNED = _modes("mooc lastfm enron CanParl USLegis", "UNtrade UNvote Contacts", "SocialEvo")
TUNED_FOR = {
    "historical": _modes(
        "uci CanParl USLegis", "mooc lastfm enron UNtrade UNvote Contacts", "wikipedia reddit SocialEvo Flights"
    ),
    "inductive": _modes(
        "USLegis", "uci UNvote", "wikipedia reddit mooc lastfm myket enron SocialEvo Flights CanParl UNtrade Contacts"
    ),
}


@register("EdgeBank", EdgeBankConfig, tuned=TUNED, tuned_for=TUNED_FOR)
class EdgeBank(Stateful):
    trainable = False
    returns_logits = False
    floats_per_pair = 8

    def __init__(self, config: EdgeBankConfig, data: DataShape) -> None:
        super().__init__(config, data)
        self.reset(0)

    def reset(self, seed: int) -> None:
        self.restore(vars(Events.empty()))

    def snapshot(self) -> dict[str, Tensor]:
        return dict(vars(self.bank.events))  # the bank is only appended to, so these need no copy

    def restore(self, snapshot: dict[str, Tensor]) -> None:
        # The bank is searched a block at a time, which the CPU does faster than a GPU can be asked to.
        self.bank = TemporalGraph.without_features(Events(**snapshot).to(torch.device("cpu")))
        self._summarised, self._pairs, self._sum_of_mean_gaps = 0, 0, 0.0

    def observe(self, past: TemporalGraph, events: Events) -> None:
        self.bank.append(events.to(torch.device("cpu")))

    def score_pairs(self, past: TemporalGraph, src: Tensor, dst: Tensor, time: Tensor) -> Tensor:
        size, mode = len(self.bank), self.config.edge_bank_memory_mode
        count, _, last = self._pair_summary(pair_key(src, dst).cpu(), size)
        kept = count > 0
        if size and mode == "repeat_threshold_memory":
            kept &= count * self._totals()[0] >= size
        elif size and mode == "time_window_memory":
            kept &= last >= self._window_start()
        return kept.float().to(src.device)

    def _window_start(self) -> Tensor:
        times = self.bank.events.time
        if self.config.time_window_mode == "repeat_interval":
            pairs, sum_of_mean_gaps = self._totals()
            return times[-1] - sum_of_mean_gaps / pairs
        place = (len(times) - 1) * (1 - self.config.test_ratio)
        return torch.lerp(times[int(place)], times[min(int(place) + 1, len(times) - 1)], place % 1)

    def _pair_summary(self, pairs: Tensor, events: int) -> tuple[Tensor, Tensor, Tensor]:
        """Each pair's count, first time and last time among the bank's first events."""
        span = self.bank.find("pair", pairs, torch.tensor(2 * events + 2))
        first, last = self.bank.read(span.at(torch.stack([span.size * 0, span.size - 1], 1))).time.unbind(1)
        return span.size, first, last

    def _totals(self) -> tuple[int, float]:
        """How many distinct pairs there are, and the sum of their mean gaps. Only new events' pairs are revisited."""
        new = self.bank.events[self._summarised :]
        pairs = pair_key(new.src, new.dst).unique()
        for sign, events in ((-1, self._summarised), (1, len(self.bank))):
            count, first, last = self._pair_summary(pairs, events)
            self._pairs += sign * int((count > 0).sum())
            self._sum_of_mean_gaps += sign * float(((last - first) / (count - 1).clamp(min=1)).sum())
        self._summarised = len(self.bank)
        return self._pairs, self._sum_of_mean_gaps
