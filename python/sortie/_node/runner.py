"""The processes that run an executor's calls on a node.

The first process is a warm parent, which only forks, and never loads MPI or opens a pickle. Its
children are the runners. A runner reads its calls, one message each, from a socket that the worker
can read too. So the worker can take back a call that has not started, without the runner's help.

internal/worker/python/runner is the other end.
"""

from __future__ import annotations

import array
import binascii
import contextlib
import functools
import json
import os
import pickle
import resource
import select
import signal
import socket
import struct
import sys
import time
import traceback
from time import process_time_ns, time_ns
from typing import Any, NoReturn

from . import errors, hand_over, large, logs, payload, preload, result_files, scratch, stacks

CONTROL = 3
MAX_MESSAGE = 64 << 10
MAX_DESCRIPTORS = 32
# The peak of memory is read at most this often, in CPU time. Reading it takes longer than a short
# call, and a short call cannot have raised it by much.
MEMORY_PERIOD_NS = 200_000

# A call's header: the attempt's id, the task's index, the attempt's number, and the length of the
# JSON details. The details and the arguments follow.
CALL = struct.Struct("<QqII")
# A result's header: the attempt's id, CPU nanoseconds, peak bytes, flags, the time of the end, and
# the lengths of the summary and of the value, which follow.
RESULT = struct.Struct("<QqqBqII")
RAISED, IN_FILE, SUITS_PRELOAD = 1, 2, 4
# With one of these flags, the value's size stands in the place of the value.
WANTS_FILE, IN_GIVEN_FILE, KEPT = 8, 16, 32
SIZE = struct.Struct("<Q")


def main() -> None:
    preload.load()
    control = socket.socket(fileno=CONTROL)
    if len(sys.argv) > 1:
        run_solo(control, json.loads(sys.argv.pop()))
    control.sendall(b"ready\n")
    while True:
        descriptors = array.array("i")
        path, ancillary, _, _ = control.recvmsg(
            MAX_MESSAGE, socket.CMSG_SPACE(MAX_DESCRIPTORS * descriptors.itemsize)
        )
        if not path:
            return
        descriptors.frombytes(ancillary[0][2])
        try:
            request = json.loads(read(os.fsdecode(path)))
        except FileNotFoundError as error:  # a cleaner of /tmp has removed the file
            control.sendall(str(error).encode(errors="replace"))
        else:
            control.sendall(fork_orphan(control, request, list(descriptors)))
        for descriptor in descriptors:
            os.close(descriptor)


def run_solo(control: socket.socket, request: dict[str, Any]) -> NoReturn:
    """Runs without a parent, as in a container. The variables and cores are already set."""
    with control, contextlib.suppress(OSError):  # the worker does not wait for every rank
        control.sendall(b"ready\n", socket.MSG_NOSIGNAL)
    become_runner(request, [CONTROL + 1 + i for i in range(request["descriptors"])])


def fork_orphan(control: socket.socket, request: dict[str, Any], descriptors: list[int]) -> bytes:
    """Starts a runner by forking twice, so that the worker adopts it and sees how it ends.

    Returns the runner's pid, or else an errno with a minus sign.
    """
    reader, writer = os.pipe()
    try:
        middle = os.fork()
        if middle == 0:
            try:
                pid = os.fork()
                if pid == 0:
                    control.close()
                    os.close(reader)
                    os.close(writer)
                    become_runner(request, descriptors)
                os.setpgid(pid, pid)
                os.write(writer, b"%d" % pid)
            except OSError as error:
                os.write(writer, f"-{error.errno}".encode())
            finally:
                os._exit(0)
        os.waitpid(middle, 0)
        return os.read(reader, 1024)
    except OSError as error:
        return f"-{error.errno}".encode()
    finally:
        os.close(reader)
        os.close(writer)


def become_runner(request: dict[str, Any], descriptors: list[int]) -> NoReturn:
    code = 1
    try:
        stdout, stderr, calls, results, *others, files = descriptors
        os.dup2(stdout, 1)
        os.dup2(stderr, 2)
        os.close(stdout)
        os.close(stderr)
        for descriptor in (calls, results, files):
            os.set_inheritable(descriptor, False)
        if "env" in request:
            os.environ.clear()
            for variable in request["env"]:
                name, _, value = binascii.a2b_base64(variable).partition(b"=")
                os.environb[name] = value
        if request.get("cpus"):
            os.sched_setaffinity(0, request["cpus"])
        signal.signal(signal.SIGINT, signal.default_int_handler)
        sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
        if request["rank"]:
            named = list(zip(request["variables"] or (), others))
            for variable, _ in named:
                os.environ[variable] = ",".join(str(fd) for name, fd in named if name == variable)
        # The variable keeps the runner until the exit, or Python would warn of its open socket.
        runner = Runner(request, calls, results, files, [] if request["rank"] else others)
        code = runner.serve_rank() if request["rank"] else runner.serve()
    except BaseException:
        traceback.print_exc()
    finally:
        flush()
        os._exit(code)


