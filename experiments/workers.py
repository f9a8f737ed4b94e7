"""Running jobs as processes, on this machine or on a Ray cluster. A job that fails stops no other."""

import logging
import os
import platform
import queue
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Any

import joblib
import torch

from experiments.jobs import Job, launcher
from experiments.settings import Workers
from utils.errors import DiffDyGError
from utils.files import digest
from utils.progress import note

Outcome = tuple[Job, str]  # the reason for a failure, or nothing
_TRIES = 3
# One small model leaves a GPU idle between its kernels. On the CPU, single-threaded runs get the most done.
_RUNS_PER_GPU, _BYTES_PER_RUN = 2, 3 * 2**30
_NO_GPU = "-1"  # Windows takes an empty variable for an unset one
_CONTAINER_MEMORY_FILES = Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes")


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
    return commands, os.getcwd(), str(log_dir.resolve() / f"{digest([job.commands, job.label])}.log"), _TRIES


def _allowed_cores() -> int:
    cores = joblib.cpu_count()  # within a container's quota, and the cores that this process is bound to
    return min(cores, int(os.environ.get("SLURM_CPUS_ON_NODE", cores)))


def _allowed_memory() -> int:
    """In bytes. psutil knows only the host's."""
    import psutil

    container = [file.read_text().strip() for file in _CONTAINER_MEMORY_FILES if file.exists()]
    per_core = int(os.environ.get("SLURM_MEM_PER_CPU", 0))
    slurm = int(os.environ.get("SLURM_MEM_PER_NODE", per_core * _allowed_cores())) * 2**20
    limits = [psutil.virtual_memory().total, slurm, *(int(text) for text in container if text != "max")]
    return min(limit for limit in limits if limit)  # Slurm's 0 means the whole node


def _local_gpus(gpu: int | None) -> list[str]:
    """As CUDA_VISIBLE_DEVICES names them."""
    count = torch.cuda.device_count() if gpu != -1 and torch.cuda.is_available() else 0
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(count)))).split(",")[:count]
    if gpu is None or gpu == -1:
        return visible
    if gpu >= count:
        raise DiffDyGError(f"--gpu {gpu} does not exist: torch can use {count} GPUs here. --gpu -1 takes the CPU.")
    return [visible[gpu]]


def local_places(workers: int, gpu: int | None) -> list[str]:
    """A device for each job that may run at once: the GPU that is named, all of them for None, or the CPU for -1."""
    if gpus := _local_gpus(gpu):
        return gpus * (workers or _RUNS_PER_GPU)
    affordable = min(_allowed_cores(), _allowed_memory() // _BYTES_PER_RUN)
    return [_NO_GPU] * (workers or max(affordable, 1))


def run_jobs(jobs: Sequence[Job], log_dir: Path, where: Workers) -> Iterator[Outcome]:
    """Each job as it ends."""
    if where.ray:
        return run_on_ray(jobs, log_dir, where.workers, where.gpu, where.ray)
    return run_locally(jobs, log_dir, where.workers, where.gpu)


def run_locally(jobs: Sequence[Job], log_dir: Path, workers: int, gpu: int | None) -> Iterator[Outcome]:
    cores, places = _allowed_cores(), local_places(workers, gpu)[: len(jobs)]
    free, stopping = queue.SimpleQueue[str](), threading.Event()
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


def run_on_ray(jobs: Sequence[Job], log_dir: Path, workers: int, gpu: int | None, address: str) -> Iterator[Outcome]:
    """Ray chooses which GPU, so any number asks for one. None does if the cluster has one, or can start one."""
    try:
        import ray
    except ImportError as error:
        raise DiffDyGError('--ray needs the ray extra: pip install ".[ray]"') from error
    # Sent by value, so that Ray's own workers need not import this project or torch.
    ray.cloudpickle.register_pickle_by_value(sys.modules[__name__])
    try:
        ray.init(address=address, log_to_driver=False, logging_level=logging.ERROR)
    except (ConnectionError, ValueError, RuntimeError) as error:
        raise DiffDyGError(f"Could not join a Ray cluster at {address}: {error}") from error
    try:
        offers_gpus = ray.remote(_cluster_offers_gpus).options(num_cpus=0)
        use_gpus = ray.get(offers_gpus.remote()) if gpu is None else gpu >= 0
        share = 1 / (workers or _RUNS_PER_GPU) if use_gpus else 0
        environment = {name: value for name, value in os.environ.items() if name.startswith("DIFFDYG_")}
        environment |= {} if share else {"CUDA_VISIBLE_DEVICES": _NO_GPU}
        log_dir.mkdir(parents=True, exist_ok=True)
        # A node may have folders of the same names on a disk of its own, but not this new file.
        with tempfile.NamedTemporaryFile(dir=log_dir.resolve(), prefix="shared-disk-") as marker:
            shared = [os.getcwd(), __file__, marker.name]
            _check_nodes(shared, use_gpus)
            gpu_part = f"{share:.2g} of a GPU" if share else "no GPU (--gpu 0 asks for one)"
            note(f"Each job waits for a node with a core, {_BYTES_PER_RUN // 2**30} GiB of memory and {gpu_part}.")
            # An autoscaler starts the nodes that waiting tasks ask for.
            task = ray.remote(num_cpus=1, num_gpus=share, memory=_BYTES_PER_RUN, max_retries=_TRIES)(_run_on_node)
            waiting = {task.remote(shared, *_arguments(job, log_dir), environment): job for job in jobs}
            while waiting:
                (done,), _ = ray.wait(list(waiting))
                try:
                    failure = ray.get(done)
                except ray.exceptions.RayError as error:
                    failure = f"Ray could not run it ({type(error).__name__})"
                yield waiting.pop(done), failure
    finally:
        ray.shutdown()


def _cluster_offers_gpus() -> bool:
    """Run as a task, because a ray:// client cannot read the cluster's state."""
    import ray

    # Ray has no public call for what an autoscaler may start. It is None where the autoscaler does not report it.
    at_most = ray._private.state.state.get_max_resources_from_cluster_config() or {}
    return bool(ray.cluster_resources().get("GPU") or at_most.get("GPU"))


def _check_nodes(shared: list[str], use_gpus: bool) -> None:
    """Those that could be given a job. A head node without cores need not share the disk."""
    import ray

    needed = {"CPU", "GPU"} if use_gpus else {"CPU"}
    checks = []
    for node in ray.nodes():
        if node["Alive"] and all(node["Resources"].get(name) for name in needed):
            there = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(node["NodeID"], soft=True)
            checks.append(ray.remote(_missing_disk).options(num_cpus=0, scheduling_strategy=there).remote(shared))
    for failure in ray.get(checks):
        if failure:
            raise DiffDyGError(failure)


def _missing_disk(shared: list[str]) -> str:
    for path in shared:
        if not os.path.exists(path):
            return f"The Ray node {platform.node()} cannot see {path}. Nodes must share this disk, at the same paths."
    return ""


def _run_on_node(shared: list[str], *arguments: Any) -> str:
    return _missing_disk(shared) or run_commands(*arguments)  # the node may have joined after the others' check
