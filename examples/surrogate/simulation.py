"""Stands in for your MPI code: how long does a particle take to leave a well of some depth?"""

from __future__ import annotations

from typing import Any

import numpy as np

TIME_STEP = 0.002


def escape_times(depth: float, particles: int, random: np.random.Generator) -> float:
    """Lets particles diffuse from the bottom of the well to its rim, and sums their times."""
    positions, total = np.zeros(particles), 0.0
    while len(positions):
        total += len(positions) * TIME_STEP
        noise = np.sqrt(2 * TIME_STEP) * random.standard_normal(len(positions))
        positions += noise - 2 * depth * positions * TIME_STEP
        positions = positions[abs(positions) < 1]
    return total


def simulate(model: Any, run: int, depth: float, particles: int) -> str | None:
    """Runs on every rank. The first rank talks to the model, and returns a line for the user."""
    from mpi4py import MPI

    world = MPI.COMM_WORLD
    random = np.random.default_rng([run, world.rank])
    total = world.reduce(escape_times(depth, particles, random))
    if world.rank > 0:
        return None
    mean = total / (particles * world.size)
    expected = model.predict(depth)
    model.learn(run, depth, mean)  # nothing waits for this future, but the call's end does
    return (
        f"depth {depth:.2f}: simulated {mean:.2f}, and the model expected {expected.result():.2f}"
    )
