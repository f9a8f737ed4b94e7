"""One measurement of a model in a DyGLib checkout, doing per batch what its scripts do. speed.py starts it."""

import importlib
import inspect
import json
import os
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch

# Imported by name: as `benchmarks.timing` it would need the project's root on the path.
timing = importlib.import_module("timing")
use_checkout = importlib.import_module("dyglib_checkout").use_checkout


def call(function: Any, values: dict[str, Any]) -> Any:
    return function(**{name: values[name] for name in inspect.signature(function).parameters if name in values})


def load(job: dict[str, Any]) -> tuple[dict[str, Any], Any, Any, Any]:
    sys.argv = ["", "--model_name", job["model"], "--dataset_name", job["dataset"], "--gpu", str(job["gpu"])]
    sys.argv.append("--load_best_configs")
    values = vars(importlib.import_module("utils.load_configs").get_link_prediction_args())
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        Path("processed_data").symlink_to(Path(job["folder"]).parent)
        loader = importlib.import_module("utils.DataLoader")
        nodes, edges, everything, train, validation, *_ = call(loader.get_link_prediction_data, values)
        os.chdir(job["checkout"])
    return values | {"node_raw_features": nodes, "edge_raw_features": edges}, everything, train, validation


def main() -> None:
    job = timing.read_job()
    use_checkout(Path(job["checkout"]))
    values, everything, train, validation = load(job)
    tools, metrics = importlib.import_module("utils.utils"), importlib.import_module("utils.metrics")
    samplers = [call(tools.get_neighbor_sampler, values | {"data": data, "seed": 0}) for data in (train, everything)]
    name = "MemoryModel" if job["model"] in ("TGN", "JODIE", "DyRep") else job["model"]
    module = importlib.import_module(f"models.{name}")
    values |= {"neighbor_sampler": samplers[0], "num_depths": values["num_neighbors"] + 1}
    encoder = call(getattr(module, name), values | {"num_tokens": values["num_neighbors"]})
    decoder = importlib.import_module("models.modules").MergeLayer(172, 172, 172, 1)
    model = torch.nn.Sequential(encoder, decoder).to(values["device"])
    optimizer = torch.optim.Adam(model.parameters(), values["learning_rate"])
    negatives = tools.NegativeEdgeSampler(train.src_node_ids, train.dst_node_ids)
    start_s = time.time() - job["launched"]

    def run_batch(data: Any, start: int) -> torch.Tensor:
        columns = ("src_node_ids", "dst_node_ids", "node_interact_times", "edge_ids")
        batch = values | {column: getattr(data, column)[start : start + timing.BATCH] for column in columns}
        wrong = {"dst_node_ids": negatives.sample(timing.BATCH)[1], "edge_ids": None, "edges_are_positive": False}
        scores = torch.cat(
            [
                decoder(*call(encoder.compute_src_dst_node_temporal_embeddings, batch | side))[:, 0].sigmoid()
                for side in (wrong, {"edges_are_positive": True})
            ]
        )
        labels = (torch.arange(len(scores), device=scores.device) >= timing.BATCH).float()
        metrics.get_link_prediction_metrics(scores, labels)
        return torch.nn.functional.binary_cross_entropy(scores, labels)

    def train_step(start: int) -> None:
        loss = run_batch(train, start)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if name == "MemoryModel":
            encoder.memory_bank.detach_memory_bank()

    starts = timing.training_starts(train.num_interactions)
    step_ms = timing.median_ms(train_step, starts, job["seconds"], warm_up=1)
    if job["model"] != "JODIE":
        encoder.set_neighbor_sampler(samplers[1])
    model.eval()
    with torch.no_grad():
        starts = range(0, validation.num_interactions - timing.BATCH + 1, timing.BATCH)
        evaluation_ms = timing.median_ms(lambda start: run_batch(validation, start), starts, job["seconds"] / 2, 0)
    print(
        json.dumps(
            {"step_ms": step_ms, "evaluation_ms": evaluation_ms, "start_s": start_s, "peak_mb": timing.peak_mb()}
        )
    )


if __name__ == "__main__":
    main()
