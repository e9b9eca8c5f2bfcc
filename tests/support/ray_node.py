"""One node of a Ray cluster on loopback, as a process that runs until its input is closed.

    python -m tests.support.ray_node CPUS HEAD

HEAD is the cluster's address, or for a new cluster a folder with a short path. The node prints
the cluster's address once it is up.
"""

import contextlib
import shutil
import sys
from pathlib import Path

import psutil
from ray._private.node import Node
from ray._private.parameter import RayParams

import trainers
from trainers.distributed.cluster import loopback_only
from trainers.envs.standin.executable import shell_script


def serve(cpus, head):
    is_head = Path(head).is_dir()
    options = RayParams(
        num_cpus=int(cpus),
        resources={"TPU": 0},
        object_store_memory=200 * 2**20,
        node_manager_port=0,
        min_worker_port=0,
        max_worker_port=0,
        dashboard_agent_listen_port=0,
        **{"temp_dir" if is_head else "gcs_address": head},
    )
    with loopback_only():
        node = Node(options, head=is_head)
    sys.stdout.write(f"{node.gcs_address}\n")
    sys.stdout.flush()
    sys.stdin.read()


def pull_the_plug(pid):
    """Kill a node that we started, with all that runs on it."""
    node = psutil.Process(pid)
    for process in [node, *node.children(recursive=True)]:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


def write_build(folder, scene, *options):
    """Lay out a stand-in player like a Linux build, which cannot run without its data folder."""
    package = folder / "Game_Data" / "trainers"
    shutil.copytree(Path(trainers.__file__).parent, package)
    command = [sys.executable, "-P", "-m", "trainers.envs.standin", scene, *options]
    script = shell_script(command, "DATA").replace("=DATA", '="${0%/*}/Game_Data"')
    executable = folder / "Game.x86_64"
    executable.write_text(script)
    executable.chmod(0o755)
    return executable


if __name__ == "__main__":
    serve(*sys.argv[1:])
