import contextlib
import math

import plain_models as plain
import pytest
import torch
from torch.nn import functional as F

from models.layers import attention
from models.layers.attention import Attention
from models.layers.blocks import PreNormBlock
from models.layers.dropout import Dropout, drops
from models.layers.node_embedding import NodeEmbedding
from models.layers.time_encoding import TimeEncoder
from utils.device.skipping import Distinct, Layout, RepeatedTokens, fixed_shapes

VALID = torch.tensor([[1, 1, 1, 1, 1], [1, 0, 0, 1, 1], [1, 0, 0, 0, 0]] * 9).bool()
SETTINGS = [
    {"heads": 2, "head_dim": 10, "kv_heads": 1, "differential": True, "rope": True, "bias": False},
    {"heads": 8, "head_dim": 6, "kv_heads": 2, "differential": True, "depth": 1},
    {"heads": 2, "head_dim": 8, "kv_heads": 1, "rope": True},
    {"heads": 3, "differential": True},
]


def outputs(layer, x, context, plainly):
    if plainly:
        sequences = [(row[valid], valid.nonzero()[:, 0].tolist()) for row, valid in zip(x, VALID, strict=True)]
        others = [None] * len(x) if context is None else [row[valid] for row, valid in zip(context, VALID, strict=True)]
        y = torch.cat([plain.attention(layer, *own, other)[0] for own, other in zip(sequences, others, strict=True)])
    else:
        layout = Layout.of(VALID)
        y = layout.unpack(layer(layout.pack(x), layout, None if context is None else (layout.pack(context), layout)))[
            VALID
        ]
    return y, torch.autograd.grad(y.sin().sum(), [x, *layer.parameters()])


@pytest.mark.parametrize("path", [contextlib.nullcontext, fixed_shapes], ids=["explicit", "fused"])
@pytest.mark.parametrize("cross", [False, True])
@pytest.mark.parametrize("settings", SETTINGS)
def test_attention_equals_the_papers_equation(settings, cross, path):
    layer, x = Attention(12, **settings), torch.randn(*VALID.shape, 12, requires_grad=True)
    context = torch.randn_like(x) if cross else None
    with path():
        torch.testing.assert_close(
            outputs(layer, x, context, False), outputs(layer, x, context, True), atol=1e-4, rtol=1e-4
        )


def test_flash_attn_is_called_as_it_documents(monkeypatch):
    def flash_attn_func(q, k, v, dropout_p=0.0, softmax_scale=None):
        """Takes (batch, length, heads, width), with one width of a multiple of 8, and no mask."""
        calls.append(q.shape[-1] == k.shape[-1] == v.shape[-1] and q.shape[-1] % 8 == 0)
        weights = (torch.einsum("nqhd,nkhd->nhqk", q, k) * softmax_scale).softmax(-1)
        return torch.einsum("nhqk,nkhd->nqhd", F.dropout(weights, dropout_p), v)

    monkeypatch.setattr(attention, "flash_attn_func", flash_attn_func)
    monkeypatch.setattr(attention, "_flash_applies", lambda q: True)
    calls, layer, x = [], Attention(12, **SETTINGS[0]), torch.randn(*VALID.shape, 12, requires_grad=True)
    with fixed_shapes():
        torch.testing.assert_close(outputs(layer, x, None, False), outputs(layer, x, None, True), atol=1e-4, rtol=1e-4)
    assert calls == [True]


@pytest.mark.parametrize("settings", SETTINGS)
def test_attention_returns_its_maps(settings):
    layer, x = Attention(12, **settings), torch.randn(5, 12)
    with layer.recording() as maps:
        layer(x, Layout(1, 5))
    torch.testing.assert_close(maps[0].signed[0], plain.attention(layer, x, list(range(5)))[1])


def test_lambda_starts_by_depth():
    starts = [Attention(4, 1, differential=True, depth=depth).lambda_.item() for depth in (0, 1)]
    assert starts == pytest.approx([0.2, 0.8 - 0.6 * math.exp(-0.3)])


def test_time_encoding_keeps_its_phase_at_large_gaps_and_in_bfloat16():
    encoder, gaps = TimeEncoder(100), torch.tensor([0, 1, 2**24 + 1, 1e9 + 0.5, 1], dtype=torch.float64)
    exact = torch.cos(gaps[:, None] * encoder.frequency + encoder.shift)
    with torch.autocast("cpu", torch.bfloat16):
        encoded = encoder(gaps)
    torch.testing.assert_close(encoded, exact.float(), atol=1e-5, rtol=0)
    ours, theirs = (torch.autograd.grad(values.sum(), list(encoder.parameters())) for values in (encoded, exact))
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-3)


def test_dropout_masks_have_the_rate_and_are_independent_and_seeded():
    ones, dropout = torch.ones(200_000), Dropout(0.2)
    first, second = dropout(ones), dropout(ones)
    assert first.unique().tolist() == [0, 1.25]
    assert first.mean() == pytest.approx(1, abs=0.005)
    assert ((first == 0) & (second == 0)).float().mean() == pytest.approx(0.04, abs=0.002)
    assert torch.stack([dropout(ones[:3]) for _ in range(3000)]).mean(0) == pytest.approx([1, 1, 1], abs=0.04)
    dropout(torch.ones(3_000_000))
    torch.manual_seed(0)
    assert torch.equal(dropout(ones), first)


def test_distinct_rows_spread_back():
    ids, time = torch.randint(9, (500, 2)), torch.randint(2, (500,)).double() + 2**40
    distinct = Distinct(ids, time, exact=True)
    assert len(distinct.pick(ids)) == len({(*row, when) for row, when in zip(ids.tolist(), time.tolist(), strict=True)})
    assert torch.equal(distinct.spread(distinct.pick(ids)), ids)
    assert torch.equal(distinct.spread(distinct.pick(time)), time)


@pytest.mark.parametrize(("training", "rate", "rows"), [(False, 0.5, 99), (True, 0, 99), (True, 0.5, 135)])
def test_padding_is_computed_once_unless_dropout_tells_it_apart(training, rate, rows):
    block = PreNormBlock(8, 2, rate).train(training)
    tokens = torch.where(VALID[..., None], torch.randn(*VALID.shape, 8), torch.randn(len(VALID), 1, 8))
    repeated, found = RepeatedTokens.padding(VALID, noisy=drops(block)), []
    assert rows <= len(repeated.pack(tokens)) < rows + 4  # with spare rows
    for layout in (repeated, Layout(*VALID.shape)):
        torch.manual_seed(0)
        z = block(layout.pack(tokens), layout)
        found.append([layout.unpack(z), *torch.autograd.grad(layout.mean(z).square().sum(), block.parameters())])
    torch.testing.assert_close(*found, atol=1e-4, rtol=1e-4)


def test_node_embedding_gives_zeros_for_padding_and_for_nodes_that_training_never_saw():
    def has_vector(layer):
        return layer(ids).any(1).tolist()

    layer, ids = NodeEmbedding(4, 3), torch.tensor([0, 1, 2, 3, 4, 5, 10**9])
    assert has_vector(layer.eval()) == [False, True, True, True, True, False, False]

    layer.train()(torch.tensor([[2, 4], [4, 99]])).sum().backward()
    assert layer.weight.grad[:, 0].tolist() == [0, 0, 1, 0, 2]
    with torch.no_grad():
        layer(ids)  # not a training step
    loaded = NodeEmbedding(4, 3).eval()
    loaded.load_state_dict(layer.state_dict())
    assert has_vector(loaded) == [False, False, True, False, True, False, False]
    assert torch.equal(loaded(ids)[2], layer.weight[2])
