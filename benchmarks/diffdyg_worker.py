"""One measurement of one of our models. speed.py starts it."""

import json
import sys
import time
from dataclasses import replace
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.timing import BATCH, median_ms, peak_mb, read_job, training_starts
from commands.choices import new_setup
from models.layers.basic import linear
from models.registry import find_model
from training.step import TrainingStep
from utils.device.heap import keep_freed_memory
from utils.device.runtime import Runtime
from utils.errors import DiffDyGError
from utils.sampling.negatives import draw_negatives, training_pairs


def peak_flops_per_ms(runtime: Runtime) -> float:
    size = 8192 if runtime.on_gpu else 1536
    square = torch.randn(
        size, size, device=runtime.device, dtype=torch.bfloat16 if runtime.precision == "bfloat16" else None
    )
    with runtime.autocast(), runtime.fast_products():
        return 2 * size**3 / min(median_ms(lambda _: linear(square, square), range(2), 0, 1) for _ in range(4))


def main() -> None:
    job = read_job()
    flags = {name: job[name] for name in ("data_dir", "gpu", "precision")}
    setup = new_setup(
        flags | {"dataset_name": job["dataset"], "load_best_configs": True}, find_model(job["model"]), True
    )
    if (training := setup.recipe.training) is None:
        raise DiffDyGError(f"{job['model']} has no training step to time.")
    keep_freed_memory()
    data, runtime, trainer = setup.data, setup.runtime, setup.trainer(0, job["compile"])
    model, step, events = trainer.model.train(), trainer.step, data.splits.train.to(runtime.device)
    src, candidates = (ids.to(runtime.device) for ids in training_pairs(data.splits.train, training.historical_share))
    step.scorer.past.history(events.src[:1], events.time[:1])  # the index is built on first use
    start_s = time.time() - job["launched"]

    def train(start: int) -> None:
        batch = events[start : start + BATCH]
        step(src[start : start + BATCH], candidates[start : start + BATCH], batch.time)
        step.scorer.observe(batch)

    warm_up = 6 if runtime.on_gpu or job["compile"] else 1  # compiling and recording come after the first step
    step_ms = median_ms(train, training_starts(len(events)), job["seconds"], warm_up)

    # A pass scores many batches in one go, so it is timed that way and divided.
    scorer, validation = trainer.scorer, data.splits.validation
    negatives = draw_negatives("random", validation, data.splits.everything, 0, float(events.time[-1]))
    batches = 5 if step_ms < 1000 else 1

    def evaluate(start: int) -> None:
        part, wrong = validation[start : start + batches * BATCH], negatives.dst[start : start + batches * BATCH]
        feed = scorer.feed(part)
        scorer.pairs(part.src.repeat(2), torch.cat([part.dst, wrong]), part.time.repeat(2), feed)
        feed.finish()

    starts = range(0, max(len(validation) - batches * BATCH, 0) + 1, batches * BATCH)
    evaluation_ms = median_ms(evaluate, starts, job["seconds"] / 2, warm_up=0) / batches
    figures = {"step_ms": step_ms, "evaluation_ms": evaluation_ms, "start_s": start_s, "peak_mb": peak_mb()}
    figures["epoch_s"] = step_ms * -(-len(events) // BATCH) / 1000
    # Counted on a plain step, since a replayed one runs no operators that the counter can see.
    model.train()
    step = TrainingStep(replace(step.scorer, replay=None), training)
    with FlopCounterMode(display=False) as counter:
        train(training_starts(len(events))[1])
    figures["matmul_percent"] = 100 * counter.get_total_flops() / step_ms / peak_flops_per_ms(runtime)
    print(json.dumps(figures | {"folder": data.dataset.folder and str(data.dataset.folder.resolve())}))


if __name__ == "__main__":
    main()
