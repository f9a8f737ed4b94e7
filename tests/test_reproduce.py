import csv
import html.parser
import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from grids import SMALL, cells, dataset, jobs_in_this_process, latest_report, read_cells  # noqa: F401
from helpers import ROOT, run

from experiments.paper import choose_exhibits
from experiments.published import Published, published_figure, verdict


@pytest.fixture
def reproduce(capsys):
    """The cells that the command prints."""

    def printed(*words, **flags):
        capsys.readouterr()
        assert run("reproduce_paper", *words, **flags, format="csv") == 0
        output = capsys.readouterr().out
        return read_cells(output[output.index("table,row,") :])

    return printed


def test_every_published_figure_has_a_cell():
    found = set()
    for exhibit in choose_exhibits(["all"], []):
        for row, name in exhibit.cells() if exhibit.published_in not in ("", "8") else ():
            for measure in exhibit.measures:
                figure = published_figure(exhibit, row, measure, name)
                found.add((exhibit.published_in, row.label, measure, name, figure.mean))
    stored = csv.DictReader((ROOT / "experiments/published_tables/diffdyg.csv").read_text().splitlines())
    expected = sorted((line["table"], float(line["mean"])) for line in stored)
    assert sorted((table, mean) for table, *_, mean in found) == expected


def test_a_dry_run_lists_each_run_once(capsys):
    assert run("reproduce_paper", "--dry_run", table="6,7,10,15", models="DiffDyG", datasets="uci", num_runs=2) == 0
    lines = capsys.readouterr().out.splitlines()
    assert len(set(lines)) == len(lines) == 2 * (1 + 3 + 9)  # the default, the ablations, and the sweep's other points
    assert shlex.split(lines[2])[2:] == shlex.split(
        "--load_best_configs --model_name DiffDyG --dataset_name uci --rope False --seed 0 --num_runs 1"
    )
    assert not any(Path().iterdir())


def test_a_family_of_rules_gets_a_row_each(capsys):
    run("reproduce_paper", "--dry_run", models="Heuristic", datasets="uci")
    assert len(capsys.readouterr().out.splitlines()) == 13
    run("reproduce_paper", "--dry_run", models="Heuristic", datasets="uci", heuristic="salton")
    (line,) = capsys.readouterr().out.splitlines()
    assert "--heuristic salton" in line


def test_help_lists_only_what_the_command_uses(capsys):
    with pytest.raises(SystemExit):
        run("reproduce_paper", "--help")
    listed = [line.split()[0] for line in capsys.readouterr().out.splitlines() if line.startswith("  --")]
    assert {"--table", "--gpu", "--num_epochs", "--compile"} <= set(listed)
    assert not {"--model_name", "--dataset_name", "--overwrite", "--same_time_visible"} & set(listed)


@pytest.mark.parametrize(
    ("ours", "theirs", "spread", "oracle", "expected"),
    [
        (90.5, 90, 0, 99, "matches"),
        (88, 90, 1.5, None, "matches"),
        (88, 90, 0.1, 89, "lower"),
        (92, 90, 0.1, 99, "higher"),
        (70, 90, 0, 87, "published above oracle"),
        (None, 90, 0, 99, ""),
    ],
)
def test_verdicts(ours, theirs, spread, oracle, expected):
    assert verdict(ours, Published(theirs, spread), oracle) == expected


