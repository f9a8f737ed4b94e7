"""Training and evaluating from the command line: files, reruns, interruptions and errors."""

import errno
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import ROOT, launch, make_dataset, random_events, run, save_dataset, small_flags
from safetensors.torch import load_file
from sklearn.metrics import roc_auc_score

import diffdyg
from evaluate_models_utils.node_evaluation import NodeClassifier
from training import node_classification
from utils.data.datasets import read_dataset

DYGLIB_KEYS = ["validate metrics", "new node validate metrics", "test metrics", "new node test metrics"]
EDGE_BANK = {"model_name": "EdgeBank", "dataset_name": "made", "num_runs": 1}
TGN = {"model_name": "TGN", "dataset_name": "made", "num_runs": 1, "num_epochs": 2, "num_layers": 1, "num_neighbors": 3}


@pytest.fixture(autouse=True)
def made(_in_a_scratch_folder):
    return save_dataset(make_dataset(random_events(count=1500, nodes=40, moments=300)))


def result(name="TGN_seed0.json", top="."):
    (path,) = Path(top, "saved_results").glob(f"*/made/{name}")
    return json.loads(path.read_text())


def fails(capsys, script="train_link_prediction", **flags):
    capsys.readouterr()
    assert run(script, **flags) == 1
    return capsys.readouterr().err.split("Error: ", 1)[1]


def test_a_run_writes_dyglibs_files_and_one_table(capsys):
    assert run("train_link_prediction", **TGN | {"num_runs": 2, "test_interval_epochs": 2}) == 0
    printed, seeds = capsys.readouterr(), [result(), result("TGN_seed1.json")]
    for key in DYGLIB_KEYS:
        assert seeds[0][key].keys() == {"average_precision", "roc_auc"}
        assert all(value == f"{float(value):.4f}" for value in seeds[0][key].values())
    scores = [100 * seed["negatives"]["historical"]["new_node_test"]["roc_auc"] for seed in seeds]
    assert f"{np.mean(scores):.2f} ± {np.std(scores, ddof=1):.2f}" in printed.out
    assert [line.split()[:2] for line in printed.out.splitlines() if "ductive " in line] == [
        [strategy, setting]
        for strategy in ("random", "historical", "inductive")
        for setting in ("transductive", "inductive")
    ]
    assert {"pooled", "oracle", "edge_bank", "real_negative_share"} <= seeds[0]["negatives"]["random"]["test"].keys()
    assert seeds[0]["settings"]["model"]["num_neighbors"] == 3
    assert seeds[0]["versions"]["torch"] == torch.__version__
    assert ["test" in epoch for epoch in seeds[0]["epochs"]] == [False, True]
    for clock in ("seconds", "cpu_seconds"):
        assert seeds[0]["timings"][f"train_{clock}"] == sum(epoch[clock] for epoch in seeds[0]["epochs"]) > 0
    (log,) = Path("logs/TGN/made").glob("*/seed0.log")
    assert "Epoch 2" in log.read_text()
    assert b"\r" not in log.read_bytes() + printed.err.encode()


def test_evaluation_reads_its_settings_from_the_checkpoint(capsys):
    for neighbors in (3, 2):
        run("train_link_prediction", **TGN | {"num_neighbors": neighbors, "num_epochs": 1})
    asked = {"model_name": "TGN", "dataset_name": "made", "negative_sample_strategy": "historical"}
    assert run("evaluate_link_prediction", **asked, num_neighbors=2) == 0
    evaluated = result("historical_negative_sampling_TGN_seed0.json")
    assert evaluated["negatives"]["historical"]["test"]["roc_auc"] == pytest.approx(
        result()["negatives"]["historical"]["test"]["roc_auc"], abs=1e-4
    )
    assert set(DYGLIB_KEYS) <= evaluated.keys()
    assert run("evaluate_link_prediction", **asked, num_neighbors=3) == 0
    assert result("historical_negative_sampling_TGN_seed0.json")["settings"]["model"]["num_neighbors"] == 3
    assert "has --num_neighbors 9" in fails(capsys, "evaluate_link_prediction", **asked, num_neighbors=9)
    assert "but not [1]" in fails(capsys, "evaluate_link_prediction", **asked, num_runs=2)

    assert run("evaluate_link_prediction", model_name="TGN", dataset_name="made", num_negatives=5, hits_at="1,6") == 0
    metrics = result("ranking_test_5_TGN_seed0.json")["ranking"]["metrics"]["all"]
    assert metrics["hits@1"] < metrics["mrr"] < metrics["hits@6"] == 1

    np.save("processed_data/made/ml_made.npy", np.load("processed_data/made/ml_made.npy") * 2)
    assert "another copy of made" in fails(capsys, "evaluate_link_prediction", **asked)


