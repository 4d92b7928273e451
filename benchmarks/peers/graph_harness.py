"""What the peers' graph classification shares: GIN with a sum readout, and the timed epochs."""

import time
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn

from benchmarks.molecules import ATOMS, HIDDEN, LAYERS
from benchmarks.workload import LEARNING_RATE

_EPOCHS = 3


def mlp(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, outputs))


class Gin(nn.Module):
    def __init__(self, conv: Callable[[nn.Module], nn.Module]) -> None:
        super().__init__()
        self.convs = nn.ModuleList(conv(mlp(HIDDEN if depth else ATOMS, HIDDEN)) for depth in range(LAYERS))
        self.norms, self.head = nn.ModuleList(nn.LayerNorm(HIDDEN) for _ in range(LAYERS)), mlp(HIDDEN, 2)

    def forward(self, x: Tensor, convolve: Callable[..., Tensor], pool: Callable[[Tensor], Tensor]) -> Tensor:
        for conv, norm in zip(self.convs, self.norms, strict=True):
            x = norm(convolve(conv, x)).relu()
        return self.head(pool(x))


def time_epochs(model: Gin, loader: Iterable[Any], run: Callable[[Any], tuple[Tensor, Tensor]]) -> None:
    """Print the mean seconds of an epoch, after the first. `run` gives a batch's outputs and labels."""
    optimizer, ends = torch.optim.Adam(model.parameters(), LEARNING_RATE), []
    for _ in range(1 + _EPOCHS):
        for batch in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(*run(batch)).backward()
            optimizer.step()
        ends.append(time.perf_counter())
    print((ends[-1] - ends[0]) / _EPOCHS)
