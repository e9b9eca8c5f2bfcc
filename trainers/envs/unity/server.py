"""gRPC servers on loopback, one port per player, whose calls the trainer's thread answers."""

import queue
import socket
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import count
from threading import Lock
from typing import Any, NamedTuple

import grpc
import psutil

from trainers.envs.unity.messages import METHOD, SERVICE

MAX_MESSAGE_BYTES = 256 * 2**20
_GRACE_SECONDS = 1.0  # for the last replies to leave
_THREADS = 4  # for each port: one for its player, and the others to refuse further calls


class GrpcCall(NamedTuple):
    """A request that waits for its reply."""

    port: int
    peer: str
    request: bytes | None  # None if it broke off or was over `MAX_MESSAGE_BYTES`
    id: int


class GrpcServer(ABC):
    """Takes the calls of any number of ports. It is not thread-safe."""

    def listen(self, port: int) -> bool:
        """Serve `port` on every loopback address, or return False if any of them is busy."""
        # `localhost` can mean either, so another program on either could get our player's calls.
        hosts = ["127.0.0.1", "::1"] if _can_bind("::1", 0) else ["127.0.0.1"]
        addresses = [f"[{host}]:{port}" if ":" in host else f"{host}:{port}" for host in hosts]
        options = {
            "grpc.max_receive_message_length": MAX_MESSAGE_BYTES,
            "grpc.so_reuseport": 0,  # or two trainers could share a port, and swap players
            "grpc.keepalive_time_ms": 2**31 - 1,  # never: a paused Editor answers no pings
        }
        free = all(_can_bind(host, port) for host in hosts)
        return free and self._start(port, addresses, options)

    def is_connected(self, port: int, peer: str) -> bool:
        """Return whether the connection that `peer` once made to `port` is still open."""
        ends = (port, int(peer.rpartition(":")[2]))
        return any(
            link.laddr and link.raddr and (link.laddr.port, link.raddr.port) == ends
            for link in psutil.Process().net_connections("tcp")
            if link.status == psutil.CONN_ESTABLISHED
        )

    @abstractmethod
    def receive(self, timeout: float) -> list[GrpcCall]:
        """Return the requests that have arrived, waiting up to `timeout` seconds for the first."""

    @abstractmethod
    def reply(self, call: GrpcCall, response: bytes) -> None:
        """Send the response, without waiting for it to arrive."""

    @abstractmethod
    def refuse(self, call: GrpcCall, reason: str) -> None:
        """End the call with a gRPC error."""

    @abstractmethod
    def close(self) -> None:
        """Deliver the replies already given, then fail every other call and free the ports."""

    @abstractmethod
    def _start(self, port: int, addresses: Sequence[str], options: Mapping[str, int]) -> bool:
        """Start a server, or return False if another process has just taken an address."""


class ThreadedServer(GrpcServer):
    """Built on the public `grpc.server`, in which a thread waits for the reply to each call."""

    def __init__(self) -> None:
        self._servers: list[tuple[grpc.Server, ThreadPoolExecutor]] = []
        self._calls: queue.SimpleQueue[GrpcCall] = queue.SimpleQueue()
        self._replies: dict[int, queue.SimpleQueue[bytes | str]] = {}  # text is a refusal
        self._ids = count()
        self._closing = Lock()
        self._closed = False

    def receive(self, timeout: float) -> list[GrpcCall]:
        """Take the calls that the handlers have queued."""
        try:
            first = self._calls.get(timeout=max(timeout, 0))
        except queue.Empty:
            return []
        return [first, *(self._calls.get() for _ in range(self._calls.qsize()))]

    def reply(self, call: GrpcCall, response: bytes) -> None:
        """Have the call's handler return the response."""
        self._replies.pop(call.id).put(response)

    def refuse(self, call: GrpcCall, reason: str) -> None:
        """Have the call's handler fail it."""
        self._replies.pop(call.id).put(reason)

    def close(self) -> None:
        """Release the handlers that still wait, and stop the servers."""
        with self._closing:
            self._closed = True
        while self._replies:
            self._replies.popitem()[1].put("The trainer has closed.")
        servers, self._servers = self._servers, []
        for stopped in [server.stop(_GRACE_SECONDS) for server, _ in servers]:
            stopped.wait()
        for _, pool in servers:
            pool.shutdown()

    def _start(self, port: int, addresses: Sequence[str], options: Mapping[str, int]) -> bool:
        # A unary handler would never hear of a request that broke off. On the wire, a stream of
        # one request is the same thing.
        method = grpc.stream_unary_rpc_method_handler(partial(self._handle, port))
        handler = grpc.method_handlers_generic_handler(SERVICE, {METHOD: method})
        pool = ThreadPoolExecutor(_THREADS)
        server = grpc.server(pool, [handler], options=list(options.items()))
        try:
            for address in addresses:
                server.add_insecure_port(address)
        except RuntimeError:
            server.start()  # only a started server frees the addresses that it did bind
            server.stop(None).wait()
            return False
        server.start()
        self._servers.append((server, pool))
        return True

    def _handle(self, port: int, requests: Iterator[bytes], context: Any) -> bytes:
        peer, request = context.peer(), None
        with suppress(grpc.RpcError):
            request = next(requests, None)
        call = GrpcCall(port, peer, request, next(self._ids))
        replies: queue.SimpleQueue[bytes | str] = queue.SimpleQueue()
        with self._closing:
            if self._closed:
                replies.put("The trainer has closed.")
            else:
                self._replies[call.id] = replies
                self._calls.put(call)
        reply = replies.get()
        if isinstance(reply, bytes):
            return reply
        context.set_code(grpc.StatusCode.FAILED_PRECONDITION)
        context.set_details(reply)
        return b""


def _can_bind(host: str, port: int) -> bool:
    """Try an address quietly; gRPC would write its failure to the console."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        socket.create_server((host, port), family=family).close()
    except OSError:
        return False
    return True
