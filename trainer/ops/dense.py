"""Row-wise operations, written to touch memory once and never to fault in fresh pages."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.function import Function, once_differentiable
from torch.nn import functional

from graphmill.trainer.ops import cpu
from graphmill.trainer.ops.backend import dropout_key, kernels_for
from graphmill.trainer.ops.cpu import perceptron as fused
from graphmill.trainer.ops.cpu.buffers import arrays

_SMALL_PRODUCT = 2**24  # multiply-adds


class Dense(NamedTuple):
    """The layer `dropout(relu(norm(x @ weight + bias)))`."""

    weight: Tensor
    bias: Tensor | None  # `linear` has none, and so no activation
    norm: nn.LayerNorm | None = None
    dropout: float = 0.0

    @property
    def tensors(self) -> list[Tensor]:
        if self.bias is None:
            return [self.weight]
        return [self.weight, self.bias, *([self.norm.weight, self.norm.bias] if self.norm else [])]


def linear(x: Tensor, weight: Tensor) -> Tensor:
    """Return `x @ weight`.

    A weight of shape [groups, inputs, outputs] maps each of the groups of x's columns on its own.
    """
    if kernels_for(x) is cpu and fused.suits(weight):
        return _Perceptron.apply([Dense(weight, None)], x, weight)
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


def perceptron(x: Tensor, *layers: Dense) -> Tensor:
    """Apply the layers in turn. Where it can, each is one pass, and all are one step of autograd."""
    if kernels_for(x) is cpu and all(fused.suits(layer.weight) for layer in layers):
        return _Perceptron.apply(layers, x, *(tensor for layer in layers for tensor in layer.tensors))
    for layer in layers:
        weight, bias, *affine = layer.tensors
        finish: Any = normalise_and_activate if affine else activate
        x = finish(linear(x, weight), bias, *affine, layer.dropout)
    return x


class _Perceptron(Function):
    @staticmethod
    def forward(ctx: Any, layers: Sequence[Dense], x: Tensor, *tensors: Tensor) -> Tensor:
        (rows,), ctx.passes = _contiguous_arrays(x), []
        for layer in layers:
            key = int(dropout_key(x, layer.dropout)) if layer.dropout else 0
            ctx.passes.append(fused.Pass(rows, _contiguous_arrays(*layer.tensors), layer.dropout, key))
            rows = ctx.passes[-1].out
        out = torch.from_numpy(rows)
        ctx.save_for_backward(x, *tensors, None if layers[-1].bias is None else out)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        _ = ctx.saved_tensors  # so that autograd objects if one has changed since
        grads, to_x = _contiguous_arrays(grad), ctx.needs_input_grad[1]
        for done in reversed(ctx.passes):
            grads[:1] = done.backward(grads[0], to_x or done is not ctx.passes[0])
        x_grad, *others = map(torch.from_numpy, grads)
        return None, x_grad if to_x else None, *others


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
        weight_grad = torch.stack([inputs.T @ outputs for inputs, outputs in groups])
        return _grouped_product(grad, weight.mT) if ctx.needs_input_grad[0] else None, weight_grad


def _grouped_product(x: Tensor, weight: Tensor) -> Tensor:
    groups, _, width = weight.shape
    out = kernels_for(x).empty(x, len(x), groups * width)
    for inputs, matrix, outputs in zip(x.chunk(groups, 1), weight, out.chunk(groups, 1), strict=True):
        torch.mm(inputs, matrix, out=outputs)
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
