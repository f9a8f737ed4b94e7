"""Tables as terminal text, Markdown, LaTeX and CSV. Labels and names are the user's, so each format escapes them."""

import csv
import html
import io
import re
import textwrap
from collections.abc import Sequence

from tabulate import tabulate

from experiments.scores import Block
from experiments.tables import UNOFFICIAL, Cell, Table, marks_of, title_of
from utils.progress import printable

_GUTTER = 4  # tabulate's, at its widest
# Signs come from the mathematics fonts: a plain installation has the text ones as bitmaps, which publishers refuse.
_LATEX = {character: f"\\{character}" for character in "&%#_{}"} | {
    "±": r"$\pm$", "†": r"$^\dagger$", "‡": r"$^\ddagger$", "§": r"$^\S$", "*": r"$^\ast$", "–": "--", "-": "-{}",
    "\\": r"$\backslash$", "$": r"$\$$", "<": "$<$", ">": "$>$", "|": "$|$", "[": "{[}", "]": "{]}", "~": r"\~{}",
    "^": r"\^{}", "`": r"\`{}", '"': r"\texttt{\char34}",
}  # fmt: skip
_CSV_COLUMNS = (
    "table", "row", "column", "mean", "deviation", "seeds", "place", "average_rank", "gap", "p_value", "significant",
    "published", "oracle", "verdict", "marks", "run",
)  # fmt: skip


def as_text(tables: Sequence[Table], width: int = 120, styled: bool = False) -> str:
    """Wide tables go on in further pieces. If `styled`, with the terminal's own bold and underline."""
    emphasis = ("{}{}", "\033[1m{}\033[0m{}", "\033[4m{}\033[0m{}") if styled else ("{}{}", "{}{} (1)", "{}{} (2)")
    legend = "The best is bold, and the second underlined." if styled else "(1) is the best, and (2) the second."
    parts = []
    for table in tables:
        grid = [
            [emphasis[cell.place].format(printable(cell.text), cell.marks) for cell in row]
            for row in (table.header, *table.rows)
        ]
        pieces = [
            tabulate([[row[0], *row[columns]] for row in grid], "firstrow", disable_numparse=True)
            for columns in (_pieces(table, width) if table.rows else ())
        ]
        notes = [legend] * table.has_places + [*table.notes, table.not_run]
        title, *notes = (
            textwrap.fill(printable(text), width, break_on_hyphens=False) for text in (table.title, *notes)
        )
        parts.append("\n".join(filter(None, [title, "\n\n".join(pieces), *notes])))
    return "\n\n".join(parts) + "\n"


def _pieces(table: Table, width: int) -> list[slice]:
    """Runs of columns that fit the width beside the labels."""
    widths = [
        max(len(cell.text + cell.marks) + len(" (1)") * bool(cell.place) for cell in column) + _GUTTER
        for column in zip(table.header, *table.rows, strict=True)
    ]
    starts = [1]
    for column in range(2, len(widths)):
        if widths[0] + sum(widths[starts[-1] : column + 1]) > width + _GUTTER // 2:
            starts.append(column)
    return [slice(start, stop) for start, stop in zip(starts, [*starts[1:], len(widths)], strict=True)]


def markdown_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    rule = ["---", *["---:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))


def _markdown(text: str) -> str:
    return re.sub(r"([\\`*_|\[\]$~])", r"\\\1", html.escape(printable(text), quote=False))


def as_markdown(tables: Sequence[Table]) -> str:
    emphasis, parts = ("{}", "**{}**", "<u>{}</u>"), []
    for table in tables:
        parts.append(f"{'####' if table.is_detail else '###'} {_markdown(table.title)}")
        header, *rows = (
            [emphasis[cell.place].format(_markdown(cell.text)) + _markdown(cell.marks) for cell in row]
            for row in (table.header, *table.rows)
        )
        parts += [markdown_table(header, rows)] if rows else []
        parts += ["**Best** and <u>second best</u>."] if table.has_places else []
        parts += [_markdown(text) for text in (*table.notes, table.not_run) if text]
    return "\n\n".join(parts) + "\n"


def _latex(text: str) -> str:
    escaped = "".join(_LATEX.get(character, character) for character in printable(text))
    return re.sub(r"-\{\}(?!-)", "-", escaped)  # only a second hyphen would make a dash of the first


def _latex_row(row: Sequence[Cell]) -> str:
    emphasis = "{}", r"\textbf{{{}}}", r"\underline{{{}}}"
    cells = [emphasis[cell.place].format(_latex(cell.text)) + _latex(cell.marks) for cell in row]
    return "    " + " & ".join(cells) + r" \\"


def as_latex(tables: Sequence[Table]) -> str:
    """For \\input. A table shrinks if it is wider than the line."""
    lines = [r"% Needs \usepackage{booktabs,graphicx}"]
    for table in tables:
        if table.not_run:
            lines.append(f"% {_latex(table.title)}. {_latex(table.not_run)}")
        if not table.rows:
            continue
        legend = ["The best is bold, and the second underlined."] if table.has_places else []
        caption = " ".join([f"{table.title}.", *legend, *table.notes])
        lines += [
            r"\begin{table}[tbp]",
            r"  \centering",
            rf"  \caption{{{_latex(caption)}}}",
            rf"  \label{{tab:{table.name}}}",
            r"  \smallskip\renewcommand{\arraystretch}{1.15}",
            r"  \resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"  \begin{{tabular}}{{{'l' * len(table.header)}}}",
            r"    \toprule",
            _latex_row(table.header),
            r"    \midrule",
            *map(_latex_row, table.rows),
            r"    \bottomrule",
            r"  \end{tabular}}",
            r"\end{table}",
        ]
    return "\n".join(lines) + "\n"


def _as_plain_text(name: str) -> str:
    """A spreadsheet would run a cell that starts as a formula does."""
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name


def as_csv(blocks: Sequence[Block]) -> str:
    """A line for each score, with all its digits."""
    output = io.StringIO()
    writer = csv.writer(output, lineterminator="\n")
    writer.writerow(_CSV_COLUMNS)
    for block in blocks:
        for label, scores in block.rows.items():
            for column, score in scores.items():
                names = [_as_plain_text(name) for name in (title_of(block), label, column)]
                ours = score.mean, score.deviation, " ".join(map(str, score.by_seed))
                order = score.place or None, block.average_rank.get(label), score.gap, score.p_value, score.significant
                published = score.published and score.published.mean, block.oracle.get(column), score.verdict
                marks = UNOFFICIAL * (column in block.unofficial) + marks_of(score)
                writer.writerow([*names, *ours, *order, *published, marks, score.series and score.series.first["run"]])
    return output.getvalue()
