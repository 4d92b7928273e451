"""GATv2's attention, whose score is `vector · leaky_relu(x[u] + own[v])`. Rows start with a self-loop.

The way back adds the two ends again, which is quicker than reading their sum from memory.
"""

import numpy as np
import torch
from torch import Tensor

from graphmill.common.jit import inline, kernel
from graphmill.samplers import Block
from graphmill.trainer.ops.cpu.buffers import arrays, empty
from graphmill.trainer.ops.cpu.openmp import in_slices
from graphmill.trainer.ops.cpu.softmax import SLOPE, mix, mix_backward, room_to_save, tile_end, work_of
from graphmill.trainer.ops.cpu.strips import STRIP, Strip, filled, if_positive, indices, load, store, summed
from graphmill.trainer.ops.cpu.vectors import prefetch_ahead


def attend_pairs(
    x: Tensor, own: Tensor, vectors: Tensor, block: Block, dropout: float, key: int
) -> tuple[Tensor, Tensor]:
    out, saved = empty(x, *own.shape), room_to_save(x, block, len(vectors), dropout)
    operands = arrays(x, own, vectors, block.offsets, block.sources, saved, out)
    in_slices(_attend, block.num_dst, work_of(block, vectors), *operands, dropout, key)
    return out, saved


def attend_pairs_backward(
    grad: Tensor, saved: Tensor, x: Tensor, own: Tensor, vectors: Tensor, block: Block, *_: object
) -> tuple[Tensor, Tensor, Tensor]:
    score_grads, x_grad, own_grad = (empty(x, *like.shape) for like in (saved[0], x, own))
    common, work = arrays(grad, x, own, vectors, saved, score_grads), work_of(block, vectors)
    operands = arrays(block.offsets, block.sources, own_grad)
    vector_grads = sum(in_slices(_destination_grads, block.num_dst, work, *common, *operands))
    in_slices(_source_grads, block.num_src, work, *common, *arrays(*block.transposed, x_grad))
    return x_grad, own_grad, torch.from_numpy(vector_grads)


@inline
def _slope(pair: Strip) -> Strip:
    return if_positive(pair, 1, SLOPE)


@kernel
def _attend(
    start: int,
    stop: int,
    x: np.ndarray,
    own: np.ndarray,
    vectors: np.ndarray,
    offsets: np.ndarray,
    sources: np.ndarray,
    saved: np.ndarray,
    out: np.ndarray,
    dropout: float,
    key: int,
) -> None:
    (heads, width), scores = vectors.shape, saved[0]
    while start < stop:
        end = tile_end(offsets, start, stop)
        for row in range(start, end):
            for edge in indices(offsets[row], offsets[row + 1]):
                prefetch_ahead(x, sources, np.int64(edge))
                for head in range(heads):
                    column, score = head * width, filled(0)
                    for j in range(0, width, STRIP):
                        pair = load((x, sources[edge], column), j, width) + load((own, row, column), j, width)
                        score += load((vectors, head, 0), j, width) * _slope(pair) * pair
                    scores[head, edge] = summed(score)
        mix(start, end, x, offsets, sources, saved, out, dropout, key)
        start = end


@kernel
def _destination_grads(
    start: int,
    stop: int,
    grad: np.ndarray,
    x: np.ndarray,
    own: np.ndarray,
    vectors: np.ndarray,
    saved: np.ndarray,
    score_grads: np.ndarray,
    offsets: np.ndarray,
    sources: np.ndarray,
    own_grad: np.ndarray,
) -> np.ndarray:
    """Fill the gradients of the scores and of `own`. Return this slice's part of that of the vectors."""
    (heads, width), vector_grads = vectors.shape, np.zeros_like(vectors)
    while start < stop:
        end = tile_end(offsets, start, stop)
        mix_backward(start, end, grad, x, offsets, sources, saved, score_grads)
        for head in range(heads):
            column = head * width
            for j in range(0, width, STRIP):
                vector, vector_grad = load((vectors, head, 0), j, width), filled(0)
                for row in range(start, end):
                    received, pulls = load((own, row, column), j, width), filled(0)
                    for edge in indices(offsets[row], offsets[row + 1]):
                        pair = load((x, sources[edge], column), j, width) + received
                        pull = score_grads[head, edge] * _slope(pair)
                        pulls, vector_grad = pulls + pull, vector_grad + pull * pair
                    store((own_grad, row, column), j, width, pulls * vector)
                store((vector_grads, head, 0), j, width, vector_grad, True)
        start = end
    return vector_grads


@kernel
def _source_grads(
    start: int,
    stop: int,
    grad: np.ndarray,
    x: np.ndarray,
    own: np.ndarray,
    vectors: np.ndarray,
    saved: np.ndarray,
    score_grads: np.ndarray,
    offsets: np.ndarray,
    destinations: np.ndarray,
    edges: np.ndarray,
    x_grad: np.ndarray,
) -> None:
    """A source row counts twice: as a message, and in its edges' scores."""
    (heads, width), kept = vectors.shape, saved[-1]
    for row in range(start, stop):
        for head in range(heads):
            column = head * width
            for j in range(0, width, STRIP):
                sent, total, pulls = load((x, row, column), j, width), filled(0), filled(0)
                for place in indices(offsets[row], offsets[row + 1]):
                    edge, target = np.uint64(edges[place]), destinations[place]
                    total += kept[head, edge] * load((grad, target, column), j, width)
                    pulls += score_grads[head, edge] * _slope(sent + load((own, target, column), j, width))
                store((x_grad, row, column), j, width, total + pulls * load((vectors, head, 0), j, width))
