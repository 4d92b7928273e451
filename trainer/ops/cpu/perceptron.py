"""A product, and the norm and activation after it, a few rows at a time.

The rows stay in the first cache from one stage to the next, and Python makes one call for all the stages.
"""

from typing import Any

import numpy as np
import torch
from llvmlite.binding import get_host_cpu_name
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
from graphmill.trainer.ops.cpu.vectors import add_scaled

# In values. torch's own products call MKL, which suits large weights better, but on AMD runs at half speed.
_LARGEST_WEIGHT = 2**19 if get_host_cpu_name().startswith("znver") else 2**14
_TILE = 48  # rows
_WORK_PER_PART = 2**21  # multiply-adds, at most
_MOST_PARTS, _MOST_TOTALS = 64, 2**21  # the latter in values, over all the parts
_ABSENT = np.empty(0, np.float32)
_NO_NORM = np.empty((0, 0), np.float32), _ABSENT


def suits(weight: Tensor) -> bool:
    return ARE_USED and weight.numel() <= _LARGEST_WEIGHT and weight.dtype == torch.float32


class Pass:
    """Rows through one layer, and what the way back needs.

    `weights` are a matrix, for the product alone; or that and a bias; or those and a norm's scale and shift.
    The matrix may be one for each group of columns, as in `linear`.
    """

    def __init__(self, x: np.ndarray, weights: list[np.ndarray], dropout: float, key: int) -> None:
        self._shapes, (weight, *vectors) = [part.shape for part in weights], weights
        weight = weight.reshape(-1, *weight.shape[-2:])
        inputs, width = len(weight) * weight.shape[1], len(weight) * weight.shape[2]
        if x.shape[1:] != (inputs,) or any(vector.shape != (width,) for vector in vectors):
            raise ValueError(f"rows of the shape {x.shape} do not fit {self._shapes}")
        # Gradients are summed in parts that do not depend on the threads, and so neither do the results.
        doublings = min(
            len(x) * weight.size // _WORK_PER_PART, _MOST_TOTALS // (2 * weight.size)
        ).bit_length()
        self._parts = min(2**doublings, _MOST_PARTS)
        self._threads = team_size() if self._parts > 1 else 1
        self.out = matrix(len(x), width)
        of_norm = (matrix(len(x), width), np.empty(len(x), np.float32)) if len(vectors) > 1 else _NO_NORM
        self._operands: tuple[Any, ...] = (
            x,
            weight,
            *[*vectors, _ABSENT, _ABSENT, _ABSENT][:3],
            self.out,
            *of_norm,
            dropout,
        )
        _forward_on_team(self._threads, *self._operands, key)

    def backward(self, grad: np.ndarray, to_x: bool) -> list[np.ndarray]:
        """Return the gradients of x, with no rows unless `to_x` is set, and of the weights."""
        x, weight = self._operands[:2]
        x_grad, totals = matrix(len(x) * to_x, x.shape[1]), matrix(self._parts, *weight.shape)
        of_weight, of_vectors = _backward_on_team(self._threads, totals, *self._operands, grad, x_grad)
        return [x_grad, of_weight.reshape(self._shapes[0]), *of_vectors[: len(self._shapes) - 1]]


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
        _multiply_groups(x[first:end], weight, (standard if len(scale) else out)[first:end])
        if len(scale):
            normalise_rows(first, end, standard, bias, scale, out, factors)
        if len(bias):
            activate_rows(first, end, out, shift if len(scale) else bias, dropout, key)


@inline
def _multiply_groups(x: np.ndarray, weight: np.ndarray, out: np.ndarray) -> None:
    groups, inputs, outputs = weight.shape
    for group in range(groups):  # in order, so that each mends the zeros that the last one wrote
        multiply(x[:, group * inputs :], weight[group], out, False, 0, group * outputs)


@kernel
def _backward_on_team(threads: int, totals: np.ndarray, *arguments: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the gradient of the weight, and those of the bias, the scale and the shift."""
    weight, parts, width = arguments[1], len(totals), totals.shape[1] * totals.shape[3]
    tiles, vectors = np.empty((parts, _TILE, width), np.float32), np.zeros((parts, 3, width), np.float32)
    transposed = weight.transpose(0, 2, 1).copy() if len(arguments[-1]) else weight
    on_team(threads, _backward, (*arguments, transposed, tiles, totals, vectors))
    return _summed(totals.reshape(parts, -1)).reshape(weight.shape), _summed(
        vectors.reshape(parts, -1)
    ).reshape(3, -1)


@kernel
def _summed(parts: np.ndarray) -> np.ndarray:
    total = parts[0].copy()
    for part in range(1, len(parts)):
        add_scaled(total, np.float32(1), parts[part])
    return total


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
    vectors: np.ndarray,
) -> None:
    groups, inputs, outputs = weight.shape
    for part in range(*own_range(len(totals))):
        start, stop = len(x) * part // len(totals), len(x) * (part + 1) // len(totals)
        for first in range(start, max(stop, start + 1), _TILE):  # an empty tile still clears the total
            end = min(first + _TILE, stop)
            inner = tiles[part, : end - first] if len(bias) else grad[first:end]
            if len(bias):
                added = vectors[part, 2 if len(scale) else 0]
                activate_rows_backward(grad[first:end], out[first:end], inner, dropout, added)
            if len(scale):
                normalise_rows_backward(inner, standard[first:end], scale, factors[first:end], vectors[part])
            for group in range(groups):
                own = x[first:end, group * inputs : (group + 1) * inputs]
                multiply(own.T, inner, totals[part, group], first > start, group * outputs, 0)
            if len(x_grad):
                _multiply_groups(inner, transposed, x_grad[first:end])
