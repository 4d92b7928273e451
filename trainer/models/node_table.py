"""A learned row for each node of a graph that has no features."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor, nn
from torch.nn import functional

from graphmill.common.errors import InputError
from graphmill.storage.graph import Graph
from graphmill.storage.ids import IdIndex

_SPREAD = 0.1


class NodeTable(nn.Module):
    """`keys` stand for the user's ids, so that rows find their nodes in a graph numbered otherwise."""

    keys: Tensor

    def __init__(self, nodes: int, width: int, types: Sequence[int] = (0,)) -> None:
        """`types` are the places, among the graph's, of the node types whose rows these are."""
        super().__init__()
        self._types = types
        self.weight = nn.Parameter(torch.empty(nodes, width).normal_(std=_SPREAD))
        self.register_buffer("keys", torch.zeros(nodes, dtype=torch.int64))

    def forward(self, nodes: Tensor) -> Tensor:
        return functional.embedding(nodes, self.weight, sparse=True)

    def name_rows(self, graph: Graph) -> None:
        self.keys = torch.from_numpy(self._keys_in(graph))

    def renumber(self, graph: Graph) -> None:
        """Put the rows in the order of a graph's nodes. A node that training never saw gets zeros."""
        rows = IdIndex(pa.array(self.keys.numpy())).find(pa.array(self._keys_in(graph)))
        if (rows < 0).all():
            raise InputError(
                f"The model knows nodes by their ids alone, and was trained on none of those in {graph}. "
                "Score a version of the same graph, or train on this one."
            )
        is_known = torch.from_numpy(rows >= 0)
        self.weight = nn.Parameter(self.weight.detach()[rows].mul_(is_known[:, None]))
        self.name_rows(graph)

    def _keys_in(self, graph: Graph) -> np.ndarray:
        return np.concatenate([graph.types[place].keys for place in self._types])
