"""The inner loops of the graph kernels. Four rows at a time quarter the loads and stores of a sum."""

import numpy as np

from graphmill.common.jit import inline, prefetch_row

LONGEST_SUM = 1024  # a hub's edges are summed in runs, since one float32 sum of millions would drift
EDGES_AHEAD = 12

Four = tuple[np.float32, np.float32, np.float32, np.float32]


@inline
def prefetch_ahead(x: np.ndarray, rows: np.ndarray, edge: int) -> None:
    prefetch_row(x, rows[min(edge + EDGES_AHEAD, len(rows) - 1)])


@inline
def add_four(
    total: np.ndarray, x: np.ndarray, column: int, rows: np.ndarray, edge: int, weights: Four
) -> None:
    a, b = x[rows[edge], column:], x[rows[edge + 1], column:]
    c, d = x[rows[edge + 2], column:], x[rows[edge + 3], column:]
    for j in range(len(total)):
        total[j] += weights[0] * a[j] + weights[1] * b[j] + weights[2] * c[j] + weights[3] * d[j]


@inline
def four(values: np.ndarray, first: int) -> Four:
    return values[first], values[first + 1], values[first + 2], values[first + 3]


@inline
def add_scaled(total: np.ndarray, scale: np.float32, row: np.ndarray) -> None:
    for j in range(len(total)):
        total[j] += scale * row[j]


@inline
def clear(total: np.ndarray) -> None:
    for j in range(len(total)):
        total[j] = 0
