"""usage: faulty_fs.py BACKING MOUNT

The FUSE file system behind faulty_disk.py, which says what each fault means. Each line of stdin
calls a method of Faults, and is answered by a line on stdout.
"""

import collections
import errno
import json
import os
import random
import resource
import subprocess
import sys
import threading
import time
from dataclasses import dataclass
from pathlib import Path, PurePath

import mfusepy


def error(name):
    number = getattr(errno, name)
    return OSError(number, os.strerror(number))


@dataclass
class Chances:
    dice: random.Random
    failures: float
    delays: float
    longest_delay: float
    operations: list
    errors: list

    def draw(self, operation):
        """Returns the seconds to wait, and the error to give or None."""
        if operation not in self.operations:
            return 0, None
        late, fails = self.dice.random() < self.delays, self.dice.random() < self.failures
        errors = [name for name in self.errors if name != "short" or operation == "write"]
        return (
            self.dice.uniform(0, self.longest_delay) if late else 0,
            self.dice.choice(errors) if fails and errors else None,
        )


class Faults:
    """Decides what becomes of each operation."""

    def __init__(self, unsynced):
        self._unsynced = unsynced
        self._changed = threading.Condition()
        self._held = []
        self._failures = collections.Counter()
        self.heal()

    def heal(self):
        self._delay, self._refused, self._chances = 0, {}, None
        self.closes = False
        self.release()

    def hang(self, under, seconds, closes):
        with self._changed:
            self.closes = closes
            self._hung[under] = time.monotonic() + seconds

    def release(self):
        with self._changed:
            self._hung = {}
            self._changed.notify_all()

    def held(self):
        with self._changed:
            return list(self._held)

    def delay(self, seconds):
        self._delay = seconds

    def exceed_quota(self, writes, new_files):
        self._refused = {"write": writes, "create": new_files}

    def fail_at_random(self, seed, **chances):
        self._chances = Chances(random.Random(seed), **chances)

    def lose_unsynced(self, under):
        for path in filter(Path.is_file, Path(under).rglob("*")):
            with path.open("r+b") as file:
                self._unsynced.lose(file.fileno())

    def failures(self):
        with self._changed:
            return dict(self._failures)

    def meet(self, operation, *paths):
        """Hangs, waits or raises, as the operation must. Returns whether to write only a part."""
        with self._changed:
            self._held.append((operation, paths[0]))
            while (left := self._hung_until(paths) - time.monotonic()) > 0:
                self._changed.wait(left)
            self._held.remove((operation, paths[0]))
            chances = self._chances
            late, failure = chances.draw(operation) if chances else (0, None)
            if self._refused.get(operation):
                failure = "EDQUOT"
            if failure:
                self._failures[operation] += 1
        if seconds := self._delay + late:
            time.sleep(seconds)
        if failure not in (None, "short"):
            raise error(failure)
        return failure == "short"

    def _hung_until(self, paths):
        ends = (
            end
            for under, end in self._hung.items()
            if any(PurePath(path).is_relative_to(under) for path in paths)
        )
        return max(ends, default=0)


class Unsynced:
    """Remembers what each write has replaced, so that a failed sync can bring it back."""

    def __init__(self):
        self._lock = threading.Lock()
        self._writes = collections.defaultdict(list)  # by inode: start, end and the old bytes

    def write(self, fd, data, offset):
        with self._lock:
            old = os.pread(fd, len(data), offset)
            written = os.pwrite(fd, data, offset)
            self._writes[os.fstat(fd).st_ino].append((offset, offset + written, old))
            return written

    def truncate(self, fd, size):
        with self._lock:
            os.ftruncate(fd, size)
            writes = self._writes[os.fstat(fd).st_ino]
            writes[:] = [(start, min(end, size), old) for start, end, old in writes if start < size]

    def keep(self, fd):
        with self._lock:
            self._writes.pop(os.fstat(fd).st_ino, None)

    def lose(self, fd):
        with self._lock:
            for start, end, old in reversed(self._writes.pop(os.fstat(fd).st_ino, [])):
                os.pwrite(fd, old[: end - start].ljust(end - start, b"\0"), start)


