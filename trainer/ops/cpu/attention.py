"""GAT's attention, whose score is the leaky ReLU of a term for each end. Rows start with a self-loop."""

import numpy as np
import torch
from torch import Tensor

from graphmill.common.jit import kernel
from graphmill.samplers import Block
from graphmill.trainer.ops.cpu.buffers import arrays, empty
from graphmill.trainer.ops.cpu.openmp import in_slices
from graphmill.trainer.ops.cpu.softmax import (
    SLOPE,
    first_column,
    mix,
    mix_backward,
    room_to_save,
    tile_end,
    work_of,
)
from graphmill.trainer.ops.cpu.strips import dot, indices, sum_rows
from graphmill.trainer.ops.cpu.vectors import clear, prefetch_ahead


def attend(
    x: Tensor, block: Block, source: Tensor, destination: Tensor, dropout: float, key: Tensor
) -> tuple[Tensor, Tensor]:
    out, saved = empty(x, block.num_dst, source.numel()), room_to_save(x, block, len(source), dropout)
    operands = arrays(x, block.offsets, block.sources, source, destination, saved, out)
    in_slices(_attend, block.num_dst, work_of(block, source), *operands, float(dropout), int(key))
    return out, saved


def attend_backward(
    grad: Tensor,
    x: Tensor,
    block: Block,
    source: Tensor,
    destination: Tensor,
    saved: Tensor,
    dropout: float,
    key: Tensor,
    needs_x_grad: bool,
) -> tuple[Tensor | None, Tensor, Tensor]:
    work = work_of(block, source)
    score_grads, row_grads = empty(x, *saved.shape[1:]), empty(x, len(source), block.num_dst)
    operands = arrays(grad, x, block.offsets, block.sources, block.selves, saved, score_grads, row_grads)
    vector_grads = torch.from_numpy(sum(in_slices(_score_grads, block.num_dst, work, *operands)))
    x_grad = empty(x, *x.shape) if needs_x_grad else None
    if x_grad is not None:
        by_edge = saved[-1], score_grads, row_grads, empty(x, *score_grads.shape)
        vectors = torch.stack([source, destination], dim=1).flatten(0, 1)
        operands = arrays(grad, block.offsets, *block.transposed, vectors, *by_edge, x_grad)
        in_slices(_input_grads, block.num_src, work, *operands)
    return x_grad, vector_grads[0], vector_grads[1]


@kernel
def _attend(
    start: int,
    stop: int,
    x: np.ndarray,
    offsets: np.ndarray,
    sources: np.ndarray,
    source: np.ndarray,
    destination: np.ndarray,
    saved: np.ndarray,
    out: np.ndarray,
    dropout: float,
    key: int,
) -> None:
    (heads, width), scores = source.shape, saved[0]
    own = np.empty(heads, np.float32)
    while start < stop:
        end = tile_end(offsets, start, stop)
        for row in range(start, end):
            itself = sources[offsets[row]]
            for head in range(heads):
                own[head] = dot((destination, head, 0), (x, itself, first_column(head, width, x)), width)
            for edge in indices(offsets[row], offsets[row + 1]):
                prefetch_ahead(x, sources, np.int64(edge))
                for head in range(heads):
                    heard = x, sources[edge], first_column(head, width, x)
                    score = own[head] + dot((source, head, 0), heard, width)
                    scores[head, edge] = max(score, np.float32(SLOPE) * score)
        mix(start, end, x, offsets, sources, saved, out, dropout, key)
        start = end


@kernel
def _score_grads(
    start: int,
    stop: int,
    grad: np.ndarray,
    x: np.ndarray,
    offsets: np.ndarray,
    sources: np.ndarray,
    selves: np.ndarray,
    saved: np.ndarray,
    score_grads: np.ndarray,
    row_grads: np.ndarray,
) -> np.ndarray:
    """Fill the gradient of each score before its ReLU, and each row's sum of those.

    Return this slice's part of the gradients of the source and destination vectors.
    """
    scores, heads = saved[0], saved.shape[1]
    width = grad.shape[1] // heads
    vector_grads = np.zeros((2, heads, width), np.float32)
    while start < stop:
        end = tile_end(offsets, start, stop)
        mix_backward(start, end, grad, x, offsets, sources, saved, score_grads)
        for head in range(heads):
            by_edge, by_row = score_grads[head], row_grads[head]
            for row in range(start, end):
                total = 0.0
                for edge in indices(offsets[row], offsets[row + 1]):
                    by_edge[edge] *= np.float32(SLOPE if scores[head, edge] < 0 else 1)
                    total += by_edge[edge]
                by_row[row] = total
            column, edges = first_column(head, width, x), (offsets[start], offsets[end])
            sum_rows(x, column, width, sources, by_edge, edges, (vector_grads[0], head, 0), True)
            sum_rows(x, column, width, selves, by_row, (start, end), (vector_grads[1], head, 0), True)
        start = end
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
    vectors: np.ndarray,
    kept: np.ndarray,
    score_grads: np.ndarray,
    row_grads: np.ndarray,
    reverse_kept: np.ndarray,
    x_grad: np.ndarray,
) -> None:
    """An input row counts three times: as a message, in its edges' scores, and in its own row's scores.

    `vectors` has each head's source vector and then its destination vector.
    """
    heads, width = len(kept), vectors.shape[1]
    groups, every, pulls = x_grad.shape[1] // width, np.arange(2 * heads), np.empty(2 * heads, np.float32)
    readers = heads // groups  # of each group of columns
    for row in range(start, stop):
        span = reverse_offsets[row], reverse_offsets[row + 1]
        clear(pulls)
        for place in indices(*span):
            edge, target = np.uint64(edges[place]), np.uint64(destinations[place])
            for head in range(heads):
                reverse_kept[head, place] = kept[head, edge]
                pulls[2 * head] += score_grads[head, edge]
            for head in range(heads if edges[place] == offsets[target] else 0):
                pulls[2 * head + 1] += row_grads[head, target]
        for group in range(groups):
            to = x_grad, row, group * width
            sum_rows(vectors, 0, width, every, pulls, (2 * group, 2 * (group + readers)), to, False)
            for head in range(group, group + readers):
                sum_rows(grad, head * width, width, destinations, reverse_kept[head], span, to, True)
