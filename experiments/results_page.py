"""Rewrite the figures in README.md and docs/results.md from the files in saved_results.

python -m experiments.results_page

A page marks each place with a pair of comments, and the text outside them is left alone.
"""

import re
import statistics
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from experiments.cells import ABOVE_ORACLE, NOT_RUN, Block, Cell, blocks_of
from experiments.grid import DIAGNOSIS, Exhibit, Measure, Row, choose_exhibits, narrowed
from experiments.render import as_markdown, markdown_table, our_figure
from experiments.store import Store
from utils.files import write_bytes

PAGES = ("README.md", "docs/results.md")
DATASETS = ("uci", "enron", "CanParl", "USLegis", "UNvote", "wikipedia")
_OURS = ("DiffDyGPlus", "HistoryBoost", "DiffDyG")
_OTHER_PROTOCOLS = {
    "Pooled": Measure("pooled AP"),
    "Inductive": Measure("AP", "inductive"),
    "Historical negatives": Measure("AP", negatives="historical"),
}
_VERDICTS = {
    "matches": "within a point or two published deviations on",
    "higher": "we measure more on",
    "lower": "we measure less on",
    ABOVE_ORACLE: "the published figure is over 2 points above an oracle's on",
    NOT_RUN: "not run on",
}
_PLACE = re.compile(r"(<!-- from saved_results: ([\w ]+) -->\n).*?(<!-- end -->)", re.DOTALL)


def _table(number: int, *models: str) -> Exhibit:
    return narrowed(choose_exhibits([str(number)], [])[0], models, DATASETS)


def _joined(items: Iterable[str]) -> str:
    *first, last = items
    return f"{', '.join(first)} and {last}" if first else last


def _wrapped(text: str, indent: str = "") -> str:
    return textwrap.fill(text, 120, subsequent_indent=indent, break_on_hyphens=False)


def _figures_only(block: Block, labels: Iterable[str] = ()) -> list[list[str]]:
    return [[label, *(our_figure(cell, block) for cell in block.rows[label])] for label in labels or block.rows]


def _numbers(label: str, values: Iterable[float | None]) -> list[str]:
    return [label, *("–" if value is None else f"{value:.2f}" for value in values)]


