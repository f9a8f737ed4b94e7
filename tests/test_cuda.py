"""The GPU path against the CPU's. Run with: pytest tests/test_cuda.py"""

import copy

import pytest
import torch
from helpers import MODELS, TRAINABLE, make_dataset, random_events, save_dataset, small_flags, small_model

import diffdyg
from evaluate_models_utils.scoring import Scorer
from training.settings import Training
from training.step import TrainingStep
from utils.device import host_table
from utils.device.runtime import Runtime

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
DATASET = make_dataset(random_events(count=2500, moments=900), 20)


def losses(model, device, compiled=False):
    runtime = Runtime(torch.device(device), "float32")
    model, events = copy.deepcopy(model).to(device).train(), DATASET.events.to(runtime.device)
    step = TrainingStep(Scorer(model, *DATASET.graphs(runtime.device, events), runtime), Training(), compiled)
    found = []
    for start in range(0, len(events), 200):  # the last batch is short
        batch = events[start : start + 200]
        if device == "cuda" and start == 1600:
            torch.cuda.set_sync_debug_mode("error")
        try:
            found.append(step(batch.src, torch.stack([batch.dst, batch.dst % 20 + 1], 1), batch.time))
        finally:
            torch.cuda.set_sync_debug_mode("default")
        step.observe(batch)
    return torch.stack(found).cpu()


@pytest.mark.parametrize("name", TRAINABLE)
def test_replayed_steps_equal_the_cpus_and_never_wait_for_the_gpu(name):
    model = small_model(name, dropout=0, sample_neighbor_strategy="time_interval_aware")
    torch.testing.assert_close(losses(model, "cuda"), losses(model, "cpu"), atol=2e-3, rtol=0)


@pytest.mark.parametrize("name", ["DiffDyG", "TGN"])
def test_compiled_steps_equal_the_cpus(name):
    model = small_model(name, dropout=0, sample_neighbor_strategy="uniform")
    torch.testing.assert_close(losses(model, "cuda", compiled=True), losses(model, "cpu"), atol=2e-3, rtol=0)


def test_features_that_do_not_fit_stay_on_the_host_and_still_train(monkeypatch):
    save_dataset(DATASET)
    flags = {"num_epochs": 1, "dropout": 0, "precision": "float32", **small_flags("TGN")}
    expected = diffdyg.train("TGN", "made", output_dir="fitting", **flags).score(range(1, 21), 1)
    monkeypatch.setattr(host_table, "_LARGEST_SHARE", 0)
    trained = diffdyg.train("TGN", "made", **flags)
    assert trained._past.features_on_host
    assert trained.score(range(1, 21), 1) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("name", MODELS)
def test_a_model_trained_on_the_gpu_scores_alike_on_the_cpu(name):
    save_dataset(DATASET)
    trained = diffdyg.train(name, "made", num_epochs=2, **small_flags(name))
    assert trained.results[0]["hardware"]["device"] == "cuda"
    query = range(1, 21), range(20, 0, -1)
    assert diffdyg.load(trained.save("saved"), gpu=-1).score(*query) == pytest.approx(trained.score(*query), abs=1e-3)
