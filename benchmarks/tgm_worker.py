"""One measurement of a training step built from the installed tgm-lib's sampler and layers. speed.py starts it.

TGM ships TGAT and GraphMixer only as layers, so they are stacked here, at our sizes. Its GraphMixer gets no node
encoder and its TGN is PyG's lighter network; both favour TGM.
"""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import tgm
import torch
from tgm import hooks
from tgm import nn as layers
from tgm.data import DGData, DGDataLoader
from tgm.nn.encoder import tgn
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks.timing import BATCH, median_ms, peak_mb, read_job, training_starts
from commands.choices import new_setup
from models.registry import find_model

WIDTH = 172
# From a batch to embeddings: of sources and destinations for the positives, and then for the negatives.
Encode = Callable[[Any], tuple[Tensor, ...]]


def _shared_source(embeddings: Tensor) -> tuple[Tensor, ...]:
    src, dst, wrong = embeddings.chunk(3)
    return src, dst, src, wrong


def _gaps(batch: Any, hop: int) -> Tensor:
    return batch.seed_times[hop][:, None] - batch.nbr_edge_time[hop]


def tgat(config: Any, nodes: Tensor, parts: nn.ModuleList) -> tuple[Encode, list[int]]:
    clock, depth = layers.Time2Vec(config.time_feat_dim), config.num_layers
    attention = [
        layers.TemporalAttention(config.num_heads, WIDTH, WIDTH, config.time_feat_dim, config.dropout)
        for _ in range(depth)
    ]
    merges = [
        nn.Sequential(nn.Linear(layer.out_dim + WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH))
        for layer in attention
    ]
    parts.extend([clock, *attention, *merges])

    def embed(batch: Any, layer: int, hop: int) -> Tensor:
        raw = nodes[batch.nbr_nids[hop - 1].flatten() if hop else batch.seed_nids[0]]
        if layer == 0:
            return raw
        below, ids = embed(batch, layer - 1, hop + 1), batch.nbr_nids[hop]
        inputs = embed(batch, layer - 1, hop), clock(raw.new_zeros(len(raw))), batch.nbr_edge_x[hop]
        mixed = attention[layer - 1](*inputs, below.view(*ids.shape, -1), clock(_gaps(batch, hop)), ids >= 0)
        return merges[layer - 1](torch.cat([mixed, raw], 1))

    return lambda batch: _shared_source(embed(batch, depth, 0)), [config.num_neighbors] * depth


def graph_mixer(config: Any, nodes: Tensor, parts: nn.ModuleList) -> tuple[Encode, list[int]]:
    clock, output = layers.Time2Vec(config.time_feat_dim).requires_grad_(False), nn.Linear(WIDTH, WIDTH)
    mixers = (layers.MLPMixer(config.num_neighbors, WIDTH, dropout=config.dropout) for _ in range(config.num_layers))
    stack = nn.Sequential(nn.Linear(WIDTH + config.time_feat_dim, WIDTH), *mixers)
    parts.extend([clock, stack, output])

    def encode(batch: Any) -> tuple[Tensor, ...]:
        return _shared_source(output(stack(torch.cat([batch.nbr_edge_x[0], clock(_gaps(batch, 0))], -1)).mean(1)))

    return encode, [config.num_neighbors]


def _by_pairs(encoder: nn.Module, nodes: Tensor, batch: Any) -> tuple[Tensor, ...]:
    rows, found = torch.arange(3 * BATCH, device=nodes.device).view(3, -1), []
    for end, own in ((batch.edge_dst, rows[:2].flatten()), (batch.neg, rows[::2].flatten())):
        history = batch.nbr_nids[0][own], batch.nbr_edge_time[0][own], batch.nbr_edge_x[0][own]
        found += encoder(nodes, torch.stack([batch.edge_src, end]), batch.edge_time, *history)
    return tuple(found)


def dygformer(config: Any, nodes: Tensor, parts: nn.ModuleList) -> tuple[Encode, list[int]]:
    parts.append(encoder := layers.DyGFormer(WIDTH, WIDTH, **vars(config), device=nodes.device))
    return lambda batch: _by_pairs(encoder, nodes, batch), [config.max_input_sequence_length - 1]


