"""What one machine keeps of a graph that is sharded: the rows of a range of nodes, or the edges into it."""

import copy
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from graphmill.storage.columns import Columns
from graphmill.storage.graph import Graph
from graphmill.storage.partitions import read_partitions


class NodeRange(Columns):
    """A node table's rows in a range, numbered from 0. It reads no other partition."""

    def __init__(self, table: Columns, nodes: range) -> None:
        super().__init__(table.path, table.version, table.table, table.noun)
        self._nodes, self.count = nodes, len(nodes)

    def derive(self, kind: str, recipe: str, build: Callable[[Path], None]) -> pa.Buffer:
        return super().derive(f"shard-{kind}", f"{recipe} {self._nodes}", build)

    def _read(self, *names: str) -> Iterator[pa.Table]:
        partitions, start, stop = self.table.partitions, self._nodes.start, self._nodes.stop
        firsts = np.cumsum([0, *(partition.rows for partition in partitions)])
        low, high = np.searchsorted(firsts, start, "right") - 1, np.searchsorted(firsts, stop)
        tables = read_partitions(self.path, partitions[low:high], list(names))
        for first, table in zip(firsts[low:high], tables, strict=True):
            yield table[max(0, start - first) : stop - first]


def edges_into(graph: Graph, nodes: range) -> Graph:
    """Return the graph with only the edges that end in these nodes. Every node keeps its number."""
    if len(nodes) == graph.num_nodes:
        return graph
    part = copy.copy(graph)
    part.topology = graph.topology.into(nodes)
    return part
