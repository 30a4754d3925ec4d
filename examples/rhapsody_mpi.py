"""Runs 32 MPI functions of different widths in a RHAPSODY session, and prints how each ended.

    python examples/rhapsody_mpi.py --max-ranks 2 --seconds 0.2

Only the back end and the "sortie" key differ from the same program on Dragon.
It needs rhapsody-py and mpi4py.
"""

import argparse
import asyncio
import sys
import time

from rhapsody.api import ComputeTask, Session

from sortie.rhapsody import SortieExecutionBackend

WIDTHS = "5 31 4 14 20 26 13 17 6 2 24 17 23 19 8 2 7 23 3 9 14 23 12 21 19 9 24 6 3 19 12 11"


async def greet(seconds):
    from mpi4py import MPI

    world = MPI.COMM_WORLD
    await asyncio.sleep(seconds)
    print(f"rank {world.rank} of {world.size} on {MPI.Get_processor_name()}")
    return world.allreduce(1)


async def main(max_ranks, seconds, mpi):
    tasks = [
        ComputeTask(
            function=greet,
            args=(seconds,),
            task_backend_specific_kwargs={
                "process_templates": [(min(ranks, max_ranks), {})],
                "sortie": {"mpi": mpi},
            },
        )
        for ranks in map(int, WIDTHS.split())
    ]
    started = time.monotonic()
    async with Session(backends=[await SortieExecutionBackend()]) as session:
        await session.submit_tasks(tasks)
        await session.wait_tasks(tasks)

    for task in tasks:
        print(task.uid, task.state, task.exception or f"with {task.return_value} ranks")
        for line in task.stdout.splitlines():
            print("   ", line)
    done = sum(task.state == "DONE" for task in tasks)
    print(f"{done} of {len(tasks)} tasks done in {time.monotonic() - started:.1f} s")
    return 0 if done == len(tasks) else 1


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--max-ranks", type=int, default=31, help="cap each task's ranks")
    parser.add_argument("--seconds", type=float, default=2, help="how long each task sleeps")
    parser.add_argument("--mpi", default="auto", help="how ranks start")
    sys.exit(asyncio.run(main(**vars(parser.parse_args()))))