class Results:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.comparison = self.block(_table(6, *_OURS, "TGN", "EdgeBank"))
        ablations = _table(7)
        self.attention = replace(ablations, rows=tuple(r for r in ablations.rows if r.label in ("DiffDyG", "w/o DA")))

    def block(self, exhibit: Exhibit) -> Block:
        return blocks_of(exhibit, self.store, None)[0]

    def answers(self) -> str:
        return f"{self._does_attention_help()}\n\n**Which published figures hold?**\n\n{self._verdicts()}"

    def _does_attention_help(self) -> str:
        rows = self.block(self.attention).rows
        cells = zip(DATASETS, rows["DiffDyG"], rows["w/o DA"], strict=True)
        both = {name: (on, off) for name, on, off in cells if on.values and off.values}
        gains = {name: on.mean - off.mean for name, (on, off) in both.items()}
        published = [(on.published or 0) - (off.published or 0) for on, off in both.values()]
        helped = [name for name, gain in gains.items() if gain >= 1]
        lead = f"By a point or more only on {_joined(helped)}." if helped else "Not by as much as a point."
        each = (f"{gain:+.2f} on {name} ({_seeds(*both[name])})" for name, gain in gains.items())
        return _wrapped(
            f"**Does differential attention help?** {lead} It moves DiffDyG's test AP by {_joined(each)}. That is "
            f"{statistics.mean(gains.values()):+.2f} on average, where the paper has {statistics.mean(published):+.2f}."
        )

    def _verdicts(self) -> str:
        lines = []
        for model in ("DiffDyG", "TGN", "EdgeBank"):
            as_published = f"{model}, same time visible"
            label = as_published if as_published in self.comparison.rows else model
            places: dict[str, list[str]] = {}
            for name, cell in zip(DATASETS, self.comparison.rows[label], strict=True):
                differs = cell.values and cell.verdict != "matches"
                figures = f" ({cell.mean:.2f}{cell.marks} against {cell.published:.2f})" if differs else ""
                places.setdefault(cell.verdict, []).append(name + figures)
            said = (f"{words} {_joined(places[verdict])}" for verdict, words in _VERDICTS.items() if verdict in places)
            lines.append(f"- **{model}**{', under the published protocol' * (label != model)}: {'; '.join(said)}.")
        return "\n".join(_wrapped(line, indent="  ") for line in lines)

    def headline(self) -> str:
        block = self.comparison
        rows = _figures_only(block, (*_OURS, "TGN", "EdgeBank"))
        rows.append(_numbers("*DiffDyG, published*", (cell.published for cell in block.rows["DiffDyG"])))
        rows.append(_numbers("*Oracle*", (cell.oracle for cell in block.rows["EdgeBank"])))
        return markdown_table(["Test AP", *DATASETS], rows)

    def reproduction(self) -> str:
        return as_markdown([self.block(_table(6, "DiffDyG", "TGN", "EdgeBank")), self.block(self.attention)]).strip()

    def other_protocols(self) -> str:
        rows = []
        for name, measure in _OTHER_PROTOCOLS.items():
            block = self.block(replace(_table(6, *_OURS), measures=(measure,)))
            rows += [[f"{name}: {label}", *figures] for label, *figures in _figures_only(block, _OURS)]
        return markdown_table(["Test AP", *DATASETS], rows)

    def heuristics(self) -> str:
        return markdown_table(["Test AP", *DATASETS], _figures_only(self.block(_table(6, "Heuristic"))))

    def diagnosis(self) -> str:
        blocks = [self.block(_table(number)) for number in (3, 4, 5)]
        rows = []
        for column, dataset in enumerate(DATASETS):
            for row in _table(3).rows:
                if group := self.store.find(DIAGNOSIS, row, dataset):
                    cells, result = [block.rows[row.label][column] for block in blocks], group.first
                    attention = (f"{cell.mean:.2f} ({cell.published:.2f})" for cell in cells)
                    shares = f"{result['attention']['base_rate']:.2f}", f"{result['mmd']:.2f}"
                    curves = result["masking"]
                    masked = (100 * ap for ap in (curves["critical"][0], curves["critical"][-1], curves["random"][-1]))
                    rows.append([f"{dataset}, {_with(row)} DA", *attention, *shares, *(f"{ap:.2f}" for ap in masked)])
        header = ["", "Entropy, bits", "Mass on critical", "Critical in top 5%", "Base rate", "MMD", "AP"]
        return markdown_table([*header, "Critical masked", "Random masked"], rows)


def _with(row: Row) -> str:
    return "with" if row.flags["differential_attention"] else "without"


def _seeds(*cells: Cell) -> str:
    count = min(len(cell.values) for cell in cells)
    if count == 1:
        return "one seed"
    return f"{count} seeds, with deviations of up to {max(statistics.stdev(cell.values) for cell in cells):.2f}"


def filled(pages: Sequence[str], folder: Path) -> list[str]:
    """The pages' texts, with each marked place rewritten by the method of `Results` that it names."""
    results = Results(Store(folder, {}))

    def rewritten(place: re.Match[str]) -> str:
        return f"{place[1]}\n{getattr(results, place[2].replace(' ', '_'))()}\n\n{place[3]}"

    return [_PLACE.sub(rewritten, page) for page in pages]


if __name__ == "__main__":
    root = Path(__file__).resolve().parents[1]
    texts = filled([(root / page).read_text("utf-8") for page in PAGES], root / "saved_results")
    for page, text in zip(PAGES, texts, strict=True):
        write_bytes(root / page, text.encode())
