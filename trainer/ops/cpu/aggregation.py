"""Gather and aggregate in one pass, straight from the feature store or a layer's output."""

import numpy as np
from torch import Tensor

from graphmill.common.jit import kernel
from graphmill.common.threads import in_slices
from graphmill.samplers import Block
from graphmill.trainer.ops.cpu.buffers import arrays, empty
from graphmill.trainer.ops.cpu.vectors import LONGEST_SUM, add_scaled, clear, prefetch_ahead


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
    in_slices(_sum, rows, (len(sources) + rows) * width, *arrays(x, offsets, sources, weights, out))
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
            for edge in range(run_start, min(run_start + LONGEST_SUM, end)):
                prefetch_ahead(x, sources, edge)
                add_scaled(total, weights[edge] if len(weights) else share, x[sources[edge]])
            if run_start > first:
                add_scaled(out[row], np.float32(1), run)
