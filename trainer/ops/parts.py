"""Rows in parts, one for each type or relation. torch's own versions would fault in fresh pages each step."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import Function, once_differentiable

from graphmill.trainer.ops.backend import kernels_for
from graphmill.trainer.ops.graph import take


def join(parts: Sequence[Tensor]) -> Tensor:
    """Like `torch.cat`."""
    return _Join.apply(*parts)


def split(x: Tensor, sizes: list[int]) -> Sequence[Tensor]:
    """Like `x.split`."""
    return _Split.apply(x, sizes) if x.requires_grad else x.split(sizes)


def add_at(out: Tensor, rows: Tensor, values: Tensor) -> Tensor:
    """Like `out.index_add_`."""
    return _AddAt.apply(out, rows, values)


def zeros(like: Tensor, *shape: int) -> Tensor:
    return kernels_for(like).empty(like, *shape).zero_()


def _joined(parts: Sequence[Tensor]) -> Tensor:
    first = parts[0]
    return torch.cat(list(parts), out=kernels_for(first).empty(first, sum(map(len, parts)), first.shape[1]))


class _Join(Function):
    @staticmethod
    def forward(ctx: Any, *parts: Tensor) -> Tensor:
        ctx.sizes = [len(part) for part in parts]
        return _joined(parts)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, ...]:
        return grad.split(ctx.sizes)


class _Split(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, sizes: list[int]) -> tuple[Tensor, ...]:
        return x.split(sizes)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None]:
        return _joined(grads), None


class _AddAt(Function):
    @staticmethod
    def forward(ctx: Any, out: Tensor, rows: Tensor, values: Tensor) -> Tensor:
        ctx.rows = rows
        ctx.mark_dirty(out)
        return out.index_add_(0, rows, values)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, Tensor]:
        return grad, None, take(grad, ctx.rows.int())
