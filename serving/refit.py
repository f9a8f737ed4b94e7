"""Training a model again on every event that a predictor knows."""

from dataclasses import asdict, replace

import torch

from serving.live_graph import LiveGraph
from serving.live_model import LiveModel
from serving.live_state import Waypoints
from training.code_identity import code_fingerprint
from training.link_trainer import LinkTrainer
from training.recipe import Recipe
from training.settings import Hardware
from training.setup import runtime_for
from training.split_data import SplitData
from utils.data.datasets import Dataset
from utils.device.runtime import CPU
from utils.errors import DiffDyGError
from utils.progress import note


def refitted(live: LiveModel, recipe: Recipe, hardware: Hardware, num_epochs: int | None) -> LiveModel:
    """From new weights, with the same settings and seed. No events are left to validate or test on."""
    epochs, seed = num_epochs or live.record.get("best_epoch"), live.record["seed"]
    if recipe.training and not epochs:
        raise DiffDyGError("This model does not record its best epoch. Say how long to train: refit(num_epochs=N).")
    dataset, runtime = _as_dataset(live.graph), runtime_for(recipe.spec.model_class, hardware, training=True)
    data = SplitData(dataset, recipe.protocol, runtime.device, all_for_training=True)
    replay = runtime.on_gpu and hardware.cuda_graphs and not data.full_graph.features_on_host
    trainer = LinkTrainer(recipe, data, runtime, seed, replay=replay)
    for epoch in range(1, epochs + 1) if epochs and recipe.training else ():
        note(f"Refitting, epoch {epoch} of {epochs}: loss {trainer.train_epoch(epoch, foretell=epoch == 1):.4f}")

    record = live.record | {"refitted": True, "best_epoch": epochs, "model_code": code_fingerprint(recipe.spec)}
    record |= {"shape": asdict(data.shape), "data": data.record()}
    graph = LiveGraph.of(dataset, live.graph.all_ids(), runtime.device, seed)
    return LiveModel(record, trainer.model.eval(), live.runtime, graph, Waypoints(seed))


def _as_dataset(graph: LiveGraph) -> Dataset:
    past, events = graph.past, graph.past.events.to(CPU)
    edge_features = past.stored_edge_features.cpu()[torch.cat([events.edge.new_zeros(1), events.edge])]
    return replace(
        graph.dataset,
        events=replace(events[torch.arange(len(events))], edge=torch.arange(1, len(events) + 1)),
        labels=torch.zeros(len(events)),
        node_features=past.node_features.cpu().clone(),
        edge_features=edge_features,
        folder=None,
    )
