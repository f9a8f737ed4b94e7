"""What every registered model must do. A new file in models/ is tested here without any edit."""

import csv
import dataclasses

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import (
    MODELS,
    REFERENCE,
    TRAINABLE,
    make_dataset,
    make_events,
    make_graph,
    random_events,
    save_dataset,
    small_flags,
    small_model,
)

import diffdyg
from commands.parsing import shipped_model_names
from evaluate_models_utils.audit import Audit
from evaluate_models_utils.link_evaluation import LinkEvaluation
from evaluate_models_utils.scoring import Scorer
from models.base import DataShape, Stateful
from models.registry import find_model
from training.settings import Training
from training.step import TrainingStep, link_loss
from utils.data.splits import split_events
from utils.device.runtime import Runtime
from utils.sampling.temporal_graph import TemporalGraph
from utils.settings import build, parse_known

EVENTS = random_events(count=1300, moments=150)
CPU = Runtime(torch.device("cpu"), "float32")
STATEFUL = [name for name in MODELS if issubclass(find_model(name).model_class, Stateful)]


def fitted(name, **settings):
    model = small_model(name, **settings)
    model.fit(make_graph(EVENTS[:600]), 0)
    return model


def scores_at(model, events, time):
    """Every pair of the busiest nodes, as an evaluation of the stream would score it."""
    past = make_graph(events)
    past.stored_edge_features[1:] = torch.stack([events.src, events.dst], 1).sin()
    scorer, (src, dst) = Scorer(model, past, CPU), torch.cartesian_prod(torch.arange(1, 13), torch.arange(1, 13)).T
    scorer.reset(0)
    return scorer.pairs(src, dst, torch.full(src.shape, time).double(), scorer.feed(events))


def test_files_are_named_as_their_models():
    assert shipped_model_names() == MODELS


@pytest.mark.parametrize("strategy", ["recent", "time_interval_aware"])
@pytest.mark.parametrize("name", MODELS)
@torch.no_grad()
def test_a_score_does_not_depend_on_its_batch_mates(name, strategy):
    model, past = fitted(name, sample_neighbor_strategy=strategy), make_graph(EVENTS)
    Scorer(model, past, CPU).observe(EVENTS[:10])
    batch = EVENTS[torch.tensor([15, 20, 40, 700, 700, 1299])]
    candidates = torch.stack([batch.dst, torch.tensor([20, 1, 7, 3, 19, 2]), batch.src], 1)
    together = model(past, batch.src, candidates, batch.time)
    alone = [model(past, batch.src[[k]], candidates[[k]][:, [c]], batch.time[[k]]) for k in range(6) for c in range(3)]
    torch.testing.assert_close(together, torch.cat(alone).view(6, 3), atol=2e-5, rtol=1e-5)


@pytest.mark.parametrize("name", MODELS)
def test_a_score_depends_only_on_earlier_events(name):
    """The query's own timestamp spans several blocks here, and is altered in length and content."""
    model, earlier = fitted(name), EVENTS[:330]
    time = float(earlier.time[-1]) + 1

    def stream(seed, ties):
        rest = random_events(seed, count=ties + 250, nodes=8 + 4 * seed)
        times = torch.cat([earlier.time, time + (torch.arange(ties + 250) - ties + 1).clamp(min=0)])
        return make_events(torch.cat([earlier.src, rest.src]), torch.cat([earlier.dst, rest.dst]), times)

    expected = scores_at(model, stream(0, 0), time)
    for seed, ties in ((1, 700), (2, 700), (3, 3)):
        assert torch.equal(scores_at(model, stream(seed, ties), time), expected)
    assert not torch.equal(scores_at(model, stream(1, 700), time + 0.5), scores_at(model, stream(2, 700), time + 0.5))


@pytest.mark.parametrize("name", STATEFUL)
def test_held_back_events_reach_the_state_once_time_moves_on(name):
    events = dataclasses.replace(EVENTS[:1000], time=torch.tensor([0.0] * 300 + [1.0] * 700).double())
    past, (ours, direct) = make_graph(events), (small_model(name) for _ in range(2))
    direct.load_state_dict(ours.state_dict())
    scorer, observed = Scorer(ours, past, CPU), 0
    feed = scorer.feed(events)
    for time, visible in ((0.0, 0), (1.0, 200), (1.5, 1000)):
        scorer.pairs(events.src[:1], events.dst[:1], torch.tensor([time]).double(), feed)
        for start in range(observed, visible, 200):
            Scorer(direct, past, CPU).observe(events[start : start + 200])
        observed = visible
        torch.testing.assert_close(ours.snapshot(), direct.snapshot())


@pytest.mark.parametrize("name", MODELS)
def test_passes_the_audit(name):
    audit = Audit(fitted(name))
    assert audit.run(make_dataset(EVENTS, 20)) == []
    assert audit.scores_vary


