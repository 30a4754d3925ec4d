"""The `sortie bridge` child process and its frames.

internal/client/bridge/messages.go describes the messages.
"""

from __future__ import annotations

import fcntl
import io
import json
import os
import struct
import subprocess
from typing import IO, Any, Dict, Sequence

from ..._node.large import Piece, read_exactly, read_value
from ..errors import ClusterError
from .binary import find_binary

VERSION = 8

Header = Dict[str, Any]

_LENGTHS = struct.Struct(">IQ")  # of the header and of the body
_JOIN_BYTES = 1 << 20  # below this size, one copy costs less than a write for each piece
_encode = json.JSONEncoder(separators=(",", ":")).encode
_decode = json.JSONDecoder().raw_decode


class Frames:
    """One pipe from the bridge."""

    def __init__(self, pipe: IO[bytes]) -> None:
        self.close = pipe.close
        # The buffer is kept apart from the pipe. It has a lock, which a forked child may find taken
        # for ever, and the child must be able to close the pipe.
        self._reader = io.BufferedReader(io.FileIO(pipe.fileno(), closefd=False), 1 << 16)

    def has_more(self) -> bool:
        """Whether another frame has begun to arrive."""
        os.set_blocking(self._reader.fileno(), False)
        try:
            return bool(self._reader.peek(1))
        finally:
            os.set_blocking(self._reader.fileno(), True)

    def receive(self) -> tuple[Header, bytes] | None:
        """Reads a frame, with its log records and details. Returns None if the bridge has gone."""
        reader = self._reader
        try:
            header_size, _ = _LENGTHS.unpack(read_exactly(reader, _LENGTHS.size))
            header = _decode(read_exactly(reader, header_size).decode())[0]
            body = read_exactly(reader, sum(header.get("sizes", ())))
            if "records" in header:
                header["records"] = [read_exactly(reader, size) for size in header["records"]]
            for detail in header.get("details", ()):
                detail["output"] = [read_exactly(reader, size) for size in detail["sizes"][:2]]
                detail["values"] = [read_value(reader, size) for size in detail["sizes"][2:]]
                for position, path in detail.get("files", {}).items():
                    detail["values"][int(position)] = path
        except EOFError:
            return None
        return header, body


class Bridge:
    """One thread may send, while a second thread reads `replies` and a third reads `results`."""

    def __init__(self) -> None:
        binary = find_binary()
        ours, theirs = os.pipe()
        #: The bridge's descriptor of the pipe for results. Its number is at least 3, because a
        #: script that has closed a standard stream would otherwise get that stream's number.
        self.results_fd = fcntl.fcntl(theirs, fcntl.F_DUPFD_CLOEXEC, 3)
        os.close(theirs)
        self.results = Frames(io.FileIO(ours))
        try:
            # The bridge gets its own session, so that Ctrl-C reaches only Python, which decides
            # what to do.
            self._process = subprocess.Popen(
                [binary, "bridge"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                pass_fds=[self.results_fd],
                bufsize=0,
                start_new_session=True,
            )
        except OSError as error:
            self.results.close()
            raise ClusterError(
                f"cannot start {binary}: {error.strerror}; "
                "set SORTIE_BINARY to the sortie program's path"
            ) from None
        finally:
            os.close(self.results_fd)
        assert self._process.stdin and self._process.stdout
        self._input = self._process.stdin
        self.replies = Frames(self._process.stdout)

    def send(self, kind: str, body: Sequence[Piece] = (), **fields: object) -> None:
        """Sends a message. If the bridge has gone, nothing is raised, as `receive` reports that."""
        text = _encode({"type": kind, **fields}).encode()
        size = sum(map(len, body))
        pieces: list[Piece] = [_LENGTHS.pack(len(text), size) + text, *body]
        try:
            for piece in [b"".join(pieces)] if size < _JOIN_BYTES else pieces:
                rest = memoryview(piece)
                while rest:
                    rest = rest[os.write(self._input.fileno(), rest) :]
        except BrokenPipeError:
            pass

    def wait(self) -> None:
        """Closes the bridge's input, which tells the bridge to exit, and waits for the exit."""
        self._input.close()
        self._process.wait()

    def close_pipes(self) -> None:
        for pipe in self._input, self.replies, self.results:
            pipe.close()
