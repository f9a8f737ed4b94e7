"""docs/results.csv, and the pages that are written from it."""

import json
import shlex
import shutil
from pathlib import Path

import pytest
from grids import dataset
from helpers import ROOT, run

from experiments.results_csv import read_lines
from experiments.results_page import PAGES, filled, main

TABLE = Path("docs/results.csv")


@pytest.fixture
def pages():
    Path("docs").mkdir()
    for name in (*PAGES, TABLE):
        shutil.copy(ROOT / name, name)


def add(folder="saved_results"):
    main(["--add", folder, "--commit", "abcdef0"], root=Path())
    return [line for line in read_lines(TABLE) if line["commit"] == "abcdef0"]


@pytest.mark.parametrize("name", PAGES)
def test_the_pages_show_the_committed_results(name):
    page, lines = (ROOT / name).read_text("utf-8"), read_lines(ROOT / TABLE)
    assert filled(page, lines) == page
    assert filled(page, [line | {"ap": "12.34"} if line["model"] == "HistoryBoost" else line for line in lines]) != page
    assert not set("†‡") & set("".join(row for row in page.splitlines() if row.startswith("|")))


def test_a_run_in_the_released_format_joins_the_tables_with_its_limit(pages):
    (path,) = (ROOT / "tests/version_1/saved_results").glob("*/*/*/DiffDyG_seed0.json")
    result = json.loads(path.read_text()) | {"dataset_name": "wikipedia"}
    result["settings"] |= {"model": {}, "training": {"weight_decay": 1e-4, "num_epochs": 3, "patience": 5}}
    Path("long/DiffDyG/wikipedia/run").mkdir(parents=True)
    Path("long/DiffDyG/wikipedia/run/DiffDyG_seed0.json").write_text(json.dumps(result))
    TABLE.write_text("".join(row for row in TABLE.read_text().splitlines(True) if not row.startswith("DiffDyG,wiki")))
    assert add("long") == add("long") != []
    (row,) = [row for row in Path("README.md").read_text().splitlines() if row.startswith("| DiffDyG (")]
    assert "3 epochs on wikipedia" in row
    assert row.endswith(f" {100 * result['negatives']['random']['test']['average_precision']:.2f} |")


def test_a_rows_command_repeats_it_for_scores_and_for_ranking(pages):
    dataset("my shop")
    flags = {"model_name": "HistoryBoost", "dataset_name": "my shop", "num_trees": 3, "hold_out_nodes": False}
    assert run("train_link_prediction", **flags) == 0
    assert run("evaluate_link_prediction", **flags, num_negatives=5, max_events=50) == 0
    ranked, trained = add()
    (path,) = Path("saved_results/HistoryBoost/my shop").glob("ranking_*.json")
    mrr = 100 * json.loads(path.read_text())["ranking"]["metrics"]["all"]["mrr"]
    assert f"`--num_negatives 5 --max_events 50` | {mrr:.2f} |" in Path("docs/results.md").read_text()

    for line in (trained, ranked):
        _, script, *words = shlex.split(line["command"])
        assert run(script.removesuffix(".py"), *words, output_dir="again") == 0
    repeated = add("again/saved_results")
    assert [line | {"train_seconds": ""} for line in repeated] == [ranked, trained | {"train_seconds": ""}]


@pytest.mark.parametrize("words", ["--add nowhere --commit abcdef0", "--add .", "--commit abcdef0"])
def test_bad_input_leaves_the_table_as_it_was(pages, words):
    with pytest.raises(SystemExit) as stopped:
        main(words.split(), root=Path())
    assert stopped.value.code
    assert TABLE.read_bytes() == (ROOT / TABLE).read_bytes()
