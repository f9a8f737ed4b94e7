import itertools
import json
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from grids import dataset, jobs_in_this_process, latest_report, read_cells, toy  # noqa: F401
from helpers import ROOT, run

from experiments import report
from experiments.formats import as_latex, as_markdown, as_text
from experiments.grid import Measure
from experiments.result_files import blocks_of, score_of
from experiments.significance import LEVEL, p_value
from experiments.tables import Cell, Table
from experiments.web_page import as_html

AWKWARD = r'=a_b & 5% $x$ #1 {y} ~^\input <i> | [z] *w* --v "q" `t`'


@pytest.fixture
def compare(started, capsys, monkeypatch):
    """What it prints. Pictures take longer than these runs do, so they are left to the test of the docs."""
    monkeypatch.setattr(report.Report, "_pictures", lambda self: [])

    def printed(*models, datasets=("made",), status=0, **flags):
        capsys.readouterr()
        assert run("compare_models", "--models", *models, "--datasets", *datasets, **flags) == status
        output = capsys.readouterr()
        return output.err if status else output.out[max(output.out.rfind("table,row,"), 0) :]

    return printed


def results(model, name="made", prefix=""):
    paths = sorted(Path("saved_results", model, name).glob(f"*/{prefix}{model}_seed*.json"))
    return [json.loads(path.read_text()) for path in paths]


def test_each_model_has_its_own_file_and_flags_and_lower_settings_are_marked(compare, started):
    dataset("my shop", count=600)
    dataset(count=600)
    models = f"{toy()} --learning_rate 0.1", toy("Other"), "Other --window 2 --dataset_name 'my shop'", "EdgeBank"
    ask = {"datasets": ("my shop", "made"), "num_runs": 2, "format": "csv"}
    cells = read_cells(compare(*models, **ask))
    assert len(started) == 2 * (2 + 2 + 1)
    for model, name, rate, window in (
        ("Toy", "my shop", 0.1, 4),
        ("Other", "my shop", 0.05, 2),
        ("Other", "made", 0.05, 4),
    ):
        seeds = results(model, name)
        settings = seeds[0]["settings"]
        assert (settings["training"]["learning_rate"], settings["model"]["window"]) == (rate, window)
        scores = [100 * seed["negatives"]["random"]["test"]["average_precision"] for seed in seeds]
        assert float(cells[model, name]["mean"]) == pytest.approx(np.mean(scores))
        assert ("‡" in cells[model, name]["marks"]) == (window == 2)
    means = np.array(
        [[float(cells[row, name]["mean"]) for name in ask["datasets"]] for row in ("Toy", "Other", "EdgeBank")]
    )
    assert float(cells["Toy", "made"]["average_rank"]) == 1 + (means > means[0]).sum(0).mean()
    assert "window = 2 for Other on my shop" in (latest_report() / "comparison.txt").read_text()

    assert read_cells(compare(*models, **ask)) == cells
    assert len(started) == 10
    toy(first_line="time = time - 1")
    assert read_cells(compare(*models, **ask, report=True))["Toy", "made"]["marks"].endswith("§")
    assert "§" not in compare(*models, **ask)
    assert len(started) == 14


def test_ranking_measures_the_rows_own_run(compare):
    dataset(count=600)
    flags = {"load_best_configs": True, "model_file": toy(), "dataset_name": "made", "num_runs": 1}
    for hold_out in (True, False):
        run("train_link_prediction", **flags, hold_out_nodes=hold_out)
    ask = {"metric": "mrr,hits@5", "num_negatives": 7, "num_runs": 1, "format": "csv"}
    for more in ({}, {"hold_out_nodes": False}, {"max_events": 20}):
        cell = read_cells(compare("Toy.py", **ask, **more))["Toy", "made"]
        prefix = "ranking_test_7_" + "sample20_" * ("max_events" in more)
        (result,) = [each for each in results("Toy", prefix=prefix) if each["run"] == cell["run"]]
        assert result["settings"]["protocol"]["hold_out_nodes"] == more.get("hold_out_nodes", True)
        assert float(cell["mean"]) == pytest.approx(100 * result["ranking"]["metrics"]["all"]["hits@5"])


def test_two_copies_of_a_model_rarely_differ_and_a_worse_model_does(compare):
    flags = "--window 8 --num_epochs 1 --batch_size 500"
    run(
        "train_link_prediction",
        *flags.split(),
        load_best_configs=True,
        model_file=toy(),
        dataset_name="synthetic",
        num_runs=8,
    )
    means = np.array([score_of(result, Measure("AP")) for result in results("Toy", "synthetic")])
    blocks = np.array([blocks_of(result, Measure("AP")) for result in results("Toy", "synthetic")])
    assert len(set(means)) > 4
    differ = []
    for others in itertools.combinations(range(1, 8), 3):
        first = np.isin(range(8), [0, *others])
        differ.append(p_value(means[first].mean() - means[~first].mean(), blocks[first], blocks[~first]) < LEVEL)
    assert np.mean(differ) <= 0.06

    blind = "Heuristic --heuristic recent_popularity --popularity_window 1"
    models = f"Toy.py {flags} --label A", f"Toy.py {flags} --label B", blind
    cells = read_cells(compare(*models, datasets=["synthetic"], num_runs=8, format="csv"))
    assert [cells[row, "synthetic"]["significant"] for row in ("A", "B", "Heuristic")] == ["", "False", "True"]
    assert "untested" in compare(*models, datasets=["synthetic"], num_runs=1)


