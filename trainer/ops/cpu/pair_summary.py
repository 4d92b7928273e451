"""The mean, maximum, minimum and deviation of `x[u] + own[v]` over the edges into each v.

A destination's four rows lie side by side. Pairs that tie for an extreme share its gradient.
"""

import numpy as np
from torch import Tensor

from graphmill.common.jit import inline, kernel
from graphmill.samplers import Block
from graphmill.trainer.ops.cpu.buffers import arrays, empty
from graphmill.trainer.ops.cpu.openmp import in_slices
from graphmill.trainer.ops.cpu.strips import (
    STRIP,
    Strip,
    filled,
    if_positive,
    indices,
    load,
    prefetch_rows,
    sqrt,
    store,
)
from graphmill.trainer.ops.cpu.vectors import LONGEST_SUM

LEAST_VARIANCE = 1e-5  # the root has no gradient at zero

Four = tuple[Strip, Strip, Strip, Strip]


def summarise_pairs(x: Tensor, own: Tensor, block: Block, weights: Tensor) -> tuple[Tensor, Tensor]:
    out = empty(x, block.num_dst, 4 * x.shape[1])
    operands = arrays(x, own, weights, out, block.offsets, block.sources)
    in_slices(_summarise, block.num_dst, 4 * block.num_edges * x.shape[1], *operands)
    return out, out


def summarise_pairs_backward(
    grad: Tensor, out: Tensor, x: Tensor, own: Tensor, block: Block, weights: Tensor
) -> tuple[Tensor, Tensor]:
    pulls, x_grad, own_grad = (empty(x, *like.shape) for like in (out, x, own))
    common, work = arrays(x, own, weights, out, pulls), 4 * block.num_edges * x.shape[1]
    in_slices(
        _destination_grads,
        block.num_dst,
        work,
        *common,
        *arrays(block.offsets, block.sources, grad, own_grad),
    )
    in_slices(_source_grads, block.num_src, work, *common, *arrays(*block.transposed, x_grad))
    return x_grad, own_grad


@inline
def _load_four(matrix: np.ndarray, row: int, j: int, width: int) -> Four:
    return (
        load((matrix, row, 0), j, width),
        load((matrix, row, width), j, width),
        load((matrix, row, 2 * width), j, width),
        load((matrix, row, 3 * width), j, width),
    )


@inline
def _store_four(matrix: np.ndarray, row: int, j: int, width: int, strips: Four) -> None:
    for part in range(4):
        store((matrix, row, part * width), j, width, strips[part])


@kernel
def _summarise(
    start: int,
    stop: int,
    x: np.ndarray,
    own: np.ndarray,
    weights: np.ndarray,
    out: np.ndarray,
    offsets: np.ndarray,
    sources: np.ndarray,
) -> None:
    """The variance takes a second pass, since the mean square less the squared mean would cancel."""
    width = x.shape[1]
    for row in range(start, stop):
        first, end = offsets[row], offsets[row + 1]
        prefetch_rows(x, sources, (first, min(first + LONGEST_SUM, end)))
        for j in range(0, width, STRIP):
            received, mean, variance = load((own, row, 0), j, width), filled(0), filled(0)
            highest = lowest = load((x, sources[first], 0), j, width) + received if first < end else mean
            for run in range(first, end, LONGEST_SUM):
                part = filled(0)
                for edge in indices(run, min(run + LONGEST_SUM, end)):
                    pair = load((x, sources[edge], 0), j, width) + received
                    part += weights[edge] * pair
                    highest = if_positive(pair - highest, pair, highest)
                    lowest = if_positive(lowest - pair, pair, lowest)
                mean += part
            for run in range(first, end, LONGEST_SUM):
                part = filled(0)
                for edge in indices(run, min(run + LONGEST_SUM, end)):
                    gap = load((x, sources[edge], 0), j, width) + received - mean
                    part += weights[edge] * gap * gap
                variance += part
            _store_four(out, row, j, width, (mean, highest, lowest, sqrt(variance + LEAST_VARIANCE)))


@kernel
def _destination_grads(
    start: int,
    stop: int,
    x: np.ndarray,
    own: np.ndarray,
    weights: np.ndarray,
    out: np.ndarray,
    pulls: np.ndarray,
    offsets: np.ndarray,
    sources: np.ndarray,
    grad: np.ndarray,
    own_grad: np.ndarray,
) -> None:
    """Fill the gradient of `own`, and `pulls`: what each of the four asks of one pair."""
    width = x.shape[1]
    for row in range(start, stop):
        first, end = offsets[row], offsets[row + 1]
        prefetch_rows(x, sources, (first, min(first + LONGEST_SUM, end)))
        for j in range(0, width, STRIP):
            mean, highest, lowest, deviation = _load_four(out, row, j, width)
            received = load((own, row, 0), j, width)
            mass = gaps = at_highest = at_lowest = filled(0)
            for edge in indices(first, end):
                pair = load((x, sources[edge], 0), j, width) + received
                mass += weights[edge]
                gaps += weights[edge] * (pair - mean)  # zero in all, unless the mass is not 1
                at_highest += if_positive(highest - pair, 0, 1)
                at_lowest += if_positive(pair - lowest, 0, 1)
            of_mean, of_highest, of_lowest, of_deviation = _load_four(grad, row, j, width)
            of_gap = of_deviation / deviation
            of_mean -= of_gap * gaps
            _store_four(
                pulls, row, j, width, (of_mean, of_highest / at_highest, of_lowest / at_lowest, of_gap)
            )
            total = of_mean * mass + of_gap * gaps + if_positive(end - first, of_highest + of_lowest, 0)
            store((own_grad, row, 0), j, width, total)


@kernel
def _source_grads(
    start: int,
    stop: int,
    x: np.ndarray,
    own: np.ndarray,
    weights: np.ndarray,
    out: np.ndarray,
    pulls: np.ndarray,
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
                pair = sent + load((own, target, 0), j, width)
                mean, highest, lowest, _ = _load_four(out, target, j, width)
                of_mean, of_highest, of_lowest, of_gap = _load_four(pulls, target, j, width)
                total += weights[edges[place]] * (of_mean + of_gap * (pair - mean))
                total += if_positive(highest - pair, 0, of_highest) + if_positive(pair - lowest, 0, of_lowest)
            store((x_grad, row, 0), j, width, total)
