"""A Dask scheduler that only its owner can use, and that knows how long it has been idle."""

from __future__ import annotations

import asyncio
import functools
import hmac
import os
import secrets
import socket
from typing import Any, Callable

import distributed
from distributed.comm.addressing import unparse_host_port
from distributed.metrics import time
from distributed.utils import get_ip
from tornado import httputil, routing, web

LOOPBACK = "127.0.0.1"
EVERYWHERE = "0.0.0.0"
# This is next to the port of sortie's dashboard. With a fixed port, one ssh tunnel still works
# after a notebook's kernel has restarted.
_USUAL_PORT = 8788
# The exit codes that end the whole job, as internal/cli/dask has them.
_SHUT_DOWN, _IDLE = 0, 3
# The requests by which clients use the workers without making a task. A direct scatter begins with
# "ncores_running".
_TASKLESS = ("scatter", "ncores_running", "gather", "broadcast")


def usual_dashboard_address() -> str:
    """Falls back to any free port, so that Dask does not warn of a second cluster."""
    try:
        socket.create_server((LOOPBACK, _USUAL_PORT)).close()
    except OSError:
        return f"{LOOPBACK}:0"
    return f"{LOOPBACK}:{_USUAL_PORT}"


class Scheduler(distributed.Scheduler):
    """Guards its pages with a token. `contact` is its address when it listens on EVERYWHERE."""

    def __init__(self, contact: str, **options: Any) -> None:
        self._contact = contact
        self.token = secrets.token_urlsafe(24)
        self._names_seen: set[str] = set()
        self.note_work()
        self.taskless_requests = 0
        super().__init__(protocol="tls", **options)
        for name in _TASKLESS:
            self.handlers[name] = self._counted_as_work(self.handlers[name])

    def _counted_as_work(self, handler: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(handler)
        def counted(*args: Any, **kwargs: Any) -> Any:
            self.taskless_requests += 1
            self.note_work()
            return handler(*args, **kwargs)

        return counted

    def start_http_server(self, *args: Any, **kwargs: Any) -> None:
        super().start_http_server(*args, **kwargs)
        # Browsers do not keep cookies apart by port.
        cookie = f"sortie-dask-{secrets.token_hex(4)}"
        self.http_server.request_callback = _TokenRouter(self.http_application, cookie, self.token)

    async def listen(self, *args: Any, **kwargs: Any) -> None:
        # Otherwise Dask finds its address by asking for the route to a host on the internet.
        await super().listen(*args, default_host=self._contact, **kwargs)

    async def add_worker(self, comm: Any, **worker: Any) -> None:
        # A worker on a lost node would hold its name for minutes, and so lock out its next attempt.
        earlier = self.aliases.get(worker["name"])
        if earlier and earlier != worker["address"]:
            await self.remove_worker(earlier, stimulus_id=worker["stimulus_id"])
        if worker["name"] not in self._names_seen:
            self._names_seen.add(worker["name"])
            self.note_work()
        await super().add_worker(comm, **worker)

    def identity(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        # A notebook builds the dashboard's link from this host, so it must be where the pages are.
        return {**super().identity(*args, **kwargs), "host": self.dashboard_host}

    @property
    def dashboard_host(self) -> str:
        pages: Any = self.http_server  # Dask gives the server an `address`
        return self._contact if pages.address == EVERYWHERE else str(pages.address)

    def client_desires_keys(self, *args: Any, **kwargs: Any) -> None:
        self.note_work()
        super().client_desires_keys(*args, **kwargs)

    def note_work(self) -> None:
        self._last_work, self._asked = time(), True

    def idle_seconds(self) -> float:
        """Returns the time since the clients' last work ended. It must be called often.

        Dask's own count starts again whenever a worker moves to its next block, or a result that
        the worker held is computed again. So with short blocks that count would never reach a
        limit.
        """
        if self.check_idle():
            self._asked = False
            return time() - self._last_work
        if self._asked:
            self._last_work = time()
        return 0

    def drop_results(self) -> bool:
        """Cancels every future, as Client.restart does. Returns whether there were any."""
        held = {name: [task.key for task in each.wants_what] for name, each in self.clients.items()}
        if not any(held.values()):
            return False
        for client, keys in held.items():
            self.client_releases_keys(keys=keys, client=client, stimulus_id=f"idle-{time()}")
        self.report({"op": "restart"})
        return True


class _TokenRouter(routing.Router):
    """Serves the pages only to requests whose cookie has the token."""

    def __init__(self, pages: web.Application, cookie: str, token: str) -> None:
        self._pages, self._cookie, self._token = pages, cookie, token
        self._own = web.Application()

    def find_handler(
        self, request: httputil.HTTPServerRequest, **kwargs: Any
    ) -> httputil.HTTPMessageDelegate | None:
        kept = request.cookies.get(self._cookie)
        if kept and hmac.compare_digest(kept.value.encode(), self._token.encode()):
            return self._pages.find_handler(request, **kwargs)
        given = request.query_arguments.get("token", [b""])[0]
        is_valid = hmac.compare_digest(given, self._token.encode())
        cookie = f"{self._cookie}={self._token}; Path=/; HttpOnly; SameSite=Lax" if is_valid else ""
        return self._own.get_handler_delegate(request, _TokenHandler, {"cookie": cookie})


class _TokenHandler(web.RequestHandler):
    """Sets the cookie if the request's query has the token, and otherwise refuses the request."""

    def initialize(self, cookie: str) -> None:
        self._cookie = cookie

    def prepare(self) -> None:
        if self._cookie:
            self.set_header("Set-Cookie", self._cookie)
            # The address is relative, because a proxy may have put a prefix before the path.
            self.redirect("./" + self.request.path.rpartition("/")[2])
        else:
            self.set_status(403)
            self.finish(
                "This link has no token, or that of an earlier Dask. The right one is "
                "cluster.dashboard_link, or after `sortie dask start` in `sortie status dask`.\n"
            )


async def serve(security: distributed.Security, server: list[str], idle: float) -> int:
    """Runs as a service until it has had no work for `idle` seconds. Returns the exit code.

    It listens on the network through which this host reaches the sortie server.
    """
    own = get_ip(server[0]) if server else LOOPBACK
    scheduler: Any = Scheduler(
        own,
        host=EVERYWHERE if own in server else own,
        port=int(os.environ["SORTIE_PORT"]),
        security=security,
        dashboard=True,
        dashboard_address=unparse_host_port(own, 0),
    )
    with open(os.environ["SORTIE_PAGES"], "w") as pages:
        place = unparse_host_port(own, scheduler.http_server.port)
        print(f"http://{place}/status?token={scheduler.token} Dask's dashboard", file=pages)
    await scheduler
    scheduler.note_work()
    while scheduler.status == distributed.Status.running:
        if scheduler.idle_seconds() >= idle:
            await scheduler.close()  # this ends the workers, even if sortie's server is down
            return _IDLE
        await asyncio.sleep(0.25)
    await scheduler.finished()
    return _SHUT_DOWN
