import json
import shlex
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch
from grids import dataset, toy
from helpers import run

from experiments.search_space import Between, Choices
from experiments.study import Study
from training import split_data
from utils.data.datasets import read_dataset
from utils.data.splits import split_events
from utils.errors import DiffDyGError

SPACE = {"x": Between(0.001, 1.0, log=True), "kind": Choices(("a", "b"))}


@pytest.fixture
def tune(capsys):
    """The flags that it prints, and its messages."""
    dataset(count=1000)

    def printed(*words, status=0, **flags):
        capsys.readouterr()
        assert run("tune_model", *words, **{"dataset_name": "made", "workers": 1} | flags) == status
        output = capsys.readouterr()
        return shlex.split(output.out), output.err

    return printed


def best_score(messages):
    return next(line for line in messages.splitlines() if line.startswith("1 ")).replace("(default)", "").split()[1]


def trained(model):
    return json.loads(Path(f"saved_results/{model}/made/{model}_seed0.json").read_text())


@pytest.mark.parametrize("metric", ["AP", "MRR"])
def test_the_printed_flags_train_the_best_trial_again(tune, metric):
    flags, messages = tune(model_file=toy(), num_trials=3, metric=metric)
    assert "Ranges: learning_rate=0.0001..0.01:log window=1..8" in messages
    assert not Path("saved_models").exists()
    assert run("train_link_prediction", *flags, model_file="Toy.py", dataset_name="made", num_runs=1) == 0
    result = trained("Toy")
    assert result["settings"]["model"]["scale"] == 2  # from the tuned table, without --load_best_configs
    scores = result["epochs"][result["best_epoch"] - 1]["validation"]
    assert best_score(messages) == f"{100 * scores['mrr' if metric == 'MRR' else 'average_precision']:.2f}"


def test_a_model_without_gradients_is_tuned_and_tries_each_choice_once(tune):
    flags, messages = tune("--search", "edge_bank_memory_mode", model_name="EdgeBank")
    assert "3 complete" in messages
    scores = {}
    for mode in ("unlimited_memory", "time_window_memory", "repeat_threshold_memory"):
        run("train_link_prediction", model_name="EdgeBank", dataset_name="made", edge_bank_memory_mode=mode)
        scores[mode] = trained("EdgeBank")["negatives"]["random"]["validation"]["average_precision"]
    assert flags == ["--edge_bank_memory_mode", max(scores, key=scores.get)]
    assert best_score(messages) == f"{100 * max(scores.values()):.2f}"


@pytest.mark.parametrize("metric", ["AP", "MRR"])
def test_no_test_event_is_scored_and_the_data_is_split_once(tune, monkeypatch, metric):
    splits = split_events(read_dataset(Path("processed_data/made"), "made"), 0.15, 0.15)
    monkeypatch.setattr(torch, "times_asked", [], raising=False)
    spy = toy(first_line="torch.times_asked.append(float(time.max()))")
    with mock.patch.object(split_data, "split_events", wraps=split_events) as splitting:
        tune(model_file=spy, num_trials=2, num_epochs=11, metric=metric)  # training logs test metrics at epoch 10
    assert max(torch.times_asked) == splits.validation.time[-1] < splits.test.time[0]
    assert splitting.call_count == 1


def test_poor_trials_are_pruned_and_failing_ones_stop_no_other(tune):
    model_file = toy(first_line="assert self.config.window != 3, 'three will not do'")
    ask = {"model_file": model_file, "search": "window=1..12", "num_epochs": 4}
    messages = tune(**ask)[1]
    assert "--window 3: FAILED: AssertionError: three will not do" in messages
    assert "pruned after epoch 2" in messages
    assert "11 complete, 0 pruned, 1 failed" in tune(**ask, prune=False, output_dir="unpruned")[1]


def test_workers_share_a_search_and_one_that_is_killed_goes_on(tune):
    kill = "import os; os.path.exists('killed') or (open('killed', 'w'), os.kill(os.getpid(), 9))"
    ask = {"model_file": toy(first_line=kill), "search": "window=1..4", "num_epochs": 1}
    flags, messages = tune(**ask, workers=2, gpu=-1)
    assert Path("killed").exists()
    assert ("Workers: 2" in messages, "4 complete" in messages, "FAILED" in messages) == (True, True, False)
    assert tune(**ask, output_dir="alone")[0] == flags


def search(folder, count, stop=None):
    study = Study(Path(folder), SPACE, {"x": 0.12345, "kind": "a"}, seed=0)
    while True:
        with study.next_trial(count) as trial:
            if trial is None:
                return [study.values_of(trial) for trial in study.finished()]
            if stop and len(study.finished()) == 2:
                raise stop
            study.complete(trial, -abs(trial.params["x"] - 0.01))


def test_a_stopped_search_goes_on_as_an_unbroken_one():
    unbroken = search("unbroken", 10)
    assert unbroken[0] == {"x": 0.12345, "kind": "a"}
    for stop in (KeyboardInterrupt, KeyboardInterrupt, KeyboardInterrupt, SystemExit):
        with pytest.raises(stop):
            search("stopped", 10, stop)
    with Path("stopped/trials.jsonl").open("a") as journal:
        journal.write('{"op_code": 4, "wor')
    assert search("stopped", 5) == unbroken[:5]
    assert search("stopped", 10) == unbroken


def test_a_trial_that_ends_its_process_twice_is_given_up():
    for _ in range(2):
        with pytest.raises(SystemExit):
            search("study", 4, SystemExit)
    assert len(search("study", 4)) == 4
    assert len(Study(Path("study"), SPACE, {}, 0).best_first()) == 3


def test_a_damaged_or_newer_study_is_refused_and_kept():
    search("study", 1)
    journal = Path("study/trials.jsonl")
    text = journal.read_text()
    for edited, message in ((text.replace('version":1', 'version":2'), "newer"), ("junk\n" + text, "is damaged")):
        journal.write_text(edited)
        with pytest.raises(DiffDyGError, match=message):
            search("study", 2)
        assert journal.read_text() == edited


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--search windows=1..5", "Did you mean window"),
        ("--search window=5..2", "from a lower number to a higher"),
        ("--search window=0..2", "at least 1"),
        ("--search window=1.5..4", "whole number"),
        ("--search scale", "needs a range"),
        ("--search scale=0..1:log", "must start above 0"),
        ("--search scale=1..2:lg", "is not a range"),
        ("--search optimizer=a..b", "no range of numbers"),
        ("--search val_ratio=0.1..0.2", "Unknown setting"),
        ("--search window --window 3", "already given"),
        ("--window 3 --learning_rate 0.1", "nothing to tune"),
        ("--search scale=1e39,1e40", "No trial trained to its end. The last one failed with: The training loss"),
        ("--val_ratio 0.9", "ratio"),
    ],
)
def test_bad_input(tune, words, message):
    flags, messages = tune(*words.split(), model_file=toy(), status=1)
    assert (flags, message in messages.splitlines()[-1]) == ([], True), messages


def test_the_extra_is_named_when_optuna_is_missing(tune, monkeypatch):
    monkeypatch.setitem(sys.modules, "optuna", None)
    assert ".[tune]" in tune(model_file=toy(), status=1)[1]
