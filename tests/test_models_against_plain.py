"""Each fast model equals a plain, slow one, gradients included."""

import contextlib
import itertools
from collections import Counter
from functools import partial

import numpy as np
import plain_models as plain
import pytest
import torch
from helpers import TRAINABLE, make_graph, random_events, small_model

from models.base import Stateful
from models.CNEN import slot_of
from models.layers import basic
from utils.device.skipping import fixed_shapes

EVENTS = random_events()
# Early and late times, a self-loop, a repeated query and nodes without any event.
QUERIES = [(1, 2, 0.0), (3, 1, 2.0), (2, 2, 30.0), (1, 5, 60.0), (1, 5, 60.0), (1, 20, 60.0), (19, 20, 90.0)]
QUERIES += [(7, 4, 100.5), (9, 12, 119.0), (2, 1, 500.0)]


def ask(model, past):
    src, dst, time = zip(*QUERIES, strict=True)
    return model(past, torch.tensor(src), torch.tensor(dst)[:, None], torch.tensor(time).double())[:, 0]


def with_gradients(model, logits):
    weights = [parameter for parameter in model.parameters() if parameter.requires_grad]
    total = (logits * torch.linspace(-1, 2, len(logits))).sum()
    return logits, torch.autograd.grad(total, weights, allow_unused=True, materialize_grads=True)


def shaken(model):
    """Gains of 1 and biases of 0 would hide mistakes."""
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            parameter += 0.1 * torch.randn_like(parameter) * ("frequency" not in name)
    return model


def assert_equal_to(model, past, one_query):
    expected = with_gradients(model, torch.stack([one_query(*query) for query in QUERIES]))
    for shapes in (contextlib.nullcontext, fixed_shapes):
        with shapes():
            torch.testing.assert_close(with_gradients(model, ask(model, past)), expected, atol=2e-4, rtol=2e-3)


@pytest.mark.parametrize(
    ("name", "function", "settings"),
    [
        ("DiffDyG", plain.diffdyg, {}),
        ("DiffDyG", plain.diffdyg, {"num_hops": 1, "differential_attention": False}),
        ("DiffDyG", plain.diffdyg, {"num_hops": 3, "rope": False, "num_heads": 4, "num_kv_heads": 2}),
        ("DiffDyG", plain.diffdyg, {"spatial_encoding": False, "num_heads": 8, "num_layers": 1}),
        ("DiffDyGPlus", plain.diffdyg_plus, {}),
        ("DiffDyGPlus", plain.diffdyg_plus, {"num_layers": 2, "without": "walks"}),
        ("TIDFormer", plain.tidformer, {}),
        ("TIDFormer+DA", plain.tidformer, {"calendar_unit": "none", "num_segments": 100, "trend_window": 2}),
        ("RepeatMixer", plain.repeat_mixer, {"high_order": False}),
        ("RepeatMixer", plain.repeat_mixer, {}),
        ("RepeatMixer", plain.repeat_mixer, {"num_neighbors": 70, "num_layers": 1}),
        ("HOT", plain.hot, {}),
        ("HOT", plain.hot, {"num2hop": 0}),
        ("HOT", plain.hot, {"num2hop": 2, "patch_size": 2, "max_input_sequence_length": 7}),
    ],
)
def test_models_without_state(name, function, settings):
    model, past = shaken(small_model(name, **settings)), make_graph(EVENTS)
    model.fit(past, 0)
    assert_equal_to(model, past, partial(function, model, past))


@pytest.mark.parametrize(
    ("name", "make", "settings"),
    [
        ("CNEN", partial(plain.PlainCNEN, slot_of=slot_of), {}),
        ("TPNet", plain.PlainTPNet, {}),
        ("TPNet", plain.PlainTPNet, {"snapshot_seconds": 3}),
    ],
)
def test_models_with_state(name, make, settings):
    model, past = shaken(small_model(name, **settings)), make_graph(EVENTS)
    slow = make(model, past)
    for start in (0, 40, 80):
        model.observe(past, EVENTS[start : start + 40])
        slow.observe(EVENTS[start : start + 40])
    assert_equal_to(model, past, slow)


