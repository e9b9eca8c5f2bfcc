"""Starting a private Ray on this machine, or joining a cluster."""

import contextlib
import logging
import os
import signal
import socket
import sys
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import trainers
from trainers.distributed.ray_patches import detached_processes, environment, loopback_only
from trainers.errors import BrainyardError, require_package

logger = logging.getLogger(__name__)

LOCAL = "local"
_CONNECT_SECONDS = 5.0

_addresses: list[str] = []  # of the open session, as it was asked for


class ClusterError(BrainyardError):
    """Ray cannot be started or joined."""


@contextlib.contextmanager
def ray_session(address: str | None, *, cpus: int | None = None) -> Iterator[None]:
    """Join the cluster at `address` for the length of a `with` block, or with None start a Ray.

    A Ray that we start has `cpus` CPUs, listens on loopback only, contacts no other host and
    ends with the block. A cluster is sent this package, and is left running. Sessions nest.
    """
    require_package("ray", "ray")
    import ray

    address = address or LOCAL
    if ray.is_initialized():
        connected = ray.get_runtime_context().gcs_address
        if address not in ("auto", connected, *_addresses):
            raise ClusterError(
                f"This process is already connected to the Ray at {connected}. To use that one, "
                "give it as env_settings.ray_address. Otherwise call ray.shutdown() first."
            )
        yield
        return
    with contextlib.ExitStack() as stack:
        if address == LOCAL:
            # Ray's sockets go in here, and their paths may have only about 100 characters.
            short = None if sys.platform == "win32" else "/tmp"
            folder = tempfile.TemporaryDirectory("", "ray-", short, ignore_cleanup_errors=True)
            options = _local_options(stack.enter_context(folder), cpus)
        else:
            options = _cluster_options(address)
        stack.callback(_disconnect)
        _connect(address, options)
        _addresses.append(address)
        yield


def _local_options(folder: str, cpus: int | None) -> dict[str, Any]:
    return {
        "num_cpus": cpus,
        "resources": {"TPU": 0},  # on finding one, Ray would call Google's metadata service
        "include_dashboard": False,
        "_temp_dir": folder,
    }


def _cluster_options(address: str) -> dict[str, Any]:
    if address != "auto":
        host, _, port = address.rpartition(":")
        try:  # Ray itself would go on trying for minutes
            socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()
        except (OSError, ValueError) as error:
            raise ClusterError(f"No Ray cluster answers at {address}: {error}") from error
    package = str(Path(trainers.__file__).parent)
    return {"runtime_env": {"py_modules": [package], "excludes": ["__pycache__"]}}


def _connect(address: str, options: dict[str, Any]) -> None:
    import ray

    logger.info("Starting Ray." if address == LOCAL else f"Joining the Ray cluster at {address}.")
    # A local Ray's processes then import what this one can, such as the user's own games.
    search_path = {"PYTHONPATH": os.pathsep.join(str(Path(each).absolute()) for each in sys.path)}
    try:
        with loopback_only(), detached_processes(), environment(search_path), _keeping_sigterm():
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **options)
    except Exception as error:  # Ray's failures share no narrower base
        if address == LOCAL:
            raise ClusterError(f"Cannot start Ray: {error}") from error
        raise ClusterError(
            f"Cannot join the Ray cluster at {address}: {error.__cause__ or error}\n"
            "This machine must be one of its nodes, with the same versions of Python and Ray."
        ) from error


def _disconnect() -> None:
    import ray

    _addresses.clear()
    with _keeping_sigterm():
        ray.shutdown()


@contextlib.contextmanager
def _keeping_sigterm() -> Iterator[None]:
    """Put back the handler that Ray replaces, so that a terminated run still saves."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)
