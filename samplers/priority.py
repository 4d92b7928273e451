"""Picking the neighbours of lowest random priority. It reads whole rows, which uniform picking need not."""

import numpy as np

from graphmill.common.jit import inline, kernel, prefetch
from graphmill.common.keys import draw, draw32, uniform
from graphmill.common.threads import in_slices
from graphmill.samplers.kernels import count_picks

_PRIORITIES_AT_ONCE = 256


def pick_shared(
    offsets: np.ndarray, neighbours: np.ndarray, rows: np.ndarray, fanout: int, key: int
) -> tuple[np.ndarray, np.ndarray]:
    """Like `pick`, but a neighbour has one priority for all rows, so that they tend to choose the same."""
    return _pick(offsets, neighbours, np.empty(0, np.float32), rows, fanout, key)


def pick_weighted(
    offsets: np.ndarray, weights: np.ndarray, rows: np.ndarray, fanout: int, key: int
) -> tuple[np.ndarray, np.ndarray]:
    """Like `pick`, with each next choice in proportion to its weight. Weight zero is never chosen."""
    picked_offsets, positions = _pick(offsets, np.empty(0, np.int32), weights, rows, fanout, key)
    is_chosen = positions >= 0
    return np.concatenate([[0], np.cumsum(is_chosen)])[picked_offsets], positions[is_chosen]


def _pick(
    offsets: np.ndarray, neighbours: np.ndarray, weights: np.ndarray, rows: np.ndarray, fanout: int, key: int
) -> tuple[np.ndarray, np.ndarray]:
    picked_offsets = count_picks(offsets, rows, fanout)
    positions = np.full(picked_offsets[-1], -1, np.int64)
    in_slices(
        _pick_lowest,
        len(rows),
        32 * len(positions),
        offsets,
        neighbours,
        weights,
        rows,
        key,
        picked_offsets,
        positions,
    )
    return picked_offsets, positions


@kernel
def _pick_lowest(
    start: int,
    stop: int,
    offsets: np.ndarray,
    neighbours: np.ndarray,
    weights: np.ndarray,
    rows: np.ndarray,
    key: int,
    picked_offsets: np.ndarray,
    positions: np.ndarray,
) -> None:
    counts = np.diff(picked_offsets[start : stop + 1])
    lowest = np.empty(counts.max() if len(counts) else 0, np.float32)
    priorities = np.empty(_PRIORITIES_AT_ONCE, np.float32)
    for i in range(start, stop):
        prefetch(offsets, rows[min(i + 16, stop - 1)])
        for line in range(3):
            prefetch(neighbours, offsets[rows[min(i + 4, stop - 1)]] + 16 * line)
        count, end = counts[i - start], offsets[rows[i] + 1]
        lowest[:count] = np.inf
        for first in range(offsets[rows[i]], end, len(priorities)):
            size = min(len(priorities), end - first)
            _draw_priorities(priorities, neighbours, weights, first, size, key)
            for j in range(size):
                if priorities[j] < lowest[count - 1]:
                    keep_lowest(lowest, positions[picked_offsets[i] :], count, priorities[j], first + j)


@inline
def _draw_priorities(
    out: np.ndarray, neighbours: np.ndarray, weights: np.ndarray, first: int, size: int, key: int
) -> None:
    if len(weights):  # exponential clocks that run at the weights' rates (Efraimidis and Spirakis 2006)
        for j in range(size):
            out[j] = -np.log1p(-uniform(draw(key, first + j))) / weights[first + j]
    else:
        some = neighbours[first:]
        for j in range(size):
            out[j] = np.int32(draw32(key, some[j]))


@inline
def keep_lowest(priorities: np.ndarray, items: np.ndarray, count: int, priority: float, item: int) -> None:
    """Insert into the first `count` entries, which are ascending, and let the highest fall off."""
    place = count - 1
    while place and priorities[place - 1] > priority:
        priorities[place], items[place] = priorities[place - 1], items[place - 1]
        place -= 1
    priorities[place], items[place] = priority, item
