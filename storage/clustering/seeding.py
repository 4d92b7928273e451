"""The first partition, of the coarsest level."""

import heapq

import numpy as np

from graphmill.common.jit import kernel
from graphmill.storage.clustering.level import Level

_FREE = -1


def grow_parts(level: Level, parts: int, most: int) -> np.ndarray:
    """Grow the parts one after another. The last takes what is left, which may be too much."""
    part = np.full(len(level.sizes), _FREE, np.int32)
    largest_first = np.argsort(-level.sizes, kind="stable").astype(np.int32)
    _grow_parts(level, largest_first, parts, most, part)
    part[part == _FREE] = parts - 1
    return part


@kernel
def _grow_parts(level: Level, seeds: np.ndarray, parts: int, most: int, part: np.ndarray) -> None:
    """Add the node most tightly tied to the part, for its size; failing that, the largest that fits."""
    ties = np.zeros(len(part), np.float32)
    tied_to = np.full(len(part), _FREE, np.int32)
    minus_sizes = -level.sizes[seeds]
    left, first_free = level.sizes.sum(), 0
    for growing in range(parts - 1):
        while first_free < len(seeds) and part[seeds[first_free]] != _FREE:
            first_free += 1
        frontier = [(np.float32(0), np.int32(0)) for _ in range(0)]  # Numba needs the type of an empty list
        load, seed = 0, first_free
        while load * (parts - growing) < left:
            if frontier:
                node = heapq.heappop(frontier)[1]
            else:
                seed = max(seed, int(np.searchsorted(minus_sizes, load - most)))
                if seed == len(seeds):
                    break
                node, seed = seeds[seed], seed + 1
            if part[node] != _FREE or load + level.sizes[node] > most:
                continue
            part[node] = growing
            load += level.sizes[node]
            for edge in range(level.offsets[node], level.offsets[node + 1]):
                other = level.neighbours[edge]
                if part[other] == _FREE:
                    before = ties[other] if tied_to[other] == growing else 0
                    ties[other] = before + (level.weights[edge] if len(level.weights) else 1)
                    tied_to[other] = growing
                    heapq.heappush(frontier, (np.float32(-ties[other] / level.sizes[other]), other))
        left -= load