def planted_events():
    """A source mostly returns to its last partner, in its own clique; a few cliques are busy at any time."""
    generator, last, rows = np.random.default_rng(0), {}, []
    for step in range(1500):
        clique = 4 * ((step // 150 + generator.integers(3)) % 20)
        src, dst = clique + generator.choice(4, 2, replace=False) + 1
        last[src] = last.get(src, dst) if generator.random() < 0.7 else dst
        rows.append((src, last[src], step))
    src, dst, time = np.array(rows).T
    return make_events(*(np.tile(column, 2) for column in (src, dst)), np.r_[time, time + 1500])


@pytest.mark.parametrize("name", MODELS)
def test_learns_a_planted_pattern(name):
    events = planted_events()
    model, past = small_model(name, nodes=80, dropout=0), make_graph(events, 80)
    scorer, train, test = Scorer(model, past, CPU), events[:2400], events[2400:]
    model.fit(make_graph(train, 80), 0)
    destinations = events.dst.unique()
    negatives = destinations[torch.randint(len(destinations), (len(events),))]
    step = TrainingStep(scorer, Training(learning_rate=0.01)) if model.trainable else None
    for _ in range(4 if step else 1):
        scorer.reset(0)
        model.train()
        for rows in torch.arange(len(train)).split(100):
            if step:
                step(train.src[rows], torch.stack([train.dst[rows], negatives[rows]], 1), train.time[rows])
            scorer.observe(train[rows])
    scores = scorer.pairs(
        test.src.repeat(2), torch.cat([test.dst, negatives[2400:]]), test.time.repeat(2), scorer.feed(test)
    )
    positive, negative = scores.chunk(2)
    assert (positive[:, None] - negative).sign().mean() / 2 + 0.5 > 0.7


@pytest.mark.parametrize("name", MODELS)
def test_survives_saving_and_serves_what_evaluation_scores(name, tmp_path):
    dataset = make_dataset(random_events(count=1500, nodes=30, moments=300), 30)
    folder = save_dataset(dataset)
    trained = diffdyg.train(name, "made", num_epochs=1, **small_flags(name))
    assert diffdyg.evaluate(name, "made", num_runs=1)[0]["test metrics"] == trained.results[0]["test metrics"]

    evaluation, case = LinkEvaluation(split_events(dataset, 0.15, 0.15), False), ("random", "test")
    test, wrong = evaluation.splits.test, evaluation.negatives(case).dst
    if name in STATEFUL:
        test, wrong = test[:5], wrong[:5]
    trained.save("portable")
    folder.rename(tmp_path / "gone")
    (tmp_path / "saved_models").rename(tmp_path / "gone too")
    served = diffdyg.load("portable")
    scores = [torch.tensor(served.score(test.src, dst, test.time)) for dst in (test.dst, wrong)]
    if name not in STATEFUL:  # a predictor's state also holds the held-out nodes' events and the open block
        expected = trained.results[0]["negatives"]["random"]["test"]["pooled"]
        assert evaluation.metrics(case, *scores)["pooled"] == pytest.approx(expected, abs=2e-4)
    assert (
        diffdyg.evaluate(name, "made", checkpoint="portable")[0]["test metrics"] == trained.results[0]["test metrics"]
    )

    # New events with new nodes, in different portions, with queries and a save in between.
    new = random_events(1, count=450, nodes=40, moments=30, start=299)
    rows, features = pd.DataFrame({"src": new.src, "dst": new.dst, "t": new.time}), torch.randn(450, 2).numpy()
    query = ["1", "2", "38", "never seen", "3", "1"], ["2", "35", "1", "1", "3", "4"], [400, 400, 400, 400, 310, 5]
    at_once, before = diffdyg.load("portable"), served.score(*query)
    at_once.observe(rows, features)
    for start, end in ((0, 1), (1, 230), (230, 399), (399, 450)):
        served.observe(rows[start:end], features[start:end])
        served.top_k("1", time=[None, 100][start % 2])
        served = diffdyg.load(served.save("portable")) if end == 230 else served
    np.testing.assert_allclose(served.score(*query), at_once.score(*query), atol=1e-6)
    assert served.score(*query)[-1] == pytest.approx(before[-1], abs=1e-6)


@pytest.mark.parametrize("name", TRAINABLE)
def test_a_step_traces_as_one_graph_of_fixed_shapes(name):
    """What a CUDA graph needs: no value is read back, and no shape depends on the data."""
    model, past = small_model(name, sample_neighbor_strategy="time_interval_aware").train(), make_graph(EVENTS)
    batches = [(b.src, torch.stack([b.dst, b.src], 1), b.time, torch.ones(8)) for b in (EVENTS[:8], EVENTS[900:908])]
    link_loss(model, past, *batches[0])  # builds the indexes
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    torch.compiler.reset()
    compiled = torch.compile(link_loss, backend=backend, fullgraph=True, dynamic=False)
    next_seed = small_model(name, sample_neighbor_strategy="time_interval_aware").train()
    for which, batch in ((model, batches[0]), (model, batches[1]), (next_seed, batches[0])):
        compiled(which, past, *batch).backward()
    assert len(graphs) == 1
    shapes = [node.meta["example_value"] for node in graphs[0].graph.nodes if "example_value" in node.meta]
    assert all(isinstance(size, int) for value in shapes if isinstance(value, torch.Tensor) for size in value.shape)
    assert not any(isinstance(value, torch.SymInt | torch.SymFloat) for value in shapes)


@pytest.mark.parametrize("name", TRAINABLE)
@torch.no_grad()
def test_reads_edge_features_only_by_id_so_they_can_stay_on_the_host(name, monkeypatch):
    model, time = small_model(name), float(EVENTS.time[450])
    events, expected = EVENTS[:500], scores_at(model, EVENTS[:500], time)
    monkeypatch.setattr(TemporalGraph, "features_on_host", True)
    assert torch.equal(scores_at(model, events, time), expected)


@pytest.mark.parametrize("name", TRAINABLE)
def test_trains_in_bfloat16_with_features_wider_than_the_embedding(name):
    spec, past = find_model(name), make_graph(EVENTS, node_width=17, edge_width=30)
    config, batch, losses = build(spec.config_class, small_flags(name), {"dropout": 0}), EVENTS[500:520], {}
    for precision in ("float32", "bfloat16"):
        torch.manual_seed(0)
        model = spec.model_class(config, DataShape(20, 20, 300, 17, 30, 12))
        model.fit(past, 0)
        step = TrainingStep(Scorer(model, past, Runtime(CPU.device, precision)), Training(learning_rate=0.003))
        step.scorer.observe(EVENTS[:200])
        candidates = torch.stack([batch.dst, batch.dst + 2], 1)
        losses[precision] = [float(step(batch.src, candidates, batch.time)) for _ in range(3)]
    assert losses["bfloat16"] == pytest.approx(losses["float32"], abs=0.03)
    assert losses["bfloat16"][-1] < losses["bfloat16"][0]


# The specified counts, less weights that cannot affect the output.
CAWN_UNREAD = sum(4 * hidden * hidden + hidden * (inputs + 2) for inputs, hidden in ((616, 308), (172, 86)))


@pytest.mark.parametrize(
    ("name", "settings", "count"),
    [
        ("DiffDyG", {}, 581_347),
        ("JODIE", {}, 195_937),
        ("DyRep", {"num_layers": 1}, 692_209),
        ("TGN", {"num_layers": 1}, 963_969),
        ("TGAT", {}, 1_052_945),
        ("CAWN", {}, 4_022_717 - CAWN_UNREAD),
        ("TCL", {}, 884_453),
        ("GraphMixer", {"num_neighbors": 10}, 641_831),
        ("GraphMixer", {"num_neighbors": 30}, 643_571),
        ("DyGFormer", {"patch_size": 8}, 1_062_335 + 24_700 * 8),
        ("DyGFormer+DA", {}, 1_062_335 + 24_700 + 2),
        ("TIDFormer", {}, 1_052_139),
        ("RepeatMixer", {"num_neighbors": 32, "num_layers": 3, "high_order": False}, 848_365),
        ("RepeatMixer", {"num_neighbors": 32, "num_layers": 3}, 1_681_077),
        ("CNEN", {}, 198_135),
        ("TPNet", {}, 836_953),
        # The copy's encoder and the decoder; the paper has a second count network, and 50 frequencies without shifts.
        ("HOT", {"patch_size": 8}, 4_625_222 + 24_800 * 8 + 59_513 + 2_650 - 150),
    ],
)
def test_parameter_counts(name, settings, count):
    spec = find_model(name)
    model = spec.model_class(spec.config_class(**settings), DataShape(9, 9, 99))
    assert sum(parameter.numel() for parameter in model.parameters() if parameter.requires_grad) == count


@pytest.mark.parametrize(
    ("file", "task"), [("best_configs", "random"), ("best_configs_node_classification", "node_classification")]
)
def test_tuned_settings_equal_the_published_tables(file, task):
    checked = 0
    for row in csv.DictReader((REFERENCE / f"{file}.csv").read_text().splitlines()):
        name, _, purpose = row["model"].partition(":")
        for variant in {name, f"{name}+DA"} & set(MODELS):
            spec = find_model(variant)
            presets = (spec.preset(row["dataset"], True, which) for which in (purpose or "random", purpose or task))
            config = build(spec.config_class, *presets)
            for flag, value in parse_known(spec.config_class, {row["flag"]: row["value"]}).items():
                assert getattr(config, flag) == value, row
                checked += 1
    assert checked > 50
