"""The greatest message into each destination. torch's `scatter_reduce` is ten times slower backward."""

import numpy as np
import torch
from torch import Tensor

from graphmill.common.buffers import recycled
from graphmill.common.jit import kernel
from graphmill.samplers import Block
from graphmill.trainer.ops.cpu.buffers import arrays, empty
from graphmill.trainer.ops.cpu.openmp import in_slices


def maximum(messages: Tensor, block: Block) -> tuple[Tensor, Tensor]:
    """Return the greatest values, and their places among a destination's edges."""
    out = empty(messages, block.num_dst, messages.shape[1])
    places = torch.from_numpy(recycled(out.numel(), np.int32)).view(out.shape)
    operands = arrays(messages, block.offsets, out, places)
    in_slices(_maximum, block.num_dst, messages.numel(), *operands)
    return out, places


def maximum_backward(grad: Tensor, block: Block, places: Tensor) -> Tensor:
    out = empty(grad, block.num_edges, grad.shape[1])
    in_slices(_maximum_backward, block.num_dst, out.numel(), *arrays(grad, block.offsets, places, out))
    return out


@kernel
def _maximum(
    start: int, stop: int, messages: np.ndarray, offsets: np.ndarray, out: np.ndarray, places: np.ndarray
) -> None:
    for row in range(start, stop):
        own = messages[offsets[row] : offsets[row + 1]]
        for j in range(out.shape[1]):
            out[row, j], places[row, j] = own[0, j] if len(own) else 0, 0
        for place in range(1, len(own)):
            for j in range(out.shape[1]):
                value = own[place, j]
                wins = (value > out[row, j]) | np.isnan(value)  # so that divergence shows
                out[row, j] = value if wins else out[row, j]
                places[row, j] = np.int32(place) if wins else places[row, j]


@kernel
def _maximum_backward(
    start: int, stop: int, grad: np.ndarray, offsets: np.ndarray, places: np.ndarray, out: np.ndarray
) -> None:
    for row in range(start, stop):
        own = out[offsets[row] : offsets[row + 1]]
        for place in range(len(own)):
            for j in range(own.shape[1]):
                own[place, j] = grad[row, j] if places[row, j] == place else np.float32(0)
