"""The order of nodes in a stored graph: cluster by cluster, so that neighbours lie close in memory."""

from collections.abc import Iterator
from functools import partial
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
_GLANCED_EDGES = 2**14
_HUB_SHARE = 1 / 1024  # of the edges: the few nodes that have this many are always in the cache
_SCATTERED_SHARE = 1 / 3  # of the edges: clusters seldom cut far fewer


Pending = tuple[list[pa.RecordBatch], str, str]  # a relation's keys, and the types of their ends


class NodeOrder:
    """Clusters come from a sample of the edges, so that memory follows the nodes alone."""

    def __init__(self, relations: list[Pending], counts: dict[str, int], data: Data) -> None:
        *firsts, nodes = accumulate(counts.values(), initial=0)
        if nodes > MAX_NODES:
            raise InputError(f"The graph has more than {MAX_NODES:,} nodes, which is the limit.")
        starts = dict(zip(counts, firsts, strict=True))
        parts = min(nodes, data.clusters or _default_clusters(relations, starts, nodes))
        self.is_clustered = parts > 1  # or else the nodes keep their tables' order
        self.numbers: dict[str, np.ndarray] = {}  # of each row of each type's table, if clustered
        self._parts: dict[str, np.ndarray] = {}
        self._sizes, self._edges, self._cut = np.array([nodes]), 0, 0
        if not self.is_clustered:
            return
        sample = _sampled_graph(relations, starts, nodes)
        part = cluster(*sample, parts, symmetric=True, method=data.partitioner)
        self._sizes = np.bincount(part)
        for name, own in zip(counts, np.split(part, firsts[1:]), strict=True):
            rows = np.argsort(own, kind="stable")
            self.numbers[name], self._parts[name] = np.empty(len(own), np.int32), own[rows]
            self.numbers[name][rows] = np.arange(len(own))

    def numbers_of(self, node_type: str, rows: slice) -> np.ndarray:
        return self.numbers[node_type][rows].astype(np.int64) if self.is_clustered else np.r_[rows]

    def count_cut(self, src: np.ndarray, dst: np.ndarray, src_type: str, dst_type: str) -> None:
        if self.is_clustered:
            is_cut = self._parts[src_type].take(src) != self._parts[dst_type].take(dst)
            self._edges, self._cut = self._edges + len(src), self._cut + int(np.count_nonzero(is_cut))

    def describe(self) -> Clusters:
        sizes = self._sizes
        return Clusters(
            count=len(sizes), cut=self._cut / max(1, self._edges), balance=sizes.max() / sizes.mean()
        )


def _default_clusters(relations: list[Pending], starts: dict[str, int], nodes: int) -> int:
    """Clusters gain nothing where most edges join nearby rows already, or have a hub at one end."""
    if nodes < _FEWEST_NODES or not (sample := list(_sample(relations, starts, _GLANCED_EDGES))):
        return 1
    ends = np.concatenate(sample, axis=1)
    _, places, degrees = np.unique(ends, return_inverse=True, return_counts=True)
    has_hub = (degrees[places.reshape(ends.shape)] > _HUB_SHARE * _GLANCED_EDGES).any(axis=0)
    is_scattered = (np.abs(ends[0] - ends[1]) > _CLUSTER_NODES) & ~has_hub
    return nodes // _CLUSTER_NODES if is_scattered.sum() > _SCATTERED_SHARE * len(is_scattered) else 1


def _sampled_graph(
    relations: list[Pending], starts: dict[str, int], nodes: int
) -> tuple[np.ndarray, np.ndarray]:
    sample = partial(_sample, relations, starts, _SAMPLED_EDGES_PER_NODE * nodes)
    offsets = count_edges(sample(), nodes, both_ways=True)
    neighbours = np.empty(offsets[-1], np.int32)
    place_edges(sample(), offsets, neighbours, both_ways=True)
    return offsets, neighbours


def _sample(
    relations: list[Pending], starts: dict[str, int], most: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the ends of evenly spaced edges, numbered through all the types."""
    edges = [(batch, starts[src], starts[dst]) for batches, src, dst in relations for batch in batches]
    stride, before = 1 + sum(len(batch) for batch, _, _ in edges) // most, 0
    for batch, src_start, dst_start in edges:
        yield ends_of(batch[KEY].to_numpy()[-before % stride :: stride] + (dst_start << 32 | src_start))
        before += len(batch)
