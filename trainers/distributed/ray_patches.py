"""Every use of `ray._private`, for the switches that `ray.init` lacks.

Ray is pinned to one minor version for their sake, and `tests/distributed/test_without_ray.py`
fails if a name moves. A missing name also raises here, so Ray never starts without the changes.
"""

import contextlib
import functools
import os
import sys
from collections.abc import Iterator, Mapping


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
        environment(variables),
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
def environment(variables: Mapping[str, str]) -> Iterator[None]:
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