def test_a_report_never_replaces_another_or_an_edit(compare):
    dataset(count=600)
    compare("EdgeBank", "Heuristic")
    first = latest_report()
    (first / "comparison.tex").write_text("edited")
    compare("EdgeBank", "Heuristic")
    assert "Not run: TGN.\n" in compare("EdgeBank", "TGN", report=True)
    assert len(list(first.parent.iterdir())) == 2
    assert (first / "comparison.tex").read_text() == "edited"
    assert "Heuristic" in (first / "comparison.md").read_text()


def test_a_label_stays_text_in_a_spreadsheet(compare):
    dataset(count=600)
    assert (f"'{AWKWARD}", "made") in read_cells(compare(f"EdgeBank --label {shlex.quote(AWKWARD)}", format="csv"))


def wide_table(label="Mine"):
    figures = [Cell("91.23 ± 0.45", "*‡", place) for place in (1, 2, *[0] * 7)]
    header = [Cell(""), *(Cell(f"data {number}", "†") for number in range(9))]
    return Table("wide", "A title", header, [[Cell("Other"), *figures], [Cell(label), *figures]], [f"§ {label}."])


@pytest.mark.parametrize("width", [40, 80, 120])
@pytest.mark.parametrize("styled", [False, True])
def test_text_fits_the_terminal(width, styled):
    text = as_text([wide_table("Mi\033[2Jne")], width, styled)
    assert ("\033[1m91.23 ± 0.45\033[0m" in text, "\033[2J" in text, "**" in text) == (styled, False, False)
    assert max(map(len, re.sub("\033\\[\\dm", "", text).splitlines())) <= width
    assert text.count("91.23 ± 0.45") == 18


def test_a_label_stays_text_in_markdown_and_html():
    assert "<i>" not in as_html("", [wide_table(AWKWARD)], {}) + as_markdown([wide_table(AWKWARD)])
    rows = [line for line in as_markdown([wide_table(AWKWARD)]).splitlines() if line.startswith("|")]
    assert {len(re.findall(r"(?<!\\)\|", row)) for row in rows} == {11}


def compiled(*tables):
    """The page's text."""
    if not shutil.which("pdflatex") or not shutil.which("pdftotext"):
        pytest.skip("needs pdflatex and pdftotext")
    body = "".join(rf"\input{{{table}}}" for table in tables)
    Path("paper.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{booktabs,graphicx}}\begin{{document}}{body}\end{{document}}"
    )
    done = subprocess.run(
        ["pdflatex", "-interaction=nonstopmode", "paper.tex"], capture_output=True, text=True, check=False
    )
    assert (done.returncode, "Overfull" in done.stdout, ".600pk" in done.stdout) == (0, False, False), done.stdout
    return subprocess.run(["pdftotext", "-layout", "paper.pdf", "-"], capture_output=True, text=True, check=True).stdout


def test_the_latex_compiles_whatever_the_labels():
    Path("table.tex").write_text(as_latex([wide_table(AWKWARD), wide_table("[first]")]))
    page = " ".join(compiled("table.tex").split())
    assert all(text in page for text in ("& 5% $x$ #1 {y}", "\\input <i> | [z]", "--v", "[first]", "91.23 ± 0.45"))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("TGN --learning_rate 0.1", "cannot be given to every model at once"),
        ("'TGN --learning_rte 1'", "did you mean --learning_rate"),
        ("'EdgeBank --learning_rate 1'", "In --models 'EdgeBank --learning_rate 1': Unknown argument"),
        ("'TGN --val_ratio 0.3'", "must be the same for every model"),
        ('"TGN --label \'x"', "No closing quotation"),
        ("'TGN --dataset_name uci'", "not among --datasets"),
        ("nowhere.py", "not a Python file that exists"),
        ("TGN TGN", "has TGN twice"),
        ("'TGN --label A' 'JODIE --label A'", "has A twice"),
        ("TGN --metric F1", "Unknown metric"),
        ("TGN --max_events 10", "would change nothing"),
        ("TGN --metric MRR --setting inductive", "would change nothing"),
        ("TGN --report --dry_run", "Give one of them"),
    ],
)
def test_bad_input_runs_and_writes_nothing(compare, words, message):
    assert message in compare(*shlex.split(words), status=1)
    assert not any(Path().iterdir())


def test_the_page_from_a_model_to_its_table(started, capsys):
    """As written, but for one epoch, two trials and two seeds."""

    def blocks(page, language):
        return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)

    Path("Recall.py").write_text(blocks("adding_a_model.md", "python")[0])
    shorter = {"tune_model": {"num_epochs": 1, "num_trials": 2, "workers": 1}, "list_runs": {}}
    for line in "".join(blocks("comparing.md", "sh")).replace("\\\n", "").splitlines():
        command, _, target = line.partition(" > ")
        _, script, *words = shlex.split(re.sub(r"\$\(cat (\S+)\)", lambda found: Path(found[1]).read_text(), command))
        script, started[:] = script.removesuffix(".py"), []
        capsys.readouterr()
        assert run(script, *words, **shorter.get(script, {"num_epochs": 1, "num_runs": 2})) == 0
        if target:
            assert not started  # whose output would be mixed in here
            Path(target).write_text(capsys.readouterr().out)
    assert (latest_report() / "index.html").read_text().count("data:image/png") == 2

    exec(blocks("comparing.md", "python")[-1], {})
    assert re.search(r"^2 0\.\d+$", capsys.readouterr().out, re.MULTILINE)
    assert "Recall (tuned)" in compiled("table.tex")
