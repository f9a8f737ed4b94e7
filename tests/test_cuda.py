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
from utils.device.cuda_graphs import Replayer
from utils.device.runtime import Runtime

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
DATASET = make_dataset(random_events(count=2500, moments=900), 20)


def steps(model, device, compiled=False, precision="float32"):
    """Each step's loss and gradient. The weights stay as they are, so that errors do not add up."""
    runtime = Runtime.choose(0 if device == "cuda" else -1, precision)
    model, events = copy.deepcopy(model).to(device).train(), DATASET.events.to(runtime.device)
    scorer = Scorer(
        model, *DATASET.graphs(runtime.device, events), runtime, replay=Replayer() if runtime.on_gpu else None
    )
    step, losses, gradients = TrainingStep(scorer, Training(learning_rate=0), compiled), [], []
    for start in range(0, len(events), 200):  # the last batch is short
        batch = events[start : start + 200]
        if device == "cuda" and start == 1600:
            torch.cuda.set_sync_debug_mode("error")
        try:
            losses.append(step(batch.src, torch.stack([batch.dst, batch.dst % 20 + 1], 1), batch.time))
        finally:
            if device == "cuda":
                torch.cuda.set_sync_debug_mode("default")
        own = [weight.grad for name, weight in model.named_parameters() if "frequency" not in name]
        gradients.append(torch.cat([gradient.flatten() for gradient in own if gradient is not None]))
        scorer.observe(batch)
    return torch.stack(losses).cpu(), torch.stack(gradients).cpu()


def assert_alike(found, expected, tolerance):
    torch.testing.assert_close(found[0], expected[0], atol=tolerance, rtol=0)
    assert ((found[1] - expected[1]).norm(dim=1) / expected[1].norm(dim=1)).max() < tolerance


@pytest.mark.parametrize("name", TRAINABLE)
def test_replayed_steps_equal_the_cpus_and_never_wait_for_the_gpu(name):
    model = small_model(name, dropout=0, sample_neighbor_strategy="time_interval_aware")
    assert_alike(steps(model, "cuda"), steps(model, "cpu"), 2e-3)


@pytest.mark.parametrize("name", ["DiffDyG", "DiffDyGPlus", "TGN", "RepeatMixer"])
def test_compiled_steps_equal_the_cpus(name, capsys):
    model = small_model(name, dropout=0, sample_neighbor_strategy="uniform")
    assert_alike(steps(model, "cuda", compiled=True), steps(model, "cpu"), 2e-3)
    assert "could not be compiled" not in capsys.readouterr().err


@pytest.mark.parametrize("name", TRAINABLE)
def test_the_default_precision_keeps_the_gradients(name):
    model = small_model(name, dropout=0)
    precision = Runtime.choose(0, "auto", model.gains_from_bfloat16).precision
    assert_alike(
        steps(model, "cuda", precision=precision), steps(model, "cpu"), 0.2 if precision == "bfloat16" else 0.05
    )


@pytest.mark.parametrize(("name", "gigabytes"), [("DiffDyG", 4), *((name, 8) for name in TRAINABLE)])
def test_a_run_at_the_tuned_settings_fits_a_small_gpu(name, gigabytes, monkeypatch):
    save_dataset(make_dataset(random_events(count=30_000, nodes=200, moments=9000), name="UNvote"))
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda *_: ((gigabytes - 0.5) * 2**30, gigabytes * 2**30))
    diffdyg.train(name, "UNvote", num_epochs=1, load_best_configs=True, val_ratio=0.1, test_ratio=0.8)
    assert torch.cuda.max_memory_reserved() < (gigabytes - 0.5) * 2**30


def test_features_that_do_not_fit_stay_on_the_host_and_still_train(monkeypatch):
    save_dataset(DATASET)
    flags = {"num_epochs": 1, "dropout": 0, "precision": "float32", **small_flags("TGN")}
    expected = diffdyg.train("TGN", "made", output_dir="fitting", **flags).score(range(1, 21), 1)
    monkeypatch.setattr(host_table, "_LARGEST_SHARE", 0)
    trained = diffdyg.train("TGN", "made", **flags)
    assert trained._known.live.graph.past.features_on_host
    assert trained.score(range(1, 21), 1) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("name", MODELS)
def test_a_model_trained_on_the_gpu_scores_alike_on_the_cpu(name):
    save_dataset(DATASET)
    trained = diffdyg.train(name, "made", num_epochs=2, **small_flags(name))
    assert trained.results[0]["hardware"]["device"] == "cuda"
    query = range(1, 21), range(20, 0, -1)
    assert diffdyg.load(trained.save("saved"), gpu=-1).score(*query) == pytest.approx(trained.score(*query), abs=1e-3)
