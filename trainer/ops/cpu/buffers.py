"""Tensors for kernels to fill, and views for them to take."""

import math

import numpy as np
import torch
from torch import Tensor

from graphmill.common.buffers import recycled


def empty(like: Tensor, *shape: int) -> Tensor:
    """Return an uninitialised float32 tensor, whose memory is recycled once nothing refers to it."""
    return torch.from_numpy(matrix(*shape))


def matrix(*shape: int) -> np.ndarray:
    return recycled(math.prod(shape), np.float32).reshape(shape)


def arrays(*tensors: Tensor) -> list[np.ndarray]:
    return [tensor.numpy(force=True) for tensor in tensors]
