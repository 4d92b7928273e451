"""The order of nodes in a stored graph: cluster by cluster, so that neighbours lie close in memory."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from graphmill.storage.clustering import cluster
from graphmill.storage.external_sort import KEY
from graphmill.storage.manifest import Clusters
from graphmill.storage.sources import Data
from graphmill.storage.topology import count_edges, place_edges

_CLUSTER_NODES = 4096  # a cluster's rows then fit in a processor's cache
_FEWEST_NODES = 2**16  # a smaller graph fits there whole, and keeps its table's order
_SAMPLED_EDGES_PER_NODE = 8


class NodeOrder:
    """Clusters come from a sample of the edges, so that memory follows the nodes alone."""

    def __init__(self, edges: list[pa.RecordBatch], nodes: int, data: Data) -> None:
        parts = min(nodes, data.clusters or (nodes // _CLUSTER_NODES if nodes >= _FEWEST_NODES else 1))
        part = np.zeros(nodes, np.int32)
        if parts > 1:
            part = cluster(*_sampled_graph(edges, nodes), parts, symmetric=True, method=data.partitioner)
        rows = np.argsort(part, kind="stable")
        self.numbers = np.empty(nodes, np.int32)  # of each row of the table
        self.numbers[rows] = np.arange(nodes)
        self._part = part[rows]
        self._edges = self._cut = 0

    def count_cut(self, src: np.ndarray, dst: np.ndarray) -> None:
        self._edges += len(src)
        self._cut += np.count_nonzero(self._part.take(src) != self._part.take(dst))

    def describe(self) -> Clusters:
        sizes = np.bincount(self._part)
        return Clusters(
            count=len(sizes), cut=self._cut / max(1, self._edges), balance=sizes.max() / sizes.mean()
        )


def ends(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Split edges' keys, `destination << 32 | source`, into sources and destinations."""
    return keys & 0xFFFFFFFF, keys >> 32


def _sampled_graph(edges: list[pa.RecordBatch], nodes: int) -> tuple[np.ndarray, np.ndarray]:
    stride = 1 + sum(map(len, edges)) // (_SAMPLED_EDGES_PER_NODE * nodes)

    def sample() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        before = 0
        for batch in edges:
            yield ends(batch[KEY].to_numpy()[-before % stride :: stride])
            before += len(batch)

    offsets = count_edges(sample(), nodes, both_ways=True)
    neighbours = np.empty(offsets[-1], np.int32)
    place_edges(sample(), offsets, neighbours, both_ways=True)
    return offsets, neighbours
