"""What makes a run a different one, how one goes on or is repaired, and which one a command takes."""

import contextlib
import importlib
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from helpers import MODELS, ROOT, make_dataset, make_events, make_graph, random_events, run, save_dataset, small_model
from safetensors.torch import load_file

import diffdyg
from commands.choices import new_setup
from models.registry import find_model
from training.code_identity import code_fingerprint
from utils.device.runtime import Runtime
from utils.device.skipping import fixed_shapes

JODIE = {"model_name": "JODIE", "dataset_name": "made", "time_feat_dim": 4}
MODEL = '''
from dataclasses import dataclass
from typing import Annotated
import torch, diffdyg, my_helper
SCALE = 2.0

@dataclass(frozen=True)
class Config:
    width: Annotated[int, diffdyg.Option("how wide")] = 3

@diffdyg.register("Mine", Config)
class Mine(diffdyg.LinkPredictor):
    """A model."""
    def score_pairs(self, past, src, dst, time):
        x = past.neighbors(src, time, 4).node  # the latest
        return SCALE * my_helper.total(x[:, 1:], kinds={"a", "b", "c"})
'''
HELPER = """
import functools
FACTOR = 1
@functools.cache
def factor(): return FACTOR
def total(x, kinds): return factor() * x.sum(1)
"""


@pytest.fixture(autouse=True)
def _made(_in_a_scratch_folder):
    save_dataset(make_dataset(random_events(count=1500, nodes=40, moments=300)))


def train(capsys, **flags):
    capsys.readouterr()
    predictor = diffdyg.train(**JODIE | flags)
    return predictor, capsys.readouterr().err


@pytest.mark.parametrize("place", ["a file", "a notebook"])
@pytest.mark.parametrize(
    ("old", "new", "same"),
    [
        ("# the latest", "# the last four", True),
        ("how wide", "the width", True),
        ("A model.", "A better model.", True),
        ("x[:, 1:]", "x[:, :1]", False),
        ("SCALE = 2.0", "SCALE = 3.0", False),
        ("x.sum(1)", "x.amax(1)", False),
        ("FACTOR = 1", "FACTOR = 2", False),
    ],
)
def test_an_edit_that_can_change_a_score_changes_the_fingerprint(place, old, new, same, monkeypatch):
    monkeypatch.syspath_prepend(".")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    found = []
    for edit in (str, lambda text: text.replace(old, new)):
        Path("my_helper.py").write_text(edit(HELPER))
        Path("mine.py").write_text(edit(MODEL))
        monkeypatch.delitem(sys.modules, "my_helper", raising=False)
        monkeypatch.delitem(sys.modules, "mine", raising=False)
        importlib.invalidate_caches()
        if place == "a file":
            importlib.import_module("mine")
        else:
            exec(edit(MODEL), {"__name__": "__main__"})
        found.append(code_fingerprint(find_model("Mine")))
    assert (found[0] == found[1]) == same


def test_an_edit_to_the_project_starts_new_runs_of_the_models_that_it_reaches():
    for folder in ("models", "utils", "training", "preprocessing", "evaluate_models_utils"):
        shutil.copytree(ROOT / folder, folder, ignore=shutil.ignore_patterns("__pycache__"))
    names = ["DiffDyG", "DiffDyGPlus", "TGN", "Heuristic"]
    script = "from training.code_identity import *; from models.registry import *; import sys; "
    script += "print(*(code_fingerprint(find_model(name)) for name in sys.argv[1:]))"

    def fingerprints():
        return subprocess.check_output([sys.executable, "-B", "-c", script, *names], text=True).split()

    before = fingerprints()
    assert before == [code_fingerprint(find_model(name)) for name in names]
    for file, old, new, reached in (
        ("utils/sampling/neighborhoods.py", "pool.amax(1", "pool.amin(1", ["DiffDyG"]),
        ("models/losses.py", ") / 2", ") / 3", names),
    ):
        text = Path(file).read_text()
        assert old in text
        Path(file).write_text(text.replace(old, new))
        assert [
            name for name, *pair in zip(names, before, fingerprints(), strict=True) if len(set(pair)) > 1
        ] == reached


def test_higher_limits_go_on_from_the_last_epoch_and_lower_ones_start_again(capsys):
    whole, _ = train(capsys, num_epochs=4, output_dir="alone")
    short, _ = train(capsys, num_epochs=2, patience=7)
    longer, said = train(capsys, num_epochs=4)
    assert ("Resuming after epoch 2" in said, "Epoch 2:" in said) == (True, False)
    assert longer.results[0]["negatives"] == whole.results[0]["negatives"]
    assert "already finished" in train(capsys, num_epochs=2, patience=7)[1]
    trial, said = train(capsys, num_epochs=1)
    assert ("Resuming" in said, len(trial.results[0]["epochs"])) == (False, 1)
    assert trial.results[0]["epochs"][0]["loss"] == short.results[0]["epochs"][0]["loss"]


def test_other_hardware_is_the_same_run_and_a_typed_precision_is_not(monkeypatch):
    def run_id(**flags):
        return new_setup({"dataset_name": "made", **flags}, find_model("DiffDyG"), training=True).run_id

    here = run_id()
    assert run_id(hold_out_nodes=True, num_layers=2) == here != run_id(precision="bfloat16")
    for precision in ("float32", "bfloat16"):
        monkeypatch.setattr(Runtime, "choose", lambda *_, precision=precision: Runtime(precision=precision))
        assert run_id() == here


