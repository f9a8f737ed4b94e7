"""Jobs on this machine, on a pretend Ray cluster, and on a real one that can reach nothing."""

import json
import os
import shutil
import subprocess
import sys
import threading
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import psutil
import pytest
import torch
from grids import SMALL, cells, dataset
from helpers import ROOT, arguments, make_dataset, random_events, run, save_dataset

from experiments import workers
from experiments.jobs import Job
from utils.errors import DiffDyGError

GIB = 2**30


def jobs(count):
    return [Job((("train_link_prediction", "--seed", str(seed)),), f"seed {seed}", "made") for seed in range(count)]


@pytest.fixture
def host(monkeypatch):
    """8 cores and 64 GiB, under no limit."""
    monkeypatch.setattr(workers.joblib, "cpu_count", lambda: 8)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=64 * GIB))
    monkeypatch.setattr(workers, "_CONTAINER_MEMORY_FILES", [Path("memory.max")])
    for name in ("SLURM_CPUS_ON_NODE", "SLURM_MEM_PER_NODE", "SLURM_MEM_PER_CPU", "CUDA_VISIBLE_DEVICES"):
        monkeypatch.delenv(name, raising=False)


def environments(monkeypatch, at_once, gpu):
    """(GPU, threads) of each local worker. Fails unless `at_once` of them run together."""
    together, seen = threading.Barrier(at_once, timeout=30), []

    def run_commands(commands, folder, log, tries, environment):
        seen.append((environment["CUDA_VISIBLE_DEVICES"], int(environment["OMP_NUM_THREADS"])))
        together.wait()
        return ""

    monkeypatch.setattr(workers, "run_commands", run_commands)
    with mock.patch.object(workers, "ThreadPoolExecutor", wraps=workers.ThreadPoolExecutor) as pool:
        list(workers.run_locally(jobs(2 * at_once), Path("logs"), 0, gpu))
    pool.assert_called_once_with(at_once)
    return sorted(seen[:at_once])


@pytest.mark.parametrize(
    ("slurm", "container", "at_once", "threads"),
    [
        ({}, "max", 8, 1),
        ({}, 7 * GIB, 2, 4),
        ({}, GIB, 1, 8),
        ({"CPUS_ON_NODE": 3}, "max", 3, 1),
        ({"MEM_PER_NODE": 12 * 1024}, "max", 4, 2),
        ({"MEM_PER_NODE": 0}, "max", 8, 1),
        ({"CPUS_ON_NODE": 6, "MEM_PER_CPU": 1024}, "max", 2, 3),
    ],
)
def test_workers_keep_within_slurms_and_a_containers_limits(host, monkeypatch, slurm, container, at_once, threads):
    Path("memory.max").write_text(f"{container}\n")
    for name, value in slurm.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    assert environments(monkeypatch, at_once, -1) == [("-1", threads)] * at_once


