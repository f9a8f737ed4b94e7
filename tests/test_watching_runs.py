"""TensorBoard, the callback in Python, and the list of runs."""

import json
import sys
from pathlib import Path

import pytest
from grids import dataset, toy
from helpers import run
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import diffdyg


@pytest.fixture
def train():
    dataset(count=600)

    def result(**flags):
        assert run("train_link_prediction", model_file=toy(), dataset_name="made", num_runs=1, **flags) == 0
        return json.loads(Path("saved_results/Toy/made/Toy_seed0.json").read_text())

    return result


def test_tensorboard_shows_each_epoch_once(train):
    train(tensorboard=True)
    result = train(tensorboard=True, overwrite=True)
    events = EventAccumulator(f"logs/Toy/made/{result['run']}/seed0").Reload()
    shown = events.Scalars("validation/average_precision")
    assert [event.step for event in shown] == [1, 2, 3]
    expected = [epoch["validation"]["average_precision"] for epoch in result["epochs"]]
    assert [event.value for event in shown] == pytest.approx(expected)


def test_a_missing_tensorboard_is_named_before_training(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "torch.utils.tensorboard", None)
    assert run("train_link_prediction", model_file=toy(), dataset_name="synthetic", tensorboard=True) == 1
    assert ".[tensorboard]" in capsys.readouterr().err
    assert not Path("saved_models").exists()


def test_the_callback_is_given_each_epoch_of_each_seed():
    dataset(count=600)
    seen = []
    predictor = diffdyg.train("Toy", "made", on_epoch=seen.append, model_file=toy(), num_runs=2, num_epochs=2)
    stored = [(result["seed"], *each) for result in predictor.results for each in enumerate(result["epochs"], 1)]
    assert seen == [{"seed": seed, "epoch": number, **epoch} for seed, number, epoch in stored]
    assert len(seen) == 4


def test_runs_are_listed_with_their_settings_and_validation_scores(train, capsys):
    def listed(**flags):
        capsys.readouterr()
        assert run("list_runs", **flags) == 0
        return [line.split(maxsplit=2)[2].split() for line in capsys.readouterr().out.splitlines()[2:]]

    expected = []
    for flags, shown in (({}, []), ({"window": 1}, ["--window", "1"])):
        result = train(**flags)
        score = 100 * result["negatives"]["random"]["validation"]["average_precision"]
        expected.append([result["run"], "0", f"{score:.2f}", *shown])
    assert listed() == sorted(expected, key=lambda row: -float(row[2]))
    assert listed(dataset_name="other") == []
    assert [row[-2:] for row in listed(model_file=toy(first_line="time = time - 1"))] == [["(older", "code)"]] * 2
