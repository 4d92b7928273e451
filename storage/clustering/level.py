"""The graph that partitioning works on, and the limits on a group's size."""

from typing import NamedTuple

import numpy as np

from graphmill.common.jit import kernel


class Level(NamedTuple):
    """An undirected graph, with each edge in the lists of both ends. A node may stand for many."""

    offsets: np.ndarray
    neighbours: np.ndarray
    weights: np.ndarray  # the input edges in each edge; empty where all are 1, which saves their memory
    sizes: np.ndarray  # the input nodes in each node


class Limits(NamedTuple):
    """The fewest and the most input nodes that a group may hold."""

    least: int
    most: int


def make_level(
    offsets: np.ndarray,
    neighbours: np.ndarray,
    weights: np.ndarray | None = None,
    sizes: np.ndarray | None = None,
) -> Level:
    """Give every level the array types of a mapped input, so that each kernel compiles once."""
    return Level(
        _read_only(offsets, np.int64),
        _read_only(neighbours, np.int32),
        _read_only(np.empty(0) if weights is None else weights, np.int32),
        _read_only(np.ones(len(offsets) - 1, np.int32) if sizes is None else sizes, np.int32),
    )


def _read_only(array: np.ndarray, dtype: type) -> np.ndarray:
    view: np.ndarray = np.ascontiguousarray(array, dtype).view()
    view.flags.writeable = False
    return view


def with_reverse_edges(level: Level) -> Level:
    """Make an unweighted directed graph undirected. An edge that ran both ways now counts twice."""
    return make_level(*_with_reverse_edges(level.offsets, level.neighbours))


@kernel
def _with_reverse_edges(offsets: np.ndarray, neighbours: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    reverse_degrees = np.zeros(len(offsets), np.int64)
    for neighbour in neighbours:
        reverse_degrees[neighbour + 1] += 1
    new_offsets = offsets + np.cumsum(reverse_degrees)
    both = np.empty(2 * len(neighbours), np.int32)
    ends = new_offsets[1:].copy()  # reverse edges fill each list from its end
    for node in range(len(ends)):
        for i, neighbour in enumerate(neighbours[offsets[node] : offsets[node + 1]]):
            both[new_offsets[node] + i] = neighbour
            ends[neighbour] -= 1
            both[ends[neighbour]] = node
    return new_offsets, both


def even_limits(nodes: int, parts: int) -> Limits:
    """Return the sizes within 5 % of even, widened to whole nodes where parts are tiny."""
    least = min(-(-nodes * 95 // (parts * 100)), nodes // parts)
    most = max(nodes * 105 // (parts * 100), -(-nodes // parts))
    return Limits(least, most)
