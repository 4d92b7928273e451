"""Operations on `x[u] + own[v]` for each edge from u to v. x is [num_src, width] and `own` [num_dst, width].

The CPU never builds those rows. A GPU does, with the operations of `edges`.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import Function, once_differentiable
from torch.nn import functional

from graphmill.samplers import Block
from graphmill.trainer.ops import cpu, edges
from graphmill.trainer.ops.backend import dropout_key, kernels_for
from graphmill.trainer.ops.cpu.pair_summary import LEAST_VARIANCE
from graphmill.trainer.ops.cpu.softmax import SLOPE


def attend_pairs(x: Tensor, own: Tensor, block: Block, vectors: Tensor, dropout: float = 0.0) -> Tensor:
    """Return each destination's attention-weighted mean of its own row of x and its sources'.

    `vectors` is [heads, width / heads]. Each head reads its own columns, and scores an edge
    `vectors[head] · leaky_relu(x[u] + own[v])`.
    """
    _check(x, own, block)
    if vectors.dim() != 2 or vectors.numel() != x.shape[1]:
        raise ValueError(
            f"vectors of the shape {tuple(vectors.shape)} cannot score rows of width {x.shape[1]}"
        )
    block = block.with_self_loops
    if kernels_for(x) is cpu:
        options = block, float(dropout), int(dropout_key(x, dropout))
        return _Fused.apply(cpu.attend_pairs, cpu.attend_pairs_backward, options, x, own, vectors)
    messages = edges.at_sources(x, block)
    pairs = functional.leaky_relu_(edges.at_destinations(own, block).add_(messages), SLOPE)
    return edges.attend_edges(messages, pairs @ torch.block_diag(*vectors).T, block, dropout)


def sum_pairs(x: Tensor, own: Tensor, block: Block, weights: Tensor) -> Tensor:
    """Return each destination's sum of `relu(x[u] + own[v])`, under one fixed weight an edge."""
    _check(x, own, block)
    if weights.shape != (block.num_edges,) or weights.requires_grad:
        raise ValueError(f"sum_pairs needs {block.num_edges} weights that take no gradient")
    if kernels_for(x) is cpu:
        return _Fused.apply(cpu.sum_pairs, cpu.sum_pairs_backward, (block, weights.contiguous()), x, own)
    return edges.sum_edges(_pairs(x, own, block).relu_(), block, weights)


def summarise_pairs(x: Tensor, own: Tensor, block: Block) -> Tensor:
    """Return the mean, maximum, minimum and deviation of each destination's pairs, side by side.

    With no edges, the first three are zeros. The variance is raised by `LEAST_VARIANCE`.
    """
    _check(x, own, block)
    weights = (1 / block.counts)[block.destinations] if block.weights is None else block.weights.contiguous()
    if kernels_for(x) is cpu:
        return _Fused.apply(cpu.summarise_pairs, cpu.summarise_pairs_backward, (block, weights), x, own)
    mean = edges.sum_edges(pairs := _pairs(x, own, block), block, weights)
    variance = edges.sum_edges(edges.at_destinations(mean, block).sub_(pairs).square(), block, weights)
    extremes = edges.max_edges(pairs, block), -edges.max_edges(-pairs, block)
    return torch.cat([mean, *extremes, (variance + LEAST_VARIANCE).sqrt()], dim=1)


def _pairs(x: Tensor, own: Tensor, block: Block) -> Tensor:
    return edges.at_sources(x, block).add_(edges.at_destinations(own, block))


def _check(x: Tensor, own: Tensor, block: Block) -> None:
    """Kernels do not check bounds."""
    if x.dim() != 2 or len(x) != block.num_src or own.shape != (block.num_dst, x.shape[1]):
        raise ValueError(
            f"the block has {block.num_src} sources and {block.num_dst} destinations, "
            f"but their rows have the shapes {tuple(x.shape)} and {tuple(own.shape)}"
        )


class _Fused(Function):
    """`forth(*inputs, *options)` gives the result and what to save, for `back(grad, saved, *the same)`."""

    @staticmethod
    def forward(
        ctx: Any, forth: Callable[..., Any], back: Callable[..., Any], options: Any, *inputs: Tensor
    ) -> Tensor:
        inputs = tuple(tensor.contiguous() for tensor in inputs)
        out, saved = forth(*inputs, *options)
        ctx.save_for_backward(saved, *inputs)
        ctx.back, ctx.options = back, options
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, None, *ctx.back(grad.contiguous(), *ctx.saved_tensors, *ctx.options)
