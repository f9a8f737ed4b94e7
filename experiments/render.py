"""Tables as terminal text, Markdown, CSV, LaTeX and one HTML page."""

import base64
import csv
import html
import io
import re
import statistics
from collections.abc import Callable, Sequence

from tabulate import tabulate

from experiments.cells import VERDICTS, Block, Cell

_TEXT_COLUMNS = 5
_LATEX = {
    "±": r"$\pm$",
    "†": r"$\dagger$",
    "‡": r"$\ddagger$",
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\^{}",
}
_STYLE = """
:root { color-scheme: light dark; font: 15px/1.4 system-ui, sans-serif }
body { max-width: 78rem; margin: 2rem auto; padding: 0 1rem } h2 { font-size: 1.1rem; margin-top: 2.2rem }
.scroll { overflow-x: auto } table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .35rem .6rem; border-bottom: 1px solid #8884; text-align: right;
  vertical-align: top; white-space: nowrap }
tr > :first-child { text-align: left } small { display: block; opacity: .72 } p { opacity: .85; margin: .4rem 0 }
.matches, .higher { background: #009e7326 } .lower { background: #e69f0030 } .published { background: #cc79a733 }
img { max-width: 100%; background: white }
"""


def _number(value: float, block: Block) -> str:
    return f"{value:,.10g}" if block.decimals is None else f"{value:.{block.decimals}f}"


def our_figure(cell: Cell, block: Block) -> str:
    spread = f" ± {_number(statistics.stdev(cell.values), block)}" if len(cell.values) > 1 else ""
    return f"{_number(cell.mean, block)}{spread}{cell.marks}" if cell.values else "–"


def _lines(cell: Cell, block: Block) -> list[str]:
    """Our figure, then what stands under it."""
    others = [
        f"{name} {_number(value, block)}"
        for name, value in (("published", cell.published), ("oracle", cell.oracle))
        if value is not None
    ]
    seeds = f"seed{'s' * (len(cell.seeds) > 1)} {','.join(map(str, cell.seeds))}" * bool(cell.seeds)
    return [our_figure(cell, block), *filter(None, [*others, seeds, cell.remark, cell.verdict])]


def _grid(
    block: Block, escape: Callable[[str], str], emphasis: Sequence[str], join: Callable[[list[str], Cell], str]
) -> list[list[str]]:
    """A header and rows. `emphasis` holds templates for an ordinary figure, the best and the second best."""
    grid = [["", *map(escape, block.columns), *["average rank"] * bool(block.average_rank)]]
    for label, cells in block.rows.items():
        texts = [list(map(escape, _lines(cell, block))) for cell in cells]
        shown = [
            join([emphasis[cell.place] % ours, *rest], cell) for cell, (ours, *rest) in zip(cells, texts, strict=True)
        ]
        rank = f"{block.average_rank[label]:.2f}" if label in block.average_rank else ""
        grid.append([escape(label), *shown, *[rank] * bool(block.average_rank)])
    return grid


def as_text(blocks: Sequence[Block]) -> str:
    parts = []
    for block in blocks:
        header, *rows = _grid(block, str, ("%s", "**%s**", "_%s_"), lambda lines, _: "\n".join(lines))
        parts.append(block.title)
        for start in range(1, len(header), _TEXT_COLUMNS):
            narrow = [[row[0], *row[start : start + _TEXT_COLUMNS]] for row in (header, *rows)]
            parts.append(tabulate(narrow, "firstrow", "simple_grid", disable_numparse=True))
        parts += [*block.notes, ""]
    return "\n".join([*parts, f"**Best** and _second best_. {VERDICTS}\n"])


def markdown_table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---", *["---:"] * (len(header) - 1)], *rows))


def as_markdown(blocks: Sequence[Block]) -> str:
    def escape(text: str) -> str:
        return re.sub(r"([\\`*_|\[\]])", r"\\\1", html.escape(text, quote=False))

    parts = []
    for block in blocks:
        header, *rows = _grid(block, escape, ("%s", "**%s**", "<u>%s</u>"), lambda lines, _: "<br>".join(lines))
        parts += [f"### {escape(block.title)}", markdown_table(header, rows), *map(escape, block.notes)]
    return "\n\n".join([*parts, f"**Best** and <u>second best</u>. {VERDICTS}\n"])