def test_finished_seeds_are_skipped_and_every_configuration_keeps_its_run(capsys):
    run("train_link_prediction", **TGN)
    first = result()
    run("train_link_prediction", **TGN, same_time_visible=True)
    assert result()["same_time_visible"]
    assert result()["test metrics"] != first["test metrics"]
    assert "sees events of the query's own time" in capsys.readouterr().out
    run("train_link_prediction", **TGN | {"num_runs": 2})
    assert capsys.readouterr().err.count("Epoch 1") == 1
    assert result() == first
    assert len(list(Path("saved_results/TGN/made").glob("*/TGN_seed0.json"))) == 2


def test_typed_flags_win_over_tuned_ones_and_unused_ones_are_named(capsys):
    flags = {"model_name": "TGN", "dataset_name": "made", "num_runs": 1, "num_epochs": 1, "num_neighbors": 2}
    assert run("train_link_prediction", "--load_best_configs", **flags, patch_size=4, batch_size=333) == 0
    assert "Unused by TGN here, and ignored: --patch_size" in capsys.readouterr().err
    assert (result()["settings"]["model"]["num_layers"], result()["settings"]["model"]["num_neighbors"]) == (1, 2)


def test_diffdyg_defaults_and_ablation_flags():
    shutil.copytree("processed_data/made", "processed_data/uci")
    for file in Path("processed_data/uci").iterdir():
        file.rename(file.with_name(file.name.replace("made", "uci")))
    small = {name: value for name, value in small_flags("DiffDyG").items() if name != "num_hops"}
    words = "--no_rope", "--differential_attention", "false"
    assert (
        run(
            "train_link_prediction", *words, model_name="DiffDyG", dataset_name="uci", num_runs=1, num_epochs=1, **small
        )
        == 0
    )
    settings = json.loads(Path("saved_results/DiffDyG/uci/DiffDyG_seed0.json").read_text())["settings"]
    assert (settings["training"]["weight_decay"], settings["training"]["patience"]) == (1e-4, 5)
    assert [settings["model"][name] for name in ("num_hops", "rope", "differential_attention", "dropout")] == [
        2,
        False,
        False,
        0.2,
    ]


@pytest.mark.parametrize("optimizer", ["SGD", "RMSprop"])
def test_training_stops_early_and_keeps_the_best_epoch(optimizer):
    flags = {"num_epochs": 40, "patience": 2, "learning_rate": 0.03, "optimizer": optimizer, "precision": "float32"}
    (found,) = diffdyg.train("JODIE", "made", **flags).results
    best, curve = 0, [epoch["validation"] for epoch in found["epochs"]]
    for index, metrics in enumerate(curve):
        best = index if all(metrics[name] >= curve[best][name] for name in metrics) else best
    assert (found["best_epoch"], len(curve)) == (best + 1, best + 3)
    assert found["negatives"]["random"]["validation"]["roc_auc"] == pytest.approx(curve[best]["roc_auc"], abs=1e-4)


def test_a_killed_run_resumes_to_the_same_numbers_while_a_second_process_waits():
    flags = TGN | {"num_epochs": 6, "sample_neighbor_strategy": "uniform", "dropout": 0.3}
    run("train_link_prediction", **flags, output_dir="alone")
    victim = launch("train_link_prediction", **flags, output_dir="killed")
    while not list(Path("killed").rglob("resume.safetensors")) and victim.poll() is None:
        time.sleep(0.005)
    victim.kill()
    victim.communicate()
    rivals = [launch("train_link_prediction", **flags, output_dir="killed") for _ in range(2)]
    output = "".join(rival.communicate()[0] for rival in rivals)
    assert [rival.returncode for rival in rivals] == [0, 0]
    assert (output.count("Resuming after epoch"), output.count("already finished")) == (1, 1)
    assert result(top="killed")["negatives"] == result(top="alone")["negatives"]
    weights = [load_file(next(Path(top).rglob("model.safetensors"))) for top in ("alone", "killed")]
    torch.testing.assert_close(*weights, atol=0, rtol=0)


