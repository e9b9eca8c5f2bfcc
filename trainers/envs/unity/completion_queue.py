"""A `GrpcServer` on the completion queue of gRPC's C core, with no Python thread of its own.

`grpc.server` passes each call back and forth between a polling thread and a worker, which costs
more than the policy's forward pass does. grpcio does not list the layer beneath it as public, so
only this module uses it, and `create_server` falls back to `grpc.server` if it does not import.
"""

import itertools
import time
from collections.abc import Mapping, Sequence
from enum import Enum, auto
from typing import Any

from grpc._cython.cygrpc import (
    CompletionQueue,
    ReceiveCloseOnServerOperation,
    ReceiveMessageOperation,
    SendInitialMetadataOperation,
    SendMessageOperation,
    SendStatusFromServerOperation,
    Server,
    StatusCode,
)

from trainers.envs.unity.messages import METHOD, SERVICE
from trainers.envs.unity.server import GrpcCall, GrpcServer

_PATH = f"/{SERVICE}/{METHOD}".encode()
_SHUTDOWN_SECONDS = 5.0


class _Event(Enum):
    CALLED = auto()
    RECEIVED = auto()
    ANSWERED = auto()
    SHUT_DOWN = auto()


class CompletionQueueServer(GrpcServer):
    """Moves calls along only while the caller is in `receive` or `close`."""

    def __init__(self) -> None:
        self._queue = CompletionQueue()
        self._servers: dict[int, Any] = {}
        # A server shuts down only once its calls are freed, so their handles stay in here.
        self._handles: dict[int, Any] = {}
        self._ids = itertools.count()
        self._pending = 0  # replies and shutdowns that have not completed

    def receive(self, timeout: float) -> list[GrpcCall]:
        """Poll the queue until it is empty, or there are as many requests as ports."""
        calls: list[GrpcCall] = []
        deadline = time.time() + timeout
        while len(calls) < len(self._servers):
            event = self._queue.poll(0 if calls else deadline)
            if event.tag is None:
                break
            if call := self._advance(event):
                calls.append(call)
        return calls

    def reply(self, call: GrpcCall, response: bytes) -> None:
        """Finish the call with a response."""
        self._finish(call.id, StatusCode.ok, b"", response)

    def refuse(self, call: GrpcCall, reason: str) -> None:
        """Finish the call with an error status."""
        self._finish(call.id, StatusCode.failed_precondition, reason.encode(), None)

    def close(self) -> None:
        """Wait for the replies under way, and then for the servers to shut down."""
        servers, self._servers = self._servers, {}
        self._drain()
        for server in servers.values():
            self._shut_down(server)
        self._drain()

    def _start(self, port: int, addresses: Sequence[str], options: Mapping[str, int]) -> bool:
        server = Server(tuple((key.encode(), value) for key, value in options.items()), False)
        server.register_completion_queue(self._queue)
        bound = all(server.add_http2_port(address.encode()) for address in addresses)
        server.start()
        if bound:
            self._servers[port] = server
            self._expect_call(port)
        else:
            self._shut_down(server)
        return bound

    def _shut_down(self, server: Any) -> None:
        server.shutdown(self._queue, (_Event.SHUT_DOWN, server))
        server.cancel_all_calls()
        self._pending += 1

    def _drain(self) -> None:
        deadline = time.time() + _SHUTDOWN_SECONDS
        while self._pending and time.time() < deadline:
            self._handles.clear()
            self._advance(self._queue.poll(deadline))

    def _advance(self, event: Any) -> GrpcCall | None:
        """Take a call one stage further, and return it when its request is complete."""
        match event.tag:
            case (_Event.CALLED, port) if port in self._servers:
                self._expect_call(port)
                handle, call_id = event.call, next(self._ids)
                self._handles[call_id] = handle
                if event.call_details.method == _PATH:
                    tag = (_Event.RECEIVED, port, handle.peer().decode(), call_id)
                    handle.start_server_batch((ReceiveMessageOperation(0),), tag)
                else:
                    self._finish(call_id, StatusCode.unimplemented, b"", None)
            case (_Event.RECEIVED, port, peer, call_id):
                return GrpcCall(port, peer, event.batch_operations[0].message(), call_id)
            case (_Event.ANSWERED,):
                self._pending -= 1
            case (_Event.SHUT_DOWN, server):
                server.destroy()
                self._pending -= 1
        return None

    def _expect_call(self, port: int) -> None:
        self._servers[port].request_call(self._queue, self._queue, (_Event.CALLED, port))

    def _finish(self, call_id: int, code: int, details: bytes, response: bytes | None) -> None:
        operations = [
            SendInitialMetadataOperation(None, 0),
            SendStatusFromServerOperation(None, code, details, 0),
            ReceiveCloseOnServerOperation(0),
        ]
        if response is not None:
            operations.append(SendMessageOperation(response, 0))
        self._handles.pop(call_id).start_server_batch(operations, (_Event.ANSWERED,))
        self._pending += 1