class Runner:
    def __init__(
        self, request: dict[str, Any], calls: int, results: int, files: int, pipes: list[int]
    ) -> None:
        self.setup: str = request["setup"]
        self.scratch: str = request["scratch"]
        self.in_container = "descriptors" in request
        self.calls = calls
        self.results = results
        self.call_socket = socket.socket(fileno=calls)  # before a call can set a default timeout
        self.files = files
        self.kept: hand_over.Kept | None = None  # the last call's value, if it has stayed here
        self.pid = os.getpid()
        self.session: payload.Session | None = None
        self.finding = ""  # of `other_files`; a call that succeeds has it in place of a summary
        self.preload = preload.Rank() if request["rank"] else None
        self.cpu_time = self.measured_at = self.peak = 0
        self.number = 0  # the attempt's number, as SORTIE_ATTEMPT has it
        self.index = Counter(b"SORTIE_INDEX")
        stacks.install(self.scratch)
        logs.connect(calls, self.scratch)
        self.unread_output = select.poll()
        for pipe in pipes:
            os.set_inheritable(pipe, False)
            self.unread_output.register(pipe, select.POLLIN)

    def serve(self) -> int:
        while self.run_next() is not None:
            pass
        return 0

    def serve_rank(self) -> int:
        if not self.run_next():
            return 1  # the worker ends the other ranks, which may be waiting for this one
        mpi = sys.modules.get("mpi4py.MPI")
        if mpi is not None and mpi.Is_initialized() and not mpi.Is_finalized():
            mpi.Finalize()
        return 0

    def run_next(self) -> bool | None:
        """Returns whether the call succeeded, or None when the worker has no more."""
        message = self.await_reader() if self.kept else os.read(self.calls, MAX_MESSAGE)
        if not message:
            return None
        try:
            return self.run(message)
        except FileNotFoundError as error:
            # A cleaner of /tmp took one of the call's files. The worker has the call run again.
            self.report(CALL.unpack_from(message)[0], [b""], f"{error} in {self.scratch}")
            return False

    def await_reader(self) -> bytes:
        """Returns the next call. Until that comes, the worker may ask for the kept value."""
        either = select.poll()
        either.register(self.calls, select.POLLIN)
        either.register(self.files, select.POLLIN)
        # A call that does not take the value comes only after a message about the value, so the
        # second poll cannot miss that message.
        while either.poll() and self.files not in dict(either.poll(0)):
            with contextlib.suppress(BlockingIOError):  # the worker has taken the call back
                return self.call_socket.recv(MAX_MESSAGE, socket.MSG_DONTWAIT)
        self.give_up_kept()
        return os.read(self.calls, MAX_MESSAGE)

    def give_up_kept(self) -> None:
        """Writes the kept value or just frees it, as the worker says."""
        kept, self.kept = self.kept, None
        path = result_files.receive(self.files)
        if kept is None or path is None:
            return
        try:
            result_files.write(path, kept.pieces())
        except OSError as error:
            self.send(0, 0, RAISED, str(error), b"")
        else:
            self.send(0, 0, IN_GIVEN_FILE, None, SIZE.pack(0))

    def run(self, message: bytes) -> bool:
        attempt, index, number, length = CALL.unpack_from(message)
        details = parse_details(message[CALL.size : CALL.size + length])
        args = read(details["args"]) if "args" in details else message[CALL.size + length :]
        kept, self.kept = self.kept, None
        inputs = read_inputs(details["inputs"], kept) if "inputs" in details else []
        self.set_variables(index, number, details)
        if self.session is None:
            self.session = self.begin_session(details.get("first_began"))
        function = read_function(details.get("function"))
        file_use = self.session.file_use = hand_over.FileUse() if "keep" in details else None
        pieces, summary = self.session.run(function, args, details.get("parts", ()), inputs)
        flush()
        if os.getpid() != self.pid:
            os._exit(0)  # this is a child that the call forked, which must not report
        if summary is not None:
            print_traceback(bytes(pieces[0]))
        if "first_began" in details:
            self.finding = self.session.watch.finding()  # type: ignore[attr-defined]
        if file_use and summary is None and not file_use.is_possible():
            del inputs, kept  # the value may be in their memory
            self.kept = hand_over.keep(pieces)
        return self.report(attempt, pieces, summary)

    def begin_session(self, first_began: float | None) -> payload.Session:
        basics = read(self.setup), self.scratch, self.in_container
        if first_began is None:
            return payload.Session(*basics)
        from .other_files import WatchedSession

        return WatchedSession(*basics, first_began)

    def set_variables(self, index: int, number: int, details: dict[str, Any]) -> None:
        """Puts the call's index, attempt and deadline into the environment."""
        self.index.set(index)
        if number != self.number:
            self.number = number
            os.environ["SORTIE_ATTEMPT"] = str(number)
        if "time" in details:
            deadline = min(time.time() + details["time"], details.get("end", float("inf")))
            os.environ["SORTIE_DEADLINE"] = str(int(deadline))

    def report(self, attempt: int, pieces: list[Any], summary: str | None) -> bool:
        """Sends a call's result, and returns whether that is a success."""
        # The worker credits output to the oldest call that has no result. So it must have read all
        # of this call's output before it gets the result.
        unread = self.unread_output.poll(0)
        while unread and any(events & select.POLLIN for _, events in unread):
            time.sleep(0.00005)
            unread = self.unread_output.poll(0)
        flags = 0 if summary is None else RAISED
        if self.preload and self.session and self.preload.suits(*self.session.latest_function):
            flags |= SUITS_PRELOAD
        if len(pieces) == 1 and len(pieces[0]) <= large.INLINE_BYTES:
            value = pieces[0]
        elif sum(map(len, pieces)) <= large.INLINE_BYTES:
            value = b"".join(pieces)
        else:
            try:
                place, value = self.place(attempt, pieces)
            except OSError as error:
                return self.report(attempt, *errors.report(error))
            flags |= place
        before, self.cpu_time = self.cpu_time, process_time_ns()
        if self.cpu_time - self.measured_at > MEMORY_PERIOD_NS or not self.peak:
            self.peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10
            self.measured_at = self.cpu_time
        self.send(attempt, self.cpu_time - before, flags, summary or self.finding, value)
        return summary is None

    def place(self, attempt: int, pieces: list[Any]) -> tuple[int, bytes]:
        """Finds a place for a value that is too large for a result. Returns its flag and name."""
        size = sum(map(len, pieces))
        if self.kept:
            return KEPT, SIZE.pack(size)
        if size < large.BUFFER_BYTES:  # it is not worth waiting for the worker
            with contextlib.suppress(OSError):
                path = scratch.write(self.scratch, f"result-{attempt}-{self.pid}", pieces)
                return IN_FILE, os.fsencode(path)
        ask = functools.partial(self.send, attempt, 0, WANTS_FILE, None, SIZE.pack(size))
        result_files.ask_and_write(ask, self.files, pieces)
        return IN_GIVEN_FILE, SIZE.pack(size)

    def send(self, attempt: int, cpu: int, flags: int, summary: str | None, value: bytes) -> None:
        text = summary[:1000].encode(errors="replace") if summary else b""
        head = RESULT.pack(attempt, cpu, self.peak, flags, time_ns(), len(text), len(value))
        unsent = head + text + value
        while unsent:
            unsent = unsent[os.write(self.results, unsent) :]


