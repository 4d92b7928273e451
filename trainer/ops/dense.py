"""Row-wise operations, written to touch memory once and never to fault in fresh pages."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import Function, once_differentiable

from graphmill.trainer.ops.backend import dropout_key, kernels_for
from graphmill.trainer.ops.products import product, weight_gradient


def linear(x: Tensor, weight: Tensor) -> Tensor:
    """Return `x @ weight`.

    A weight of shape [groups, inputs, outputs] maps each of the groups of x's columns on its own.
    """
    return _Linear.apply(x, (weight if weight.dim() == 3 else weight[None]).to(x.dtype))


def activate(x: Tensor, bias: Tensor, dropout: float = 0.0) -> Tensor:
    """Return `dropout(relu(x + bias))`, computed in place in one pass."""
    return _Activate.apply(x, bias, dropout)


class _Linear(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _grouped_product(x, weight)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor]:
        x, weight = ctx.saved_tensors
        groups = zip(x.chunk(len(weight), 1), grad.chunk(len(weight), 1), strict=True)
        weight_grad = torch.stack([weight_gradient(inputs, outputs) for inputs, outputs in groups])
        return _grouped_product(grad, weight.mT) if ctx.needs_input_grad[0] else None, weight_grad


def _grouped_product(x: Tensor, weight: Tensor) -> Tensor:
    groups, _, width = weight.shape
    out = kernels_for(x).empty(x, len(x), groups * width)
    for inputs, matrix, outputs in zip(x.chunk(groups, 1), weight, out.chunk(groups, 1), strict=True):
        product(inputs, matrix, outputs)
    return out


class _Activate(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, bias: Tensor, dropout: float) -> Tensor:
        if not x.is_contiguous() or bias.shape != x.shape[1:]:
            raise ValueError(
                f"activate needs contiguous rows and a bias as wide, not {x.shape} and {bias.shape}"
            )
        kernels_for(x).activate(x, bias.contiguous(), dropout, dropout_key(x, dropout))
        ctx.mark_dirty(x)
        ctx.save_for_backward(x)  # its zeros are the mask
        ctx.dropout = dropout
        return x

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None]:
        (out,) = ctx.saved_tensors
        x_grad, bias_grad = kernels_for(out).activate_backward(grad.contiguous(), out, ctx.dropout)
        return x_grad, bias_grad, None
