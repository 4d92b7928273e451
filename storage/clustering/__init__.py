"""Splitting a graph into parts of even size, with few edges between them."""

from typing import Literal, NamedTuple

import numpy as np

from graphmill.common.errors import InputError, suggest
from graphmill.common.jit import kernel
from graphmill.common.threads import in_slices
from graphmill.storage.clustering import metis, multilevel
from graphmill.storage.clustering.level import Level, make_level, with_reverse_edges

__all__ = ["Method", "Quality", "cluster", "quality"]

Method = Literal["fast", "metis"]

_METHODS = {"fast": multilevel.partition, "metis": metis.partition}


class Quality(NamedTuple):
    cut: float  # the share of edges whose ends lie in different parts
    balance: float  # the size of the largest part over the mean size; 1 is even


def cluster(
    offsets: np.ndarray,
    neighbours: np.ndarray,
    parts: int,
    *,
    symmetric: bool,
    method: Method = "fast",
    seed: int = 0,
) -> np.ndarray:
    """Return the part of each node of a CSC graph, as int32. The result does not depend on threads.

    Every part is within 5 % of the even size, or else within one node of it. With more parts than nodes,
    each node is its own part. `symmetric` promises that every edge is stored in both directions, which
    saves a copy of the graph.
    """
    if method not in _METHODS:
        raise InputError(f"There is no clustering method {method!r}. {suggest(method, _METHODS)}")
    if parts < 1:
        raise InputError(f"A graph cannot be split into {parts} parts. Ask for 1 or more.")
    nodes = len(offsets) - 1
    if parts == 1 or parts >= nodes or len(neighbours) == 0:
        return (np.arange(nodes) * min(parts, nodes) // max(nodes, 1)).astype(np.int32)
    level = make_level(offsets, neighbours)
    # A broken promise would crash METIS, and beside its own memory the copy is small.
    if not symmetric or method == "metis":
        level = with_reverse_edges(level)
    return _METHODS[method](level, int(parts), seed)


def quality(offsets: np.ndarray, neighbours: np.ndarray, part: np.ndarray) -> Quality:
    """Measure a partition whose parts are numbered from 0."""
    if len(part) == 0:
        return Quality(0.0, 1.0)
    cut = sum(in_slices(_count_cut, len(part), len(neighbours), make_level(offsets, neighbours), part))
    sizes = np.bincount(part)
    return Quality(cut / max(len(neighbours), 1), float(sizes.max() / sizes.mean()))


@kernel
def _count_cut(start: int, stop: int, level: Level, part: np.ndarray) -> int:
    cut = 0
    for node in range(start, stop):
        for edge in range(level.offsets[node], level.offsets[node + 1]):
            cut += part[level.neighbours[edge]] != part[node]
    return cut
