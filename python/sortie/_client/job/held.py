"""The values of finished futures that are still on the cluster, and how the script fetches them."""

from __future__ import annotations

import collections
import concurrent.futures
import contextlib
import itertools
import sys
import threading
import weakref
from typing import Any, Callable, Iterable, Iterator, Sequence, Union

from ..._node.large import Value
from ..errors import ClusterError, TaskError
from ..future import Future, Proxy
from . import set_aside
from .bridge import Header
from .connection import Connection
from .slow_files import SlowFiles

#: One pickle for each rank of a call. A string is the path of a pickle.
Pickles = Sequence[Union[Value, str]]

# Reading ahead stops at this many values, or bytes, beyond the value that the script is reading.
_AHEAD_VALUES, _AHEAD_BYTES = 64, 256 << 20
# For each byte that the script asks for, at most this many are fetched that it may never read.
_AHEAD_FACTOR = 4
# Values that the script has not asked for are unpickled up to this size in all, when they must
# leave the cluster. The others are set aside in temporary files.
_UNASKED_BYTES = 256 << 20


class HeldValue:
    """One value, which is fetched once, whatever threads ask for it."""

    place = "on the cluster"

    def __init__(
        self, owner: HeldValues, fields: Header, size: int, unpickle: Callable[[Pickles], object]
    ) -> None:
        """`fields` name the value in the bridge's fetch message."""
        self.size = size
        self.is_asked = False
        self._owner = owner
        self._fields = fields
        self._unpickle = unpickle
        self._replies: collections.deque[concurrent.futures.Future[Header]] = collections.deque()
        self._lock = threading.RLock()
        self._is_loading = False

    def ask(self) -> None:
        """Starts to fetch the value, ahead of its use."""
        self.is_asked = True
        self._replies.append(self._request(self._owner.copies_all))

    def pickles(self) -> Pickles:
        """Waits for the value's bytes. It raises TaskError if the cluster has lost them."""
        try:
            reply = self._replies.pop()
        except IndexError:
            reply = self._request(self._owner.copies_all)
        self.is_asked = True
        return _pickles_of(reply)

    def new_copy(self) -> object:
        pickles = self.pickles()
        try:
            with self._owner.reading(pickles):
                return self._unpickle(pickles)
        except OSError as error:
            if error.filename not in list(pickles):
                raise
        # A worker moves or removes its files when it is short of room.
        return self._unpickle(_pickles_of(self._request(copy=True)))

    def load(self, future: Future[Any]) -> None:
        """Gives a future its value or exception. After Ctrl-C, the script may ask again.

        A signal handler may ask for the value meanwhile, on the same thread. It fetches a copy of
        its own, which then stays the future's value.
        """
        with self._lock:
            was_loading = self._is_loading
            try:
                self._is_loading = True
                if future._held is self:
                    self._await_reply(future)
                if future._held is self:
                    _settle(future, outcome_of(self.new_copy))
            finally:
                self._is_loading = was_loading
        future._load()  # another thread may have set the value aside

    def secure(self, future: Future[Any]) -> None:
        """Sees to it that a future can give its value without the cluster."""
        with self._lock:
            if future._held is not self or self._is_loading:  # unpickling may fork
                return
            if self._owner.takes_into_memory(self.size) or not self._set_aside(future):
                self.load(future)

    def _set_aside(self, future: Future[Any]) -> bool:
        """Returns False if the temporary folder has no room, or the worker has moved its file."""
        self._await_reply(future)
        try:
            pickles = self.pickles()
            with self._owner.reading(pickles):
                aside = [self._owner.aside.add(each) for each in pickles]
        except (TaskError, ClusterError) as error:
            _settle(future, (None, error))
        except OSError:
            return False
        if future._held is self:
            future._held = _ValueSetAside(aside, self.size, self._unpickle)
        return True

    def _await_reply(self, future: Future[Any]) -> None:
        """Waits apart from the unpickling, so that a signal handler's exception is no outcome."""
        self._owner.read_ahead(self, future)
        if not self._replies:
            self.ask()
        for reply in list(self._replies):  # a signal handler may take it from there meanwhile
            reply.exception()

    def _request(self, copy: bool) -> concurrent.futures.Future[Header]:
        return self._owner.connection.request("fetch", copy=copy, **self._fields)