def test_a_full_disk_is_reported_and_loses_nothing(capsys, monkeypatch):
    run("train_link_prediction", **TGN, output_dir="alone")
    shutil.copytree("alone/saved_results", "saved_results")  # a result without its weights is no finished run
    sync = os.fsync

    def fill_up_after_an_epoch(descriptor):
        if list(Path("saved_models").rglob("model.safetensors")):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        sync(descriptor)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fill_up_after_an_epoch)
        assert fails(capsys, **TGN).startswith("The disk is full (saved_models/TGN/")
    assert not list(Path().rglob("*.partial"))
    assert run("train_link_prediction", **TGN) == 0
    assert "Resuming after epoch 1" in capsys.readouterr().err
    assert result()["negatives"] == result(top="alone")["negatives"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"model_name": "DifDyG"}, "Did you mean DiffDyG?"),
        ({"dataset_name": "unvote"}, "Did you mean UNvote?"),
        ({"dataset_name": "mead"}, "Did you mean made?"),
        ({"dataset_name": "../made"}, "cannot be a dataset name"),
        ({"num_epoch_s": 3}, "did you mean --num_epochs?"),
        ({"dropout": 1}, "--dropout must be at least 0 and below 1"),
        ({"num_layers": 1.5}, "--num_layers takes a whole number"),
        ({"num_heads": 7}, "--num_heads 7 does not divide"),
        ({"optimizer": "Adan"}, "Did you mean Adam?"),
        ({"val_ratio": 0}, "validation split of made is empty"),
        ({"val_ratio": 0.5, "test_ratio": 0.5}, "leave no events for training"),
        ({"learning_rate": 1e30, "optimizer": "SGD"}, "training loss became"),
        ({"num_neighbors": 10**5, "num_layers": 2}, "for a single pair; the limit is"),
        ({"model_file": "absent.py"}, "not a Python file that exists"),
    ],
)
def test_bad_flags(flags, message, capsys):
    assert message in fails(capsys, **TGN | flags)


def test_a_fault_in_a_model_file_is_named_with_its_line(capsys):
    Path("mine.py").write_text("import diffdyg\nimport absent\n")
    assert fails(capsys, model_file="mine.py").startswith("mine.py, line 2: ModuleNotFoundError")


def edit_events(change):
    path = Path("processed_data/made/ml_made.csv")
    path.write_text("\n".join(change(path.read_text().splitlines())))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda: edit_events(lambda lines: lines[:-5]), "ml_made.npy does not match"),
        (lambda: edit_events(lambda lines: [lines[0], ""]), "holds no events"),
        (lambda: edit_events(lambda lines: ["a,b,c,d,e,f", *lines[1:]]), "not in DyGLib's processed form"),
        (lambda: edit_events(lambda lines: [lines[0], "0,0,1,0,0,1", *lines[2:]]), "event 1: u must be a whole number"),
        (lambda: np.save("processed_data/made/ml_made_node.npy", np.ones((5, 2))), "ml_made_node.npy does not match"),
        (lambda: np.save("processed_data/made/ml_made.npy", np.full((1501, 1), np.nan)), "a feature is NaN"),
        (lambda: np.save("processed_data/made/ml_made.npy", np.array([[print]])), "not a NumPy array of numbers"),
        (lambda: os.remove("processed_data/made/ml_made.npy"), "ml_made.npy is missing"),
    ],
)
def test_bad_files(damage, message, capsys):
    damage()
    assert message in fails(capsys, **EDGE_BANK)


def test_data_may_be_elsewhere_and_is_not_written_to(monkeypatch):
    os.rename("processed_data", "elsewhere")
    before = sorted(Path("elsewhere").rglob("*"))
    monkeypatch.setenv("DIFFDYG_DATA", "elsewhere")
    assert run("train_link_prediction", **EDGE_BANK, output_dir="out") == 0
    assert sorted(Path("elsewhere").rglob("*")) == before
    assert sorted(os.listdir("out")) == ["logs", "saved_models", "saved_results"]


def test_newer_and_damaged_checkpoints_are_refused():
    folder = diffdyg.train("EdgeBank", "made").folder
    record = (folder / "model.json").read_text()
    for text, message in (
        (record.replace('"format_version": 2', '"format_version": 99'), "Upgrade"),
        (record[:50], "damaged"),
        (record.replace('"made"', '"../made"'), "cannot be a dataset name"),
    ):
        (folder / "model.json").write_text(text)
        with pytest.raises(diffdyg.DiffDyGError, match=message):
            diffdyg.load(folder)


