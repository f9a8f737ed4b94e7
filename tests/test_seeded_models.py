"""Every released model keeps the weights that its checkpoints hold, and its seeded losses."""

import json

import pytest
import torch
from helpers import ROOT, make_graph, random_events, small_model

from evaluate_models_utils.scoring import Scorer
from training.migrations import migrated
from training.settings import Training
from training.step import TrainingStep
from utils.device.runtime import Runtime

RELEASED = json.loads((ROOT / "tests/version_1/models.json").read_text())


@pytest.mark.parametrize("name", RELEASED)
def test_released_weights_fit(name):
    stored = migrated({f"weights/{key}": torch.zeros(shape) for key, shape in RELEASED[name]["weights"].items()}, 1)
    weights = small_model(name).state_dict()
    # In the same order, because an unfinished run's optimiser knows them by position.
    assert [(key, value.shape) for key, value in stored.items()] == [
        (f"weights/{key}", value.shape) for key, value in weights.items()
    ]


@pytest.mark.parametrize("name", [name for name in RELEASED if RELEASED[name]["losses"]])
def test_seeded_losses(name):
    events = random_events(count=600)
    torch.manual_seed(0)
    model, past, losses = small_model(name).train(), make_graph(events), []
    model.fit(past, 0)
    step = TrainingStep(Scorer(model, past, Runtime(torch.device("cpu"), "float32")), Training(learning_rate=0.001))
    for start in (0, 200, 400):
        batch = events[start : start + 200]
        losses.append(float(step(batch.src, torch.stack([batch.dst, batch.dst % 20 + 1], 1), batch.time)))
        step.scorer.observe(batch)
    assert losses == pytest.approx(RELEASED[name]["losses"], abs=1e-4)
