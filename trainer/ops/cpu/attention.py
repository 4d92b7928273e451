"""Graph attention: scores, softmax and the weighted sum in one visit to each source row.

Every row of the block starts with its self-loop. All that is kept for the backward pass is `attention`,
[heads, edges]: the softmax weight, negated where the score fell on the leaky side of the ReLU.
"""

import numpy as np
import torch
from torch import Tensor

from graphmill.common.jit import inline, kernel
from graphmill.common.keys import draw, draw32
from graphmill.samplers import Block
from graphmill.trainer.ops.cpu.buffers import arrays, empty
from graphmill.trainer.ops.cpu.openmp import in_slices
from graphmill.trainer.ops.cpu.vectors import (
    LONGEST_SUM,
    add_rows,
    add_scaled,
    clear,
    dot,
    dot_rows,
    prefetch_ahead,
)

SLOPE = 0.2
_PREFETCHED_EDGES = 64  # of one row: a hub's later edges would leave the cache before their turn


def attend(
    x: Tensor, block: Block, source: Tensor, destination: Tensor, dropout: float, key: Tensor
) -> tuple[Tensor, Tensor]:
    out = empty(x, block.num_dst, source.numel())
    attention, kept = (empty(x, len(source), block.num_edges) for _ in range(2))
    operands = arrays(x, block.offsets, block.sources, source, destination, attention, kept, out)
    in_slices(_attend, block.num_dst, block.num_edges * source.numel(), *operands, dropout, int(key))
    return out, attention


def attend_backward(
    grad: Tensor,
    x: Tensor,
    block: Block,
    source: Tensor,
    destination: Tensor,
    attention: Tensor,
    dropout: float,
    key: Tensor,
    needs_x_grad: bool,
) -> tuple[Tensor | None, Tensor, Tensor]:
    work = block.num_edges * source.numel()
    score_grads, kept = (empty(x, *attention.shape) for _ in range(2))
    row_grads = empty(x, len(source), block.num_dst)
    by_edge = kept, score_grads, row_grads
    operands = arrays(grad, x, block.offsets, block.sources, attention, *by_edge)
    vector_grads = torch.from_numpy(
        sum(in_slices(_score_grads, block.num_dst, work, *operands, dropout, int(key)))
    )
    x_grad = empty(x, *x.shape) if needs_x_grad else None
    if x_grad is not None:
        operands = arrays(grad, block.offsets, *block.transposed, source, destination, *by_edge, x_grad)
        in_slices(_input_grads, block.num_src, work, *operands)
    return x_grad, vector_grads[0], vector_grads[1]


@inline
def _first_column(head: int, width: int, x: np.ndarray) -> int:
    return head * width if x.shape[1] > width else 0


@inline
def _dropout_scale(key: int, head: int, edge: int, dropout: float) -> np.float32:
    if dropout == 0:
        return np.float32(1)
    is_kept = draw32(draw(key, edge), head) >= np.uint32(dropout * 2.0**32)
    return np.float32(is_kept / (1 - dropout))


@inline
def _softmax(scores: np.ndarray, weights: np.ndarray, shift: np.float32) -> None:
    """Replace the scores with the signed softmax of `leaky_relu(score + shift)`. `weights` is scratch."""
    highest = np.float32(-np.inf)
    for i in range(len(scores)):
        scores[i] += shift
        weights[i] = max(scores[i], np.float32(SLOPE) * scores[i])
        highest = max(highest, weights[i])
    total = 0.0
    for i in range(len(scores)):
        weights[i] = np.exp(weights[i] - highest)
        total += weights[i]
    for i in range(len(scores)):
        scores[i] = np.copysign(weights[i] * np.float32(1 / total), scores[i])


