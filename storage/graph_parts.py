"""What one machine keeps of a graph that is sharded: the rows of a range of nodes, or the edges into it."""

import copy
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from graphmill.storage.graph import Graph
from graphmill.storage.partitions import read_partitions
from graphmill.storage.topology import Topology


class NodeRange(Graph):
    """The node table's rows in a range, numbered from 0. It reads no other partition, and has no edges."""

    def __init__(self, graph: Graph, nodes: range) -> None:
        super().__init__(graph.path, graph.version)
        self._nodes, self.count = nodes, len(nodes)
        del self.topology

    def derive(self, kind: str, recipe: str, build: Callable[[Path], None]) -> pa.Buffer:
        return super().derive(f"shard-{kind}", f"{recipe} {self._nodes}", build)

    def _read(self, name: str) -> Iterator[pa.Table]:
        partitions, start, stop = self.node_type.partitions, self._nodes.start, self._nodes.stop
        firsts = np.cumsum([0, *(partition.rows for partition in partitions)])
        low, high = np.searchsorted(firsts, start, "right") - 1, np.searchsorted(firsts, stop)
        tables = read_partitions(self.path, partitions[low:high], [name])
        for first, table in zip(firsts[low:high], tables, strict=True):
            yield table[max(0, start - first) : stop - first]


class _EdgesInto(Topology):
    """These nodes' lists are the whole graph's, in the same order. The other nodes' lists are empty."""

    def __init__(self, whole: Topology, nodes: range) -> None:
        vars(self).update(vars(whole), _both_ways=False, _derived={})
        vars(self).pop("csc", None)
        self._whole, self._range = whole, nodes

    def derive(self, kind: str, recipe: str, build: Callable[[Path], None]) -> list[np.ndarray]:
        return super().derive(f"shard-{kind}", f"{recipe} {self._range} {self._whole._both_ways}", build)

    def _edges(self, *columns: str | None) -> Iterator[tuple[np.ndarray, ...]]:
        for src, dst, *values in self._whole._edges(*columns):
            backward = self._holds(src) & (src != dst) & self._whole._both_ways
            edges, is_reversed = np.nonzero(np.stack([self._holds(dst), backward], axis=1))
            src, dst = src[edges], dst[edges]
            ends = np.where(is_reversed, dst, src), np.where(is_reversed, src, dst)
            yield *ends, *(column[edges] for column in values)

    def _holds(self, nodes: np.ndarray) -> np.ndarray:
        return (nodes >= self._range.start) & (nodes < self._range.stop)


def edges_into(graph: Graph, nodes: range) -> Graph:
    """Return the graph with only the edges that end in these nodes. Every node keeps its number."""
    if len(nodes) == graph.num_nodes:
        return graph
    part = copy.copy(graph)
    part.topology = _EdgesInto(graph.topology, nodes)
    return part
