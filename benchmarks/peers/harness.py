"""What the peers' scripts share: their arguments, the graph's arrays, the layer stack and the timed loop."""

import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks.workload import CLASSES, DROPOUT, FEATURES, HEADS, HIDDEN, LAYERS, LEARNING_RATE


def load(name: str) -> Tensor:
    """One array of the data folder, read into memory."""
    return torch.from_numpy(np.load(Path(sys.argv[1]) / f"{name}.npy"))


def sampler_type() -> str:
    return sys.argv[5]


class Stack(nn.Module):
    """Layers with ReLU and dropout between them. `layer(inputs, outputs, heads)` builds one."""

    def __init__(
        self, layer: Callable[[int, int, int], nn.Module], layers: int = LAYERS, outputs: int = CLASSES
    ) -> None:
        super().__init__()
        hidden = [layer(HIDDEN if depth else FEATURES, HIDDEN, HEADS) for depth in range(layers - 1)]
        self.layers = nn.ModuleList([*hidden, layer(HIDDEN, outputs, 1)])

    def forward(self, blocks: Iterable[Any], rows: Tensor) -> Tensor:
        for layer, block in zip(self.layers, blocks, strict=True):
            rows = self.convolve(layer, block, rows)
            if layer is not self.layers[-1]:
                rows = nn.functional.dropout(rows.relu(), DROPOUT, self.training)
        return rows

    def convolve(self, layer: nn.Module, block: Any, rows: Tensor) -> Tensor:
        raise NotImplementedError


def time_steps(
    loader: Iterable[Any],
    build: Callable[[str], Stack],
    unpack: Callable[[Any], tuple[Iterable[Any], Tensor, Tensor]],
) -> None:
    """Print the mean seconds of a step. Arguments: DATA {sampling,sage,gat} WARMUP STEPS SAMPLER.

    `unpack` gives a batch's blocks (outermost first), its input nodes and its output nodes.
    """
    work = sys.argv[2]
    time_calls((lambda batch: None) if work == "sampling" else _training_step(build(work), unpack), loader)


def time_calls(step: Callable[[Any], None], loader: Iterable[Any]) -> None:
    warmup, steps = int(sys.argv[3]), int(sys.argv[4])
    batches = iter(loader)
    for _ in range(warmup):
        step(next(batches))
    start = time.perf_counter()
    for _ in range(steps):
        step(next(batches))
    print((time.perf_counter() - start) / steps)


def _training_step(model: Stack, unpack: Callable[[Any], Any]) -> Callable[[Any], None]:
    features, labels = load("features"), load("labels")
    seeds = load("seeds")
    labels = torch.full_like(labels, -100).index_copy(0, seeds, labels[seeds])  # the loss ignores -100
    optimizer = torch.optim.Adam(model.parameters(), LEARNING_RATE)

    def step(batch: Any) -> None:
        blocks, inputs, outputs = unpack(batch)
        optimizer.zero_grad()
        # index_select copies whole rows, and is faster than features[inputs].
        nn.functional.cross_entropy(
            model(blocks, features.index_select(0, inputs)), labels[outputs]
        ).backward()
        optimizer.step()

    return step
