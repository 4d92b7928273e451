"""Building the CSC working copy from edge partitions, by a counting sort into a mapped file."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from graphmill.common.jit import kernel, prefetch
from graphmill.storage.manifest import DST, SRC, Relation
from graphmill.storage.partitions import read_partitions
from graphmill.storage.working_copy import new_arrays

_AHEAD = 16


def build_topology(path: Path, root: Path, relation: Relation, nodes: int) -> None:
    """Write each node's in-neighbours. An undirected edge appears at both ends, and a self-loop once."""

    def edges() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for table in read_partitions(root, relation.partitions, [SRC, DST]):
            yield table[SRC].to_numpy(), table[DST].to_numpy()

    cursors = np.zeros(nodes + 1, np.int64)
    for src, dst in edges():
        _count(src, dst, not relation.directed, cursors[1:])
    np.cumsum(cursors, out=cursors)
    with new_arrays(path, offsets=(np.int64, nodes + 1), neighbours=(np.int32, int(cursors[-1]))) as arrays:
        offsets, neighbours = arrays
        offsets[:] = cursors
        for src, dst in edges():
            _place(src, dst, not relation.directed, cursors, neighbours)


@kernel
def _count(src: np.ndarray, dst: np.ndarray, both_ways: bool, degrees: np.ndarray) -> None:
    for i in range(len(src)):
        degrees[dst[i]] += 1
        if both_ways and src[i] != dst[i]:
            prefetch(degrees, src[min(i + 2 * _AHEAD, len(src) - 1)])
            degrees[src[i]] += 1


@kernel
def _place(src: np.ndarray, dst: np.ndarray, both_ways: bool, cursors: np.ndarray, out: np.ndarray) -> None:
    """Edges come in order of destination, so only the reverse copy lands far away and needs prefetching."""
    last = len(src) - 1
    for i in range(len(src)):
        out[cursors[dst[i]]] = src[i]
        cursors[dst[i]] += 1
        if both_ways and src[i] != dst[i]:
            prefetch(cursors, src[min(i + 2 * _AHEAD, last)])
            prefetch(out, cursors[src[min(i + _AHEAD, last)]])
            out[cursors[src[i]]] = dst[i]
            cursors[src[i]] += 1
