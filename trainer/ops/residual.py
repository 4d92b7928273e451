"""A state plus its normalised change. On a row for each edge, torch would fault in six fresh copies."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import Function, once_differentiable

from graphmill.trainer.ops import cpu
from graphmill.trainer.ops.backend import dropout_key, kernels_for
from graphmill.trainer.ops.rows import drop_out


def add_normalised(state: Tensor, x: Tensor, bias: Tensor, norm: nn.LayerNorm, dropout: float) -> Tensor:
    """Return `state + dropout(norm(x + bias))`. It uses x as scratch."""
    if kernels_for(x) is cpu:
        return _AddNormalised.apply(state, x.contiguous(), bias, norm.weight, norm.bias, dropout)
    change = norm(x.add_(bias))
    return state + (drop_out(change, dropout) if dropout else change)


class _AddNormalised(Function):
    @staticmethod
    def forward(
        ctx: Any, state: Tensor, x: Tensor, bias: Tensor, scale: Tensor, shift: Tensor, dropout: float
    ) -> Tensor:
        out, factors = cpu.normalise(x, bias, scale)
        torch.autograd.graph.increment_version(x)  # so that autograd objects if something still needs it
        ctx.save_for_backward(x, scale, factors)
        ctx.dropout, ctx.key = dropout, dropout_key(x, dropout)
        out.add_(shift)
        return (out.mul_(_mask(x, dropout, ctx.key)) if dropout else out).add_(state)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x_grad = _mask(grad, ctx.dropout, ctx.key).mul_(grad)
        shift_grad = x_grad.sum(0)
        bias_grad, scale_grad = cpu.normalise_backward(x_grad, *ctx.saved_tensors)
        return grad, x_grad, bias_grad, scale_grad, shift_grad, None


def _mask(like: Tensor, dropout: float, key: Tensor) -> Tensor:
    mask = cpu.empty(like, *like.shape).fill_(1)
    if dropout:
        cpu.activate(mask, like.new_zeros(like.shape[1]), dropout, key)
    return mask
