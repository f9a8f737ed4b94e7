"""With the reference implementations' weights, each model gives their logits."""

import contextlib
import itertools
import re
from pathlib import Path

import numpy as np
import pytest
import torch

from models.base import DataShape, Stateful
from models.CRAFT import CRAFT, CRAFTConfig
from models.registry import find_model
from utils.data.datasets import trim_zero_columns
from utils.data.events import Events
from utils.device.skipping import fixed_shapes
from utils.sampling.temporal_graph import TemporalGraph
from utils.settings import parse_known

REFERENCE = Path(__file__).parent / "reference"
COMMON = {"time_feat_dim": 8, "num_neighbors": 6, "num_heads": 2, "num_walk_heads": 2, "num_layers": 2}
SETTINGS = {
    "TGAT": {},
    "TCL": {},
    "TGN": {"num_layers": 1},
    "JODIE": {},
    "DyRep": {"num_layers": 1},
    "CAWN": {"position_feat_dim": 8, "walk_length": 1},
    "CAWN_2": {"position_feat_dim": 8, "walk_length": 2},
    "GraphMixer": {"time_gap": 10},
    "DyGFormer": {"channel_embedding_dim": 6, "max_input_sequence_length": 8, "patch_size": 2},
    "TIDFormer": {"channel_embedding_dim": 6, "pair_dim": 4, "calendar_unit": "weekly", "bie_beta": 0},
}
RENAMES = [
    (r"^encoder\.(embedding_module\.)?", ""),
    (r"decoder.fc1", "decoder.hidden"),
    (r"decoder.fc2", "decoder.logit"),
    (r"time_encoder.w.weight", "time_encoder.frequency"),
    (r"time_encoder.w.bias", "time_encoder.shift"),
    (r"temporal_conv_layers.(\d).(query|key|value)_projection", r"attention.layers.\1.\2"),
    (r"temporal_conv_layers.(\d).layer_norm", r"attention.layers.\1.norm"),
    (r"temporal_conv_layers.(\d).residual_fc", r"attention.layers.\1.out"),
    (r"merge_layers.(\d).fc1", r"attention.layers.\1.merge"),
    (r"merge_layers.(\d).fc2", r"attention.layers.\1.merge_out"),
    (r"memory_updater.memory_updater", "cell"),
    (r"^linear_layer", "projection"),
    (r"transformers|mlp_mixers", "blocks"),
    (r"walk_encoder.transformer_encoder", "block"),
    (r"multi_head_attention.in_proj_", "attention.qkv."),
    (r"multi_head_attention.out_proj", "attention.out"),
    (r"linear_layers.0", "feed_forward.up"),
    (r"linear_layers.1", "feed_forward.down"),
    (r"norm_layers.0", "attention_norm"),
    (r"norm_layers.1", "feed_forward_norm"),
    (r"_feedforward.ffn.0", "_mix.up"),
    (r"_feedforward.ffn.3", "_mix.down"),
    (r"projection_layer.(node|edge|time|pair)", r"\1_channel"),
    (r"projection_layer.(neighbor_co_occurrence|bie)", "count_channel"),
    (r"projection_layer.mte", "time_channel"),
    (r"projection_layer.ste", "trend_channel"),
    (r"^projection_layer|walk_encoder.projection_layers.0", "projection"),
    (r"output_layer|walk_encoder.projection_layers.1", "output"),
    (r"depth_embedding", "position"),
    (r"neighbor_co_occurrence_encoder.\w+", "count_encoder.network"),
    (r"position_encoder.position_encode_layer", "position_encoder"),
    (r"walk_encoder.(\w+)_encoder.bilstm_encoder.(\w+)_l0", r"\1_lstm.forward_cell.\2"),
    (r"decompose_encoder.(\w+)_linear", r"\1"),
    (r"bie_encoder.(src|dst)_\w+", r"\1_counts.network"),
    (r"reduce_layer", "reduce"),
    (r"weightagg_pair", "pair_weight"),
    (r"weightagg", "token_weight"),
]
CRAFT_RENAMES = [
    (r"node_embedding", "embedding"),
    (r"position_embedding", "position"),
    (r"cross_attention.layer", "blocks"),
    (r"multi_head_attention.LayerNorm", "attention_norm"),
    (r"multi_head_attention.dense", "attention.out"),
    (r"multi_head_attention", "attention"),
    (r"feed_forward.LayerNorm", "feed_forward_norm"),
    (r"dense_1", "0"),
    (r"dense_2", "2"),
    (r"repeat_times_projection.lins", "repeat_encoder"),
    (r"LayerNorm_repeat_times", "repeat_encoder.1"),
    (r"time_projection.lins", "elapsed_encoder"),
    (r"LayerNorm_time_intervals", "elapsed_encoder.1"),
    (r"LayerNorm", "norm"),
    (r"output_layer.lins.0", "output.0"),
    (r"output_layer.act", "output.1"),
    (r"output_layer.lins.1", "output.3"),
]


