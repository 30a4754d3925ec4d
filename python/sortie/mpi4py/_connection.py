"""The connections from a pool's ranks to the script, under mutual TLS with the pool's own key."""

from __future__ import annotations

import contextlib
import ipaddress
import pickle
import selectors
import socket
import ssl
import tempfile
from typing import Any, NamedTuple, Sequence

_LOOPBACK = "127.0.0.1"
_CONNECT_SECONDS = 3
# Thousands of ranks may dial at once, and the script does all handshakes on one thread.
_HANDSHAKE_SECONDS = 120
# Once there are this many more open handshakes than ranks, the oldest is dropped. So callers that
# stay silent cannot keep a rank out.
_SPARE_HANDSHAKES = 128


class Contact(NamedTuple):
    """What a rank needs in order to reach the script."""

    host: str
    local_port: int  # on loopback
    addresses: list[tuple[str, int]]
    key: str


class Connection:
    """Carries pickled objects. It reads ahead, so `fileno` shows only the answer to a message."""

    def __init__(self, peer: ssl.SSLSocket) -> None:
        peer.setblocking(True)
        peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # A peer that vanishes is noticed within three minutes.
        peer.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 60)
        peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 10)
        self._peer = peer
        self._reader = peer.makefile("rb")

    def fileno(self) -> int:
        return self._peer.fileno()

    def write(self, data: bytes) -> None:
        self._peer.sendall(data)

    def send(self, message: object) -> None:
        pickle.dump(message, self, pickle.HIGHEST_PROTOCOL)

    def receive(self) -> Any:
        try:
            return pickle.load(self._reader)
        except pickle.UnpicklingError as error:
            raise EOFError(error) from None

    def close(self) -> None:
        self._reader.close()
        self._peer.close()


class Listener:
    """The ports that are open until all ranks have connected.

    It is readable whenever `accept_ready` has work to do.
    """

    def __init__(self, hosts: Sequence[str], key: str, ranks: int) -> None:
        """Listens on loopback, and on the addresses at which other nodes reach this host."""
        self._context = _context(ssl.PROTOCOL_TLS_SERVER, key)
        self._most_handshakes = ranks + _SPARE_HANDSHAKES
        self._handshakes: dict[ssl.SSLSocket, None] = {}  # the oldest first
        self._selector = selectors.EpollSelector()
        self._sockets = [_listen(host) for host in (_LOOPBACK, *hosts)]
        for listener in self._sockets:
            listener.setblocking(False)
            self._selector.register(listener, selectors.EVENT_READ)
        local, *ports = (listener.getsockname()[1] for listener in self._sockets)
        self.contact = Contact(socket.gethostname(), local, list(zip(hosts, ports)), key)

    def close(self) -> None:
        self._selector.close()
        for each in (*self._sockets, *self._handshakes):
            each.close()

    def fileno(self) -> int:
        return self._selector.fileno()

    def accept_ready(self) -> list[Connection]:
        """Advances each handshake without waiting, and returns the completed connections."""
        connections = []
        for event, _ in self._selector.select(0):
            source: Any = event.fileobj
            if source in self._sockets:
                self._accept(source)
            elif source in self._handshakes and self._continue_handshake(source):
                connections.append(Connection(source))
        return connections

    def _accept(self, listener: socket.socket) -> None:
        try:
            plain, _ = listener.accept()
        except (BlockingIOError, ConnectionError):
            return
        with plain, contextlib.suppress(OSError):  # the caller has hung up already
            plain.setblocking(False)
            caller = self._context.wrap_socket(plain, True, do_handshake_on_connect=False)
            self._selector.register(caller, selectors.EVENT_READ)
            self._handshakes[caller] = None
        if len(self._handshakes) > self._most_handshakes:
            self._forget(next(iter(self._handshakes))).close()

    def _continue_handshake(self, caller: ssl.SSLSocket) -> bool:
        try:
            caller.do_handshake()
        except ssl.SSLWantReadError:
            return False
        except OSError:
            self._forget(caller).close()
            return False
        self._forget(caller)
        return True

    def _forget(self, caller: ssl.SSLSocket) -> ssl.SSLSocket:
        self._selector.unregister(caller)
        del self._handshakes[caller]
        return caller


def dial(contact: Contact) -> Connection:
    host, local_port, addresses, key = contact
    context = _context(ssl.PROTOCOL_TLS_CLIENT, key)
    failures = []
    local = [(_LOOPBACK, local_port)] if host == socket.gethostname() else []
    for address in local + addresses:
        try:
            with socket.create_connection(address, _CONNECT_SECONDS) as plain:
                plain.settimeout(_HANDSHAKE_SECONDS)
                return Connection(context.wrap_socket(plain))
        except OSError as error:
            failures.append(f"port {address[1]} of {address[0]}: {error!r}")
    raise ConnectionError(
        f"a worker on {socket.gethostname()} cannot reach the script on {host} "
        f"({'; '.join(failures)}); a pool that uses MPI must run on a host that the nodes can reach"
    )


def _listen(host: str) -> socket.socket:
    """Listens on one address. For a name or a forwarded address, it listens on all interfaces."""
    try:
        family = socket.AF_INET6 if ipaddress.ip_address(host).version == 6 else socket.AF_INET
        return socket.create_server((host, 0), family=family, backlog=socket.SOMAXCONN)
    except (ValueError, OSError):
        if host == _LOOPBACK:
            raise
        return socket.create_server(("", 0), backlog=socket.SOMAXCONN)


def _context(protocol: ssl._SSLMethod, key: str) -> ssl.SSLContext:
    context = ssl.SSLContext(protocol)
    context.check_hostname, context.verify_mode = False, ssl.CERT_REQUIRED
    with tempfile.NamedTemporaryFile("w") as file:  # `ssl` reads keys only from a path
        print(key, file=file, flush=True)
        context.load_verify_locations(file.name)
        context.load_cert_chain(file.name)
    return context