@kernel
def _attend(
    start: int,
    stop: int,
    x: np.ndarray,
    offsets: np.ndarray,
    sources: np.ndarray,
    source: np.ndarray,
    destination: np.ndarray,
    attention: np.ndarray,
    kept: np.ndarray,
    out: np.ndarray,
    dropout: float,
    key: int,
) -> None:
    heads, width = source.shape
    run = np.empty(width, np.float32)
    for row in range(start, stop):
        first, end = offsets[row], offsets[row + 1]
        clear(out[row])
        for head in range(heads):
            for edge in range(first + head, min(end, first + _PREFETCHED_EDGES), heads):
                prefetch_ahead(x, sources, edge)
            column = _first_column(head, width, x)
            dot_rows(attention[head], x, column, sources, source[head], first, end)
            own = dot(destination[head], x[sources[first], column:])
            _softmax(attention[head, first:end], kept[head, first:end], own)
            for edge in range(first, end):
                kept[head, edge] = abs(attention[head, edge]) * _dropout_scale(key, head, edge, dropout)
            total = out[row, head * width : (head + 1) * width]
            add_rows(total, x, column, sources, kept[head], first, min(end, first + LONGEST_SUM))
            for later in range(first + LONGEST_SUM, end, LONGEST_SUM):
                clear(run)
                add_rows(run, x, column, sources, kept[head], later, min(end, later + LONGEST_SUM))
                add_scaled(total, np.float32(1), run)


@kernel
def _score_grads(
    start: int,
    stop: int,
    grad: np.ndarray,
    x: np.ndarray,
    offsets: np.ndarray,
    sources: np.ndarray,
    attention: np.ndarray,
    kept: np.ndarray,
    score_grads: np.ndarray,
    row_grads: np.ndarray,
    dropout: float,
    key: int,
) -> np.ndarray:
    """Fill each edge's weight after dropout, its score's gradient, and each row's sum of those.

    Return this slice's part of the gradients of the source and destination vectors.
    """
    heads = len(attention)
    width = grad.shape[1] // heads
    vector_grads = np.zeros((2, heads, width), np.float32)
    for row in range(start, stop):
        first, end = offsets[row], offsets[row + 1]
        for head in range(heads):
            for edge in range(first + head, min(end, first + _PREFETCHED_EDGES), heads):
                prefetch_ahead(x, sources, edge)
            column, scores = _first_column(head, width, x), score_grads[head]
            dot_rows(scores, x, column, sources, grad[row, head * width : (head + 1) * width], first, end)
            mean = total = 0.0
            for edge in range(first, end):
                kept[head, edge] = abs(attention[head, edge]) * _dropout_scale(key, head, edge, dropout)
                scores[edge] *= kept[head, edge]
                mean += scores[edge]
            for edge in range(first, end):
                slope = np.float32(SLOPE if np.signbit(attention[head, edge]) else 1)
                scores[edge] = slope * (scores[edge] - abs(attention[head, edge]) * mean)
                total += scores[edge]
            row_grads[head, row] = total
            add_rows(vector_grads[0, head], x, column, sources, scores, first, end)
            add_scaled(vector_grads[1, head], np.float32(total), x[sources[first], column:])
    return vector_grads


@kernel
def _input_grads(
    start: int,
    stop: int,
    grad: np.ndarray,
    offsets: np.ndarray,
    reverse_offsets: np.ndarray,
    destinations: np.ndarray,
    edges: np.ndarray,
    source: np.ndarray,
    destination: np.ndarray,
    kept: np.ndarray,
    score_grads: np.ndarray,
    row_grads: np.ndarray,
    x_grad: np.ndarray,
) -> None:
    """An input row counts three times: as a message, in its edges' scores, and in its own row's scores."""
    heads, width = source.shape
    for row in range(start, stop):
        clear(x_grad[row])
        for head in range(heads):
            column = _first_column(head, width, x_grad)
            total = x_grad[row, column : column + width]
            as_source = as_destination = np.float32(0)
            for place in range(reverse_offsets[row], reverse_offsets[row + 1]):
                edge, target = edges[place], destinations[place]
                add_scaled(total, kept[head, edge], grad[target, head * width :])
                as_source += score_grads[head, edge]
                if edge == offsets[target]:
                    as_destination += row_grads[head, target]
            for j in range(width):
                total[j] += as_source * source[head, j] + as_destination * destination[head, j]
