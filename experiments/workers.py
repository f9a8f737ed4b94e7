"""Running jobs as processes, on this machine or on a Ray cluster. A job that fails stops no other."""

import logging
import os
import queue
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

import torch

from experiments.plan import Job, launcher
from training.experiment import digest
from utils.errors import DiffDyGError

Outcome = tuple[Job, str]  # the reason for a failure, or nothing
_TRIES = 3
# One small model leaves a GPU idle between its kernels. On the CPU, single-threaded runs get the most done.
_RUNS_PER_GPU, _BYTES_PER_CPU_RUN = 2, 3 * 2**30


def run_commands(commands: list[list[str]], folder: str, log: str, tries: int, environment: dict[str, str]) -> str:
    """Empty, or why the job failed. A killed process is started again, and resumes from its last epoch."""
    Path(log).parent.mkdir(parents=True, exist_ok=True)
    for command in commands:
        for _ in range(tries):
            with open(log, "ab") as output:
                words = [sys.executable, *command]
                status = subprocess.call(words, stdout=output, stderr=output, cwd=folder, env=os.environ | environment)
            if status not in (-9, -15):
                break
        if status:
            last_line = Path(log).read_text(errors="replace").strip().rpartition("\n")[2]
            return f"{last_line if status > 0 else f'stopped by signal {-status}'} (see {log})"
    return ""


def _arguments(job: Job, log_dir: Path) -> tuple[list[list[str]], str, str, int]:
    commands = [[*launcher(script), *words] for script, *words in job.commands]
    return commands, os.getcwd(), str(log_dir.resolve() / f"{digest(job.commands)}.log"), _TRIES


def run_locally(jobs: Sequence[Job], log_dir: Path, workers: int, use_gpus: bool) -> Iterator[Outcome]:
    cores, gpus = os.cpu_count() or 1, torch.cuda.device_count() * use_gpus
    if gpus:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(gpus)))).split(",")
        places = visible * (workers or _RUNS_PER_GPU)
    else:
        memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
        places = [""] * (workers or max(min(cores, memory // _BYTES_PER_CPU_RUN), 1))
    places, free, stopping = places[: len(jobs)], queue.SimpleQueue[str](), threading.Event()
    for place in places:
        free.put(place)

    def run(job: Job) -> Outcome:
        place = free.get()
        try:
            environment = {"CUDA_VISIBLE_DEVICES": place, "OMP_NUM_THREADS": str(max(cores // len(places), 1))}
            return job, "not started" if stopping.is_set() else run_commands(*_arguments(job, log_dir), environment)
        finally:
            free.put(place)

    with ThreadPoolExecutor(len(places)) as pool:
        try:
            yield from (future.result() for future in as_completed([pool.submit(run, job) for job in jobs]))
        finally:
            stopping.set()


def run_on_ray(jobs: Sequence[Job], log_dir: Path, workers: int, use_gpus: bool, address: str) -> Iterator[Outcome]:
    try:
        import ray
    except ImportError as error:
        raise DiffDyGError("--ray needs Ray: pip install ray") from error
    # Sent by value, so that Ray's own workers need not import this project or torch.
    ray.cloudpickle.register_pickle_by_value(sys.modules[__name__])
    try:
        ray.init(address=address, log_to_driver=False, logging_level=logging.ERROR)
    except (ConnectionError, ValueError, RuntimeError) as error:
        raise DiffDyGError(f"Could not join a Ray cluster at {address}: {error}") from error
    try:
        share = 1 / (workers or _RUNS_PER_GPU) if use_gpus and ray.cluster_resources().get("GPU") else 0
        environment = {name: value for name, value in os.environ.items() if name.startswith("DIFFDYG_")}
        environment |= {} if share else {"CUDA_VISIBLE_DEVICES": ""}
        task = ray.remote(num_cpus=1, num_gpus=share, max_retries=_TRIES)(run_commands)
        waiting = {task.remote(*_arguments(job, log_dir), environment): job for job in jobs}
        while waiting:
            (done,), _ = ray.wait(list(waiting))
            try:
                failure = ray.get(done)
            except ray.exceptions.RayError as error:
                failure = f"Ray could not run it ({type(error).__name__})"
            yield waiting.pop(done), failure
    finally:
        ray.shutdown()
