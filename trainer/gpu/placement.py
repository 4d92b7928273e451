"""What part of a graph stays in a GPU's memory."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from graphmill.storage.graph import Graph

GRAPH_SHARE = 0.6  # of the free memory; the rest is for the model, its steps and evaluation
SLOT_BYTES = 4  # for each node, in the index of a cache
_CHUNK_EDGES = 2**26


@dataclass(frozen=True)
class Placement:
    topology: bool
    feature_rows: int
    nodes: int
    bytes: int

    @classmethod
    def choose(cls, budget: int, nodes: int, row_bytes: int, topology_bytes: int | None) -> Self:
        """Fill the budget. `topology_bytes` is None if the sampler could not use the topology there.

        Topology comes first: it is all or nothing, whereas any share of the features is of use.
        """
        used = topology_bytes if topology_bytes is not None and topology_bytes <= budget else 0
        if nodes * row_bytes <= budget - used:
            return cls(used > 0, nodes, nodes, used + nodes * row_bytes)
        rows = max(0, (budget - used - SLOT_BYTES * nodes) // row_bytes)
        return cls(used > 0, rows, nodes, used + rows * row_bytes + SLOT_BYTES * nodes * (rows > 0))

    def __str__(self) -> str:
        features = "all features on the GPU"
        if self.feature_rows < self.nodes:
            features = f"the hottest {self.feature_rows / self.nodes:.0%} of the features on the GPU"
        return f"sampling on the {'GPU' if self.topology else 'CPU'}, {features} ({self.bytes / 1e9:.2f} GB)"


def topology_bytes(graph: Graph) -> int:
    return graph.offsets.nbytes + graph.neighbours.nbytes


def hottest(graph: Graph, count: int) -> np.ndarray:
    """Return, ascending, the nodes that send along the most edges, and so are sampled most often."""
    if not count:
        return np.empty(0, np.int64)
    uses = np.diff(graph.offsets)
    if not graph.topology.is_symmetric:
        uses[:] = 0
        for first in range(0, len(graph.neighbours), _CHUNK_EDGES):
            uses += np.bincount(graph.neighbours[first : first + _CHUNK_EDGES], minlength=len(uses))
    return np.sort(np.argpartition(-uses, count - 1)[:count])
