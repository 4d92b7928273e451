"""Row-wise operations, written to touch memory once and never to fault in fresh pages."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.function import Function, once_differentiable
from torch.nn import functional

from graphmill.trainer.ops import cpu
from graphmill.trainer.ops.backend import dropout_key, kernels_for
from graphmill.trainer.ops.cpu import perceptron as small
from graphmill.trainer.ops.cpu.buffers import arrays
from graphmill.trainer.ops.products import product, weight_gradient

_SMALL_PRODUCT = 2**24  # multiply-adds


def linear(x: Tensor, weight: Tensor) -> Tensor:
    """Return `x @ weight`.

    A weight of shape [groups, inputs, outputs] maps each of the groups of x's columns on its own.
    """
    if kernels_for(x) is cpu and small.suits(weight):
        return _Perceptron.apply(0.0, x, weight)
    if weight.dim() == 2 and len(x) * weight.numel() < _SMALL_PRODUCT and kernels_for(x) is cpu:
        return x @ weight  # autograd in Python would cost more than it saves
    return _Linear.apply(x, (weight if weight.dim() == 3 else weight[None]).to(x.dtype))


def activate(x: Tensor, bias: Tensor, dropout: float = 0.0) -> Tensor:
    """Return `dropout(relu(x + bias))`, computed in place in one pass."""
    return _Activate.apply(x, bias, dropout)


def normalise_and_activate(x: Tensor, bias: Tensor, scale: Tensor, shift: Tensor, dropout: float) -> Tensor:
    """Return `dropout(relu(layer_norm(x + bias) * scale + shift))`. It uses x as scratch."""
    if kernels_for(x) is cpu:
        return _NormaliseAndActivate.apply(x.contiguous(), bias, scale, shift, dropout)
    return activate(functional.layer_norm(x.add_(bias), bias.shape, scale.to(x.dtype)), shift, dropout)


def perceptron(
    x: Tensor, weight: Tensor, bias: Tensor, norm: nn.LayerNorm | None = None, dropout: float = 0.0
) -> Tensor:
    """Return `dropout(relu(norm(x @ weight + bias)))`, in one pass if the weight is small."""
    affine = () if norm is None else (norm.weight, norm.bias)
    if kernels_for(x) is cpu and small.suits(weight):
        return _Perceptron.apply(dropout, x, weight, bias, *affine)
    if affine:
        return normalise_and_activate(linear(x, weight), bias, *affine, dropout)
    return activate(linear(x, weight), bias, dropout)


class _Perceptron(Function):
    @staticmethod
    def forward(ctx: Any, dropout: float, x: Tensor, weight: Tensor, *vectors: Tensor) -> Tensor:
        operands = _contiguous_arrays(x, weight, *vectors)
        shapes = [operand.shape for operand in operands]
        if shapes[0][1:] != shapes[1][:1] or any(shape != shapes[1][1:] for shape in shapes[2:]):
            raise ValueError(f"rows, a weight and its vectors cannot have the shapes {shapes}")
        ctx.dropout, key = dropout, int(dropout_key(x, dropout)) if dropout else 0
        values, *ctx.of_norm = small.forward(dropout, key, *operands)
        out = torch.from_numpy(values)
        ctx.save_for_backward(out if vectors else x[:0], x, weight, *vectors)  # its zeros are the mask
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        incoming, out, *operands = _contiguous_arrays(grad, *ctx.saved_tensors)
        to_x = ctx.needs_input_grad[1]
        x_grad, *others = small.backward(incoming, (out, *ctx.of_norm), ctx.dropout, to_x, *operands)
        return None, torch.from_numpy(x_grad) if to_x else None, *map(torch.from_numpy, others)


def _contiguous_arrays(*tensors: Tensor) -> list[np.ndarray]:
    return [np.ascontiguousarray(array) for array in arrays(*tensors)]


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


class _NormaliseAndActivate(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, bias: Tensor, scale: Tensor, shift: Tensor, dropout: float) -> Tensor:
        out, factors = cpu.normalise(x, bias, scale)
        torch.autograd.graph.increment_version(x)  # so that autograd objects if something still needs it
        cpu.activate(out, shift, dropout, dropout_key(x, dropout))
        ctx.save_for_backward(out, x, scale, factors)
        ctx.dropout = dropout
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor, None]:
        out, *saved = ctx.saved_tensors
        grad, shift_grad = cpu.activate_backward(grad.contiguous(), out, ctx.dropout)
        bias_grad, scale_grad = cpu.normalise_backward(grad, *saved)
        return grad, bias_grad, scale_grad, shift_grad, None
