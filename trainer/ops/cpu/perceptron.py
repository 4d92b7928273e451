"""A product with a small weight, and the norm and activation after it, a few rows at a time.

The rows stay in the first cache from one stage to the next, and Python makes one call for all the stages.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from graphmill.common.jit import inline, kernel
from graphmill.trainer.ops.cpu.activation import (
    activate_rows,
    activate_rows_backward,
    normalise_rows,
    normalise_rows_backward,
)
from graphmill.trainer.ops.cpu.buffers import matrix
from graphmill.trainer.ops.cpu.lanes import ARE_USED, multiply
from graphmill.trainer.ops.cpu.openmp import on_team, own_range, team_size
from graphmill.trainer.ops.cpu.vectors import add_scaled, clear

_LARGEST_WEIGHT = 2**14  # values
_TILE = 48  # rows
_WORK_PER_PART = 2**21  # multiply-adds, at most
_MOST_PARTS = 64
_ABSENT = np.empty(0, np.float32)
_NO_NORM = np.empty((0, 0), np.float32), _ABSENT


def suits(weight: Tensor) -> bool:
    return (
        ARE_USED and weight.dim() == 2 and weight.numel() <= _LARGEST_WEIGHT and weight.dtype == torch.float32
    )


class Pass:
    """Rows through one layer, and what the way back needs.

    `weights` are a matrix, for the product alone; or that and a bias; or those and a norm's scale and shift.
    """

    def __init__(self, x: np.ndarray, weights: list[np.ndarray], dropout: float, key: int) -> None:
        (inputs, width), self._count = weights[0].shape, len(weights)
        if x.shape[1:] != (inputs,) or any(vector.shape != (width,) for vector in weights[1:]):
            raise ValueError(f"rows of the shape {x.shape} do not fit {[part.shape for part in weights]}")
        # Gradients are summed in parts that do not depend on the threads, and so neither do the results.
        self._parts = min(2 ** (len(x) * inputs * width // _WORK_PER_PART).bit_length(), _MOST_PARTS)
        self._threads = team_size() if self._parts > 1 else 1
        self.out = matrix(len(x), width)
        of_norm = (matrix(len(x), width), np.empty(len(x), np.float32)) if len(weights) > 2 else _NO_NORM
        padded = [*weights, _ABSENT, _ABSENT, _ABSENT][:4]
        self._operands: tuple[Any, ...] = x, *padded, self.out, *of_norm, dropout
        _forward_on_team(self._threads, *self._operands, key)

    def backward(self, grad: np.ndarray, to_x: bool) -> list[np.ndarray]:
        """Return the gradients of x, with no rows unless `to_x` is set, and of the weights."""
        x_grad = matrix(len(grad) * to_x, len(self._operands[1]))
        total = _backward_on_team(self._threads, self._parts, *self._operands, grad, x_grad)
        return [x_grad, total[:-3], total[-3], total[-2], total[-1]][: 1 + self._count]


@kernel
def _forward_on_team(threads: int, *arguments: Any) -> None:
    on_team(threads, _forward, arguments)


@inline
def _forward(
    x: np.ndarray,
    weight: np.ndarray,
    bias: np.ndarray,
    scale: np.ndarray,
    shift: np.ndarray,
    out: np.ndarray,
    standard: np.ndarray,
    factors: np.ndarray,
    dropout: float,
    key: int,
) -> None:
    start, stop = own_range(len(x))
    for first in range(start, stop, _TILE):
        end = min(first + _TILE, stop)
        multiply(x[first:end], weight, (standard if len(scale) else out)[first:end], False)
        if len(scale):
            normalise_rows(first, end, standard, bias, scale, out, factors)
        if len(bias):
            activate_rows(first, end, out, shift if len(scale) else bias, dropout, key)


@kernel
def _backward_on_team(threads: int, parts: int, *arguments: Any) -> np.ndarray:
    """Return the gradients of the weight's rows, and then of the bias, the scale and the shift."""
    weight = arguments[1]
    totals = np.empty((parts, len(weight) + 3, weight.shape[1]), np.float32)
    tiles = np.empty((parts, _TILE, weight.shape[1]), np.float32)
    on_team(threads, _backward, (*arguments, weight.T.copy(), tiles, totals))
    for part in range(1, parts):
        for row in range(totals.shape[1]):
            add_scaled(totals[0, row], np.float32(1), totals[part, row])
    return totals[0]


@inline
def _backward(
    x: np.ndarray,
    weight: np.ndarray,
    bias: np.ndarray,
    scale: np.ndarray,
    shift: np.ndarray,
    out: np.ndarray,
    standard: np.ndarray,
    factors: np.ndarray,
    dropout: float,
    grad: np.ndarray,
    x_grad: np.ndarray,
    transposed: np.ndarray,
    tiles: np.ndarray,
    totals: np.ndarray,
) -> None:
    for part in range(*own_range(len(totals))):
        total, stop = totals[part], len(x) * (part + 1) // len(totals)
        for row in range(len(total)):
            clear(total[row])
        for first in range(len(x) * part // len(totals), stop, _TILE):
            end = min(first + _TILE, stop)
            inner = tiles[part, : end - first] if len(bias) else grad[first:end]
            if len(bias):
                added = total[-1 if len(scale) else -3]
                activate_rows_backward(grad[first:end], out[first:end], inner, dropout, added)
            if len(scale):
                normalise_rows_backward(inner, standard[first:end], scale, factors[first:end], total[-3:])
            multiply(x[first:end].T, inner, total, True)
            if len(x_grad):
                multiply(inner, transposed, x_grad[first:end], False)
