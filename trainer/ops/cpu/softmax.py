"""What every kind of attention does with its scores: the softmax, dropout and the weighted sum.

The kernels take a tile of destinations through each stage in turn. Its source rows stay in the cache, and
the processor overlaps the short rows of one stage, which do not wait for one another.

`saved` is [2, heads, edges]: the scores and their softmax. With dropout, a third plane has what is kept.
"""

import numpy as np
from torch import Tensor

from graphmill.common.jit import inline
from graphmill.common.keys import draw, draw32
from graphmill.samplers import Block
from graphmill.trainer.ops.cpu.buffers import empty
from graphmill.trainer.ops.cpu.strips import (
    STRIP,
    Place,
    dot,
    exp,
    filled,
    greatest,
    indices,
    load,
    store,
    sum_rows,
    summed,
)
from graphmill.trainer.ops.cpu.vectors import prefetch_ahead

SLOPE = 0.2  # of the leaky ReLU in the scores
_TILE_EDGES = 32


def room_to_save(x: Tensor, block: Block, heads: int, dropout: float) -> Tensor:
    return empty(x, 3 if dropout else 2, heads, block.num_edges)


def work_of(block: Block, vectors: Tensor) -> int:
    """A kernel passes twice over the values of each edge and row."""
    return 2 * (block.num_edges + block.num_dst) * vectors.numel()


@inline
def tile_end(offsets: np.ndarray, start: int, stop: int) -> int:
    end = start + 1
    while end < stop and offsets[end] - offsets[start] < _TILE_EDGES:
        end += 1
    return end


@inline
def first_column(head: int, width: int, x: np.ndarray) -> int:
    """Heads read their own columns, or all the same ones."""
    return head * width if x.shape[1] > width else 0


@inline
def mix(
    start: int,
    stop: int,
    x: np.ndarray,
    offsets: np.ndarray,
    sources: np.ndarray,
    saved: np.ndarray,
    out: np.ndarray,
    dropout: float,
    key: int,
) -> None:
    """From a tile's scores, fill the rest of `saved`, and `out`."""
    scores, attention, kept, heads = saved[0], saved[1], saved[-1], saved.shape[1]
    width = out.shape[1] // heads
    for row in range(start, stop):
        first, count = offsets[row], offsets[row + 1] - offsets[row]
        for head in range(heads):
            _softmax((scores, head, first), (attention, head, first), count)
    if dropout:
        threshold, scale = np.uint32(dropout * 2.0**32), np.float32(1 / (1 - dropout))
        for head in range(heads):
            for edge in indices(offsets[start], offsets[stop]):
                is_kept = draw32(draw(key, edge), head) >= threshold
                kept[head, edge] = attention[head, edge] * (scale if is_kept else np.float32(0))
    for row in range(start, stop):
        span = offsets[row], offsets[row + 1]
        for head in range(heads):
            to = out, row, head * width
            sum_rows(x, first_column(head, width, x), width, sources, kept[head], span, to, False)


@inline
def _softmax(scores: Place, out: Place, count: int) -> None:
    highest, total, weights = np.float32(-np.inf), 0.0, filled(0)
    for i in range(0, count, STRIP):
        highest = max(highest, greatest(load(scores, i, count, -np.inf)))
    for i in range(0, count, STRIP):
        weights = exp(load(scores, i, count, -np.inf) - highest)
        total += summed(weights)
    for i in range(0, count, STRIP):
        if count > STRIP:
            weights = exp(load(scores, i, count, -np.inf) - highest)
        store(out, i, count, weights * (1 / total))


@inline
def mix_backward(
    start: int,
    stop: int,
    grad: np.ndarray,
    x: np.ndarray,
    offsets: np.ndarray,
    sources: np.ndarray,
    saved: np.ndarray,
    score_grads: np.ndarray,
) -> None:
    """Fill the gradients of a tile's scores."""
    attention, kept, heads = saved[1], saved[-1], saved.shape[1]
    width = grad.shape[1] // heads
    for row in range(start, stop):
        for edge in indices(offsets[row], offsets[row + 1]):
            prefetch_ahead(x, sources, np.int64(edge))
            for head in range(heads):
                along = dot(
                    (grad, row, head * width), (x, sources[edge], first_column(head, width, x)), width
                )
                score_grads[head, edge] = kept[head, edge] * along
    for row in range(start, stop):
        first, count = offsets[row], offsets[row + 1] - offsets[row]
        for head in range(heads):
            grads, weights, mean = (score_grads, head, first), (attention, head, first), 0.0
            for i in range(0, count, STRIP):
                mean += summed(load(grads, i, count))
            for i in range(0, count, STRIP):
                store(grads, i, count, load(grads, i, count) - mean * load(weights, i, count))
