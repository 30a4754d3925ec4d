"""A network that learns the escape time from the depth of the well. It is an ordinary class."""

from __future__ import annotations

import io
import math

import torch

STEPS_PER_SAMPLE = 50


class Surrogate:
    # A simulation that its walltime cuts off runs again, and may then call these a second time.
    idempotent_methods = ("learn", "predict")

    def __init__(self, width: int) -> None:
        torch.manual_seed(0)
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        layers = torch.nn.Linear(1, width), torch.nn.Tanh(), torch.nn.Linear(width, 1)
        self.network = torch.nn.Sequential(*layers).to(self.device)
        self.optimizer = torch.optim.Adam(self.network.parameters(), lr=0.01)
        self.samples: dict[int, tuple[float, float]] = {}

    def learn(self, run: int, depth: float, time: float) -> None:
        if run in self.samples:
            return
        self.samples[run] = depth, math.log(time)
        inputs, targets = torch.tensor([*self.samples.values()], device=self.device).split(1, dim=1)
        for _ in range(STEPS_PER_SAMPLE):
            self.optimizer.zero_grad()
            torch.nn.functional.mse_loss(self.network(inputs), targets).backward()
            self.optimizer.step()

    def predict(self, depth: float) -> float:
        with torch.no_grad():
            return math.exp(self.network(torch.tensor([depth], device=self.device)).item())

    def summary(self) -> str:
        steps = max((int(each["step"]) for each in self.optimizer.state.values()), default=0)
        return f"{len(self.samples)} samples and {steps} steps of training"

    # Sortie calls these two to carry the model from one Slurm job to the next.

    def save_state(self) -> bytes:
        file = io.BytesIO()
        torch.save([self.network.state_dict(), self.optimizer.state_dict(), self.samples], file)
        return file.getvalue()

    def restore_state(self, state: bytes) -> None:
        network, optimizer, self.samples = torch.load(io.BytesIO(state), map_location="cpu")
        self.network.load_state_dict(network)
        self.optimizer.load_state_dict(optimizer)
