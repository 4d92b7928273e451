"""A product with a small weight, and the norm and activation after it, a few rows at a time.

The rows stay in the first cache from one stage to the next, and Python makes one call for all the stages.
"""

import numpy as np
import torch
from torch import Tensor

from graphmill.common.jit import kernel
from graphmill.trainer.ops.cpu import lanes, openmp
from graphmill.trainer.ops.cpu.activation import (
    activate_rows,
    activate_rows_backward,
    normalise_rows,
    normalise_rows_backward,
)
from graphmill.trainer.ops.cpu.buffers import matrix
from graphmill.trainer.ops.cpu.lanes import multiply
from graphmill.trainer.ops.cpu.openmp import on_team, own_range
from graphmill.trainer.ops.cpu.vectors import add_scaled, clear

IS_FAST = lanes.ARE_FAST and openmp.IS_LOADED

_LARGEST_WEIGHT = 2**14  # values
_TILE = 48  # rows
_WORK_PER_PART = 2**21  # multiply-adds, at most
_MOST_PARTS = 64
_ABSENT = np.empty(0, np.float32)

Arrays = tuple[np.ndarray, ...]


def suits(weight: Tensor) -> bool:
    return (
        IS_FAST and weight.dim() == 2 and weight.numel() <= _LARGEST_WEIGHT and weight.dtype == torch.float32
    )


def forward(dropout: float, key: int, x: np.ndarray, weight: np.ndarray, *vectors: np.ndarray) -> Arrays:
    """`vectors` are none, for the product alone; a bias; or a bias, and a norm's scale and shift.

    Return the result, and the norm's standardised rows and factors.
    """
    rows, width, normalised = len(x), weight.shape[1], len(x) * (len(vectors) > 1)
    results = matrix(rows, width), matrix(normalised, width), np.empty(normalised, np.float32)
    _forward_on_team(_divided(x, weight)[0], x, weight, *_padded(vectors), *results, dropout, key)
    return results


def backward(
    grad: np.ndarray,
    results: Arrays,
    dropout: float,
    to_x: bool,
    x: np.ndarray,
    weight: np.ndarray,
    *vectors: np.ndarray,
) -> Arrays:
    """Return the gradients of x, if `to_x` is set, of the weight, and of the vectors."""
    (threads, parts), (inputs, outputs) = _divided(x, weight), weight.shape
    x_grad, totals = matrix(len(x) * to_x, inputs), np.empty((parts, inputs + 3, outputs), np.float32)
    _backward_on_team(threads, grad, x, weight, *_padded(vectors)[:2], *results, dropout, x_grad, totals)
    total = totals.sum(axis=0)
    return x_grad, total[:inputs], *total[inputs : inputs + len(vectors)]


def _padded(vectors: Arrays) -> Arrays:
    return (*vectors, _ABSENT, _ABSENT, _ABSENT)[:3]


def _divided(x: np.ndarray, weight: np.ndarray) -> tuple[int, int]:
    """Return the threads to use, and the parts to sum in, which do not depend on the threads."""
    parts = min(2 ** (len(x) * weight.size // _WORK_PER_PART).bit_length(), _MOST_PARTS)
    return openmp.team_size() if parts > 1 else 1, parts


@kernel
def _forward_on_team(threads: int, *arguments: object) -> None:
    on_team(threads, _forward, arguments)


@kernel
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
def _backward_on_team(threads: int, *arguments: object) -> None:
    on_team(threads, _backward, arguments)


@kernel
def _backward(
    grad: np.ndarray,
    x: np.ndarray,
    weight: np.ndarray,
    bias: np.ndarray,
    scale: np.ndarray,
    out: np.ndarray,
    standard: np.ndarray,
    factors: np.ndarray,
    dropout: float,
    x_grad: np.ndarray,
    totals: np.ndarray,
) -> None:
    """A part's total holds the gradients of the weight's rows, and then of the bias, scale and shift."""
    transposed, scratch, one = weight.T.copy(), np.empty((_TILE, weight.shape[1]), np.float32), np.float32(1)
    for part in range(*own_range(len(totals))):
        total, stop = totals[part], len(x) * (part + 1) // len(totals)
        clear(total.reshape(-1))
        for first in range(len(x) * part // len(totals), stop, _TILE):
            end = min(first + _TILE, stop)
            rows, inner = end - first, grad[first:end]
            if len(bias):
                added = activate_rows_backward(0, rows, inner, out[first:end], scratch, dropout)
                add_scaled(total[-1 if len(scale) else -3], one, added)
                inner = scratch[:rows]
            if len(scale):
                both = normalise_rows_backward(0, rows, inner, standard[first:end], scale, factors[first:end])
                add_scaled(total[-3], one, both[0])
                add_scaled(total[-2], one, both[1])
            multiply(x[first:end].T, inner, total, True)
            if len(x_grad):
                multiply(inner, transposed, x_grad[first:end], False)
