"""Cancels or kills many futures with one request to each of their clusters, and stops actors."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Iterable, TypeVar

from .future import Future, Owner

if TYPE_CHECKING:
    from .._node.actors.handle import Actor

T = TypeVar("T")


def cancel(futures: Iterable[Future[T]]) -> list[Future[T]]:
    """Cancels the tasks that have not started, and returns the futures that are canceled.

    This sends one request for all futures, whereas a loop over `Future.cancel` sends one for each.
    If the cluster does not answer within a few seconds, it cancels the tasks later, and their
    futures are missing from the list.
    """
    chosen = list(futures)
    _request("cancel", chosen)
    return [future for future in chosen if future.cancelled()]


def kill(futures: Iterable[Future[Any]]) -> None:
    """Ends the tasks of these futures, whether they are waiting or running, with one request.

    The future of a running task is canceled once the task has stopped, unless it finishes first.
    """
    _request("kill", futures)


def stop(actor: Actor, *, force: bool = False) -> None:
    """Ends an actor, which frees its cores and GPUs, and returns once it has ended.

    It first waits for the actor's methods that this script has called, and for the submitted calls
    that take the actor. With `force`, the actor's process is ended at once.
    """
    from .actors import actors  # not at the top, because it imports cloudpickle

    actors.stop(actor, force)


def _request(verb: str, futures: Iterable[Future[Any]]) -> None:
    by_job: dict[Owner, list[Future[Any]]] = {}
    for future in futures:
        if not isinstance(future, Future):
            raise TypeError(
                f"sortie.{verb} takes the futures of a sortie.Executor, "
                f"not {type(future).__module__}.{type(future).__qualname__}"
            )
        if not future.done():
            by_job.setdefault(future._job, []).append(future)
    for job, unfinished in by_job.items():
        job.cancel(unfinished, unstarted=verb == "cancel", wait=True)
