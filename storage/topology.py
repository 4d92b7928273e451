"""Building the CSC working copy from edge partitions, by a counting sort into a mapped file."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from graphmill.common.jit import kernel, prefetch
from graphmill.storage.manifest import DST, SRC, Relation
from graphmill.storage.partitions import read_partitions
from graphmill.storage.working_copy import new_arrays

_AHEAD = 16

Edges = Iterable[tuple[np.ndarray, np.ndarray]]  # sources and destinations, some at a time


def build_topology(path: Path, root: Path, relation: Relation, nodes: int) -> None:
    """Write each node's in-neighbours. An undirected edge appears at both ends, and a self-loop once."""

    def edges() -> Edges:
        for table in read_partitions(root, relation.partitions, [SRC, DST]):
            yield table[SRC].to_numpy(), table[DST].to_numpy()

    offsets = count_edges(edges(), nodes, not relation.directed)
    with new_arrays(path, offsets=(np.int64, nodes + 1), neighbours=(np.int32, int(offsets[-1]))) as arrays:
        arrays[0][:] = offsets
        place_edges(edges(), offsets, arrays[1], not relation.directed)


def count_edges(edges: Edges, nodes: int, both_ways: bool) -> np.ndarray:
    """Return the offsets of the nodes' neighbour lists."""
    offsets = np.zeros(nodes + 1, np.int64)
    for src, dst in edges:
        _count(src, dst, both_ways, offsets[1:])
    return np.cumsum(offsets, out=offsets)


def place_edges(edges: Edges, offsets: np.ndarray, neighbours: np.ndarray, both_ways: bool) -> None:
    cursors = offsets.copy()
    for src, dst in edges:
        _place(src, dst, both_ways, cursors, neighbours)


@kernel
def _count(src: np.ndarray, dst: np.ndarray, both_ways: bool, degrees: np.ndarray) -> None:
    for i in range(len(src)):
        degrees[dst[i]] += 1
        degrees[src[i]] += both_ways and src[i] != dst[i]


@kernel
def _place(src: np.ndarray, dst: np.ndarray, both_ways: bool, cursors: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(src)):
        soon, later = min(i + _AHEAD, len(src) - 1), min(i + 2 * _AHEAD, len(src) - 1)
        for ends in (src, dst):
            prefetch(cursors, ends[later])
            prefetch(out, cursors[ends[soon]])
        out[cursors[dst[i]]] = src[i]
        cursors[dst[i]] += 1
        if both_ways and src[i] != dst[i]:
            out[cursors[src[i]]] = dst[i]
            cursors[src[i]] += 1
