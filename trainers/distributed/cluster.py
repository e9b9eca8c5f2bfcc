"""Starting a private Ray on this machine, or joining a cluster.

Every use of `ray._private` is here, for the switches that `ray.init` lacks. Ray is pinned to one
minor version for their sake, and `tests/distributed/test_without_ray.py` fails if a name moves. A
missing name also raises here, so Ray never starts without the changes.
"""

import contextlib
import functools
import logging
import os
import signal
import socket
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import trainers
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
            options = {
                "num_cpus": cpus,
                "resources": {"TPU": 0},  # on finding one, Ray would call Google's metadata service
                "include_dashboard": False,
                "_temp_dir": stack.enter_context(folder),
            }
        else:
            options = _cluster_options(address)
        stack.callback(_disconnect)
        _connect(address, options)
        _addresses.append(address)
        yield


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
        with loopback_only(), detached_processes(), _environment(search_path), _keeping_sigterm():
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


@contextlib.contextmanager
def loopback_only() -> Iterator[None]:
    """Keep a Ray node that starts in this block on loopback, and away from all other hosts.

    Ray finds its own address by way of a public DNS server, except in the single-machine mode that
    it uses on Windows and macOS. Its API server asks three clouds' metadata services where it is,
    even with the dashboard and usage reports off. Under `uv run`, it has every worker install the
    project again.
    """
    from ray._private import node, ray_constants

    variables = {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_enable_metrics_collection": "0",
    }
    # The autoscaler and the log forwarder have nothing to do here, and take a second each.
    unwanted = ("start_api_server", "start_monitor", "start_log_monitor")
    with (
        _environment(variables),
        _replaced(ray_constants, ENABLE_RAY_CLUSTER=False, RAY_ENABLE_UV_RUN_RUNTIME_ENV=False),
        _replaced(node.Node, **dict.fromkeys(unwanted, lambda *_, **__: None)),
    ):
        yield


def detached_processes() -> contextlib.AbstractContextManager[None]:
    """Start Ray's processes where a closed terminal, or a signal to our group, misses them.

    Ray ends this process at once, unsaved, if its node dies first. On Linux they still die with
    us. On macOS, Ray needs them in our group for that.
    """
    from ray._private import services

    if sys.platform != "linux":
        return contextlib.nullcontext()
    start = functools.partial(services.ConsolePopen, start_new_session=True)
    return _replaced(services, ConsolePopen=start)


@contextlib.contextmanager
def _environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Set environment variables for a block. Any that Ray sets meanwhile are undone too."""
    before = dict(os.environ)
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)


@contextlib.contextmanager
def _replaced(owner: object, **attributes: object) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for name, value in attributes.items():
            stack.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        yield
