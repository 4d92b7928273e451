"""The weighted sum of `relu(x[u] + own[v])` over the edges into each v."""

import numpy as np
import torch
from torch import Tensor

from graphmill.common.jit import kernel
from graphmill.samplers import Block
from graphmill.trainer.ops.cpu.buffers import arrays, empty
from graphmill.trainer.ops.cpu.openmp import in_slices
from graphmill.trainer.ops.cpu.strips import STRIP, filled, if_positive, indices, load, prefetch_rows, store
from graphmill.trainer.ops.cpu.vectors import LONGEST_SUM


def sum_pairs(x: Tensor, own: Tensor, block: Block, weights: Tensor) -> tuple[Tensor, Tensor]:
    """Return the sums, and their derivatives by `own`."""
    out, slopes = empty(x, *own.shape), empty(x, *own.shape)
    operands = arrays(x, own, weights, block.offsets, block.sources, out, slopes)
    in_slices(_sum, block.num_dst, _work(x, block), *operands)
    return out, slopes


def sum_pairs_backward(
    grad: Tensor, slopes: Tensor, x: Tensor, own: Tensor, block: Block, weights: Tensor
) -> tuple[Tensor, Tensor]:
    x_grad = empty(x, *x.shape)
    in_slices(
        _source_grads,
        block.num_src,
        _work(x, block),
        *arrays(grad, x, own, weights, *block.transposed, x_grad),
    )
    return x_grad, torch.mul(grad, slopes, out=empty(x, *own.shape))


def _work(x: Tensor, block: Block) -> int:
    return 2 * block.num_edges * x.shape[1]


@kernel
def _sum(
    start: int,
    stop: int,
    x: np.ndarray,
    own: np.ndarray,
    weights: np.ndarray,
    offsets: np.ndarray,
    sources: np.ndarray,
    out: np.ndarray,
    slopes: np.ndarray,
) -> None:
    width = x.shape[1]
    for row in range(start, stop):
        first, end = offsets[row], offsets[row + 1]
        for run in range(first, max(end, first + 1), LONGEST_SUM):  # an empty run still clears the row
            edges = run, min(run + LONGEST_SUM, end)
            prefetch_rows(x, sources, edges)
            for j in range(0, width, STRIP):
                received, total, slope = load((own, row, 0), j, width), filled(0), filled(0)
                for edge in indices(*edges):
                    pair = load((x, sources[edge], 0), j, width) + received
                    weight = if_positive(pair, weights[edge], 0)
                    total, slope = total + weight * pair, slope + weight  # a NaN still shows
                store((out, row, 0), j, width, total, run > first)
                store((slopes, row, 0), j, width, slope, run > first)


@kernel
def _source_grads(
    start: int,
    stop: int,
    grad: np.ndarray,
    x: np.ndarray,
    own: np.ndarray,
    weights: np.ndarray,
    offsets: np.ndarray,
    destinations: np.ndarray,
    edges: np.ndarray,
    x_grad: np.ndarray,
) -> None:
    width = x.shape[1]
    for row in range(start, stop):
        for j in range(0, width, STRIP):
            sent, total = load((x, row, 0), j, width), filled(0)
            for place in indices(offsets[row], offsets[row + 1]):
                target = destinations[place]
                weight = if_positive(sent + load((own, target, 0), j, width), weights[edges[place]], 0)
                total += weight * load((grad, target, 0), j, width)
            store((x_grad, row, 0), j, width, total)