class _ValueSetAside:
    """A value that waits in a temporary file. It has no lock, which a fork could leave taken."""

    place = "in a temporary file"

    def __init__(
        self, pickles: list[set_aside.Pickle], size: int, unpickle: Callable[[Pickles], object]
    ) -> None:
        self.size = size
        self._pickles = pickles
        self._unpickle = unpickle
        self._outcomes: list[tuple[Any, Any]] = []

    def load(self, future: Future[Any]) -> None:
        """Gives a future its outcome. If several threads do so at once, the first one counts."""
        pickles = [each.read() for each in self._pickles]
        self._outcomes.append(outcome_of(lambda: self._unpickle(pickles)))
        _settle(future, self._outcomes[0])


class HeldValues:
    """The held values of one job. It never keeps a future alive."""

    def __init__(self, connection: Connection, files: SlowFiles) -> None:
        self.connection = connection
        #: Whether the values must come as bytes, and never as the path of a worker's file.
        self.copies_all = False
        #: The values that the thread which settles futures is going to wait for, in that order.
        self.expected: collections.OrderedDict[HeldValue, None] = collections.OrderedDict()
        self.aside = set_aside.Files()
        self._unasked_bytes = 0
        self._files = files
        self._futures: weakref.WeakValueDictionary[int, Future[Any]] = weakref.WeakValueDictionary()
        self._has_read = False

    def add(self, future: Future[Any]) -> None:
        """Notes a future that may finish without its value. One that is no task has no ordinal."""
        if not isinstance(future, Proxy):
            self._futures[future._ordinal if future._ordinal >= 0 else -id(future)] = future

    def take_expected(self, value: HeldValue) -> bool:
        """Says whether a value is expected. If so, it starts to fetch it and those that follow."""
        if value not in self.expected:
            return False
        _ask_for(self.expected, sys.maxsize)
        del self.expected[value]
        return True

    def read_ahead(self, value: HeldValue, future: Future[Any]) -> None:
        """Starts to fetch a value, and those that a loop over the futures would read next.

        A script that reads one value may want only that one, so this starts with the second. A
        script that reads the ends of its chains does not get the links in between.
        """
        if not value.is_asked:
            value.ask()
        if self._has_read and future._ordinal >= 0:
            _ask_for(self._following(future), _AHEAD_FACTOR * value.size)
        self._has_read = True

    def secure_all(self) -> None:
        """Fetches the value of every future that the script still has."""
        futures = filter(None, (reference() for reference in self._futures.valuerefs()))
        for future in sorted(futures, key=lambda each: each._ordinal):
            value = future._held
            if isinstance(value, HeldValue):
                value.secure(future)

    def takes_into_memory(self, size: int) -> bool:
        """Says whether a value that nobody has asked for may be unpickled, and if so counts it."""
        fits = self._unasked_bytes + size <= _UNASKED_BYTES
        if fits:
            self._unasked_bytes += size
        return fits

    def reading(self, pickles: Pickles) -> contextlib.AbstractContextManager[None]:
        has_file = any(isinstance(each, str) for each in pickles)
        return self._files.watch("reading a result") if has_file else contextlib.nullcontext()

    def _following(self, future: Future[Any]) -> Iterator[HeldValue]:
        for ordinal in range(future._ordinal + 1, future._ordinal + 1 + _AHEAD_VALUES):
            later = self._futures.get(ordinal)
            value = later._held if later and later._is_input == future._is_input else None
            if isinstance(value, HeldValue):
                yield value


def _settle(future: Future[Any], outcome: tuple[Any, Any]) -> None:
    if future._held:
        future._result, future._exception = outcome
        future._held = None


def _ask_for(values: Iterable[HeldValue], new_bytes: int) -> None:
    """Asks for the first of some values. Those not asked for before have at most `new_bytes`."""
    total = 0
    for value in itertools.islice(values, _AHEAD_VALUES):
        if not value.is_asked:
            new_bytes -= value.size
            if new_bytes < 0:
                return
            value.ask()
        total += value.size
        if total >= _AHEAD_BYTES:
            return


def _pickles_of(reply: concurrent.futures.Future[Header]) -> Pickles:
    if reply.exception():
        raise ClusterError(f"the value was not fetched before this happened: {reply.exception()}")
    header = reply.result()
    if "lost" in header:
        raise TaskError(header["lost"], "lost", 0)
    # The thread that receives replies keeps the last one, which must not keep the value.
    pickles: Pickles = header["details"][0].pop("values")
    return pickles


def outcome_of(unpickle: Callable[[], object]) -> tuple[Any, Any]:
    """Returns a value and None, or None and the exception that a future gets in its place."""
    try:
        return unpickle(), None
    except BaseException as error:
        is_from_signal = threading.current_thread() is threading.main_thread() and isinstance(
            error, (KeyboardInterrupt, SystemExit)
        )
        if is_from_signal:
            raise
        return None, error
