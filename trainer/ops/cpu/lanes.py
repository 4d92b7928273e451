"""Products and sums held in vector registers, four strips to a value.

Numba keeps every array in memory, so a sum into one is loaded and stored again for each term.
Columns past a row's end read as zeros, and are never written.
"""

import numpy as np
import torch

from graphmill.common.jit import inline, prefetch
from graphmill.trainer.ops.cpu import openmp
from graphmill.trainer.ops.cpu.strips import STRIP, Strip, filled, load, store
from graphmill.trainer.ops.cpu.vectors import LONGEST_SUM

LANES = 4 * STRIP
Lanes = tuple[Strip, Strip, Strip, Strip]

_EDGES_AHEAD = 16
# With fewer or shorter registers these would be slow, and their callers need torch's OpenMP.
ARE_USED = torch.backends.cpu.get_cpu_capability() == "AVX512" and openmp.IS_LOADED


@inline
def multiply(x: np.ndarray, weight: np.ndarray, out: np.ndarray, adds: bool, read: int, written: int) -> None:
    """Set `out[:, written:]` to `x @ weight[:, read:]`, or add that to it, as far as both have columns.

    Some columns after those may become zeros. Four rows share each load of the weight.
    """
    last = len(x) - 1
    for column in range(0, min(weight.shape[1] - read, out.shape[1] - written), LANES):
        to = written + column
        for i in range(0, len(x), 4):
            j, k, m = min(i + 1, last), min(i + 2, last), min(i + 3, last)
            a = b = c = d = _zeros()
            if adds:
                a, b, c, d = _load(out, i, to), _load(out, j, to), _load(out, k, to), _load(out, m, to)
            first, second, third, fourth = x[i], x[j], x[k], x[m]
            for n in range(len(weight)):
                values = _load(weight, n, read + column)
                a, b = _plus_scaled(a, first[n], values), _plus_scaled(b, second[n], values)
                c, d = _plus_scaled(c, third[n], values), _plus_scaled(d, fourth[n], values)
            _store(out, i, to, a)
            _store(out, j, to, b)
            _store(out, k, to, c)
            _store(out, m, to, d)


@inline
def sum_rows(
    x: np.ndarray, offsets: np.ndarray, sources: np.ndarray, weights: np.ndarray, out: np.ndarray
) -> None:
    """Sum each destination's sources. With no weights, take the mean."""
    for column in range(0, x.shape[1], 4 * LANES):
        for row in range(len(out)):
            start, end = offsets[row], offsets[row + 1]
            share, adds = np.float32(1) / np.float32(max(end - start, 1)), False
            while start < end or not adds:
                stop = min(start + LONGEST_SUM, end)
                _sum_run(x, sources, weights, share, (start, stop), out, row, column, adds)
                start, adds = stop, True


@inline
def _sum_run(
    x: np.ndarray,
    sources: np.ndarray,
    weights: np.ndarray,
    share: np.float32,
    edges: tuple[int, int],
    out: np.ndarray,
    row: int,
    column: int,
    adds: bool,
) -> None:
    """Take up to four times `LANES` columns, which is half of the registers."""
    width, last = min(x.shape[1] - column, 4 * LANES), len(sources) - 1
    starts_within_line = (np.int64(x.ctypes.data) | 4 * x.shape[1]) % 64 > 0  # of the cache
    lines = (width + 15) // 16 + starts_within_line
    a = b = c = d = _zeros()
    for edge in range(*edges):
        soon = np.int64(sources[np.uint64(min(edge + _EDGES_AHEAD, last))]) * x.shape[1] + column
        for line in range(lines):
            prefetch(x, soon + 16 * line)
        source, scale = sources[np.uint64(edge)], weights[np.uint64(edge)] if len(weights) else share
        a = _plus_scaled(a, scale, _load(x, source, column))
        if width > LANES:
            b = _plus_scaled(b, scale, _load(x, source, column + LANES))
        if width > 2 * LANES:
            c = _plus_scaled(c, scale, _load(x, source, column + 2 * LANES))
            d = _plus_scaled(d, scale, _load(x, source, column + 3 * LANES))
    _store(out, row, column, a, adds)
    if width > LANES:
        _store(out, row, column + LANES, b, adds)
    if width > 2 * LANES:
        _store(out, row, column + 2 * LANES, c, adds)
        _store(out, row, column + 3 * LANES, d, adds)


@inline
def _zeros() -> Lanes:
    return filled(0), filled(0), filled(0), filled(0)


@inline
def _load(matrix: np.ndarray, row: int, column: int) -> Lanes:
    """Return `matrix[row, column : column + LANES]`."""
    place, width = (matrix, row, column), matrix.shape[1] - column
    return (
        load(place, 0, width),
        load(place, STRIP, width),
        load(place, 2 * STRIP, width),
        load(place, 3 * STRIP, width),
    )


@inline
def _store(matrix: np.ndarray, row: int, column: int, values: Lanes, adds: bool = False) -> None:
    """Set what `_load` would return, or add to it."""
    place, width = (matrix, row, column), matrix.shape[1] - column
    store(place, 0, width, values[0], adds)
    store(place, STRIP, width, values[1], adds)
    store(place, 2 * STRIP, width, values[2], adds)
    store(place, 3 * STRIP, width, values[3], adds)


@inline
def _plus_scaled(total: Lanes, scale: np.float32, values: Lanes) -> Lanes:
    a, b, c, d = total
    return a + scale * values[0], b + scale * values[1], c + scale * values[2], d + scale * values[3]
