"""Gather and aggregate in one pass, straight from the feature store or a layer's output."""

import numpy as np
from torch import Tensor

from graphmill.common.jit import inline, kernel, prefetch
from graphmill.samplers import Block
from graphmill.trainer.ops.cpu import lanes
from graphmill.trainer.ops.cpu.buffers import arrays, empty
from graphmill.trainer.ops.cpu.lanes import sum_narrow_rows
from graphmill.trainer.ops.cpu.openmp import in_slices
from graphmill.trainer.ops.cpu.vectors import (
    EDGES_AHEAD,
    LONGEST_SUM,
    add_four,
    add_scaled,
    clear,
    four,
    prefetch_ahead,
)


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
    operands, is_narrow = arrays(x, offsets, sources, weights, out), lanes.ARE_FAST and width <= lanes.LANES
    in_slices(_sum, rows, (len(sources) + rows) * width, *operands, is_narrow)
    return out


@kernel
def _sum(
    start: int,
    stop: int,
    x: np.ndarray,
    offsets: np.ndarray,
    sources: np.ndarray,
    weights: np.ndarray,
    out: np.ndarray,
    is_narrow: bool,
) -> None:
    """With no weights, take the mean."""
    run = np.empty(x.shape[1], np.float32)
    for row in range(start, stop):
        first, end = offsets[row], offsets[row + 1]
        share = np.float32(1) / np.float32(max(end - first, 1))
        if is_narrow and end - first <= LONGEST_SUM:
            sum_narrow_rows(out, row, x, sources, weights, share, first, end)
            continue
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
        add_four(
            total, x, 0, sources, edge, four(weights, edge) if len(weights) else (share, share, share, share)
        )
        edge += 4
    while edge < stop:
        prefetch_ahead(x, sources, edge)
        add_scaled(total, weights[edge] if len(weights) else share, x[sources[edge]])
        edge += 1