def test_a_table_is_run_once_and_never_mixes_settings_protocols_or_copies(started, reproduce):
    dataset("uci", count=800)
    ask = {"table": 6, "models": "GraphMixer,JODIE,EdgeBank", "datasets": "uci", "num_runs": 2, **SMALL}
    first = reproduce(**ask)
    assert len(started) == 2 + 4 + 2
    latest = [json.loads(Path(f"saved_results/GraphMixer/uci/GraphMixer_seed{k}.json").read_text()) for k in (0, 1)]
    scores = [100 * result["negatives"]["random"]["test"]["average_precision"] for result in latest]
    cell = first["GraphMixer", "uci"]
    assert (float(cell["mean"]), float(cell["deviation"])) == pytest.approx((np.mean(scores), np.std(scores, ddof=1)))
    assert (cell["seeds"], cell["published"], cell["marks"].replace("*", "")) == ("0 1", "93.25", "†‡")
    assert first["JODIE", "uci"]["published"] == "89.43"
    assert first["JODIE", "uci"]["mean"] != first["JODIE, same time visible", "uci"]["mean"]
    order = sorted(("GraphMixer", "JODIE", "EdgeBank"), key=lambda name: -float(first[name, "uci"]["mean"]))
    places = [(first[name, "uci"]["place"], first[name, "uci"]["average_rank"]) for name in order]
    assert places == [("1", "1.0"), ("2", "2.0"), ("", "3.0")]
    assert "same time" not in (latest_report() / "table_6.tex").read_text()
    assert "same time" in (latest_report() / "table_6_details.tex").read_text()

    # Another setting, another protocol and another copy of the data, each with more seeds.
    other = {"load_best_configs": True, "model_name": "GraphMixer", "dataset_name": "uci", "num_runs": 3, **SMALL}
    run("train_link_prediction", **other, dropout=0)
    run("train_link_prediction", **other, hold_out_nodes=False)
    shutil.move("processed_data", "original")
    dataset("uci", seed=1, count=800)
    run("train_link_prediction", **other)
    assert reproduce(**ask, data_dir="original") == first
    assert len(started) == 8
    del ask["num_runs"], ask["num_epochs"]
    assert reproduce("--report", **ask, data_dir="original") == first
    assert reproduce("--report", **ask, data_dir="original", num_epochs=100) == first
    assert reproduce("--report", **ask)["GraphMixer", "uci"]["seeds"] == "0 1 2"


def test_results_of_the_released_format_are_reported_as_older_and_are_not_done(started, reproduce):
    released = ROOT / "tests/version_1"
    shutil.copytree(released / "saved_results", "saved_results")
    stored = json.loads(Path("saved_results/DiffDyG/shop/DiffDyG_seed0.json").read_text())
    settings = stored["settings"]["model"] | stored["settings"]["training"]
    ask = {"table": 6, "models": "DiffDyG", "datasets": "shop", "num_runs": 1, **settings}
    cell = reproduce("--report", **ask)["DiffDyG", "shop"]
    assert float(cell["mean"]) == pytest.approx(100 * float(stored["test metrics"]["average_precision"]), abs=0.005)
    assert (cell["marks"], cell["run"]) == ("‡§", stored["run"])

    cell = reproduce(**ask, data_dir=released / "processed_data")["DiffDyG", "shop"]
    assert (len(started), cell["marks"]) == (1, "‡")
    assert reproduce("--report", **ask)["DiffDyG", "shop"] == cell


def test_the_report_has_every_table_and_figure_and_dyglibs_own_files(started, capsys):
    dataset()
    ask = {"table": "all", "figure": "all", "models": "DyGFormer", "datasets": "made", "num_runs": 1, **SMALL}
    assert run("reproduce_paper", **ask) == 0
    assert len(started) == 4  # training, the diagnosis, node classification, and EdgeBank for the sizes
    assert all(cells(table)["DyGFormer", "made"]["mean"] for table in (1, 2, 6, 10, 11, 12, 13, 14, "hot"))
    assert cells(8)["made", "events"]["mean"] == "2000"
    assert {line["verdict"] for name, line in cells(9).items() if name[0] not in SMALL} == {"matches"}

    Path("saved_results/TGN/a_b").mkdir(parents=True)
    for name, score in {
        "TGN_seed0": "0.9000",
        "TGN_seed1": "0.9200",
        "historical_negative_sampling_TGN_seed0": "0.7",
    }.items():
        Path(f"saved_results/TGN/a_b/{name}.json").write_text(
            json.dumps({"test metrics": {"average_precision": score}})
        )
    Path("saved_results/TGN/made/run").mkdir(parents=True)
    Path("saved_results/TGN/made/run/TGN_seed0.json").write_text("{")
    assert run("reproduce_paper", "--report", datasets="made,a_b", **SMALL) == 0
    assert "Left out saved_results/TGN/made/run/TGN_seed0.json" in capsys.readouterr().err
    assert cells(6)["TGN, by DyGLib", "a_b"]["mean"] == "91.0"
    assert 'historical negatives","TGN, by DyGLib",a_b,70.0,' in (latest_report() / "table_10.csv").read_text()

    class Page(html.parser.HTMLParser):
        def handle_starttag(self, tag, attributes):
            sources.extend(value for name, value in attributes if name in ("src", "href"))

    sources, page = [], (latest_report() / "index.html").read_text()
    Page().feed(page)
    assert [source[:22] for source in sources] == ["data:image/png;base64,"] * (4 + 2)
    assert all(f"<h2>Table {number}. " in page for number in range(1, 18))
