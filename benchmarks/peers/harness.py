"""What the peers' scripts share: their arguments, the graph's arrays, the network and the timed loop."""

import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks.peers.library import Layers, Network
from benchmarks.workload import CLASSES, DROPOUT, FEATURES, HIDDEN, LAYERS, LEARNING_RATE


def load(name: str) -> Tensor:
    """One array of the data folder, read into memory."""
    return torch.from_numpy(np.load(Path(sys.argv[1]) / f"{name}.npy"))


def sampler_type() -> str:
    return sys.argv[5]


def network(layers: Layers, model: str, depth: int = LAYERS, outputs: int = CLASSES) -> Network:
    return Network(layers, model, [FEATURES, *[HIDDEN] * (depth - 1), outputs], DROPOUT, last_heads=1)


def time_steps(
    loader: Iterable[Any],
    layers: Layers,
    unpack: Callable[[Any], tuple[Iterable[Any], Tensor, Tensor]],
) -> None:
    """Print the mean seconds of a step. Arguments: DATA {sampling,sage,gat} WARMUP STEPS SAMPLER.

    `unpack` gives a batch's blocks (outermost first), its input nodes and its output nodes.
    """
    work = sys.argv[2]
    time_calls(
        (lambda batch: None) if work == "sampling" else _training_step(network(layers, work), unpack), loader
    )


def time_calls(step: Callable[[Any], None], loader: Iterable[Any]) -> None:
    warmup, steps = int(sys.argv[3]), int(sys.argv[4])
    batches = iter(loader)
    for _ in range(warmup):
        step(next(batches))
    start = time.perf_counter()
    for _ in range(steps):
        step(next(batches))
    print((time.perf_counter() - start) / steps)


def _training_step(model: Network, unpack: Callable[[Any], Any]) -> Callable[[Any], None]:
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