def tpnet(config: Any, nodes: Tensor, parts: nn.ModuleList) -> tuple[Encode, list[int]]:
    settings = len(nodes), config.rp_num_layer, config.rp_time_decay_weight, 0
    walks = layers.RandomProjectionModule(
        *settings, use_matrix=False, enforce_dim=min(110, len(nodes)), device=nodes.device
    )
    sizes = WIDTH, WIDTH, config.time_feat_dim, WIDTH, config.num_neighbors, config.num_layers, config.dropout
    parts.append(encoder := layers.TPNet(*sizes, walks, nodes.device))

    def encode(batch: Any) -> tuple[Tensor, ...]:
        embeddings = _by_pairs(encoder, nodes, batch)
        walks.update(batch.edge_src, batch.edge_dst, batch.edge_time)
        return embeddings

    return encode, [config.num_neighbors]


def memory_network(config: Any, nodes: Tensor, parts: nn.ModuleList) -> tuple[Encode, list[int]]:
    sizes = WIDTH, WIDTH, config.time_feat_dim
    memory = layers.TGNMemory(len(nodes), *sizes, tgn.IdentityMessage(*sizes), tgn.LastAggregator()).to(nodes.device)
    attention = tgn.GraphAttentionEmbedding(WIDTH, WIDTH, WIDTH, memory.time_enc)
    parts.extend([memory, attention])
    memory.reset_state()

    def encode(batch: Any) -> tuple[Tensor, ...]:
        memory.detach()
        roots, others = batch.seed_nids[0], batch.nbr_nids[0]
        real = others >= 0
        ends = torch.stack([roots[:, None].expand_as(others)[real], others[real]])
        edges = batch.global_to_local(ends.flatten()).view(2, -1).long()
        state = attention(*memory(batch.unique_nids), edges, batch.nbr_edge_time[0][real], batch.nbr_edge_x[0][real])
        memory.update_state(batch.edge_src, batch.edge_dst, batch.edge_time, batch.edge_x)
        return _shared_source(state[batch.global_to_local(roots)])

    return encode, [config.num_neighbors]


BUILDERS = {"TGAT": tgat, "GraphMixer": graph_mixer, "DyGFormer": dygformer, "TPNet": tpnet, "TGN": memory_network}


def main() -> None:
    job = read_job()
    flags = {"data_dir": job["data_dir"], "gpu": job["gpu"], "dataset_name": job["dataset"], "load_best_configs": True}
    setup = new_setup(flags, find_model(job["model"]), training=True)
    dataset, events, device = setup.data.dataset, setup.data.splits.train, setup.runtime.device
    nodes, edges = (
        F.pad(x, (0, WIDTH - x.shape[1])) for x in (dataset.node_features, dataset.edge_features[events.edge])
    )
    data = DGData.from_raw(events.time.long(), torch.stack([events.src, events.dst], 1).int(), edges)

    parts = nn.ModuleList([decoder := layers.LinkPredictor(WIDTH, hidden_dim=WIDTH)])
    encode, counts = BUILDERS[job["model"]](setup.recipe.config, nodes.to(device), parts)
    optimizer = torch.optim.Adam(parts.to(device).parameters(), 1e-4)
    manager = hooks.HookManager(["train"])
    manager.register("train", hooks.NegativeEdgeSamplerHook(int(events.dst.min()), int(events.dst.max())))
    seeds = ["edge_src", "edge_dst", "neg"], ["edge_time", "edge_time", "neg_time"]
    manager.register("train", hooks.RecencyNeighborHook(len(nodes), counts, *seeds))
    if job["model"] == "TGN":
        manager.register("train", hooks.DeduplicationHook())

    def step(start: int) -> None:
        optimizer.zero_grad()
        src, dst, src_again, wrong = encode(next(batches))
        (F.softplus(-decoder(src, dst)) + F.softplus(decoder(src_again, wrong))).mean().backward()
        optimizer.step()

    with manager.activate("train"):
        batches = iter(DGDataLoader(tgm.DGraph(data, device), BATCH, hook_manager=manager))
        start_s, starts = time.time() - job["launched"], training_starts(len(events))
        for _ in range(starts.start // BATCH):  # its sampler learns the history by being led through it
            next(batches)
        step_ms = median_ms(step, starts, job["seconds"], warm_up=1)
    print(json.dumps({"step_ms": step_ms, "start_s": start_s, "peak_mb": peak_mb()}))


if __name__ == "__main__":
    main()
