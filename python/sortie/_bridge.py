"""The `sortie bridge` child process and its frames. internal/client/bridge describes the messages."""

from __future__ import annotations

import fcntl
import io
import json
import os
import struct
import subprocess
from typing import IO, Any, Dict, Sequence

from ._binary import find_binary
from ._errors import ClusterError
from ._node.large import Piece, read_exactly, read_value

VERSION = 7

Header = Dict[str, Any]

_LENGTHS = struct.Struct(">IQ")  # of the header and of the body
_JOIN_BYTES = 1 << 20  # below this, copying costs less than a write for each part
_encode = json.JSONEncoder(separators=(",", ":")).encode
_decode = json.JSONDecoder().raw_decode


def dir_value(dir: str | os.PathLike[str] | None) -> str:
    """Only a string can be HOST:DIR, as pathlib drops the ./ that keeps a path local."""
    if dir is None or isinstance(dir, str):
        return os.path.expanduser(dir or "")
    return os.path.abspath(os.path.expanduser(dir))


class Frames:
    """One pipe from the bridge."""

    def __init__(self, pipe: IO[bytes]) -> None:
        self.close = pipe.close
        # A buffer has a lock, which a forked child could never take to close it.
        self._reader = io.BufferedReader(io.FileIO(pipe.fileno(), closefd=False), 1 << 16)

    def receive(self) -> tuple[Header, bytes] | None:
        """Returns None once the bridge has gone. It also reads a frame's records and details."""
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
    """One thread may send, while another reads `replies` and a third `results`."""

    def __init__(self) -> None:
        binary = find_binary()
        ours, theirs = os.pipe()
        #: The bridge's descriptor of the pipe for results, which an open message names. It must
        #: not have the number of a standard stream, as it would if this process had closed those.
        self.their_results = fcntl.fcntl(theirs, fcntl.F_DUPFD_CLOEXEC, 3)
        os.close(theirs)
        self.results = Frames(io.FileIO(ours))
        try:
            # In a session of its own, Ctrl-C reaches only Python, which decides what it means.
            self._process = subprocess.Popen(
                [binary, "bridge"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                pass_fds=[self.their_results],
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
            os.close(self.their_results)
        assert self._process.stdin and self._process.stdout
        self._input = self._process.stdin
        self.replies = Frames(self._process.stdout)

    def send(self, header: Header, parts: Sequence[Piece] = ()) -> None:
        """Drops the frame if the bridge has gone, as `receive` reports that."""
        text = _encode(header).encode()
        size = sum(map(len, parts))
        pieces: list[Piece] = [_LENGTHS.pack(len(text), size) + text, *parts]
        try:
            for piece in [b"".join(pieces)] if size < _JOIN_BYTES else pieces:
                rest = memoryview(piece)
                while rest:
                    rest = rest[os.write(self._input.fileno(), rest) :]
        except BrokenPipeError:
            pass

    def wait(self) -> None:
        """Closes the input, which tells the bridge to go, and waits until it has."""
        self._input.close()
        self._process.wait()

    def close_pipes(self) -> None:
        for pipe in self._input, self.replies, self.results:
            pipe.close()

    def close(self) -> None:
        self.close_pipes()
        self.wait()