def test_a_named_gpu_is_the_only_one_taken(host, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    assert environments(monkeypatch, 4, None) == [("0", 2), ("0", 2), ("1", 2), ("1", 2)]
    assert environments(monkeypatch, 2, 1) == [("1", 4)] * 2
    assert environments(monkeypatch, 8, -1) == [("-1", 1)] * 8
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,7")
    assert environments(monkeypatch, 2, 1) == [("7", 4)] * 2
    with pytest.raises(DiffDyGError, match="--gpu 2 does not exist"):
        environments(monkeypatch, 1, 2)


@pytest.mark.parametrize("typed", [{}, {"gpu": 0}, {"gpu": -1}])
def test_workers_learn_which_gpu_and_a_job_without_a_result_is_a_failure(typed, capsys):
    dataset()
    with mock.patch.object(workers, "run_locally", return_value=[]) as run_locally:
        assert run("reproduce_paper", table=8, datasets="made", **typed) == 1
    assert "left no result for its row" in capsys.readouterr().err
    assert run_locally.call_args.args[3] == typed.get("gpu")


@pytest.fixture
def cluster(monkeypatch):
    """A Ray whose tasks run here, on one of `nodes`. Jobs go to the last, and are listed in `started`."""
    ray = mock.MagicMock()
    cluster = SimpleNamespace(nodes=[], at_most=None, started=[])

    def add_node(name, shares_disk=True, **resources):
        cluster.nodes.append({"NodeID": name, "Alive": True, "Resources": resources, "shares_disk": shares_disk})

    def call(function, options, *arguments):
        wanted = options.get("scheduling_strategy")
        node = next((node for node in cluster.nodes if node["NodeID"] == wanted), cluster.nodes[-1])
        # A node with a disk of its own has the same folders, but not the files that were just written.
        exists = os.path.exists if node["shares_disk"] else lambda path: "logs" not in Path(path).parts
        with (
            mock.patch("platform.node", return_value=node["NodeID"]),
            mock.patch("os.path.exists", exists),
            mock.patch.object(workers, "run_commands", lambda *_: cluster.started.append(options) or ""),
        ):
            return mock.Mock(result=function(*arguments))

    def remote(function=None, **options):
        if function is None:
            return partial(remote, **options)
        return SimpleNamespace(remote=partial(call, function, options), options=partial(remote, function))

    ray.remote, cluster.add_node, cluster.ray = remote, add_node, ray
    ray.get = lambda tasks: [task.result for task in tasks] if isinstance(tasks, list) else tasks.result
    ray.wait = lambda tasks: (tasks[:1], tasks[1:])
    ray.nodes = lambda: cluster.nodes
    ray.cluster_resources = lambda: {name: 1 for node in cluster.nodes for name in node["Resources"]}
    ray._private.state.state.get_max_resources_from_cluster_config = lambda: cluster.at_most
    ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy = lambda node_id, soft: node_id
    monkeypatch.setitem(sys.modules, "ray", ray)
    return cluster


def failures_on_ray(gpu=None):
    return [failure for _, failure in workers.run_on_ray(jobs(2), Path("logs"), 0, gpu, "pretend")]


@pytest.mark.parametrize(
    ("gpu", "running", "at_most", "share"),
    [
        (None, {}, None, 0),
        (None, {}, {"CPU": 64}, 0),
        (None, {}, {"CPU": 64, "GPU": 4}, 0.5),
        (None, {"GPU": 1}, None, 0.5),
        (0, {}, None, 0.5),
        (-1, {"GPU": 1}, None, 0),
    ],
)
def test_ray_jobs_ask_for_memory_and_for_gpus_that_are_not_yet_running(cluster, gpu, running, at_most, share):
    cluster.add_node("head", CPU=2, **running)
    cluster.at_most = at_most
    assert failures_on_ray(gpu) == ["", ""]
    assert [(job["num_gpus"], job["memory"]) for job in cluster.started] == [(share, 3 * GIB)] * 2
    assert not any(Path("logs").iterdir())


def test_a_ray_node_without_the_shared_disk_is_named_before_anything_runs(cluster):
    cluster.add_node("head", shares_disk=False)
    cluster.add_node("apart", shares_disk=False, CPU=2)
    cluster.add_node("mounted", CPU=2, GPU=1)
    with pytest.raises(DiffDyGError, match=r"node apart cannot see .*logs.*must share this disk"):
        failures_on_ray(gpu=-1)
    assert cluster.started == []
    assert failures_on_ray() == ["", ""]  # only the last node can be given a job that needs a GPU


def test_a_ray_node_that_joins_later_is_checked_too(cluster):
    cluster.add_node("late", shares_disk=False, CPU=2)
    cluster.ray.nodes = list
    assert ["node late cannot see" in failure for failure in failures_on_ray()] == [True, True]
    assert cluster.started == []


def test_local_workers_carry_on_past_a_failure_and_a_missing_dataset(capsys):
    dataset()
    save_dataset(make_dataset(random_events(moments=1), name="instant"))
    assert run("reproduce_paper", table=8, datasets="instant,reddit,made", workers=2) == 1
    printed = capsys.readouterr().err
    assert "Nothing is run on reddit" in printed
    assert "on instant, seed 0: FAILED: Error: The validation split" in printed
    assert cells(8)["made", "events"]["mean"] == "2000"


def test_a_killed_process_is_started_again():
    script = "import os, pathlib; mark = pathlib.Path('mark'); mark.exists() or (mark.touch(), os.kill(os.getpid(), 9))"
    assert workers.run_commands([["-c", script]], ".", "log", 2, {}) == ""
    Path("mark").unlink()
    assert workers.run_commands([["-c", script]], ".", "log", 1, {}).startswith("stopped by signal 9")


def test_a_two_node_ray_cluster_survives_the_loss_of_a_node():
    isolated = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    if not shutil.which("unshare") or subprocess.run([*isolated, "true"], check=False).returncode:
        pytest.skip("needs Linux namespaces")
    dataset()
    save_dataset(make_dataset(random_events(moments=1), name="instant"))
    flags = SMALL | {
        "table": 6,
        "models": "GraphMixer",
        "datasets": "made,instant",
        "num_runs": 2,
        "num_epochs": 15,
        "patience": 99,
    }
    command = [*isolated, sys.executable, ROOT / "tests/ray_cluster.py", ROOT / "reproduce_paper.py", *arguments(flags)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=400, check=False)
    assert (done.returncode, done.stderr.count(": done"), done.stderr.count(": FAILED")) == (1, 2, 2), done.stderr
    assert sum(log.read_text().count("Resuming after epoch") for log in Path("logs/jobs").iterdir()) == 1
    assert cells(6)["GraphMixer", "made"]["seeds"] == "0 1"
    assert [
        len(json.loads(path.read_text())["epochs"]) for path in Path("saved_results/GraphMixer/made").glob("*/*.json")
    ] == [15, 15]
