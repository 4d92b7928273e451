"""The inner loops of the graph kernels."""

import numpy as np

from graphmill.common.jit import inline, prefetch_row

LONGEST_SUM = 1024  # a hub's edges are summed in runs, since one float32 sum of millions would drift
EDGES_AHEAD = 12


@inline
def prefetch_ahead(x: np.ndarray, rows: np.ndarray, edge: int) -> None:
    prefetch_row(x, rows[min(edge + EDGES_AHEAD, len(rows) - 1)])


@inline
def add_scaled(total: np.ndarray, scale: np.float32, row: np.ndarray) -> None:
    for j in range(len(total)):
        total[j] += scale * row[j]


@inline
def clear(total: np.ndarray) -> None:
    for j in range(len(total)):
        total[j] = 0
