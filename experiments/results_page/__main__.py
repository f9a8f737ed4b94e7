"""Rewrite the figures in README.md and docs/results.md from docs/results.csv, after adding results to it if asked.

    python -m experiments.results_page --add saved_results --commit 4003adc

A page marks each place with a pair of comments, and the text outside them is left alone.
"""

import argparse
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from experiments.results_page import answers, link_tables, ranking_tables
from experiments.results_page.csv_file import Line, add_results, read_lines
from experiments.results_page.picture import mrr_against_time
from experiments.results_page.runs import Results
from utils.errors import DiffDyGError
from utils.files import write_bytes
from utils.plotting import save_figure

ROOT = Path(__file__).resolve().parents[2]
PAGES = ("README.md", "docs/results.md")
_PLACE = re.compile(r"(<!-- from results.csv: ([\w ]+) -->\n).*?(<!-- end -->)", re.DOTALL)
_WRITERS: dict[str, Callable[[Results], str]] = {
    "differential attention": answers.does_attention_help,
    "verdicts": answers.which_figures_hold,
    "headline": link_tables.headline,
    "other protocols": link_tables.other_protocols,
    "uci": link_tables.on_uci,
    "reproduction": link_tables.reproduction,
    "heuristics": link_tables.heuristics,
    "diagnosis": link_tables.diagnosis,
    "all events": ranking_tables.on_all_events,
    "sampled events": ranking_tables.on_sampled_events,
    "other rankings": ranking_tables.others,
}


def filled(page: str, lines: Sequence[Line]) -> str:
    """The page's text, with each marked place rewritten."""
    return _PLACE.sub(lambda place: f"{place[1]}\n{_WRITERS[place[2]](Results(lines))}\n\n{place[3]}", page)


def main(argv: Sequence[str] | None = None, root: Path = ROOT) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--add", type=Path, metavar="FOLDER", help="a saved_results folder, all of which is added")
    parser.add_argument("--commit", default="", metavar="HASH", help="the commit whose code made those results")
    typed, table = parser.parse_args(argv), root / "docs" / "results.csv"
    if bool(typed.add) != bool(re.fullmatch("[0-9a-f]{7,40}", typed.commit)):
        parser.error("--add and --commit go together, and a commit is 7 to 40 hexadecimal digits")
    try:
        if typed.add:
            print(f"Rows added or replaced: {add_results(table, typed.add, typed.commit)}")
        lines = read_lines(table)
    except DiffDyGError as error:
        parser.exit(1, f"Error: {error}\n")
    for page in PAGES:
        write_bytes(root / page, filled((root / page).read_text("utf-8"), lines).encode())
    save_figure(mrr_against_time(Results(lines)), root / "docs" / "mrr_against_time", ["png"])


if __name__ == "__main__":
    main()
