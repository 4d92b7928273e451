"""Operations along the edges of a block. None builds a tensor of edges × features."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import Function, once_differentiable

from graphmill.samplers import Block
from graphmill.trainer.ops import cpu
from graphmill.trainer.ops.backend import dropout_key, kernels_for

_FEW_VALUES = 2**15


def aggregate(x: Tensor, block: Block, weights: Tensor | None = None) -> Tensor:
    """Return the mean of each destination's source rows, or their sum under one fixed weight an edge.

    x is [num_src, width] and the result [num_dst, width]. A destination with no edges gets zeros.
    The weights default to the block's own.
    """
    _check_rows(x, block)
    weights = block.weights if weights is None else weights
    if weights is not None and (weights.shape != (block.num_edges,) or weights.requires_grad):
        raise ValueError(f"aggregate needs {block.num_edges} weights that take no gradient")
    return _Aggregate.apply(x.contiguous(), block, weights)


def take(x: Tensor, rows: Tensor) -> Tensor:
    """Return `x[rows]`. Unlike indexing, it prefetches, and sums its gradient in a fixed order."""
    if rows.shape[0] * x.shape[1] <= _FEW_VALUES and kernels_for(x) is cpu:
        return x.index_select(0, rows)  # autograd in Python would cost more than it saves
    return aggregate(x, Block(torch.arange(len(rows) + 1, device=rows.device), rows, rows, len(x)))


def attend(x: Tensor, block: Block, source: Tensor, destination: Tensor, dropout: float = 0.0) -> Tensor:
    """Return each destination's attention-weighted mean of itself and its sources, for each head.

    `source` and `destination` are [heads, width]. In head h, the edge from u to v scores
    `leaky_relu(source[h] · x[u] + destination[h] · x[v])`. If x is [num_src, heads * width], each head reads
    its own columns; if it is [num_src, width], all read the same. The result is [num_dst, heads * width].
    """
    _check_rows(x, block)
    if x.shape[1] not in (source.shape[1], source.numel()) or source.shape != destination.shape:
        raise ValueError(
            f"attend cannot score rows of width {x.shape[1]} with vectors of shape {source.shape}"
        )
    return _Attend.apply(
        x.contiguous(), block.with_self_loops, source.contiguous(), destination.contiguous(), dropout
    )


def _check_rows(x: Tensor, block: Block) -> None:
    if x.dim() != 2 or len(x) != block.num_src:  # kernels do not check bounds
        raise ValueError(
            f"the block reads {block.num_src} rows, but its input has the shape {tuple(x.shape)}"
        )


class _Aggregate(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, block: Block, weights: Tensor | None) -> Tensor:
        ctx.block, ctx.weights = block, weights
        return kernels_for(x).aggregate(x, block, weights)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return kernels_for(grad).aggregate_backward(grad.contiguous(), ctx.block, ctx.weights), None, None


class _Attend(Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, block: Block, source: Tensor, destination: Tensor, dropout: float
    ) -> Tensor:
        key = dropout_key(x, dropout)
        out, attention = kernels_for(x).attend(x, block, source, destination, dropout, key)
        ctx.save_for_backward(x, source, destination, attention, key)
        ctx.block, ctx.dropout = block, dropout
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, None, Tensor, Tensor, None]:
        x, source, destination, attention, key = ctx.saved_tensors
        x_grad, source_grad, destination_grad = kernels_for(x).attend_backward(
            grad.contiguous(),
            x,
            ctx.block,
            source,
            destination,
            attention,
            ctx.dropout,
            key,
            ctx.needs_input_grad[0],
        )
        return x_grad, None, source_grad, destination_grad, None
