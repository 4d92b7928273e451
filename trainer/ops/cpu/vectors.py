"""The inner loops of the graph kernels. Those named `*_rows` work on `x[rows[start:stop], column:]`.

They take four rows at a time, which quarters the loads and stores of the other operand.
"""

import numpy as np

from graphmill.common.jit import inline, prefetch_row

LONGEST_SUM = 1024  # a hub's edges are summed in runs, since one float32 sum of millions would drift
EDGES_AHEAD = 12

Four = tuple[np.float32, np.float32, np.float32, np.float32]


@inline
def prefetch_ahead(x: np.ndarray, rows: np.ndarray, edge: int) -> None:
    prefetch_row(x, rows[min(edge + EDGES_AHEAD, len(rows) - 1)])


@inline
def add_rows(
    total: np.ndarray,
    x: np.ndarray,
    column: int,
    rows: np.ndarray,
    weights: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """Add the rows, each times its weight, to `total`."""
    edge = start
    while edge + 4 <= stop:
        add_four(total, x, column, rows, edge, four(weights, edge))
        edge += 4
    while edge < stop:
        add_scaled(total, weights[edge], x[rows[edge], column:])
        edge += 1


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
def dot_rows(
    dots: np.ndarray, x: np.ndarray, column: int, rows: np.ndarray, vector: np.ndarray, start: int, stop: int
) -> None:
    """Set `dots[start:stop]` to each row's product with `vector`."""
    edge = start
    while edge + 4 <= stop:
        a, b = x[rows[edge], column:], x[rows[edge + 1], column:]
        c, d = x[rows[edge + 2], column:], x[rows[edge + 3], column:]
        da = db = dc = dd = np.float32(0)
        for j in range(len(vector)):
            da += vector[j] * a[j]
            db += vector[j] * b[j]
            dc += vector[j] * c[j]
            dd += vector[j] * d[j]
        dots[edge], dots[edge + 1], dots[edge + 2], dots[edge + 3] = da, db, dc, dd
        edge += 4
    while edge < stop:
        dots[edge] = dot(vector, x[rows[edge], column:])
        edge += 1


@inline
def add_scaled(total: np.ndarray, scale: np.float32, row: np.ndarray) -> None:
    for j in range(len(total)):
        total[j] += scale * row[j]


@inline
def dot(vector: np.ndarray, row: np.ndarray) -> np.float32:
    total = np.float32(0)
    for j in range(len(vector)):
        total += vector[j] * row[j]
    return total


@inline
def clear(total: np.ndarray) -> None:
    for j in range(len(total)):
        total[j] = 0
