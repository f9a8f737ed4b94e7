"""Weight averaging and historical training negatives, and what makes a run a different one."""

import json
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
import torch
from helpers import ROOT, make_dataset, make_graph, random_events, run, save_dataset, small_flags, small_model
from safetensors.torch import load_file
from torch.nn import functional as F
from torch.optim.optimizer import register_optimizer_step_post_hook

import diffdyg
from training.step import link_loss
from utils.sampling.negatives import training_pairs

EVENTS = random_events(count=6000, nodes=60, moments=3000)


@pytest.mark.parametrize("script", ["train_link_prediction", "train_node_classification"])
@pytest.mark.parametrize("averaged", [True, False])
def test_an_epoch_ends_on_the_mean_of_its_steps_or_on_the_last(script, averaged):
    save_dataset(make_dataset(EVENTS[:1500]))
    flags = {"model_name": "GraphMixer", "dataset_name": "made", "num_runs": 1, "num_epochs": 1, "learning_rate": 0.01}
    steps = {}

    def record(optimizer, *_):
        steps.setdefault(optimizer, []).append(optimizer.param_groups[0]["params"][-1].detach().clone())

    with register_optimizer_step_post_hook(record):
        assert run(script, **flags, **small_flags("GraphMixer"), average_weights=averaged) == 0
    visited = torch.stack(list(steps.values())[-1])
    k = torch.arange(1.0, len(visited) + 1)
    shares = k * (k + 1) * (k + 2) * (k + 3) if averaged else (k == len(visited)).float()
    expected = torch.tensordot(shares / shares.sum(), visited, 1)
    saved = load_file(max(Path("saved_models").rglob("model.safetensors"), key=lambda path: len(path.parts)))
    assert len(visited) > 3
    assert any(w.shape == expected.shape and torch.allclose(w, expected, atol=1e-6) for w in saved.values())


def test_a_share_of_training_negatives_are_pairs_from_the_past():
    torch.manual_seed(0)
    plain_src, plain = training_pairs(EVENTS, 0)
    torch.manual_seed(0)
    src, dst = training_pairs(EVENTS, 0.25)
    assert torch.equal(plain_src, EVENTS.src)
    assert torch.equal(src[:, 0], EVENTS.src)
    assert torch.equal(dst[:, 0], EVENTS.dst)
    changed = (src[:, 1] != EVENTS.src) | (dst[:, 1] != plain[:, 1])
    assert changed.float().mean() == pytest.approx(0.25, abs=0.02)

    first_met, changed[:400] = {}, False  # the first batches have too few earlier pairs to draw from
    for a, b, time in zip(EVENTS.src.tolist(), EVENTS.dst.tolist(), EVENTS.time.tolist(), strict=True):
        first_met.setdefault((a, b), time)
    drawn = list(zip(src[changed, 1].tolist(), dst[changed, 1].tolist(), strict=True))
    assert all(first_met[pair] < time for pair, time in zip(drawn, EVENTS.time[changed].tolist(), strict=True))
    assert max(Counter(drawn).values()) < 15  # uniform over pairs: the busiest one has 5% of the events


@pytest.mark.parametrize("name", ["GraphMixer", "DiffDyGPlus"])
def test_the_loss_scores_a_negative_with_its_own_source(name):
    model, past, batch = small_model(name, nodes=60), make_graph(EVENTS, 60), EVENTS[3000:3010]
    src, dst = torch.stack([batch.src, batch.src.flip(0)], 1), torch.stack([batch.dst, batch.dst.roll(3)], 1)
    logits = torch.cat([model(past, src[:, k], dst[:, k, None], batch.time)[:, 0] for k in (0, 1)])
    expected = F.binary_cross_entropy_with_logits(logits, (torch.arange(20) < 10).float())
    torch.testing.assert_close(link_loss(model, past, src, dst, batch.time, torch.full((10,), 0.1)), expected)


def test_historical_training_negatives_help_against_historical_ones():
    def score(share):
        flags = {"num_epochs": 2, "num_partners": 2, "historical_share": share}
        return diffdyg.train("DiffDyGPlus", "synthetic", **flags).results[0]["negatives"]["historical"]["test"]

    assert score(0.5)["roc_auc"] > score(0)["roc_auc"] + 0.02


def test_a_model_that_fits_itself_runs_one_seed_and_is_evaluated_as_saved(capsys):
    save_dataset(make_dataset(EVENTS[:1500]))
    flags = {"model_name": "HistoryBoost", "dataset_name": "made"}
    assert run("evaluate_link_prediction", **flags) == 1
    assert "Run train_link_prediction.py first" in capsys.readouterr().err
    assert run("train_link_prediction", **flags, num_trees=3) == 0
    (path,) = Path("saved_results/HistoryBoost/made").glob("*.json")
    assert [result["test metrics"] for result in diffdyg.evaluate(**flags)] == [
        json.loads(path.read_text())["test metrics"]
    ]
    capsys.readouterr()
    run("reproduce_paper", "--dry_run", models="HistoryBoost,EdgeBank", datasets="made", num_runs=3)
    assert Counter(line.split()[4] for line in capsys.readouterr().out.splitlines()) == {
        "HistoryBoost": 3,
        "EdgeBank": 2,
    }


def test_an_edit_starts_new_runs_of_the_models_that_use_it_and_of_no_other():
    for folder in ("models", "utils"):
        shutil.copytree(ROOT / folder, folder, ignore=shutil.ignore_patterns("__pycache__"))
    script = """
import json, pathlib, sys
from models import registry
def fingerprints():
    registry._code_digest.cache_clear()
    return {name: type(spec).code_fingerprint.func(spec) for name, spec in registry.all_models().items()}
for file in sys.argv[1:]:
    before = fingerprints()
    pathlib.Path(file).write_text(pathlib.Path(file).read_text() + "EDITED = 1")
    print(json.dumps([name for name, after in fingerprints().items() if after != before[name]]))
"""
    files = "models/layers/history_features.py", "models/DiffDyG.py", "models/layers/rotary.py"
    output = subprocess.check_output([sys.executable, "-c", script, *files], text=True)
    features, diffdyg_itself, rotary = map(json.loads, output.splitlines())
    assert (features, diffdyg_itself) == (["DiffDyGPlus", "HistoryBoost"], ["DiffDyG", "DiffDyGPlus"])
    assert "DyGFormer+DA" in rotary
    assert "EdgeBank" not in rotary
