"""The sentences that the results page opens with."""

import statistics
import textwrap
from typing import NamedTuple

from experiments.published import ABOVE_ORACLE, verdict
from experiments.results_page.runs import DATASETS, WITHOUT_DA, Results, Run, label, mean, number, published_ap
from experiments.tables import joined

# Each model with differential attention and without, as a name and a variant.
_PAIRS = {"DiffDyG": (("DiffDyG", ""), ("DiffDyG", WITHOUT_DA))} | {
    name: ((f"{name}+DA", ""), (name, "")) for name in ("DyGFormer", "TIDFormer", "TCL")
}
_VERDICTS = {
    "matches": "reproduced on",
    "higher": "we measure more on",
    "lower": "we measure less on",
    ABOVE_ORACLE: "the published figure is above the oracle's on",
}


class _Gain(NamedTuple):
    model: str
    dataset: str
    ours: float
    published: float
    seeds: int

    def __str__(self) -> str:
        return f"{self.ours:+.2f} on {self.dataset}" + f" ({self.seeds} seeds)" * (self.seeds > 1)


def _wrapped(text: str, indent: str = "") -> str:
    return textwrap.fill(text, 120, subsequent_indent=indent, break_on_hyphens=False)


def _gains(results: Results, model: str) -> list[_Gain]:
    gains = []
    for dataset in DATASETS:
        on, off = (results.run(name, dataset, variant) for name, variant in _PAIRS[model])
        theirs_on, theirs_off = (published_ap(name, dataset, variant) for name, variant in _PAIRS[model])
        if on and off and theirs_on and theirs_off:
            ours = (mean(on) or 0) - (mean(off) or 0)
            gains.append(_Gain(model, dataset, ours, theirs_on.mean - theirs_off.mean, min(len(on), len(off))))
    return gains


def does_attention_help(results: Results) -> str:
    by_model = {model: _gains(results, model) for model in _PAIRS}
    gains = [gain for own in by_model.values() for gain in own]
    helped = [f"{gain.model} on {gain.dataset}" for gain in gains if gain.ours >= 1]
    answer = f"By a point or more only for {joined(helped)}." if helped else "Not by as much as a point."
    moves = "; ".join(f"{model}'s by {joined([str(gain) for gain in own])}" for model, own in by_model.items() if own)
    untried = [model for model, own in by_model.items() if not own]
    return _wrapped(
        f"**Does differential attention help?** {answer} In test AP it moves {moves}. That is "
        f"{statistics.mean(gain.ours for gain in gains):+.2f} on average, where the paper has "
        f"{statistics.mean(gain.published for gain in gains):+.2f}."
        + (f" For {joined(untried)} it has not been measured." if untried else "")
    )


def _verdict_on(results: Results, model: str, runs: dict[str, Run]) -> str:
    places: dict[str, list[str]] = {}
    for dataset, run in runs.items():
        if run and (published := published_ap(model, dataset)):
            said = verdict(mean(run), published, results.oracle(dataset))
            figures = "" if said == "matches" else f" ({number(mean(run))} against {published.mean:.2f})"
            places.setdefault(said, []).append(dataset + figures)
    clauses = [f"{words} {joined(places[said])}" for said, words in _VERDICTS.items() if said in places]
    lead = "" if {"matches", "higher"} & places.keys() else "not reproduced; "
    return lead + "; ".join(clauses)


def which_figures_hold(results: Results) -> str:
    """Models with the same verdict share a line."""
    models: dict[str, list[str]] = {}
    for model, variant in results.comparable_with_published():
        runs = results.on_benchmarks(model, variant)
        models.setdefault(_verdict_on(results, model, runs), []).append(label(f"**{model}**", runs))
    return "\n".join(_wrapped(f"- {joined(names)}: {said}.", indent="  ") for said, names in models.items())