def test_node_classification_trains_its_encoder_first_and_encodes_once(made, capsys, monkeypatch):
    np.save(made / "ml_made_node.npy", 30 * np.load(made / "ml_made_node.npy"))
    encode, encoded = node_classification.encode_events, []
    monkeypatch.setattr(
        node_classification, "encode_events", lambda *args: encoded.append(encode(*args)) or encoded[-1]
    )
    flags = TGN | {"num_epochs": 3, "learning_rate": 0.002, "batch_size": 20}
    assert run("train_node_classification", **flags) == 0
    assert "Training it first" in capsys.readouterr().err
    assert len(encoded) == 1
    trained = result("node_classification_TGN_seed0.json")
    assert float(trained["test metrics"]["roc_auc"]) > 0.8  # a label follows from the source, whose features it sees

    classifier = NodeClassifier(172, 0).eval()
    classifier.load_state_dict(load_file(next(Path().rglob("node_classification_*/model.safetensors"))))
    assert sum(parameter.numel() for parameter in classifier.parameters()) == 14_661
    labels = read_dataset(made, "made").labels[-len(encoded[0]["test"]) :]
    assert trained["metrics"]["test"]["roc_auc"] == pytest.approx(
        roc_auc_score(labels, classifier(encoded[0]["test"]).detach())
    )

    assert run("evaluate_node_classification", model_name="TGN", dataset_name="made") == 0
    assert result("evaluate_node_classification_TGN_seed0.json")["test metrics"] == trained["test metrics"]
    assert run("train_node_classification", **flags) == 0
    assert "already finished" in capsys.readouterr().err


def test_node_classification_errors(capsys):
    assert "no embeddings" in fails(capsys, "train_node_classification", **EDGE_BANK)
    assert "no trained TGN" in fails(capsys, "evaluate_node_classification", **TGN)
    edit_events(
        lambda lines: [
            lines[0],
            *(",".join([*row[:4], "0", row[5]]) for row in (line.split(",") for line in lines[1:])),
        ]
    )
    assert "made has no labels" in fails(capsys, "train_node_classification", **TGN)
    assert not Path("saved_models").exists()


@pytest.mark.parametrize("script", diffdyg.COMMANDS)
def test_help_needs_no_torch(script):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", ROOT / f"{script}.py", "--help"],
        capture_output=True,
        text=True,
        check=True,
    )
    assert f"python {script}.py" in done.stdout
    assert " torch\n" not in done.stderr


def test_help_lists_a_models_own_flags(capsys):
    with pytest.raises(SystemExit):
        run("train_link_prediction", "--help", model_name="HOT")
    printed = capsys.readouterr().out
    assert "--num2hop" in printed
    assert "--walk_length" not in printed


def test_help_lists_only_what_a_command_uses_and_dyglibs_line_still_runs(capsys):
    with pytest.raises(SystemExit):
        run("evaluate_link_prediction", "--help")
    assert "--learning_rate" not in capsys.readouterr().out
    line = "--negative_sample_strategy random --load_best_configs --num_runs 1 --gpu 0 --batch_size 200 --patch_size 1"
    assert run("evaluate_link_prediction", *line.split(), model_name="EdgeBank", dataset_name="made") == 0
    assert "ignored: --batch_size, --patch_size" in capsys.readouterr().err


def test_a_tgb_set_is_imported_when_training_first_names_it(capsys, monkeypatch):
    def import_it(reading, importing):
        return save_dataset(make_dataset(random_events(), name=importing.dataset_name)), "Imported."

    monkeypatch.setattr("preprocessing.preprocess.preprocess", import_it)
    for imports in (1, 0):
        assert run("train_link_prediction", model_name="EdgeBank", dataset_name="tgbl-wiki") == 0
        assert capsys.readouterr().err.count("Imported.") == imports


def test_a_flag_that_takes_several_values_may_be_given_twice():
    for name, first in (("a", 0), ("b", 50)):
        rows = "".join(f"{k % 7},{k % 5},{first + k}\n" for k in range(50))
        Path(f"{name}.csv").write_text(f"user,item,time\n{rows}")
    assert run("preprocess_data", "--input", "a.csv", "--input", "b.csv", dataset_name="both") == 0
    assert len(read_dataset(Path("processed_data/both"), "both").events) == 100