def test_overwrite_trains_again(capsys):
    train(capsys, num_epochs=1)
    train(capsys, num_epochs=2)
    said = train(capsys, num_epochs=2, overwrite=True)[1]
    assert ("Epoch 1:" in said, "Resuming" in said) == (True, False)


@pytest.mark.parametrize(
    ("damaged", "trains"),
    [
        (["model.safetensors"], False),
        (["model.json"], False),
        (["JODIE_seed0.json"], False),
        (["model.safetensors", "last_epoch.safetensors"], True),
    ],
)
def test_a_damaged_run_is_repaired_and_blocks_no_other(damaged, trains, capsys):
    other = train(capsys, num_epochs=1, dropout=0)[0]
    first = train(capsys, num_epochs=2)[0]
    weights = {name: value.clone() for name, value in load_file(first.folder / "model.safetensors").items()}
    for name in damaged:
        (path,) = (path for path in Path().rglob(name) if first.results[0]["run"] in path.parts)
        path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert diffdyg.evaluate(**JODIE)[0]["run"] == other.results[0]["run"]
    again, said = train(capsys, num_epochs=2)
    assert ("already finished" in said, "Epoch 1:" in said) == (False, trains)
    assert again.results[0]["negatives"] == first.results[0]["negatives"]
    torch.testing.assert_close(load_file(first.folder / "model.safetensors"), weights)


def test_the_best_finished_run_that_fits_is_taken_and_the_choice_explained(capsys):
    def validation(predictor):
        return predictor.results[0]["negatives"]["random"]["validation"]["average_precision"]

    def chosen(**flags):
        capsys.readouterr()
        return diffdyg.evaluate(**JODIE | flags)[0]["run"]

    trained = [train(capsys, num_epochs=epochs, learning_rate=rate)[0] for epochs, rate in ((3, 0.01), (1, 1e-6))]
    best, worst = (predictor.results[0]["run"] for predictor in sorted(trained, key=validation, reverse=True))
    assert chosen() == best
    assert f"validation AP {100 * max(map(validation, trained)):.2f}, the best of 2" in capsys.readouterr().err
    assert chosen(learning_rate=1e-6) == trained[1].results[0]["run"]

    for protocol in ({"same_time_visible": True}, {"hold_out_nodes": False}):
        easier = train(capsys, num_epochs=1, **protocol)[0].results[0]
        easier["negatives"]["random"]["validation"]["average_precision"] = 1.0
        Path(f"saved_results/JODIE/made/{easier['run']}/JODIE_seed0.json").write_text(json.dumps(easier))
        assert (chosen(), chosen(**protocol)) == (best, easier["run"])

    folder = Path(f"saved_models/JODIE/made/{best}/seed0")
    (folder / "last_epoch.safetensors").rename(folder / "resume.safetensors")
    assert chosen() == worst


def test_without_a_model_name_the_best_trained_one_is_used_or_all_are_listed(capsys):
    diffdyg.train(**JODIE, num_epochs=1, learning_rate=0)
    diffdyg.train("HistoryBoost", "made", num_trees=5)
    assert run("predict_links", dataset_name="made", source=1) == 0
    assert "Using saved_models/HistoryBoost/made" in capsys.readouterr().err
    assert run("predict_links", source=1) == 1
    assert "It holds HistoryBoost on made, JODIE on made." in capsys.readouterr().err


def test_after_a_new_import_stale_runs_are_passed_over_and_edge_bank_needs_no_training(capsys):
    train(capsys, num_epochs=2, learning_rate=0.01)
    diffdyg.train("EdgeBank", "made")
    shutil.rmtree("processed_data")
    save_dataset(make_dataset(random_events(1, count=1500, nodes=40, moments=300)))
    assert run("predict_links", model_name="EdgeBank", dataset_name="made", source=1) == 0
    fresh = train(capsys, num_epochs=1, learning_rate=0)[0]
    assert diffdyg.evaluate(**JODIE)[0]["run"] == fresh.results[0]["run"]


def test_a_model_that_learns_nothing_runs_one_seed_and_writes_all_of_dyglibs_keys():
    save_dataset(make_dataset(make_events([1, 2, 3] * 100, [2, 3, 1] * 100, range(300)), name="closed"))
    assert run("train_link_prediction", model_name="EdgeBank", dataset_name="closed") == 0
    (path,) = Path("saved_results/EdgeBank/closed").glob("*.json")
    assert json.loads(path.read_text())["new node test metrics"] == {"average_precision": "nan", "roc_auc": "nan"}


def test_a_later_scorer_leaves_an_earlier_ones_draws_alone():
    flags = {"dataset_name": "made", "sample_neighbor_strategy": "uniform", "num_layers": 1}
    setup = new_setup(flags, find_model("TGAT"), training=False)
    model, test = setup.trainer(0).model, setup.data.splits.test
    first = setup.scorer(model, 0)
    before = first.pairs(test.src, test.dst, test.time)
    assert not torch.equal(setup.scorer(model, 1).pairs(test.src, test.dst, test.time), before)
    assert torch.equal(first.pairs(test.src, test.dst, test.time), before)


@pytest.mark.parametrize("name", MODELS)
def test_using_a_model_leaves_its_fingerprint_as_it_was(name):
    before, past = code_fingerprint(find_model(name)), make_graph(random_events())
    model = small_model(name)
    model.fit(past, 0)
    for shapes in (contextlib.nullcontext, fixed_shapes):
        with shapes():
            model.train()(past, past.events.src, past.events.dst[:, None], past.events.time)
    assert code_fingerprint(find_model(name)) == before
