"""Weight averaging, negatives, losses and the horizon."""

import json
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
from helpers import make_dataset, make_graph, random_events, run, save_dataset, small_flags, small_model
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


@pytest.mark.parametrize("loss", ["own", "cross_entropy", "bpr", "softmax"])
def test_losses_equal_their_formulas(loss):
    model, past, batch = small_model("GraphMixer", nodes=60), make_graph(EVENTS, 60), EVENTS[3000:3010]
    candidates = torch.cat([batch.dst[:, None], torch.randint(1, 60, (10, 4))], 1)
    candidates[::2, -1], expected = 0, []
    for scores, row in zip(model(past, batch.src, candidates, batch.time), candidates, strict=True):
        real, wrong = scores[0], scores[1:][row[1:] > 0]
        formulas = {"bpr": -F.logsigmoid(real - wrong).mean(), "softmax": -scores[row > 0].log_softmax(0)[0]}
        expected.append(formulas.get(loss, -(F.logsigmoid(real) + F.logsigmoid(-wrong).mean()) / 2))
    found = link_loss(model, past, batch.src, candidates, batch.time, torch.full((10,), 0.1), loss)
    torch.testing.assert_close(found, torch.stack(expected).mean())


def spy(name, **methods):
    """A registered model that lists the queries of its training steps."""
    asked = []

    class Spy(diffdyg.LinkPredictor):
        def __init__(self, config, data):
            super().__init__(config, data)
            self.scale = torch.nn.Parameter(torch.ones(()))

        def forward(self, past, src, candidates, time):
            if self.training:
                asked.append((src, candidates, time))
            return self.scale * past.pair_history(src[:, None], candidates, time[:, None]).size.log1p()

    diffdyg.register(name, dataclass(type("Config", (), {})))(type(name, (Spy,), methods))
    save_dataset(make_dataset(EVENTS[:1500]))
    return asked


def test_a_step_gets_its_negatives_as_a_row_and_is_asked_at_its_windows_start():
    asked = spy("Spy")
    flags = {"num_epochs": 1, "train_negatives": 7, "horizon": 50, "hold_out_nodes": False, "stop_on": "mrr"}
    (result,) = diffdyg.train("Spy", "made", **flags).results
    src, candidates, time = (torch.cat(column) for column in zip(*asked, strict=True))
    events = EVENTS[: len(src)]
    assert candidates.shape == (len(src), 8)
    assert len(src) > 1000
    assert torch.equal(candidates[:, 0], events.dst)
    assert torch.equal(time, events.time[0] + (events.time - events.time[0]) // 50 * 50)
    assert result["epochs"][0]["validation"] == {"mrr": result["validation_mrr"]}


def test_a_model_brings_its_own_negatives_and_loss():
    asked = spy(
        "Own",
        training_negatives=lambda self, past, src, dst, time, drawn: torch.stack([src, src * 0], 1),
        loss=lambda self, scores, present: scores[:, 0] * 0 + 3 * present.sum(1),
    )
    (result,) = diffdyg.train("Own", "made", num_epochs=1).results
    assert torch.equal(asked[0][1][:, 1], asked[0][0])
    assert result["epochs"][0]["loss"] == pytest.approx(3)
    assert diffdyg.train("Own", "made", num_epochs=1, loss="BPR").results[0]["epochs"][0]["loss"] < 2


def test_fit_is_given_no_later_event_and_no_later_feature():
    seen = []
    spy("Fits", fit=lambda self, train, seed: seen.append((int(train.events.edge.max()), len(train.edge_features))))
    diffdyg.train("Fits", "made", num_epochs=1)
    assert seen[0][1] == seen[0][0] + 1 < 1100
