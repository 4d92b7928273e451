"""The order of nodes in a stored graph: cluster by cluster, so that neighbours lie close in memory."""

from collections.abc import Iterator
from itertools import accumulate

import numpy as np
import pyarrow as pa

from graphmill.common.errors import InputError
from graphmill.storage.clustering import cluster
from graphmill.storage.edge_keys import ends_of
from graphmill.storage.external_sort import KEY
from graphmill.storage.ids import MAX_NODES
from graphmill.storage.manifest import Clusters
from graphmill.storage.sources import Data
from graphmill.storage.topology import count_edges, place_edges

_CLUSTER_NODES = 4096  # a cluster's rows then fit in a processor's cache
_FEWEST_NODES = 2**16  # a smaller graph fits there whole, and keeps its table's order
_SAMPLED_EDGES_PER_NODE = 8


Pending = tuple[list[pa.RecordBatch], str, str]  # a relation's keys, and the types of their ends


class NodeOrder:
    """Clusters come from a sample of the edges, so that memory follows the nodes alone."""

    def __init__(self, relations: list[Pending], counts: dict[str, int], data: Data) -> None:
        *firsts, nodes = accumulate(counts.values(), initial=0)
        if nodes > MAX_NODES:
            raise InputError(f"The graph has more than {MAX_NODES:,} nodes, which is the limit.")
        starts = dict(zip(counts, firsts, strict=True))
        parts = min(nodes, data.clusters or (nodes // _CLUSTER_NODES if nodes >= _FEWEST_NODES else 1))
        part = np.zeros(nodes, np.int32)
        self.is_clustered = parts > 1  # or else the nodes keep their tables' order
        if self.is_clustered:
            sample = _sampled_graph(relations, starts, nodes)
            part = cluster(*sample, parts, symmetric=True, method=data.partitioner)
        self.numbers: dict[str, np.ndarray] = {}  # of each row of each type's table
        self._parts: dict[str, np.ndarray] = {}
        for name, own in zip(counts, np.split(part, firsts[1:]), strict=True):
            rows = np.argsort(own, kind="stable")
            self.numbers[name], self._parts[name] = np.empty(len(own), np.int32), own[rows]
            self.numbers[name][rows] = np.arange(len(own))
        self._sizes, self._edges, self._cut = np.bincount(part), 0, 0

    def count_cut(self, src: np.ndarray, dst: np.ndarray, src_type: str, dst_type: str) -> None:
        if self.is_clustered:
            is_cut = self._parts[src_type].take(src) != self._parts[dst_type].take(dst)
            self._edges, self._cut = self._edges + len(src), self._cut + int(np.count_nonzero(is_cut))

    def describe(self) -> Clusters:
        sizes = self._sizes
        return Clusters(
            count=len(sizes), cut=self._cut / max(1, self._edges), balance=sizes.max() / sizes.mean()
        )


def _sampled_graph(
    relations: list[Pending], starts: dict[str, int], nodes: int
) -> tuple[np.ndarray, np.ndarray]:
    edges = [(batch, starts[src], starts[dst]) for batches, src, dst in relations for batch in batches]
    stride = 1 + sum(len(batch) for batch, _, _ in edges) // (_SAMPLED_EDGES_PER_NODE * nodes)

    def sample() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        before = 0
        for batch, src_start, dst_start in edges:
            yield ends_of(batch[KEY].to_numpy()[-before % stride :: stride] + (dst_start << 32 | src_start))
            before += len(batch)

    offsets = count_edges(sample(), nodes, both_ways=True)
    neighbours = np.empty(offsets[-1], np.int32)
    place_edges(sample(), offsets, neighbours, both_ways=True)
    return offsets, neighbours
