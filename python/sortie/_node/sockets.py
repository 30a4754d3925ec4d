"""Connects any Python process to a running call, for actors and streams.

The call listens, and others connect to its task's address. Both ask a gateway, which is the Go
process beside them: a call's worker, or a script's bridge. The gateway hands them a Unix socket,
and carries its bytes if the two are on different hosts. internal/peer/sockets is the other end.
"""

from __future__ import annotations

import array
import contextlib
import json
import os
import socket
import struct
import sys
import threading
import time
from typing import Any, Callable, Dict, Iterator, NamedTuple

from .channel import Channel, Closed, is_readable

__all__ = [
    "Address",
    "Closed",
    "Gone",
    "Listener",
    "NotRunning",
    "connect",
    "listen",
    "own_attempt",
    "waiting_for",
]

_WORKER_VARIABLE = "SORTIE_WORKER_SOCKET"
_MAX_MESSAGE = 64 << 10
# A worker makes its socket again within seconds, if a cleaner of /tmp has removed it.
_WORKER_SECONDS = 30.0
_POLL_SECONDS = 0.05
# After this long, the user is told of a task that runs but cannot be reached.
_QUIET_SECONDS = 10.0
_CREDENTIALS = struct.Struct("iII")  # a pid, a user and a group

_Fields = Dict[str, Any]


class Address(NamedTuple):
    """Names a task, in any process."""

    job: int
    ordinal: int
    #: Tells the job from a job of another cluster that has the same number.
    client: str
    #: The gateway of the script that made the job.
    bridge: str


class Gone(Exception):
    """The task does not run, and never will. The text says why."""

    def __init__(self, reason: str, state: str = "unknown") -> None:
        super().__init__(reason)
        #: "done", "failed" or "canceled", or "unknown" for a task that cannot be found from here.
        self.state = state


class NotRunning(Exception):
    """The task waits to run, and the caller did not want to wait. The text says why."""


class Listener:
    """Takes the connections to the running call."""

    def __init__(self) -> None:
        own = own_attempt()
        if own is None:
            raise RuntimeError("only a call that runs on a sortie worker can listen")
        self._gateway = Channel(_ask(_dial_worker(), action="listen", target=own))
        self._is_closed = False

    def __enter__(self) -> Listener:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def serve(self, handle: Callable[[Channel], None], name: str) -> None:
        """Returns at once, and from now on handles each channel on a thread of that name."""

        def accept_all() -> None:
            for channel in iter(self.accept, None):
                try:
                    threading.Thread(target=handle, args=[channel], name=name, daemon=True).start()
                except RuntimeError:  # no more threads are allowed, so the caller must try again
                    channel.close()

        threading.Thread(target=accept_all, name=name, daemon=True).start()

    def accept(self) -> Channel | None:
        """Returns None once the listener is closed or its worker has gone."""
        while not self._is_closed and self._gateway.wait(None):
            reply, connected = _receive(self._gateway.socket)
            if connected:
                return Channel(connected)
            if reply is None:
                break
            # This process had no descriptor left for the socket. Its caller sees a closed channel.
        return None

    def close(self) -> None:
        """Any thread may call this. The channels that have been accepted stay open."""
        self._is_closed = True
        self._gateway.close()
        # The callers that have not been accepted must see an end.
        with contextlib.suppress(OSError):
            while self._gateway.socket.recv(_MAX_MESSAGE, socket.MSG_DONTWAIT):
                pass


def listen() -> Listener:
    """Lets others connect to the running call. Of an MPI call, only the first rank may listen."""
    return Listener()


def connect(
    address: Address,
    timeout: float | None = None,
    stop: threading.Event | None = None,
    wait: bool = True,
) -> Channel:
    """Returns a channel to a task's current attempt, once that listens.

    At the timeout, or once `stop` is set, the last reason for waiting is raised as a TimeoutError.
    In a call, the wait counts as waiting for the task.
    """
    deadline = None if timeout is None else time.monotonic() + timeout
    why = "the executor that made it has shut down, or is on another host"
    for gateway in _gateways(address):
        with _ask(gateway, action="connect", no_wait=not wait, **_naming(address)):
            reply, connected = _await_outcome(gateway, address, deadline, stop)
        if connected:
            return Channel(connected)
        if reply["state"] == "running":
            raise OSError("this process has too many open files for one more connection")
        if reply["state"] == "waiting":
            raise NotRunning(reply["reason"])
        if reply["state"] != "unknown":
            raise Gone(reply["reason"], reply["state"])
        why = reply.get("reason", why)
    raise Gone(why)


