"""EdgeBank: a pair scores 1 if it is in the bank of remembered pairs (Poursafaei et al. 2022)."""

from dataclasses import dataclass
from typing import Annotated, Literal

import torch
from torch import Tensor

from models.base import Stateful
from models.registry import Table, register
from utils.data.events import Events, pair_key
from utils.sampling.pair_bank import PairBank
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
    bank = PairBank()  # on the CPU, which searches a block faster than a GPU can be asked to

    def reset(self, seed: int) -> None:
        self.bank = PairBank()

    def snapshot(self) -> dict[str, Tensor]:
        return dict(vars(self.bank.events()))

    def restore(self, snapshot: dict[str, Tensor]) -> None:
        self.bank = self.bank.holding(Events(**snapshot).to(torch.device("cpu")))

    def observe(self, past: TemporalGraph, events: Events) -> None:
        self.bank = self.bank.extended(events.to(torch.device("cpu")))

    def score_pairs(self, past: TemporalGraph, src: Tensor, dst: Tensor, time: Tensor) -> Tensor:
        bank, mode = self.bank, self.config.edge_bank_memory_mode
        pairs = bank.find(pair_key(src, dst).cpu())
        kept = pairs.events > 0
        if len(bank) and mode == "repeat_threshold_memory":
            kept &= pairs.events * bank.num_pairs >= len(bank)
        elif len(bank) and mode == "time_window_memory":
            kept &= pairs.last >= self._window_start(bank)
        return kept.float().to(src.device)

    def _window_start(self, bank: PairBank) -> Tensor:
        newest = len(bank) - 1
        if self.config.time_window_mode == "repeat_interval":
            return bank.time_of(newest) - bank.sum_of_mean_gaps / bank.num_pairs
        place = newest * (1 - self.config.test_ratio)
        return torch.lerp(bank.time_of(int(place)), bank.time_of(min(int(place) + 1, newest)), place % 1)