class Counter:
    """An environment variable that holds a new number for each call.

    The C library never frees a value that `setenv` has set, so memory would grow with every call.
    So after a while the variable is given one buffer that is overwritten each time. Waiting spares
    most runners the import of ctypes.
    """

    PLAIN_VALUES = 1000

    def __init__(self, name: bytes) -> None:
        self.name = name
        self.count = 0
        self.buffer: Any = None

    def set(self, number: int) -> None:
        self.count += 1
        if self.count == self.PLAIN_VALUES:
            with contextlib.suppress(ImportError, OSError):  # a Python may be built without ctypes
                import ctypes

                self.putenv = ctypes.PyDLL(None).putenv
                self.buffer = ctypes.create_string_buffer(len(self.name) + 32)
        value = b"%d" % number
        if self.buffer is None:
            os.environb[self.name] = value
        else:
            self.buffer.value = self.name + b"=" + value
            self.putenv(self.buffer)
            os.environb._data[self.name] = value  # type: ignore[attr-defined]


def flush() -> None:
    """Flushes stdout and stderr after a call."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except Exception:  # a call may have closed or replaced it
            continue


def print_traceback(report: bytes) -> None:
    """Prints an exception for `sortie logs`. It avoids sys.stderr, which the call may replace."""
    text = errors.Raised(*pickle.loads(report)).traceback
    with contextlib.suppress(OSError), open(2, "wb", closefd=False) as stderr:
        stderr.write(text.encode(errors="backslashreplace"))


def read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


parse_details = functools.lru_cache(maxsize=16)(json.loads)


@functools.lru_cache(maxsize=16)
def read_function(path: str | None) -> bytes:
    return read(path) if path else b""


def read_inputs(path: str, kept: hand_over.Kept | None) -> list[list[Any]]:
    return [
        [
            kept if "kept" in value else value.get("blob") or binascii.a2b_base64(value["data"])
            for value in values
        ]
        for values in json.loads(read(path))
    ]
