"""Bias, ReLU and dropout in one pass. The mask is a hash, and is never stored."""

import numpy as np
import torch
from torch import Tensor

from graphmill.common.jit import kernel
from graphmill.common.keys import draw, draw32
from graphmill.trainer.ops.cpu.buffers import arrays, empty
from graphmill.trainer.ops.cpu.openmp import in_slices


def activate(x: Tensor, bias: Tensor, dropout: float, key: Tensor) -> None:
    in_slices(_activate, len(x), x.numel(), *arrays(x, bias), dropout, int(key))


def activate_backward(grad: Tensor, out: Tensor, dropout: float) -> tuple[Tensor, Tensor]:
    x_grad = empty(grad, *grad.shape)
    bias_grads = in_slices(_activate_backward, len(grad), grad.numel(), *arrays(grad, out, x_grad), dropout)
    return x_grad, torch.from_numpy(sum(bias_grads))


@kernel
def _activate(start: int, stop: int, x: np.ndarray, bias: np.ndarray, dropout: float, key: int) -> None:
    threshold, scale = np.uint32(dropout * 2.0**32), np.float32(1 / (1 - dropout))
    for row in range(start, stop):
        row_key = draw(key, row)
        for j in range(len(bias)):
            value = x[row, j] + bias[j]
            is_off = (value <= 0) | (draw32(row_key, j) < threshold)
            x[row, j] = np.float32(0) if is_off else value * scale


@kernel
def _activate_backward(
    start: int, stop: int, grad: np.ndarray, out: np.ndarray, x_grad: np.ndarray, dropout: float
) -> np.ndarray:
    scale, bias_grad = np.float32(1 / (1 - dropout)), np.zeros(grad.shape[1], np.float32)
    for row in range(start, stop):
        for j in range(len(bias_grad)):
            value = grad[row, j] * (scale if out[row, j] > 0 else np.float32(0))
            x_grad[row, j] = value
            bias_grad[j] += value
    return bias_grad