@contextlib.contextmanager
def waiting_for(address: Address | None) -> Iterator[None]:
    """Tells the server meanwhile that this process waits for a task, so that it lends its cores.

    None names the running call itself, which then waits for whoever reads from it.
    """
    with contextlib.ExitStack() as requests:
        own = own_attempt()
        if address:
            for gateway in _gateways(address):
                requests.enter_context(_ask(gateway, action="wait", **_naming(address)))
                break
        elif own:
            requests.enter_context(_ask(_dial_worker(), action="wait", target=own, waiter=own))
        yield


def _await_outcome(
    gateway: socket.socket, address: Address, deadline: float | None, stop: threading.Event | None
) -> tuple[_Fields, socket.socket | None]:
    reason = "it has not answered yet"
    tell_at: float | None = time.monotonic() + _QUIET_SECONDS
    is_unreachable = False
    while True:
        if is_readable(gateway, _POLL_SECONDS if stop or deadline else _QUIET_SECONDS):
            reply, connected = _receive(gateway)
            if reply is None or "state" in reply:
                return reply or {"state": "unknown"}, connected
            reason, is_unreachable = reply.get("reason", reason), "unreachable" in reply
        if is_unreachable and tell_at is not None and time.monotonic() >= tell_at:
            tell_at = None
            print(
                f"sortie: still trying to connect to task {address.ordinal} of job {address.job}: "
                f"{reason}; `sortie doctor` tests the network between the nodes",
                file=sys.stderr,
            )
        if (stop and stop.is_set()) or (deadline is not None and time.monotonic() >= deadline):
            raise TimeoutError(reason)


def own_attempt() -> _Fields | None:
    if _WORKER_VARIABLE not in os.environ:
        return None
    names = {"job": "SORTIE_JOB", "ordinal": "SORTIE_INDEX", "attempt": "SORTIE_ATTEMPT"}
    return {field: int(os.environ[variable]) for field, variable in names.items()}


def _naming(address: Address) -> _Fields:
    target = {"job": address.job, "ordinal": address.ordinal}
    return {"target": target, "client": address.client, "waiter": own_attempt()}


def _gateways(address: Address) -> Iterator[socket.socket]:
    """Yields the gateways that may know a task. A call's own executor may have another cluster."""
    if _WORKER_VARIABLE in os.environ:
        yield _dial_worker()
    try:
        bridge = _dial("\0" + address.bridge[1:])
    except ConnectionError:
        return
    yield bridge


def _dial_worker() -> socket.socket:
    folder, name = os.path.split(os.environ[_WORKER_VARIABLE])
    deadline = time.monotonic() + _WORKER_SECONDS
    while True:
        try:
            # An address holds only 107 bytes, so the folder is named by a descriptor.
            descriptor = os.open(folder, os.O_PATH)
            try:
                return _dial(f"/proc/self/fd/{descriptor}/{name}")
            finally:
                os.close(descriptor)
        except (FileNotFoundError, ConnectionError) as error:
            if time.monotonic() > deadline:
                raise RuntimeError(
                    f"cannot reach this node's worker through {folder}/{name} ({error.strerror}); "
                    "see the worker's log, and check that $TMPDIR on this node can hold sockets"
                ) from None
        time.sleep(_POLL_SECONDS)


def _dial(name: str) -> socket.socket:
    with contextlib.ExitStack() as unless_connected:
        gateway = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        unless_connected.enter_context(gateway)
        gateway.settimeout(None)
        gateway.connect(name)
        # Once a gateway has gone, another user could take its name, and send pickles.
        credentials = gateway.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
        if _CREDENTIALS.unpack(credentials)[1] not in (os.geteuid(), 0):
            raise ConnectionRefusedError(0, "another user has taken its place")
        unless_connected.pop_all()
    return gateway


def _ask(gateway: socket.socket, **request: object) -> socket.socket:
    with contextlib.suppress(ConnectionError):  # the reply is then missing too
        gateway.send(json.dumps(request).encode(), socket.MSG_NOSIGNAL)
    return gateway


def _receive(gateway: socket.socket) -> tuple[_Fields | None, socket.socket | None]:
    """Returns a reply and the socket that came with it. The reply is None at the end."""
    descriptors = array.array("i")
    try:
        space = socket.CMSG_LEN(descriptors.itemsize)
        text, ancillary, _, _ = gateway.recvmsg(_MAX_MESSAGE, space, socket.MSG_CMSG_CLOEXEC)
    except ConnectionError:
        return None, None
    for _, _, data in ancillary:
        descriptors.frombytes(data)
    connected = socket.socket(fileno=descriptors[0]) if descriptors else None
    return (json.loads(text) if text else None), connected