def as_latex(blocks: Sequence[Block]) -> str:
    """Needs the packages booktabs and graphicx."""

    def escape(text: str) -> str:
        return "".join(
            _LATEX.get(character, "\\" * (character in "&%$#_{}") + character) for character in text
        ).replace("–", "--")

    def stacked(lines: list[str], _: Cell) -> str:
        return r"\shortstack[r]{" + r" \\ ".join([lines[0], *(rf"{{\scriptsize {line}}}" for line in lines[1:])]) + "}"

    parts = []
    for block in blocks:
        header, *rows = (
            " & ".join(row) + r" \\" for row in _grid(block, escape, ("%s", r"\textbf{%s}", r"\underline{%s}"), stacked)
        )
        columns = "l" + "r" * (len(block.columns) + bool(block.average_rank))
        caption = escape(" ".join([f"{block.title}.", *block.notes]))
        parts += [
            r"\begin{table}",
            rf"\caption{{{caption}}}",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        ]
        parts += [
            rf"\begin{{tabular}}{{{columns}}}",
            r"\toprule",
            header,
            r"\midrule",
            *rows,
            r"\bottomrule",
            r"\end{tabular}}",
            "\\end{table}\n",
        ]
    return "\n".join(parts)


def as_csv(blocks: Sequence[Block]) -> str:
    """One line per cell. Model and dataset names cannot start as a formula does, except with a plus sign."""
    output = io.StringIO()
    writer = csv.writer(output, lineterminator="\n")
    header = "table row column mean deviation seeds published oracle verdict place average_rank marks remark"
    writer.writerow(header.split())
    for block in blocks:
        for label, cells in block.rows.items():
            for column, cell in zip(block.columns, cells, strict=True):
                names = ("'" * name.startswith("+") + name for name in (block.title, label, column))
                ours = cell.mean if cell.values else None, statistics.stdev(cell.values) if cell.values[1:] else None
                rest = cell.published, cell.oracle, cell.verdict, cell.place or None, block.average_rank.get(label)
                writer.writerow([*names, *ours, " ".join(map(str, cell.seeds)), *rest, cell.marks, cell.remark])
    return output.getvalue()


def as_html(blocks: Sequence[Block], figures: dict[str, bytes | None]) -> str:
    """One file that needs no other. `figures` holds a PNG for each title, or None where nothing was run."""

    def stacked(lines: list[str], cell: Cell) -> str:
        small = "".join(f"<small>{line}</small>" for line in lines[1:])
        return f'<td class="{cell.verdict.partition(" ")[0]}">{lines[0]}{small}</td>'

    parts = [
        "<h1>The DiffDyG paper, reproduced</h1>",
        f"<p><b>Best</b> and <u>second best</u>. {html.escape(VERDICTS)}</p>",
    ]
    for block in blocks:
        header, *rows = _grid(block, html.escape, ("%s", "<b>%s</b>", "<u>%s</u>"), stacked)
        lines = ["".join(f'<th scope="col">{name}</th>' for name in header)]
        for label, *cells in rows:
            lines.append(
                f'<th scope="row">{label}</th>' + "".join(c if c.startswith("<td") else f"<td>{c}</td>" for c in cells)
            )
        table = "\n".join(f"<tr>{line}</tr>" for line in lines)
        parts += [f"<h2>{html.escape(block.title)}</h2>", f'<div class="scroll"><table>{table}</table></div>']
        parts += [f"<p>{html.escape(line)}</p>" for line in block.notes]
    for title, png in figures.items():
        image = png and f'<img alt="{html.escape(title)}" src="data:image/png;base64,{base64.b64encode(png).decode()}">'
        parts += [f"<h2>{html.escape(title)}</h2>", image or "<p>Not run.</p>"]
    head = '<meta charset="utf-8"><meta name="viewport" content="width=device-width"><title>DiffDyG results</title>'
    return "\n".join(['<!doctype html><html lang="en">', head, f"<style>{_STYLE}</style>", *parts, "</html>\n"])


FORMATS = {
    "text": ("txt", as_text),
    "markdown": ("md", as_markdown),
    "csv": ("csv", as_csv),
    "latex": ("tex", as_latex),
}