class PassThrough(mfusepy.Operations):
    """Does each operation in the backing folder, once Faults lets it."""

    use_ns = flag_nopath = flag_nullpath_ok = True

    def __init__(self, backing, faults, unsynced):
        self.mounted = threading.Event()
        self._backing, self._faults, self._unsynced = backing, faults, unsynced
        self._paths = {}  # of the open files
        self._cut_short = set()

    def _real(self, operation, path):
        self._faults.meet(operation, path)
        return self._backing + path

    def _opened(self, path, fd):
        self._paths[fd] = path
        return fd

    def _give_to_caller(self, real):
        uid, gid, _ = mfusepy.fuse_get_context()
        os.chown(real, uid, gid, follow_symlinks=False)

    def init(self, path):
        self.mounted.set()

    def getattr(self, path, fh=None):
        real = self._real("getattr", path or self._paths[fh])
        found = os.fstat(fh) if fh else os.lstat(real)
        plain = ("ino", "mode", "nlink", "uid", "gid", "size", "blocks")
        times = {f"st_{x}time": getattr(found, f"st_{x}time_ns") for x in "amc"}
        return {f"st_{name}": getattr(found, f"st_{name}") for name in plain} | times

    def statfs(self, path):
        found = os.statvfs(self._real("statfs", path or "/"))
        return {name: getattr(found, name) for name in dir(found) if name.startswith("f_")}

    def readlink(self, path):
        return os.readlink(self._real("readlink", path))

    def chmod(self, path, mode):
        os.chmod(self._real("chmod", path), mode)

    def chown(self, path, uid, gid):
        os.chown(self._real("chown", path), uid, gid, follow_symlinks=False)

    def utimens(self, path, times=None):
        os.utime(
            self._real("utimens", path), follow_symlinks=False, **{"ns": times} if times else {}
        )

    def mkdir(self, path, mode):
        os.mkdir(real := self._real("create", path), mode)
        self._give_to_caller(real)

    def mknod(self, path, mode, dev):
        os.mknod(real := self._real("create", path), mode, dev)
        self._give_to_caller(real)

    def symlink(self, path, target):
        os.symlink(target, real := self._real("create", path))
        self._give_to_caller(real)

    def link(self, path, existing):
        os.link(self._backing + existing, self._real("create", path), follow_symlinks=False)

    def rename(self, old, new):
        self._faults.meet("rename", old, new)
        os.rename(self._backing + old, self._backing + new)
        for fd, path in list(self._paths.items()):
            if path == old:
                self._paths[fd] = new

    def unlink(self, path):
        os.unlink(self._real("unlink", path))

    def rmdir(self, path):
        os.rmdir(self._real("rmdir", path))

    def opendir(self, path):
        return self._opened(path, os.open(self._real("opendir", path), os.O_RDONLY))

    def readdir(self, path, fh):
        self._faults.meet("readdir", self._paths[fh])
        # A name with no inode number would be skipped by the C library, and by Go.
        with os.scandir(fh) as entries:
            return [(entry.name, {"st_ino": entry.inode()}, 0) for entry in entries]

    def fsyncdir(self, path, datasync, fh):
        self._faults.meet("sync", self._paths[fh])

    def create(self, path, mode, flags):
        real = self._real("create", path)
        fd = os.open(real, os.O_RDWR | os.O_CREAT | flags & os.O_EXCL, mode)
        self._unsynced.keep(fd)  # its inode may have been another file's
        self._give_to_caller(real)
        return self._opened(path, fd)

    def open(self, path, flags):
        fd = os.open(self._real("open", path), os.O_RDWR)
        if flags & os.O_TRUNC:
            self._unsynced.truncate(fd, 0)
        return self._opened(path, fd)

    def read(self, path, size, offset, fh):
        self._faults.meet("read", self._paths[fh])
        return os.pread(fh, size, offset)

    def write(self, path, data, offset, fh):
        if fh in self._cut_short:
            self._cut_short.remove(fh)
            raise error("ENOSPC")
        if self._faults.meet("write", self._paths[fh]) and len(data) > 1:
            data = data[: len(data) // 2]
            if len(data) % 2:  # about half of them
                self._cut_short.add(fh)
        return self._unsynced.write(fh, data, offset)

    def fallocate(self, path, mode, offset, size, fh):
        if mode:
            raise error("EOPNOTSUPP")
        self._faults.meet("write", self._paths[fh])
        os.posix_fallocate(fh, offset, size)

    def truncate(self, path, length, fh=None):
        real = self._real("truncate", path or self._paths[fh])
        fd = os.dup(fh) if fh else os.open(real, os.O_RDWR)
        try:
            self._unsynced.truncate(fd, length)
        finally:
            os.close(fd)

    def fsync(self, path, datasync, fh):
        try:
            self._faults.meet("sync", self._paths[fh])
        except OSError:
            self._unsynced.lose(fh)
            raise
        self._unsynced.keep(fh)

    def flush(self, path, fh):
        if self._faults.closes:
            self._faults.meet("close", self._paths[fh])

    def release(self, path, fh):
        self._cut_short.discard(fh)
        os.close(fh)

    releasedir = release


class Mount(mfusepy.FUSE):
    """Mends two calls for which mfusepy drops what libfuse 3 passes it."""

    def truncate_fuse_3(self, path, length, info):
        return self.ftruncate(path, length, info)

    def utimens_fuse_3(self, path, times, info):
        now, omit = (1 << 30) - 1, (1 << 30) - 2
        name = os.fsdecode(path)
        old = self.operations.getattr(name)

        def chosen(given, kept):
            special = {now: time.time_ns(), omit: kept}
            return special.get(given.tv_nsec, given.tv_sec * 10**9 + given.tv_nsec)

        read, changed = times.contents.actime, times.contents.modtime
        return self.operations.utimens(
            name, (chosen(read, old["st_atime"]), chosen(changed, old["st_mtime"]))
        )


def obey(faults, mounted, mount):
    try:
        mounted.wait()
        for line in sys.stdin:
            command, arguments = json.loads(line)
            print(json.dumps(getattr(faults, command)(**arguments)), flush=True)
    finally:
        faults.heal()
        subprocess.run(["umount", "--lazy", "-c", mount], check=False)
        os._exit(0)


def main(backing, mount):
    os.umask(0)  # the kernel has applied the caller's
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    unsynced = Unsynced()
    faults = Faults(unsynced)
    files = PassThrough(backing, faults, unsynced)
    threading.Thread(target=obey, args=(faults, files.mounted, mount), daemon=True).start()
    uncached = {"attr_timeout": 0, "entry_timeout": 0, "negative_timeout": 0, "direct_io": True}
    as_a_disk = {"allow_other": True, "use_ino": True, "hard_remove": True}
    threads = {"max_threads": 2000, "max_idle_threads": 100}  # each hung operation takes one
    Mount(files, mount, foreground=True, **threads, **uncached, **as_a_disk)


if __name__ == "__main__":
    main(*sys.argv[1:])
