"""Gather and aggregate in one pass, straight from the feature store or a layer's output."""

from typing import Any

import numpy as np
from torch import Tensor

from graphmill.common.jit import inline, kernel, prefetch
from graphmill.samplers import Block
from graphmill.trainer.ops.cpu.buffers import arrays, empty
from graphmill.trainer.ops.cpu.lanes import ARE_USED, sum_rows
from graphmill.trainer.ops.cpu.openmp import in_slices, on_team, own_range, team_size
from graphmill.trainer.ops.cpu.vectors import EDGES_AHEAD, LONGEST_SUM, add_scaled, clear, prefetch_ahead

# In values touched. Long work waits on memory, and its threads take slices as they come free.
_SHARED_WORK, _LONG_WORK = 2**17, 2**21


def aggregate(x: Tensor, block: Block, weights: Tensor | None) -> Tensor:
    return _sum_edges(x, block.offsets, block.sources, weights)


def aggregate_backward(grad: Tensor, block: Block, weights: Tensor | None) -> Tensor:
    """Gather along the reversed edges. A scatter would race, or make the result depend on the threads."""
    offsets, destinations, edges = block.transposed
    if weights is None:
        return _sum_edges(
            grad, offsets, destinations, (1 / block.offsets.diff()).index_select(0, destinations)
        )
    return _sum_edges(grad, offsets, destinations, weights.index_select(0, edges))


def _sum_edges(x: Tensor, offsets: Tensor, sources: Tensor, weights: Tensor | None) -> Tensor:
    rows, width = len(offsets) - 1, x.shape[1]
    out = empty(x, rows, width)
    weights = x.new_empty(0) if weights is None else weights.contiguous()
    work, operands = (len(sources) + rows) * width, arrays(x, offsets, sources, weights, out)
    if ARE_USED and work < _LONG_WORK:
        _sum_on_team(team_size() if work >= _SHARED_WORK else 1, *operands)
    else:
        in_slices(_sum_in_registers if ARE_USED else _sum, rows, work, *operands)
    return out


@kernel
def _sum_on_team(threads: int, *arguments: Any) -> None:
    on_team(threads, _sum_own_rows, arguments)


@inline
def _sum_own_rows(
    x: np.ndarray, offsets: np.ndarray, sources: np.ndarray, weights: np.ndarray, out: np.ndarray
) -> None:
    start, stop = own_range(len(out))
    sum_rows(x, offsets[start:], sources, weights, out[start:stop])


@kernel
def _sum_in_registers(
    start: int,
    stop: int,
    x: np.ndarray,
    offsets: np.ndarray,
    sources: np.ndarray,
    weights: np.ndarray,
    out: np.ndarray,
) -> None:
    sum_rows(x, offsets[start:], sources, weights, out[start:stop])


@kernel
def _sum(
    start: int,
    stop: int,
    x: np.ndarray,
    offsets: np.ndarray,
    sources: np.ndarray,
    weights: np.ndarray,
    out: np.ndarray,
) -> None:
    """With no weights, take the mean."""
    run = np.empty(x.shape[1], np.float32)
    for row in range(start, stop):
        first, end = offsets[row], offsets[row + 1]
        share = np.float32(1) / np.float32(max(end - first, 1))
        clear(out[row])
        for run_start in range(first, end, LONGEST_SUM):
            total = out[row] if run_start == first else run
            if run_start > first:
                clear(run)
            _add_edges(total, x, sources, weights, share, run_start, min(run_start + LONGEST_SUM, end))
            if run_start > first:
                add_scaled(out[row], np.float32(1), run)


@inline
def _add_edges(
    total: np.ndarray,
    x: np.ndarray,
    sources: np.ndarray,
    weights: np.ndarray,
    share: np.float32,
    start: int,
    stop: int,
) -> None:
    """Four rows at a time are four streams for the processor's own prefetcher, which only need starting."""
    edge = start
    while edge + 4 <= stop:
        for later in range(edge + EDGES_AHEAD, min(edge + EDGES_AHEAD + 4, len(sources))):
            prefetch(x, sources[later] * x.shape[1])
            prefetch(x, sources[later] * x.shape[1] + 16)
        a, b, c, d = x[sources[edge]], x[sources[edge + 1]], x[sources[edge + 2]], x[sources[edge + 3]]
        p = q = r = s = share
        if len(weights):
            p, q, r, s = weights[edge], weights[edge + 1], weights[edge + 2], weights[edge + 3]
        for j in range(len(total)):
            total[j] += p * a[j] + q * b[j] + r * c[j] + s * d[j]
        edge += 4
    while edge < stop:
        prefetch_ahead(x, sources, edge)
        add_scaled(total, weights[edge] if len(weights) else share, x[sources[edge]])
        edge += 1
