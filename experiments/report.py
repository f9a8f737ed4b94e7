"""A report: the tables in every format, the pictures, and one page with them all, in a folder of its own."""

import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from experiments.formats import as_csv, as_latex, as_markdown, as_text
from experiments.grid import LINK, RANKING, Exhibit
from experiments.pictures import accuracy_against_time, learning_curves, paper_figures, trainings_of
from experiments.scores import Block, blocks_of_exhibit
from experiments.store import Store
from experiments.tables import Table, tables_of
from experiments.web_page import as_html
from utils.files import digest, write_bytes
from utils.plotting import save_figure


class Report:
    def __init__(self, title: str, exhibits: Sequence[Exhibit], store: Store, seeds: Sequence[int] | None) -> None:
        """With `seeds`, only those count."""
        self.title, self.exhibits, self.store, self.seeds = title, exhibits, store, seeds
        tabled = [exhibit for exhibit in exhibits if not exhibit.figure]
        self.blocks = [block for exhibit in tabled for block in blocks_of_exhibit(exhibit, store, seeds)]

    def printed(self, form: str, styled: bool) -> str:
        if form == "text":
            return as_text(_tables(self.blocks), shutil.get_terminal_size((120, 0)).columns, styled)
        return _in_every_format(self.blocks)[{"markdown": ".md", "csv": ".csv", "latex": ".tex"}[form]]

    def write(self) -> Path:
        """The folder is named for what it holds, and a file that is there is left alone, as it may be edited."""
        with tempfile.TemporaryDirectory() as scratch:
            self._write_to(Path(scratch))
            files = {path.name: path.read_bytes() for path in Path(scratch).iterdir()}
        texts = {name: content.decode() for name, content in files.items() if not name.endswith((".pdf", ".png"))}
        folder = self.store.folder / "report" / digest(texts)
        for name, content in files.items():
            if not (folder / name).exists():
                write_bytes(folder / name, content)
        return folder

    def _write_to(self, folder: Path) -> None:
        for exhibit in self.exhibits:
            if blocks := [block for block in self.blocks if block.exhibit is exhibit]:
                for ending, text in _in_every_format(blocks).items():
                    (folder / f"{exhibit.stem}{ending}").write_bytes(text.encode())
        pictures: dict[str, list[bytes]] = {}
        for heading, stem, figures in self._pictures():
            pictures[heading] = []
            for number, figure in enumerate(figures, 1):
                name = f"{stem}_{number}" if len(figures) > 1 else stem
                save_figure(figure, folder / name)
                pictures[heading].append((folder / f"{name}.png").read_bytes())
        (folder / "index.html").write_bytes(as_html(self.title, _tables(self.blocks), pictures).encode())

    def _pictures(self) -> list[tuple[str, str, list[Figure]]]:
        """Each heading, with its files' stem and its figures. Times and curves are of the table with the most runs."""
        pictures = []
        if trained := [block for block in self.blocks if block.exhibit.task in (LINK, RANKING)]:
            fullest = max(trained, key=lambda block: sum(len(trainings_of(block, name)) for name in block.columns))
            if figures := accuracy_against_time(fullest):
                pictures.append(("Accuracy against time to train", "accuracy_against_time", figures))
            if figures := learning_curves(fullest):
                pictures.append(("Learning curves, with each seed's best epoch marked", "learning_curves", figures))
        for exhibit in self.exhibits:
            if exhibit.figure:
                figures = paper_figures(exhibit, self.store, self.seeds)
                pictures.append((f"{exhibit.name}. {exhibit.title}", exhibit.stem, figures))
        return pictures


def _tables(blocks: Sequence[Block]) -> list[Table]:
    return [table for block in blocks for table in tables_of(block)]


def _in_every_format(blocks: Sequence[Block]) -> dict[str, str]:
    """By the ending of a file's name. The LaTeX for a paper holds our scores alone."""
    tables = _tables(blocks)
    return {
        ".txt": as_text(tables),
        ".md": as_markdown(tables),
        ".csv": as_csv(blocks),
        ".tex": as_latex([table for table in tables if not table.is_detail]),
        "_details.tex": as_latex([table for table in tables if table.is_detail]),
    }
