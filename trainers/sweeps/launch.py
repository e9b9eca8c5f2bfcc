"""Starting Ray for a sweep, checking its nodes, and sharing them among the trials."""

import logging
import math
import secrets
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from trainers.distributed.cluster import LOCAL, ClusterError, ray_session
from trainers.envs.launch import is_unity
from trainers.envs.unity.process import find_executable
from trainers.errors import GameError, OutputError
from trainers.settings.run import RunSettings
from trainers.stop import StopRequest, stop_on_signals
from trainers.sweeps.record import SweepFolder, SweepRecord

logger = logging.getLogger(__name__)

_ANSWER_SECONDS = 120


def find_game(settings: RunSettings) -> Path | None:
    """Find the game's executable, if it is a Unity build."""
    game = settings.env_settings.env_path
    return find_executable(game) if game and is_unity(game) else None


def run_sweep(
    record: SweepRecord, folder: SweepFolder, address: str | None, parallel: int | None
) -> bool:
    """Train what is left to train, and return whether that is all done."""
    from trainers.sweeps.queue import TrialQueue

    queue, stop = TrialQueue(record, folder.save), StopRequest()
    if queue.upcoming() is None:
        return True
    settings = record.setup.base_config.settings(folder.path, {})
    address, build = address or settings.env_settings.ray_address, find_game(settings)
    cores = 1 + (settings.env_settings.num_envs if build else 0)
    gpu = (settings.torch_settings.device or "").lower().startswith(("cuda", "gpu"))
    with ray_session(address):
        from trainers.sweeps.tuning import run_trials

        if address not in (None, LOCAL):
            check_nodes(folder.path.absolute(), build)
        resources = share_resources(
            [node["Resources"] for node in live_nodes()], cores, parallel, gpu=gpu
        )
        logger.info(
            "Sweeping in %s with seed %d, %d at a time.",
            folder.path,
            record.setup.seed,
            resources.parallel,
        )
        stop.saved = False
        with stop_on_signals(stop):
            run_trials(queue, folder.path, stop, **resources._asdict())
    return not queue.running and queue.upcoming() is None


class TrialResources(NamedTuple):
    """How many trials train at once, and what Ray sets aside for each."""

    parallel: int
    cpu: float
    gpu: float


def share_resources(
    nodes: Sequence[Mapping[str, float]], cores: int, parallel: int | None, *, gpu: bool
) -> TrialResources:
    """Share the nodes' resources among trials that would each like `cores` CPUs.

    Without `parallel`, as many train as fit. With it, each gets less if that makes them fit.
    """
    usable = [node for node in nodes if node.get("CPU", 0) >= 1 and (not gpu or node.get("GPU"))]
    if not usable:
        raise ClusterError(f"No node of this Ray has a {'GPU' if gpu else 'CPU'} for trials.")
    cpus = [int(node["CPU"]) for node in usable]
    cores = min(cores, max(cpus))
    parallel = parallel or sum(count // cores for count in cpus)
    if not gpu:
        return TrialResources(parallel, _largest_share(cpus, cores, parallel), 0)
    # Nodes differ in CPUs for each GPU, so the GPUs alone decide where trials fit.
    return TrialResources(parallel, 0, _largest_share([int(n["GPU"]) for n in usable], 1, parallel))


def _largest_share(counts: Sequence[int], most: int, parallel: int) -> float:
    """Return the most that each of `parallel` trials can have. Ray splits only single units."""
    for share in range(most, 0, -1):
        if sum(count // share for count in counts) >= parallel:
            return share
    return math.floor(1000 / math.ceil(parallel / sum(counts))) / 1000


def live_nodes() -> list[dict[str, Any]]:
    """List the nodes of the Ray that is connected on which a trial could train."""
    import ray

    return [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]


def check_nodes(folder: Path, build: Path | None) -> None:
    """Make sure that every node sees the sweep's folder, and the build, at these paths."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    marker = folder / f".probe-{secrets.token_hex(8)}"
    try:
        marker.touch()
    except OSError as error:
        raise OutputError(f"Cannot write in {folder}: {error.strerror}") from error
    probe, probes, problems = ray.remote(num_cpus=0)(missing_here), [], []
    try:
        for node in live_nodes():
            there = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
            probes.append((node, probe.options(scheduling_strategy=there).remote(marker, build)))
        for node, answer in probes:
            try:
                problem = ray.get(answer, timeout=_ANSWER_SECONDS)
            except ray.exceptions.RayError as error:
                problem = f"cannot run Brainyard: {str(error).strip().splitlines()[-1]}"
            if problem:
                name = f"{node['NodeManagerHostname']} ({node['NodeManagerAddress']})"
                problems.append(f"\n  {name} {problem}")
    finally:
        marker.unlink(missing_ok=True)
    if problems:
        raise ClusterError(
            "A sweep on a cluster needs its results folder shared by every node, and any build "
            f"on each, at the same paths:{''.join(problems)}\n"
            "Name a shared folder, such as an NFS mount, with --results-dir."
        )


def missing_here(marker: Path, build: Path | None) -> str | None:
    """Return what this machine lacks, given a new file in the sweep's folder."""
    try:
        marker.open("r+b").close()
        if build:
            find_executable(build)
    except FileNotFoundError:
        return f"does not share {marker.parent}"
    except OSError as error:
        return f"cannot write in {marker.parent}: {error.strerror}"
    except GameError as error:
        return f"lacks the build. {error}"
    return None
