"""What the benchmarks need of a peer library, and a network made of its layers."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from benchmarks.workload import HEADS


class Sample(NamedTuple):
    blocks: Sequence[Any]  # the outermost first
    inputs: Tensor  # the nodes whose features the first block reads
    outputs: Tensor  # the nodes of the last block's rows


class Layers(ABC):
    """One library's layers. Here and below, what it has no stock part for raises NotImplementedError."""

    @abstractmethod
    def layer(self, model: str, inputs: int, outputs: int, heads: int) -> nn.Module: ...

    @abstractmethod
    def convolve(self, layer: nn.Module, block: Any, rows: Tensor) -> Tensor: ...


class Library(Layers):
    """One graph in one library. Samplers are called directly, which spares a data loader's cost."""

    graph: Any  # all of it, as one block

    @abstractmethod
    def __init__(self, messages: Tensor, nodes: int) -> None: ...

    @abstractmethod
    def messages(self) -> Tensor: ...

    @abstractmethod
    def layered(self, sampler: str, seeds: Tensor, fanout: list[int]) -> Sample:
        """The seeds are distinct, and the fanout runs from them outward."""

    @abstractmethod
    def drawn(self, sampler: str, seeds: Tensor) -> tuple[Any, Tensor]:
        """Return a subgraph and its nodes."""

    @abstractmethod
    def induced(self, nodes: Tensor) -> Any: ...

    @abstractmethod
    def deepwalk(self) -> tuple[nn.Module, Any]:
        """Return a table of rows with sparse gradients, and the function from roots to their loss."""


class Network(nn.Module):
    def __init__(
        self, library: Layers, model: str, widths: list[int], dropout: float, last_heads: int = HEADS
    ) -> None:
        super().__init__()
        self.library, self.dropout = library, dropout
        shapes = zip(pairwise(widths), [*[HEADS] * (len(widths) - 2), last_heads], strict=True)
        self.layers = nn.ModuleList(library.layer(model, *pair, heads) for pair, heads in shapes)

    def forward(self, blocks: Sequence[Any], rows: Tensor) -> Tensor:
        """With fewer blocks than layers, return the hidden rows."""
        for layer, block in zip(self.layers, blocks, strict=False):
            rows = self.library.convolve(layer, block, rows)
            if layer is not self.layers[-1]:
                rows = torch.dropout(rows.relu(), self.dropout, self.training)
        return rows

    @torch.no_grad()
    def infer(self, graph: Any, features: Tensor, layers: int | None = None) -> Tensor:
        return self.eval()([graph] * (layers or len(self.layers)), features)


def mlp(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, outputs), nn.ReLU(), nn.Linear(outputs, outputs))
