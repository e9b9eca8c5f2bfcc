"""Starting Ray for a sweep, and sharing its nodes among the trials."""

import logging
from pathlib import Path

from trainers.distributed.cluster import LOCAL, ray_session
from trainers.envs.launch import is_unity
from trainers.envs.unity.process import find_executable
from trainers.settings.run import RunSettings
from trainers.stop import StopRequest, stop_on_signals
from trainers.sweeps.folder import SweepFolder
from trainers.sweeps.nodes import check_nodes, live_nodes, share_resources
from trainers.sweeps.record import SweepRecord

logger = logging.getLogger(__name__)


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
        with stop_on_signals(stop):
            run_trials(queue, folder.path, resources, stop)
    return not queue.running and queue.upcoming() is None
