"""What a released version wrote still opens, whole. version_1/ was written by commit 85a6f64, from generated events."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from helpers import ROOT, run
from safetensors.torch import load_file

import diffdyg

STORED = ROOT / "tests" / "version_1"
EXPECTED = json.loads((STORED / "expected.json").read_text())


@pytest.fixture(autouse=True)
def _stored(_in_a_scratch_folder):
    shutil.copytree(STORED, ".", dirs_exist_ok=True)


def assert_scores(folder, name):
    assert diffdyg.load(folder).score(*EXPECTED["query"]) == pytest.approx(EXPECTED["scores"][name], abs=1e-5)


def losses(predictor):
    return [epoch["loss"] for epoch in predictor.results[0]["epochs"]]


def test_a_checkpoint_scores_as_it_did():
    assert_scores(next(Path("saved_models").rglob("seed0")), "checkpoint")


def test_an_unfinished_run_scores_as_it_did():
    assert_scores(next(Path("unfinished").rglob("seed0")), "unfinished")


def test_an_unfinished_run_goes_on_to_the_same_end(capsys):
    flags = {"num_epochs": 3, "output_dir": "unfinished", **EXPECTED["flags"]}
    trained = diffdyg.train("DiffDyG", "shop", continue_from=next(Path("unfinished").rglob("seed0")).parent, **flags)
    assert "Resuming after epoch 1" in capsys.readouterr().err
    assert "train_cpu_seconds" not in trained.results[0]["timings"]  # its first epoch's is not known
    assert losses(trained)[0] == EXPECTED["losses"][0]
    # A learned frequency times a long gap magnifies rounding, so later epochs agree only this far.
    assert losses(trained) == pytest.approx(EXPECTED["losses"], abs=2e-3)


@pytest.mark.parametrize("name", ["JODIE", "HistoryBoost", "EdgeBank"])
def test_a_saved_predictor_keeps_its_weights_and_every_event(name):
    shutil.rmtree("processed_data")
    folder = Path("predictors", name)
    weights, events = load_file(folder / "model.safetensors"), load_file(folder / "history.safetensors")
    for _ in range(2):  # as it was written, and then saved again in place
        predictor = diffdyg.load(folder)
        assert predictor.knows("lamp", destination=True)
        assert all(torch.equal(value, weights[f"weights/{key}"]) for key, value in predictor.model.state_dict().items())
        past = predictor._known.live.graph.past
        assert all(torch.equal(column, events[key]) for key, column in vars(past.events).items())
        assert torch.equal(past.edge_features, events["edge_features"])
        if name == "HistoryBoost":  # the other two have state, which then lacked some events
            assert_scores(folder, name)
        predictor.save(folder)


def test_a_saved_predictor_without_its_events_is_refused():
    Path("predictors/EdgeBank/history.safetensors").unlink()
    with pytest.raises(diffdyg.DiffDyGError, match=r"history\.safetensors is missing"):
        diffdyg.load("predictors/EdgeBank")


def test_a_dataset_trains_to_the_same_losses():
    released = EXPECTED["DiffDyGPlus"]
    trained = diffdyg.train("DiffDyGPlus", "shop", **released["flags"])
    assert losses(trained) == pytest.approx(released["losses"], abs=1e-4)


@pytest.mark.parametrize(
    ("script", "stored", "written"),
    [
        ("evaluate_link_prediction", "", "random_negative_sampling_"),
        ("evaluate_node_classification", "node_classification_", "evaluate_node_classification_"),
    ],
)
def test_a_run_is_found_and_evaluates_to_its_result(script, stored, written):
    assert run(script, model_name="DiffDyG", dataset_name="shop") == 0
    old, new = (Path(f"saved_results/DiffDyG/shop/{prefix}DiffDyG_seed0.json") for prefix in (stored, written))
    assert json.loads(new.read_text())["test metrics"] == json.loads(old.read_text())["test metrics"]
