import csv
import html.parser
import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, make_dataset, random_events, run, save_dataset

from experiments import published, reproduce
from experiments.cells import Cell, verdict
from experiments.grid import choose_exhibits

SMALL = {"num_epochs": 1, "num_neighbors": 2, "num_layers": 1, "time_feat_dim": 4, "max_input_sequence_length": 3}


def dataset(name="made", seed=0):
    save_dataset(make_dataset(random_events(seed, count=2000, nodes=30, moments=20), name=name))


@pytest.fixture
def in_this_process(monkeypatch):
    """Jobs without the seconds that starting Python takes. Lists the jobs that were run."""
    started = []

    def run_here(jobs, *_):
        for job in jobs:
            started.append(job)
            yield job, "" if all(run(script, *words) == 0 for script, *words in job.commands) else "failed"

    monkeypatch.setattr(reproduce, "run_locally", run_here)
    return started


def cells(table):
    rows = csv.DictReader(Path(f"saved_results/report/table_{table}.csv").read_text().splitlines())
    return {(row["row"], row["column"]): row for row in rows}


def test_every_published_figure_has_a_cell():
    found = set()
    for exhibit in choose_exhibits(["all"], []):
        for row in exhibit.rows if exhibit.task != "datasets" and exhibit.published_in else ():
            for measure, name in ((measure, name) for measure in exhibit.measures for name in exhibit.datasets):
                found.add(
                    (
                        exhibit.published_in,
                        row.label,
                        measure,
                        name,
                        published.published_figure(exhibit, row, measure, name)[0],
                    )
                )
    stored = csv.DictReader((ROOT / "experiments/published_tables/diffdyg.csv").read_text().splitlines())
    assert sorted((table, mean) for table, *_, mean in found) == sorted(
        (row["table"], float(row["mean"])) for row in stored
    )


def test_a_dry_run_lists_each_run_once(capsys):
    assert run("reproduce_paper", "--dry_run", table="6,7,10,15", models="DiffDyG", datasets="uci", num_runs=2) == 0
    lines = capsys.readouterr().out.splitlines()
    assert len(set(lines)) == len(lines) == 2 * (1 + 3 + 9)  # the default, the ablations, and the sweep's other points
    assert shlex.split(lines[2])[2:] == shlex.split(
        "--load_best_configs --model_name DiffDyG --dataset_name uci --rope False --seed 0 --num_runs 1"
    )
    assert not any(Path().iterdir())


@pytest.mark.parametrize(
    ("ours", "theirs", "spread", "oracle", "expected"),
    [
        ([90.5], 90, 0, 99, "matches"),
        ([88], 90, 1.5, None, "matches"),
        ([88], 90, 0.1, 89, "lower"),
        ([92], 90, 0.1, 99, "higher"),
        ([70], 90, 0, 87, "published above oracle"),
        ([], 90, 0, 99, "not run"),
    ],
)
def test_verdicts(ours, theirs, spread, oracle, expected):
    assert verdict(Cell(ours, published=theirs, oracle=oracle), spread) == expected


def test_a_table_is_run_once_and_never_mixes_settings_protocols_or_copies(in_this_process, capsys):
    dataset("uci")
    ask = {"table": 6, "models": "GraphMixer,JODIE,EdgeBank", "datasets": "uci", "num_runs": 2, **SMALL}
    assert run("reproduce_paper", **ask) == 0
    assert len(in_this_process) == 2 + 4 + 2
    first, latest = (
        cells(6),
        [json.loads(Path(f"saved_results/GraphMixer/uci/GraphMixer_seed{k}.json").read_text()) for k in (0, 1)],
    )
    scores, cell = (
        [100 * result["negatives"]["random"]["test"]["average_precision"] for result in latest],
        first["GraphMixer", "uci"],
    )
    assert (float(cell["mean"]), float(cell["deviation"])) == pytest.approx((np.mean(scores), np.std(scores, ddof=1)))
    assert (cell["seeds"], cell["published"], cell["marks"]) == ("0 1", "93.25", "†‡")
    assert first["JODIE", "uci"]["published"] == "89.43"
    assert first["JODIE", "uci"]["mean"] != first["JODIE, same time visible", "uci"]["mean"]
    order = sorted(("GraphMixer", "JODIE", "EdgeBank"), key=lambda name: -float(first[name, "uci"]["mean"]))
    assert [(first[name, "uci"]["place"], first[name, "uci"]["average_rank"]) for name in order] == [
        ("1", "1.0"),
        ("2", "2.0"),
        ("", "3.0"),
    ]

    # Another setting, and another copy of the data, each with one more seed.
    other = (
        "--load_best_configs",
        "--model_name",
        "GraphMixer",
        "--dataset_name",
        "uci",
        "--seed",
        "2",
        "--num_runs",
        "1",
    )
    run("train_link_prediction", *other, **SMALL, dropout=0)
    shutil.move("processed_data", "original")
    dataset("uci", seed=1)
    run("train_link_prediction", *other, **SMALL)
    assert run("reproduce_paper", **ask, data_dir="original") == 0
    assert len(in_this_process) == 8
    assert cells(6) == first
    assert (
        run(
            "reproduce_paper", "--report", **{name: ask[name] for name in ask if name not in ("num_runs", "num_epochs")}
        )
        == 0
    )
    assert cells(6) == first


def test_the_report_has_every_table_and_figure_and_dyglibs_own_files(in_this_process):
    dataset()
    ask = {"table": "all", "figure": "all", "models": "DyGFormer", "datasets": "made", "num_runs": 1, **SMALL}
    assert run("reproduce_paper", **ask) == 0
    assert len(in_this_process) == 4  # training, the diagnosis, node classification, and EdgeBank for the sizes
    assert all(cells(table)["DyGFormer", "made"]["mean"] for table in (1, 2, 6, 10, 11, 12, 13, 14, "hot"))
    assert cells(8)["made", "events"]["mean"] == "2000"
    assert {row["verdict"] for name, row in cells(9).items() if name[0] not in SMALL} == {"matches"}

    Path("saved_results/TGN/a_b").mkdir(parents=True)
    for seed, score in enumerate(("0.9000", "0.9200")):
        Path(f"saved_results/TGN/a_b/TGN_seed{seed}.json").write_text(
            json.dumps({"test metrics": {"average_precision": score}})
        )
    assert run("reproduce_paper", "--report", datasets="made,a_b", **SMALL) == 0
    assert cells(6)["TGN, by DyGLib", "a_b"]["mean"] == "91.0"
    assert r"a\_b" in Path("saved_results/report/table_6.tex").read_text()

    class Page(html.parser.HTMLParser):
        def handle_starttag(self, tag, attributes):
            sources.extend(value for name, value in attributes if name in ("src", "href"))

    sources, page = [], Path("saved_results/report/index.html").read_text()
    Page().feed(page)
    assert [source[:22] for source in sources] == ["data:image/png;base64,"] * 4
    assert all(f"<h2>Table {number}. " in page for number in range(1, 18))
