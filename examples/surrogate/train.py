"""Trains a model on the pool `gpu` from MPI simulations on the pool `cpu`, while those run."""

import argparse
import random
from concurrent.futures import as_completed

from model import Surrogate
from simulation import simulate

import sortie

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--site", default="site.yaml", help="a site file with the pools cpu and gpu")
parser.add_argument("--runs", type=int, default=200, help="simulations in all")
parser.add_argument("--ranks", type=int, default=8, help="of each simulation")
parser.add_argument("--particles", type=int, default=200_000, help="that each rank follows")
flags = parser.parse_args()

depths = [3 * run / (flags.runs - 1) for run in range(flags.runs)]
random.Random(1).shuffle(depths)

with sortie.Executor(site=flags.site, name="surrogate") as executor:
    model = executor.options(pool="gpu", gpus=1, name="model").actor(Surrogate, width=16)
    cpu = executor.options(pool="cpu", ranks=flags.ranks, name="simulate")

    runs = [cpu.submit(simulate, model, *run, flags.particles) for run in enumerate(depths)]
    for run in as_completed(runs):
        print(run.result()[0], flush=True)

    print("the model has had", model.summary().result())
    for depth in (0.5, 1.5, 2.5):
        print(f"at depth {depth} it predicts {model.predict(depth).result():.2f}")
