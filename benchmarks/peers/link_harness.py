"""What the peers' link prediction shares: the training edges, and the timed steps with a dot scorer."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn

from benchmarks.peers.harness import load, network, time_calls
from benchmarks.peers.library import Layers
from benchmarks.workload import BATCH_SIZE, HIDDEN, LEARNING_RATE, LINK_FANOUT


def training_edges() -> tuple[Tensor, Tensor]:
    """Return some edges' positions among the neighbours, and their [2, edges] ends."""
    neighbors = load("neighbors")
    edges = torch.randint(len(neighbors), (64 * BATCH_SIZE,))
    return edges, torch.stack(
        [neighbors[edges].long(), torch.searchsorted(load("offsets"), edges, right=True) - 1]
    )


def time_link_steps(loader: Iterable[Any], layers: Layers, unpack: Callable[[Any], tuple[Any, ...]]) -> None:
    """`unpack` gives a batch's blocks, its input nodes, and the output rows of its true and false pairs."""
    model = network(layers, "sage", len(LINK_FANOUT), HIDDEN)
    features, optimizer = load("features"), torch.optim.Adam(model.parameters(), LEARNING_RATE)

    def step(batch: Any) -> None:
        blocks, inputs, *pairs = unpack(batch)
        optimizer.zero_grad()
        out = model(blocks, features.index_select(0, inputs))
        true, false = ((out.index_select(0, u) * out.index_select(0, v)).sum(1) for u, v in pairs)
        (nn.functional.softplus(-true).mean() + nn.functional.softplus(false).mean()).backward()
        optimizer.step()

    time_calls(step, loader)