def renamed(stored, renames):
    weights = {}
    for key in stored:
        if key.startswith("weight/") and "w_calendar" not in key:
            name = key.removeprefix("weight/")
            for pattern, replacement in renames:
                name = re.sub(pattern, replacement, name)
            weights[name] = torch.from_numpy(stored[key])
    return weights


def reference_graph():
    graph = {name: torch.from_numpy(array) for name, array in np.load(REFERENCE / "graph.npz").items()}
    return graph, Events(graph["src"].long(), graph["dst"].long(), graph["time"], torch.arange(1, 1001))


def our_weights(stored):
    weights = renamed(stored, RENAMES)
    weights["time_encoder.frequency"] = weights["time_encoder.frequency"][:, 0]
    for lstm in ("feature_lstm", "position_lstm"):
        if weights.pop(f"{lstm}.forward_cell.weight_hh_reverse", None) is not None:
            reverse = {}
            for name in ("weight_ih", "bias_ih", "bias_hh"):
                write, _, new, read = weights.pop(f"{lstm}.forward_cell.{name}_reverse").chunk(4)
                reverse[name] = torch.cat([write, new, read])
            weights[f"{lstm}.backward_weight"] = reverse["weight_ih"]
            weights[f"{lstm}.backward_biases"] = torch.stack([reverse["bias_ih"], reverse["bias_hh"]])
    return weights


@pytest.mark.parametrize("shapes", [contextlib.nullcontext, fixed_shapes])
@pytest.mark.parametrize("features", ["features", "zeros"])
@pytest.mark.parametrize("file", SETTINGS)
@torch.no_grad()
def test_logits_equal_the_references(file, features, shapes):
    graph, events = reference_graph()
    tables = (graph[f"{kind}_features"].float() * (features == "features") for kind in ("node", "edge"))
    past = TemporalGraph(events, *map(trim_zero_columns, tables))

    spec, stored = find_model(file.removesuffix("_2")), np.load(REFERENCE / f"{file}.npz")
    config = spec.config_class(**parse_known(spec.config_class, COMMON | SETTINGS[file]))
    model = spec.model_class(config, DataShape(70, 70, 1000, 12, 12, 12)).eval()
    model.fit(past, seed=0)
    model.load_state_dict(_buffers(model) | our_weights(stored))

    logits = []
    with shapes():
        for rows in torch.arange(1000).split(100):
            batch = events[rows]
            logits.append(model(past, batch.src, torch.stack([batch.dst, graph["negative_dst"][rows]], 1), batch.time))
            if isinstance(model, Stateful):
                model.observe(past, batch)
    np.testing.assert_allclose(torch.cat(logits), stored[f"logits/{features}"], atol=1e-4, rtol=0)


@pytest.mark.parametrize("shapes", [contextlib.nullcontext, fixed_shapes])
@pytest.mark.parametrize("file", ["CRAFT", "CRAFT_R"])
@torch.no_grad()
def test_crafts_logits_equal_the_references(file, shapes):
    (graph, events), stored = reference_graph(), np.load(REFERENCE / f"{file}.npz")
    weights = renamed(stored, CRAFT_RENAMES)
    for layer, kind in itertools.product(("blocks.0.attention", "blocks.1.attention"), ("weight", "bias")):
        parts = [weights.pop(f"{layer}.{part}.{kind}") for part in ("query", "key", "value")]
        weights[f"{layer}.qkv.{kind}"] = torch.cat(parts)
    config = CRAFTConfig(num_neighbors=6, embedding_size=12, count_repeats=file == "CRAFT_R")
    model = CRAFT(config, DataShape(70, 70, 1000)).eval()
    model.load_state_dict(_buffers(model) | weights)

    past, candidates = TemporalGraph.without_features(events), torch.stack([events.dst, graph["negative_dst"]], 1)
    with shapes():
        errors = (model(past, events.src, candidates, events.time) - torch.from_numpy(stored["logits"])).abs()
    assert errors[past.history(events.src, events.time).size > 0].max() < 1e-4
    assert errors.max() < 1e-3  # the reference adds −10,000 to all of an empty history's scores, which rounds them


def _buffers(model):
    return {name: value for name, value in model.state_dict().items() if name not in dict(model.named_parameters())}
