"""Operations on a row for each edge, for messages that are more than a weighted copy of their source."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import Function, once_differentiable

from graphmill.samplers import Block
from graphmill.trainer.ops import cpu
from graphmill.trainer.ops.backend import kernels_for
from graphmill.trainer.ops.graph import aggregate, take
from graphmill.trainer.ops.rows import drop_out


def at_sources(x: Tensor, block: Block) -> Tensor:
    """Map [num_src, width] to [edges, width]."""
    return take(x, block.sources)


def at_destinations(x: Tensor, block: Block) -> Tensor:
    """Map [num_dst, width] to [edges, width]."""
    return take(x, block.destinations.int())


def sum_edges(messages: Tensor, block: Block, weights: Tensor | None = None) -> Tensor:
    """Map [edges, width] to each destination's sum, under fixed weights if given."""
    return aggregate(messages, block.of_edges, weights)


def mean_edges(messages: Tensor, block: Block) -> Tensor:
    weights = (1 / block.counts)[block.destinations] if block.weights is None else block.weights
    return sum_edges(messages, block, weights)


def max_edges(messages: Tensor, block: Block) -> Tensor:
    """Map [edges, width] to each destination's greatest values, or zeros if it has no edges."""
    return _extremes(messages, block, 1)


def min_edges(messages: Tensor, block: Block) -> Tensor:
    return _extremes(messages, block, -1)


def attend_edges(messages: Tensor, scores: Tensor, block: Block, dropout: float = 0.0) -> Tensor:
    """Sum [edges, heads * width] messages under the softmax of [edges, heads] scores at each destination."""
    weights = (scores - at_destinations(max_edges(scores.detach(), block), block)).exp()
    weights = weights / at_destinations(sum_edges(weights, block), block)
    weights = drop_out(weights, dropout) if dropout else weights
    return sum_edges(_WeighHeads.apply(messages, weights), block)


def _extremes(messages: Tensor, block: Block, sign: int) -> Tensor:
    if messages.dim() != 2 or len(messages) != block.num_edges:  # kernels do not check bounds
        raise ValueError(
            f"the block has {block.num_edges} edges, but the messages are {tuple(messages.shape)}"
        )
    if kernels_for(messages) is cpu:
        return _Extremes.apply(messages.contiguous(), block, sign)
    out = messages.new_full((block.num_dst, messages.shape[1]), -sign * torch.inf)  # a zero could tie
    rows = block.destinations[:, None].expand_as(messages)
    out = out.scatter_reduce(0, rows, messages, "amax" if sign > 0 else "amin")
    return out.masked_fill(block.counts[:, None] == 0, 0)


class _WeighHeads(Function):
    """Scales each head's columns. A plain product would fault in three fresh copies of the messages."""

    @staticmethod
    def forward(ctx: Any, messages: Tensor, weights: Tensor) -> Tensor:
        ctx.save_for_backward(messages, weights)
        return _by_head(messages, weights[..., None]).flatten(1)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:
        messages, weights = ctx.saved_tensors
        weight_grad = _by_head(grad, messages.unflatten(1, (weights.shape[1], -1))).sum(2)
        return _by_head(grad, weights[..., None]).flatten(1), weight_grad


def _by_head(rows: Tensor, factors: Tensor) -> Tensor:
    rows = rows.unflatten(1, (factors.shape[1], -1))
    return torch.mul(rows, factors, out=kernels_for(rows).empty(rows, *rows.shape))


class _Extremes(Function):
    @staticmethod
    def forward(ctx: Any, messages: Tensor, block: Block, sign: int) -> Tensor:
        out, ctx.places = cpu.maximum(messages, block, sign)
        ctx.block = block
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return cpu.maximum_backward(grad.contiguous(), ctx.block, ctx.places), None, None
