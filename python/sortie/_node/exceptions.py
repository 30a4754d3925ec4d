"""The exceptions that sortie raises both in the script and in calls. This must import quickly."""

from .handles import one_class


@one_class
class RemoteError(Exception):
    """A call raised an exception that could not be unpickled where it was to be raised again.

    `__cause__` has the traceback of the original exception.
    """


@one_class
class StreamError(Exception):
    """A stream cannot be read to its end, for another reason than its generator's exception."""


@one_class
class ActorError(Exception):
    """An actor has ended or refuses a call, or a call of a method failed and nobody looked."""
