"""Generated graphs, small models, and plain look-ups to check the fast ones against."""

import importlib
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch

from commands.parsing import run_command
from models.base import DataShape
from models.registry import all_models, find_model
from utils.data.datasets import Dataset, write_dataset
from utils.data.events import Events
from utils.sampling.temporal_graph import TemporalGraph
from utils.settings import build

ROOT = Path(__file__).resolve().parents[1]
REFERENCE = ROOT / "tests" / "reference"
MODELS = list(all_models())
TRAINABLE = [name for name in MODELS if find_model(name).model_class.trainable]
WIDTH = 12
SMALL = {
    "num_neighbors": 4, "time_feat_dim": 8, "channel_embedding_dim": 4, "max_input_sequence_length": 6,
    "position_feat_dim": 6, "num_walk_heads": 2, "time_gap": 7, "attention_dim": 5, "feed_forward_dim": 16,
    "memory_dim": 16, "block_size": 2, "segment_size": 4, "num_state_vectors": 3, "num_hops": 2,
    "num_second_hop_neighbors": 2, "rp_time_decay_weight": 0.01, "num_partners": 3, "num_trees": 20,
    "max_passes": 2, "max_train_queries": 1000,
}  # fmt: skip


def make_events(src, dst, time):
    src, dst = torch.as_tensor(src, dtype=torch.long), torch.as_tensor(dst, dtype=torch.long)
    return Events(src, dst, torch.as_tensor(time, dtype=torch.float64), torch.arange(1, len(src) + 1))


def random_events(seed=0, count=300, nodes=20, moments=120, start=0.0):
    """With ties, repeats, self-loops, a few busy nodes and some that are never used."""
    generator = np.random.default_rng(seed)
    weights = 1 / np.arange(1, nodes - 1)
    src, dst = generator.choice(nodes - 2, (2, count), p=weights / weights.sum()) + 1
    return make_events(src, dst, start + np.sort(generator.integers(moments, size=count)))


def make_dataset(events, nodes=None, node_width=3, edge_width=2, name="made", seed=0):
    generator, nodes = torch.Generator().manual_seed(seed), nodes or int(events.nodes().max())
    node_features = torch.randn(nodes + 1, node_width, generator=generator)
    edge_features = torch.randn(len(events) + 1, edge_width, generator=generator)
    node_features[0], edge_features[0] = 0, 0
    labels = (node_features[events.src].sum(1) > 0).float()
    return Dataset(name, events, labels, node_features, edge_features, node_width, edge_width)


def make_graph(events, nodes=20, **widths):
    dataset = make_dataset(events, nodes, **widths)
    return TemporalGraph(events, dataset.node_features, dataset.edge_features)


def save_dataset(dataset, data_dir="processed_data"):
    folder = Path(data_dir) / dataset.name
    folder.mkdir(parents=True)
    features = dataset.node_features[1:].numpy(), dataset.edge_features[1:].numpy()
    write_dataset(folder, dataset.name, dataset.events, dataset.labels.numpy(), *features)
    return folder


def small_model(name, nodes=20, **settings):
    spec = find_model(name)
    config = build(spec.config_class, SMALL, settings)
    return spec.model_class(config, DataShape(nodes, nodes, 300, WIDTH, WIDTH, WIDTH)).eval()


def small_flags(name):
    """Those of SMALL that the model has."""
    fields = find_model(name).config_class.__dataclass_fields__
    return {key: value for key, value in SMALL.items() if key in fields}


def history(events, node, time):
    """(neighbour, edge, time) of each entry before the time, by a scan."""
    entries = []
    for src, dst, when, edge in zip(*(column.tolist() for column in vars(events).values()), strict=True):
        if when < time:
            entries += [(dst, edge, when)] * (src == node) + [(src, edge, when)] * (dst == node)
    return entries


def left_padded(entries, count):
    entries = entries[-count:] if count else []
    return [(0, 0, 0.0)] * (count - len(entries)) + entries


def arguments(flags):
    return [word for name, value in flags.items() for word in (f"--{name}", str(value))]


def run(script, *words, **flags):
    """A script's exit status, run in this process."""
    return run_command(lambda: importlib.import_module(script).main([*words, *arguments(flags)]))


def launch(script, **flags):
    command = [sys.executable, str(ROOT / f"{script}.py"), *arguments(flags)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
