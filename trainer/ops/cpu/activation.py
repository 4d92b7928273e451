"""Layer norm, bias, ReLU and dropout. The mask is a hash, and is never stored."""

import numpy as np
import torch
from torch import Tensor

from graphmill.common.jit import kernel
from graphmill.common.keys import draw, draw32
from graphmill.trainer.ops.cpu.buffers import arrays, empty
from graphmill.trainer.ops.cpu.openmp import in_slices

_EPSILON = 1e-5  # as in torch's layer norm


def activate(x: Tensor, bias: Tensor, dropout: float, key: Tensor) -> None:
    in_slices(activate_rows, len(x), x.numel(), *arrays(x, bias), dropout, int(key))


def activate_backward(grad: Tensor, out: Tensor, dropout: float) -> tuple[Tensor, Tensor]:
    x_grad = empty(grad, *grad.shape)
    bias_grads = in_slices(
        activate_rows_backward, len(grad), grad.numel(), *arrays(grad, out, x_grad), dropout
    )
    return x_grad, torch.from_numpy(sum(bias_grads))


@kernel
def activate_rows(start: int, stop: int, x: np.ndarray, bias: np.ndarray, dropout: float, key: int) -> None:
    threshold, scale = np.uint32(dropout * 2.0**32), np.float32(1 / (1 - dropout))
    for row in range(start, stop):
        row_key = draw(key, row)
        for j in range(len(bias)):
            value = x[row, j] + bias[j]
            is_off = (value <= 0) | (threshold > 0 and draw32(row_key, j) < threshold)
            x[row, j] = np.float32(0) if is_off else value * scale


@kernel
def activate_rows_backward(
    start: int, stop: int, grad: np.ndarray, out: np.ndarray, x_grad: np.ndarray, dropout: float
) -> np.ndarray:
    scale, bias_grad = np.float32(1 / (1 - dropout)), np.zeros(grad.shape[1], np.float32)
    for row in range(start, stop):
        for j in range(len(bias_grad)):
            value = grad[row, j] * (scale if out[row, j] > 0 else np.float32(0))
            x_grad[row, j] = value
            bias_grad[j] += value
    return bias_grad


def normalise(x: Tensor, bias: Tensor, scale: Tensor) -> tuple[Tensor, Tensor]:
    """Turn x into `x + bias` with standardised rows. Return that times `scale`, and each row's factor."""
    out, factors = empty(x, *x.shape), x.new_empty(len(x))
    in_slices(normalise_rows, len(x), x.numel(), *arrays(x, bias, scale, out, factors))
    return out, factors


def normalise_backward(grad: Tensor, standard: Tensor, scale: Tensor, factors: Tensor) -> Tensor:
    """Turn `grad` into x's gradient. Return those of the bias and the scale."""
    operands = arrays(grad, standard, scale, factors)
    return torch.from_numpy(sum(in_slices(normalise_rows_backward, len(grad), grad.numel(), *operands)))


@kernel
def normalise_rows(
    start: int,
    stop: int,
    x: np.ndarray,
    bias: np.ndarray,
    scale: np.ndarray,
    out: np.ndarray,
    factors: np.ndarray,
) -> None:
    share = np.float32(1 / len(bias))
    for row in range(start, stop):
        mean = variance = np.float32(0)
        for j in range(len(bias)):
            mean += x[row, j] + bias[j]
        mean *= share
        for j in range(len(bias)):
            x[row, j] = value = x[row, j] + bias[j] - mean
            variance += value * value
        factors[row] = factor = np.float32(1) / np.sqrt(variance * share + np.float32(_EPSILON))
        for j in range(len(bias)):
            x[row, j] = value = x[row, j] * factor
            out[row, j] = value * scale[j]


@kernel
def normalise_rows_backward(
    start: int, stop: int, grad: np.ndarray, standard: np.ndarray, scale: np.ndarray, factors: np.ndarray
) -> np.ndarray:
    share, totals = np.float32(1 / len(scale)), np.zeros((2, len(scale)), np.float32)
    for row in range(start, stop):
        mean = along = np.float32(0)
        for j in range(len(scale)):
            mean += grad[row, j] * scale[j]
            along += grad[row, j] * scale[j] * standard[row, j]
        for j in range(len(scale)):
            totals[1, j] += grad[row, j] * standard[row, j]
        mean, along, factor = mean * share, along * share, factors[row]
        for j in range(len(scale)):
            grad[row, j] = value = (grad[row, j] * scale[j] - mean - standard[row, j] * along) * factor
            totals[0, j] += value
    return totals
