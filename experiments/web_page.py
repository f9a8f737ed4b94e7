"""A report as one HTML file that needs no other."""

import base64
from collections.abc import Mapping, Sequence
from html import escape

from experiments.tables import Cell, Table

_STYLE = """
:root { color-scheme: light dark; font: 15px/1.45 system-ui, sans-serif }
body { max-width: 76rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: break-word }
h1 { font-size: 1.6rem } h2 { font-size: 1.15rem; margin: 2.4rem 0 .6rem }
h3 { font-size: 1rem; margin: 1.4rem 0 .4rem }
p { opacity: .8; margin: .4rem 0; max-width: 52rem; font-size: .9rem }
.scroll { overflow-x: auto } table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .35rem 1.1rem .35rem 0; border-bottom: 1px solid #8884; text-align: left; white-space: nowrap }
tr > :first-child { position: sticky; left: 0; background: Canvas; white-space: normal }
th[scope=row] { font-weight: normal } sup { line-height: 0 }
.pictures { display: flex; flex-wrap: wrap; gap: 1rem; align-items: start } img { max-width: 100%; background: white }
@media (max-width: 34rem) { table { font-size: .8rem } th, td { padding-right: .6rem } h2 { font-size: 1.05rem } }
"""
_PIXELS_PER_POINT = 160 / 110  # figures are saved finer than they are shown


def as_html(title: str, tables: Sequence[Table], pictures: Mapping[str, Sequence[bytes]]) -> str:
    """`pictures` holds the PNG files under each heading, and none where nothing was run."""
    lines = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{escape(title)}</title><style>{_STYLE}</style>",
        f"<h1>{escape(title)}</h1>",
    ]
    for table in tables:
        lines += _table(table)
    for heading, files in pictures.items():
        images = "".join(_image(heading, png) for png in files)
        lines += [
            f"<h2>{escape(heading)}</h2>",
            f'<div class="pictures">{images}</div>' if files else "<p>Not run.</p>",
        ]
    return "\n".join([*lines, "</html>\n"])


def _cell(cell: Cell) -> str:
    text = ("{}", "<b>{}</b>", "<u>{}</u>")[cell.place].format(escape(cell.text))
    return f"{text}<sup>{cell.marks}</sup>" if cell.marks else text


def _table(table: Table) -> list[str]:
    heading = "h3" if table.is_detail else "h2"
    lines = [f"<{heading}>{escape(table.title)}</{heading}>"]
    if table.rows:
        lines.append('<div class="scroll"><table>')
        lines.append("<tr>" + "".join(f'<th scope="col">{_cell(cell)}</th>' for cell in table.header) + "</tr>")
        for label, *cells in table.rows:
            figures = "".join(f"<td>{_cell(cell)}</td>" for cell in cells)
            lines.append(f'<tr><th scope="row">{_cell(label)}</th>{figures}</tr>')
        lines.append("</table></div>")
    if table.has_places:
        lines.append("<p><b>Best</b> and <u>second best</u>.</p>")
    return lines + [f"<p>{escape(text)}</p>" for text in (*table.notes, table.not_run) if text]


def _image(description: str, png: bytes) -> str:
    pixels = int.from_bytes(png[16:20])  # the width, in the file's header
    source = f"data:image/png;base64,{base64.b64encode(png).decode()}"
    return f'<img alt="{escape(description)}" width="{pixels / _PIXELS_PER_POINT:.0f}" src="{source}">'