@pytest.mark.parametrize("slots", [4, 16, 32, 64, 128])
def test_cnen_hash_reaches_every_slot(slots):
    assert slot_of(torch.arange(1, 2000), slots).unique().tolist() == list(range(slots))


@pytest.mark.parametrize("beta", [0, 2.5])
def test_tidformer_interaction_code(beta):
    model, past = small_model("TIDFormer", bie_beta=beta), make_graph(EVENTS)
    for u, v, t in QUERIES:
        slots, roots, time = model.sample(past, torch.tensor([u]), torch.tensor([v]), torch.tensor([t]).double())
        fast = model._interaction_code(past, slots.node, roots, time)
        torch.testing.assert_close(fast, plain.interaction_code(model, past, u, v, t))


@pytest.mark.parametrize("widths", [{}, {"node_width": 0, "edge_width": 0}])
@pytest.mark.parametrize("name", TRAINABLE)
def test_cpu_shortcuts_change_no_gradient(name, widths, monkeypatch):
    monkeypatch.setattr(basic, "_CONVOLUTION_FROM_PRODUCTS", 1)
    monkeypatch.setattr(basic, "convolution_is_faster", lambda: True)
    model, past = shaken(small_model(name)), make_graph(EVENTS, **widths)
    if isinstance(model, Stateful):
        with torch.no_grad():
            model.observe(past, EVENTS[:50])
    with fixed_shapes():
        expected = with_gradients(model, ask(model, past))
    torch.testing.assert_close(with_gradients(model, ask(model, past)), expected, atol=1e-3, rtol=2e-3)


@pytest.mark.parametrize("name", ["DyGFormer", "TCL", "TIDFormer"])
def test_da_variants_change_only_the_attention(name):
    base, variant = small_model(name), small_model(f"{name}+DA")
    missing = variant.load_state_dict(base.state_dict(), strict=False)
    assert missing.missing_keys == ["blocks.0.attention.lambda_", "blocks.1.attention.lambda_"]
    assert not missing.unexpected_keys
    assert not torch.allclose(ask(base, make_graph(EVENTS)), ask(variant, make_graph(EVENTS)))


@pytest.mark.parametrize(
    ("mode", "window"),
    [
        ("unlimited_memory", "fixed_proportion"),
        ("repeat_threshold_memory", "fixed_proportion"),
        ("time_window_memory", "fixed_proportion"),
        ("time_window_memory", "repeat_interval"),
    ],
)
def test_edge_bank(mode, window):
    model, past = small_model("EdgeBank", edge_bank_memory_mode=mode, time_window_mode=window), make_graph(EVENTS)
    grid = list(itertools.product(range(1, 21), repeat=2))
    src, dst = torch.tensor(grid).T
    assert not model(past, src, dst[:, None], src.double()).any()
    for begin, end in itertools.pairwise([0, 100, 130, 140, 143, 160, 290, 300]):
        model.observe(past, EVENTS[begin:end])
        pairs, times = list(zip(EVENTS.src.tolist(), EVENTS.dst.tolist(), strict=True))[:end], EVENTS.time[:end].numpy()
        counts = Counter(pairs)
        gaps = [np.diff(times[[other == pair for other in pairs]]).mean() for pair, n in counts.items() if n > 1]
        start = np.quantile(times, 0.85) if window == "fixed_proportion" else times[-1] - sum(gaps) / len(counts)
        bank = {
            "unlimited_memory": set(pairs),
            "repeat_threshold_memory": {pair for pair, n in counts.items() if n >= end / len(counts)},
            "time_window_memory": {pair for pair, time in zip(pairs, times, strict=True) if time >= start},
        }[mode]
        assert model(past, src, dst[:, None], src.double())[:, 0].tolist() == [pair in bank for pair in grid]
