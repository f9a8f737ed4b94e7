import itertools
import json
import math
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import (
    MODELS,
    history,
    make_dataset,
    make_graph,
    random_events,
    run,
    save_dataset,
    small_flags,
    small_model,
)
from scipy.spatial.distance import pdist
from scipy.stats import entropy, pearsonr
from sklearn.metrics.pairwise import rbf_kernel

from evaluate_models_utils.diagnosis.critical_nodes import RETENTIONS, critical_nodes, nodes_to_mask
from evaluate_models_utils.diagnosis.figures import query_figure
from evaluate_models_utils.diagnosis.measures import attention_statistics, mmd
from experiments import drift_sweep
from models.layers.sequences import SequenceEncoder
from models.registry import find_model

EVENTS = random_events(count=260, nodes=45)
QUERIES = EVENTS[::9]
TRANSFORMERS = [name for name in MODELS if issubclass(find_model(name).model_class, SequenceEncoder)]


def plain_critical(u, v, t, size):
    members = {entry[0] for end in (u, v) for entry in history(EVENTS, end, t)[-size:]} - {u, v}

    def met(a, b):
        return sum(entry[0] == b for entry in history(EVENTS, a, t))

    def anchored(w):
        return met(w, u) >= 2 or met(w, v) >= 2

    central = {w for w in members if sum(met(w, other) > 0 for other in members - {w}) >= 2}
    stable = {w for w in members for other in members - {w} if met(w, other) >= 2 and anchored(w) and anchored(other)}
    return members, central, stable


@pytest.mark.parametrize("size", [3, 20])
def test_critical_nodes_equal_brute_force(size):
    members, critical = critical_nodes(make_graph(EVENTS, 45), QUERIES.src, QUERIES.dst, QUERIES.time, size)
    reasons = set()
    for row, query in enumerate(zip(QUERIES.src.tolist(), QUERIES.dst.tolist(), QUERIES.time.tolist(), strict=True)):
        everyone, central, stable = plain_critical(*query, size)
        assert sorted(members[row][members[row] > 0].tolist()) == sorted(everyone)
        assert set(members[row][critical[row]].tolist()) == central | stable
        reasons |= {(node in central, node in stable) for node in everyone}
    assert len(reasons) >= 3


def test_masks_are_nested_and_the_control_is_as_large():
    query = QUERIES.src, QUERIES.dst, QUERIES.time
    members, critical = critical_nodes(make_graph(EVENTS, 45), *query, 20)
    masks = [
        [nodes_to_mask(members, critical, query, r, control, 0) > 0 for r in RETENTIONS] for control in (False, True)
    ]
    for retention, masked, control in zip(RETENTIONS, *masks, strict=True):
        assert ((masked.sum(1) - critical.sum(1) * (1 - retention / 100)).abs() <= 0.5).all()
        assert torch.equal(masked.sum(1), control.sum(1))
    assert not any((fewer & ~more).any() for fewer, more in itertools.pairwise(masks[0]))
    assert torch.equal(masks[0][-1], critical)
    assert (masks[1][-1] & ~critical).any()


