"""gRPC servers on loopback, one port per player, driven by the caller's own thread.

`grpc.server` passes each call back and forth between a polling thread and a worker, which costs
more than deciding does. This module uses the layer below it, the completion queue of gRPC's C
core, so a request reaches the trainer with no Python thread in between. grpcio does not list
that layer as public, so no other module may touch it.
"""

import itertools
import socket
import time
from enum import Enum, auto
from typing import Any, NamedTuple

import psutil
from grpc._cython import cygrpc

from trainers.envs.unity.messages import METHOD, SERVICE

MAX_MESSAGE_BYTES = 256 * 2**20

_PATH = f"/{SERVICE}/{METHOD}".encode()
_SHUTDOWN_SECONDS = 5.0


class GrpcCall(NamedTuple):
    """A request that waits for its reply."""

    port: int
    peer: str
    request: bytes | None  # None if it broke off or was over `MAX_MESSAGE_BYTES`
    ticket: int


class _Event(Enum):
    CALLED = auto()
    RECEIVED = auto()
    ANSWERED = auto()
    SHUT_DOWN = auto()


class GrpcServer:
    """Takes the calls of any number of ports. It is not thread-safe."""

    def __init__(self) -> None:
        self._queue = cygrpc.CompletionQueue()
        self._servers: dict[int, Any] = {}
        # A server shuts down only once its calls are freed, so their handles stay in here.
        self._handles: dict[int, Any] = {}
        self._tickets = itertools.count()
        self._answers_in_flight = 0
        self._shutdowns_in_flight = 0

    def listen(self, port: int) -> bool:
        """Serve `port` on every loopback address, or return False if any of them is busy."""
        hosts = _loopback_hosts()
        if not all(_can_bind(host, port) for host in hosts):
            return False
        options = (
            (b"grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
            (b"grpc.so_reuseport", 0),  # or two trainers could share a port, and swap players
            (b"grpc.keepalive_time_ms", 2**31 - 1),  # never: a paused Editor answers no pings
        )
        server = cygrpc.Server(options, False)
        server.register_completion_queue(self._queue)
        addresses = [f"[{host}]:{port}" if ":" in host else f"{host}:{port}" for host in hosts]
        bound = all(server.add_http2_port(address.encode()) for address in addresses)
        server.start()
        if not bound:  # another process took the port after we looked
            self._shut_down(server)
            return False
        self._servers[port] = server
        self._expect_call(port)
        return True

    def receive(self, timeout: float) -> list[GrpcCall]:
        """Return the requests that have arrived, waiting up to `timeout` seconds for the first."""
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
        """Send the response, without waiting for it to arrive."""
        self._finish(call.ticket, cygrpc.StatusCode.ok, b"", response)

    def refuse(self, call: GrpcCall, reason: str) -> None:
        """End the call with a gRPC error."""
        self._finish(call.ticket, cygrpc.StatusCode.failed_precondition, reason.encode(), None)

    def is_connected(self, port: int, peer: str) -> bool:
        """Tell whether the connection that `peer` once made to `port` is still open."""
        ends = (port, int(peer.rpartition(":")[2]))
        return any(
            link.laddr and link.raddr and (link.laddr.port, link.raddr.port) == ends
            for link in psutil.Process().net_connections("tcp")
            if link.status == psutil.CONN_ESTABLISHED
        )

    def close(self) -> None:
        """Deliver the replies already given, then fail every other call and free the ports."""
        servers, self._servers = self._servers, {}
        self._settle()
        for server in servers.values():
            self._shut_down(server)
        self._settle()

    def _shut_down(self, server: Any) -> None:
        server.shutdown(self._queue, (_Event.SHUT_DOWN, server))
        server.cancel_all_calls()
        self._shutdowns_in_flight += 1

    def _settle(self) -> None:
        deadline = time.time() + _SHUTDOWN_SECONDS
        while (self._answers_in_flight or self._shutdowns_in_flight) and time.time() < deadline:
            self._handles.clear()
            self._advance(self._queue.poll(deadline))

    def _advance(self, event: Any) -> GrpcCall | None:
        """Take a call one stage further, and return it when its request is complete."""
        match event.tag:
            case (_Event.CALLED, port) if port in self._servers:
                self._expect_call(port)
                handle, ticket = event.call, next(self._tickets)
                self._handles[ticket] = handle
                if event.call_details.method == _PATH:
                    tag = (_Event.RECEIVED, port, handle.peer().decode(), ticket)
                    handle.start_server_batch((cygrpc.ReceiveMessageOperation(0),), tag)
                else:
                    self._finish(ticket, cygrpc.StatusCode.unimplemented, b"", None)
            case (_Event.RECEIVED, port, peer, ticket):
                return GrpcCall(port, peer, event.batch_operations[0].message(), ticket)
            case (_Event.ANSWERED,):
                self._answers_in_flight -= 1
            case (_Event.SHUT_DOWN, server):
                server.destroy()
                self._shutdowns_in_flight -= 1
        return None

    def _expect_call(self, port: int) -> None:
        self._servers[port].request_call(self._queue, self._queue, (_Event.CALLED, port))

    def _finish(self, ticket: int, code: int, details: bytes, response: bytes | None) -> None:
        operations = [
            cygrpc.SendInitialMetadataOperation(None, 0),
            cygrpc.SendStatusFromServerOperation(None, code, details, 0),
            cygrpc.ReceiveCloseOnServerOperation(0),
        ]
        if response is not None:
            operations.append(cygrpc.SendMessageOperation(response, 0))
        self._handles.pop(ticket).start_server_batch(operations, (_Event.ANSWERED,))
        self._answers_in_flight += 1


def _loopback_hosts() -> list[str]:
    """List what `localhost` can mean: a stranger on either address could get our player."""
    return ["127.0.0.1", "::1"] if _can_bind("::1", 0) else ["127.0.0.1"]


def _can_bind(host: str, port: int) -> bool:
    """Try an address quietly; gRPC would write its failure to the console."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        socket.create_server((host, port), family=family).close()
    except OSError:
        return False
    return True
