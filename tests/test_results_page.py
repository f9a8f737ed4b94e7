"""docs/results.csv, and the pages that are written from it."""

import json
import shlex
import shutil
from pathlib import Path

import pytest
from grids import dataset
from helpers import ROOT, run

from experiments.results_page.__main__ import PAGES, filled, main
from experiments.results_page.answers import does_attention_help, which_figures_hold
from experiments.results_page.csv_file import COLUMNS, read_lines
from experiments.results_page.link_tables import on_uci, reproduction
from experiments.results_page.picture import mrr_against_time
from experiments.results_page.ranking_tables import on_all_events
from experiments.results_page.runs import AS_PUBLISHED, Results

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
    result = json.loads(path.read_text())
    metrics = result["ranking"]["metrics"]["all"]
    mrr = 100 * metrics["mrr"]
    assert float(ranked["mrr_error"]) == pytest.approx(100 * metrics["standard_error"]["mrr"])
    assert float(ranked["ranking_cpu_seconds"]) == pytest.approx(result["timings"]["evaluation_cpu_seconds"], abs=1e-6)
    assert f"`--num_negatives 5 --max_events 50` | {mrr:.2f} |" in Path("docs/results.md").read_text()

    for line in (trained, ranked):
        _, script, *words = shlex.split(line["command"])
        assert run(script.removesuffix(".py"), *words, output_dir="again") == 0
    repeated = add("again/saved_results")
    untimed = {name: "" for name in COLUMNS if name.endswith("seconds")}
    assert [line | untimed for line in repeated] == [ranked | untimed, trained | untimed]


def test_a_rule_that_ranks_a_benchmark_gets_its_cell(pages):
    dataset("uci")
    flags = {"model_name": "Heuristic", "dataset_name": "uci", "heuristic": "co_occurrence", "hold_out_nodes": False}
    assert run("evaluate_link_prediction", **flags, num_negatives="all") == 0
    (line,) = add()
    assert f"| rule: co_occurrence | – | – | {float(line['mrr']):.2f} |" in on_all_events(Results([line]))


def made_up(model, **columns):
    return dict.fromkeys(COLUMNS, "") | {"model": model, "dataset": "uci", "task": "link_prediction"} | columns


def test_the_answer_on_attention_sets_each_model_against_its_twin():
    lines = [made_up("TCL", ap="90"), made_up("TCL+DA", ap="91.5"), made_up("DyGFormer", ap="95")]
    lines += [made_up("DiffDyG", ap="95"), made_up("DiffDyG", ap="95.5", variant="--differential_attention False")]
    answer = " ".join(does_attention_help(Results(lines)).split())
    assert "only for TCL on uci. In test AP it moves DiffDyG's by -0.50 on uci; TCL's by +1.50 on uci." in answer
    # The paper's Tables 7 and 2 have 98.54 − 96.94 and 91.53 − 89.57.
    assert "+0.50 on average, where the paper has +1.78. For DyGFormer and TIDFormer it has not been" in answer


def test_each_model_is_judged_under_the_published_protocol():
    lines = [made_up("TCL", ap="89", epochs="7"), made_up("GraphMixer", ap="93", epochs="8")]
    lines += [made_up("TGN", ap="92", epochs="9"), made_up("TGN", ap="80", epochs="9", variant=AS_PUBLISHED)]
    assert which_figures_hold(Results(lines)).splitlines() == [
        "- **GraphMixer** and **TCL**: reproduced on uci.",
        "- **TGN**: not reproduced; we measure less on uci (80.00 against 92.34).",
    ]
    assert on_uci(Results(lines)).splitlines()[2:] == [
        "| GraphMixer | 93.00 | 93.25 | -0.25 | 8 |",
        "| TCL | 89.00 | 89.57 | -0.57 | 7 |",
        "| TGN, same time visible | 80.00 | 92.34 | -12.34 | 9 |",
    ]


def test_a_model_without_a_published_figure_keeps_its_rows():
    lines = [made_up("HOT", ap="94", epochs="3"), made_up("HOT", ap="70", dataset="CanParl")]
    lines += [made_up("HistoryBoost", ap="98", epochs="0"), made_up("HistoryBoost", ap="80", dataset="CanParl")]
    assert on_uci(Results(lines)).splitlines()[2:] == ["| HOT | 94.00 | – | – | 3 |"]
    assert reproduction(Results(lines)).splitlines()[2:-1] == ["| HOT | 94.00 | – | 70.00 | – | – | – |"]


def test_the_picture_has_each_models_time_and_mrr_on_the_same_events():
    ranked = {"task": "ranking", "variant": "--hold_out_nodes False", "ranking_cpu_seconds": "2", "mrr_error": "1"}
    sampled = ranked | {"ranked_with": "--num_negatives all --max_events 500"}
    lines = [made_up("TGN", **sampled, mrr="20", train_cpu_seconds="600"), made_up("Heuristic", **sampled, mrr="60")]
    lines += [made_up("CRAFT", **ranked, ranked_with="--num_negatives all", mrr="50")]
    (plot,) = mrr_against_time(Results(lines)).axes
    points = {each.get_label(): each[0].get_xydata().tolist() for each in plot.containers}
    assert points == {"TGN": [[602, 20]], "rule: latest_then_popular": [[2, 60]]}


@pytest.mark.parametrize("words", ["--add nowhere --commit abcdef0", "--add .", "--commit abcdef0"])
def test_bad_input_leaves_the_table_as_it_was(pages, words):
    with pytest.raises(SystemExit) as stopped:
        main(words.split(), root=Path())
    assert stopped.value.code
    assert TABLE.read_bytes() == (ROOT / TABLE).read_bytes()
