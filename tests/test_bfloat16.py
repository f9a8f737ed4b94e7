"""A model trains in bfloat16 by default only if that gives the gradients that float32 does."""

import contextlib

import pytest
import torch
from helpers import TRAINABLE, make_graph, random_events, small_model
from torch.nn import functional as F

from models.base import Stateful
from models.layers.basic import working_precision
from models.layers.norms import LayerNorm
from models.layers.time_encoding import TimeEncoder
from models.registry import find_model
from utils.device.skipping import fixed_shapes

# Times and gaps that bfloat16 cannot hold, so that a time which passes through it is noticed.
EVENTS = random_events(count=400, moments=10**6, start=1.7e9)
BY_DEFAULT = [name for name in TRAINABLE if find_model(name).model_class.gains_from_bfloat16]
LEAST_COSINE, LARGEST_ERROR = 0.999, 0.25


def gradients(model, past, bfloat16):
    batch = EVENTS[300:364]
    with torch.autocast("cpu", torch.bfloat16, enabled=bfloat16):
        logits = model(past, batch.src, torch.stack([batch.dst, batch.dst % 20 + 1], 1), batch.time).float()
    # Unequal weights, or the gradients of an untrained model's positives and negatives would nearly cancel.
    loss = F.softplus(-logits[:, 0]).mean() + F.softplus(logits[:, 1]).mean() / 4
    weights = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
    return dict(zip(weights, torch.autograd.grad(loss, list(weights.values()), materialize_grads=True), strict=True))


def errors(name):
    """The cosine of the whole gradients, and each weight's relative error."""
    model, past = small_model(name, dropout=0).train(), make_graph(EVENTS)
    model.fit(past, 0)
    if isinstance(model, Stateful):
        with torch.no_grad():
            model.observe(past, EVENTS[:200])
    exact, rounded = gradients(model, past, False), gradients(model, past, True)
    # The frequencies' gradient is as large as the gaps, and would hide all the others.
    whole = [torch.cat([g.flatten() for key, g in side.items() if "frequency" not in key]) for side in (exact, rounded)]
    floor = 1e-3 * whole[0].norm()  # for weights whose true gradient is about zero
    relative = {key: float((rounded[key] - exact[key]).norm() / (exact[key].norm() + floor)) for key in exact}
    return float(F.cosine_similarity(*whole, dim=0)), relative


@pytest.mark.parametrize("shapes", [contextlib.nullcontext, fixed_shapes])
@pytest.mark.parametrize("name", BY_DEFAULT)
def test_gradients_are_float32s(name, shapes):
    with shapes():
        cosine, relative = errors(name)
    assert cosine > LEAST_COSINE
    assert 0 < max(relative.values()) < LARGEST_ERROR, relative


def test_gaps_rounded_to_bfloat16_would_be_noticed(monkeypatch):
    def rounding(self, gaps, mask=None):
        return encode(self, working_precision(gaps).double(), mask)

    encode = TimeEncoder.forward
    monkeypatch.setattr(TimeEncoder, "forward", rounding)
    assert max(errors("DiffDyG")[1].values()) > LARGEST_ERROR


def test_layer_norm_adds_up_the_gradients_of_many_tokens():
    norm = LayerNorm(8)
    with torch.autocast("cpu", torch.bfloat16):
        normed = norm(torch.randn(5000, 8).bfloat16())
    normed.sum().backward()
    assert normed.dtype == torch.bfloat16
    assert norm.bias.grad.tolist() == [5000] * 8
