"""Starts two Ray nodes, runs reproduce_paper.py on them, and kills one node in the middle of a run.

test_workers.py runs this in network and process namespaces of its own, so Ray can reach and outlive nothing.
"""

import fcntl
import os
import signal
import socket
import struct
import subprocess
import sys
import time
from pathlib import Path

SET_INTERFACE_FLAGS, UP = 0x8914, 0x1
fcntl.ioctl(socket.socket(), SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", UP))
# Without this file Ray's head asks cloud providers which one it runs on, even with usage reports off.
Path("ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
os.environ |= {"HOME": os.getcwd(), "RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}

from ray.cluster_utils import Cluster  # noqa: E402

sizes = {"num_cpus": 1, "memory": 3 * 2**30, "object_store_memory": 80 * 2**20}
cluster = Cluster(initialize_head=True, head_node_args=sizes | {"include_dashboard": False})
doomed = cluster.add_node(**sizes)
command = subprocess.Popen([sys.executable, *sys.argv[1:], "--ray", cluster.address])


def descendants(pid):
    children = [int(n) for task in Path(f"/proc/{pid}/task").iterdir() for n in (task / "children").read_text().split()]
    return [found for child in children for found in (child, *descendants(child))]


def is_mid_run(pid):
    words = Path(f"/proc/{pid}/cmdline").read_text().split("\0")
    seed = "--seed" in words and words[words.index("--seed") + 1]
    return seed and any(Path("saved_models").glob(f"*/made/*/seed{seed}/resume.safetensors"))


while command.poll() is None:
    try:
        victims = descendants(doomed.all_processes["raylet"][0].process.pid)
        if any(map(is_mid_run, victims)):
            for pid in victims:
                os.kill(pid, signal.SIGKILL)
            cluster.remove_node(doomed, allow_graceful=False)
            break
    except (FileNotFoundError, ProcessLookupError):  # a process ended while it was being looked at
        pass
    time.sleep(0.02)
sys.exit(command.wait())
