"""The exchanges of probe.c, through mpi4py. It must run on whatever Python 3 the nodes have."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

import mpi4py

mpi4py.rc.initialize = False
from mpi4py import MPI  # noqa: E402

SMALL, LARGE, THREADS = 8, 4 << 20, 2
TIMING_SECONDS = 0.15

world = MPI.COMM_WORLD


def say(key: str, value: object = "") -> None:
    rank = world.rank if MPI.Is_initialized() else -1
    os.write(1, f"sortie-probe {rank} {key} {value}\n".encode())


def check(holds: bool, fault: str) -> None:
    if not holds:
        os.write(2, f"rank {world.rank}: {fault}\n".encode())
        world.Abort(1)


def exchange(size: int, tag: int = 0) -> None:
    def message(rank: int) -> bytes:
        return bytes([(rank + 1) % 256]) * size

    for shift in (-1, 1):
        to, source = (world.rank + shift) % world.size, (world.rank - shift) % world.size
        received = bytearray(size)
        world.Sendrecv(message(world.rank), to, tag, received, source, tag)
        check(received == message(source), "a message arrived damaged")


def join_halves() -> None:
    upper = world.rank >= world.size // 2
    half = world.Split(int(upper), world.rank)
    across = half.Create_intercomm(0, world, 0 if upper else world.size // 2)
    merged = across.Merge(upper)
    check(merged.allreduce(1) == world.size, "a sum came out wrong")
    for communicator in (merged, across, half):
        communicator.Free()


def time_messages(size: int) -> float:
    message, rank = bytearray([1]) * size, world.rank
    times, first = [1e9], time.perf_counter()
    while rank < 2 and message[0]:
        began = time.perf_counter()
        if rank == 0:
            message[0] = len(times) < 2 or began - first < TIMING_SECONDS
            world.Send(message, 1)
        world.Recv(message, 1 - rank)
        if rank == 1:
            world.Send(message, 0)
        times.append((time.perf_counter() - began) / 2)
    return min(times)


def try_messages() -> None:
    say("stage", "small")
    exchange(SMALL)
    say("stage", "large")
    exchange(LARGE)
    say("stage", "barrier")
    barrier = world.Ibarrier()
    while not barrier.Test():
        pass
    say("stage", "intercomm")
    join_halves()
    say("stage", "timing")
    small, large = time_messages(SMALL), time_messages(LARGE)
    if world.rank == 0:
        say("latency", small)
        say("bandwidth", LARGE / large)


def try_threads() -> None:
    say("stage", "threads")
    with ThreadPoolExecutor(THREADS) as threads:
        list(threads.map(exchange, [SMALL] * THREADS, range(1, THREADS + 1)))


def main() -> None:
    library = MPI.Get_library_version().strip("\0").splitlines()
    say("library", library[0])
    for line in library:
        if line.startswith("MPICH Device:"):
            say("device", line)
    provided = MPI.Init_thread(MPI.THREAD_MULTIPLE)  # as importing mpi4py does by default
    say("size", world.size)
    if world.size > 1:
        try_messages()
    if world.size > 1 and provided == MPI.THREAD_MULTIPLE:
        try_threads()
    else:
        say("threadless")
    world.Barrier()
    say("stage", "finalize")
    MPI.Finalize()


main()