@pytest.mark.parametrize(
    ("name", "settings"), [*((name, {"patch_size": 2}) for name in TRANSFORMERS), ("TCL+DA", {"num_neighbors": 45})]
)
@torch.no_grad()
def test_attention_statistics_equal_a_loop_over_rows(name, settings):
    model, past, queries = small_model(name, nodes=45, **settings), make_graph(EVENTS, 45), QUERIES[3::6]
    members, critical = critical_nodes(past, queries.src, queries.dst, queries.time, 20)
    view = model.attention(past, *model.sample(past, queries.src, queries.dst, queries.time))
    for pair, found in enumerate(attention_statistics(view, members * critical)):
        wanted, rows = set(members[pair][critical[pair]].tolist()), []
        for group, head, query in np.ndindex(view.maps.first.shape[1:4]):
            if not view.query_nodes[pair, group, query].any():
                continue
            first, signed = (maps[pair, group, head, query].numpy() for maps in (view.maps.first, view.maps.signed))
            assert first.sum() == pytest.approx(1, abs=1e-5)
            tokens = [[node for node in token if node] for token in view.key_nodes[pair, group].tolist()]
            seen = [key for key, token in enumerate(tokens) if token and first[key] > 0]
            share = np.array([np.mean([node in wanted for node in tokens[key]]) for key in seen])
            weights = signed[seen].clip(0) / signed[seen].clip(0).sum()
            top, bits = np.argsort(-weights)[: max(len(seen) // 20, 1)], entropy(weights, base=2)
            most = math.log2(len(seen)) or math.nan
            rows.append(
                [
                    bits,
                    bits / most,
                    weights @ share,
                    share[top].mean(),
                    share.mean(),
                    1 - signed[seen].clip(0).sum() / signed.clip(0).sum(),
                ]
            )
        np.testing.assert_allclose(found, np.nanmean(rows, 0), atol=1e-4)
    assert query_figure(view, (members * critical)[:1], name, [f"${node}" for node in range(46)]).axes


def test_mmd():
    a, b = torch.randn(81, 5), torch.randn(62, 5) + 0.7
    gamma = 1 / (2 * np.median(pdist(torch.cat([a, b]))) ** 2)
    within = sum((rbf_kernel(x, gamma=gamma).sum() - len(x)) / (len(x) * (len(x) - 1)) for x in (a, b))
    assert mmd(a, b) == pytest.approx(math.sqrt(within - 2 * rbf_kernel(a, b, gamma).mean()), abs=1e-4)
    assert mmd(a[:40], a[40:]) < 0.3 * mmd(a, b)


def test_the_command_writes_tables_json_and_figures(capsys):
    for seed, name in enumerate("abc"):
        save_dataset(make_dataset(random_events(seed, count=700, nodes=20 + 20 * seed), name=name))
        flags = {"model_name": "DiffDyG", "dataset_name": name, "num_runs": 1, "num_epochs": 1}
        assert run("train_link_prediction", **flags, **small_flags("DiffDyG")) == 0
    assert run("diagnose_attention", "--datasets", "a", "b", "c", model_name="DiffDyG") == 0
    assert "Pearson's R" in capsys.readouterr().out
    (folder,) = Path("saved_results/diagnosis").iterdir()
    assert {path.name for path in folder.iterdir()} == {
        "diagnosis.json",
        "table.txt",
        "masking.pdf",
        "masking.png",
        "shift.pdf",
        "shift.png",
    }
    summary = json.loads((folder / "diagnosis.json").read_text())
    points = [(result["mmd"], result["masking"]["critical"][0]) for result in summary["results"]]
    assert summary["pearson_r"]["DiffDyG"]["transductive"] == pytest.approx(pearsonr(*zip(*points, strict=True))[0])
    trained = json.loads(Path("saved_results/DiffDyG/a/DiffDyG_seed0.json").read_text())
    curves = summary["results"][0]["masking"]
    assert curves["critical"][0] == pytest.approx(float(trained["test metrics"]["average_precision"]), abs=1e-3)
    assert curves["critical"][-1] != curves["critical"][0] == curves["random"][0]
    assert len(list(Path("saved_results/DiffDyG/a").glob("*/diagnosis_*/query_*.png"))) == 1

    assert run("diagnose_attention", model_name="TGN", dataset_name="a") == 1
    assert "TGN has no attention over tokens" in capsys.readouterr().err


def test_the_drift_sweep(monkeypatch):
    monkeypatch.setattr(drift_sweep, "SETTINGS", {"num_neighbors": 3, "num_layers": 1, "time_feat_dim": 4})
    assert run("experiments.drift_sweep", "--drifts", "0", "1", num_runs=1, num_epochs=1) == 0
    points = json.loads(next(Path("saved_results/drift_sweep").glob("*/*.json")).read_text())["points"]
    assert [(point["drift"], point["variant"]) for point in points] == list(
        itertools.product((0, 1), ("with DA", "without DA"))
    )
    assert len({point["run"] for point in points}) == 4
    assert all(0 < point["entropy_bits"] <= 2 for point in points)  # four tokens
