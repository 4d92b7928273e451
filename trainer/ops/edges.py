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
    return _AtDestinations.apply(x, block)


def sum_edges(messages: Tensor, block: Block, weights: Tensor | None = None) -> Tensor:
    """Map [edges, width] to each destination's sum, under fixed weights if given."""
    return aggregate(messages, block.of_edges, weights)


def max_edges(messages: Tensor, block: Block) -> Tensor:
    """Map [edges, width] to each destination's greatest values, or zeros if it has no edges."""
    if messages.dim() != 2 or len(messages) != block.num_edges:  # kernels do not check bounds
        raise ValueError(
            f"the block has {block.num_edges} edges, but the messages are {tuple(messages.shape)}"
        )
    if kernels_for(messages) is cpu:
        return _Maximum.apply(messages.contiguous(), block)
    out = messages.new_full((block.num_dst, messages.shape[1]), -torch.inf)  # a zero could tie
    out = out.scatter_reduce(0, block.destinations[:, None].expand_as(messages), messages, "amax")
    return out.masked_fill(block.counts[:, None] == 0, 0)


def attend_edges(messages: Tensor, scores: Tensor, block: Block, dropout: float = 0.0) -> Tensor:
    """Sum [edges, heads * width] messages under the softmax of [edges, heads] scores at each destination."""
    weights = (scores - at_destinations(max_edges(scores.detach(), block), block)).exp()
    weights = weights / at_destinations(sum_edges(weights, block), block)
    weights = drop_out(weights, dropout) if dropout else weights
    return sum_edges((messages.unflatten(1, (scores.shape[1], -1)) * weights[..., None]).flatten(1), block)


class _AtDestinations(Function):
    """The edges are already grouped by destination, which the way back of `take` would do again."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, block: Block) -> Tensor:
        if len(x) != block.num_dst:
            raise ValueError(f"the block has {block.num_dst} destinations, but there are {len(x)} rows")
        ctx.block = block
        return take(x, block.destinations.int())

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return sum_edges(grad, ctx.block), None


class _Maximum(Function):
    @staticmethod
    def forward(ctx: Any, messages: Tensor, block: Block) -> Tensor:
        out, ctx.places = cpu.maximum(messages, block)
        ctx.block = block
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return cpu.maximum_backward(grad.contiguous(), ctx.block, ctx.places), None
