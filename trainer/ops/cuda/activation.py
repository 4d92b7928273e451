"""Bias, ReLU and dropout in one pass. The mask is the CPU's hash, and is never stored."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from graphmill.common.cuda.keys import is_dropped
from graphmill.common.cuda.launch import launch, rows_per_tile, span

_MAX_COLUMNS = 64  # a tall tile leaves few partial sums of the bias's gradient


def activate(x: Tensor, bias: Tensor, dropout: float, key: Tensor) -> None:
    tiles, parts, shape = _tiling(x)
    launch(_activate, tiles * parts, x, bias, key, len(x), float(dropout), x.shape[1], parts, *shape)


def activate_backward(grad: Tensor, out: Tensor, dropout: float) -> tuple[Tensor, Tensor]:
    (count, width), (tiles, parts, shape) = out.shape, _tiling(out)
    x_grad, bias_grads = torch.empty_like(out), out.new_empty(tiles, width, dtype=torch.float32)
    operands = grad, out, x_grad, bias_grads
    launch(_activate_backward, tiles * parts, *operands, count, float(dropout), width, parts, *shape)
    return x_grad, bias_grads.sum(0)


def _tiling(x: Tensor) -> tuple[int, int, tuple[int, int]]:
    """Return the number of tiles down and across, and their shape."""
    columns = min(triton.next_power_of_2(x.shape[1]), _MAX_COLUMNS)
    rows = rows_per_tile(columns)
    return triton.cdiv(len(x), rows), triton.cdiv(x.shape[1], columns), (rows, columns)


@triton.jit(do_not_specialize=["key", "count"])
def _activate(
    x: tl.tensor,
    bias: tl.tensor,
    key: tl.tensor,
    count: tl.tensor,
    DROPOUT: tl.constexpr,
    WIDTH: tl.constexpr,
    PARTS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    rows, columns = span(tl.program_id(0) // PARTS, ROWS)[:, None], span(tl.program_id(0) % PARTS, COLUMNS)
    places, is_inside = rows * WIDTH + columns, (rows < count) & (columns < WIDTH)
    value = tl.load(x + places, is_inside).to(tl.float32)
    value += tl.load(bias + columns, columns < WIDTH).to(tl.float32)
    is_off = value <= 0
    if DROPOUT > 0:
        is_off |= is_dropped(key, rows, columns, DROPOUT)
    tl.store(x + places, tl.where(is_off, 0.0, value * (1 / (1 - DROPOUT))), is_inside)


@triton.jit(do_not_specialize=["count"])
def _activate_backward(
    grad: tl.tensor,
    out: tl.tensor,
    x_grad: tl.tensor,
    bias_grads: tl.tensor,
    count: tl.tensor,
    DROPOUT: tl.constexpr,
    WIDTH: tl.constexpr,
    PARTS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    tile = tl.program_id(0) // PARTS
    rows, columns = span(tile, ROWS)[:, None], span(tl.program_id(0) % PARTS, COLUMNS)
    places, is_inside = rows * WIDTH + columns, (rows < count) & (columns < WIDTH)
    is_on = tl.load(out + places, is_inside, other=0.0).to(tl.float32) > 0
    value = tl.load(grad + places, is_inside, other=0.0).to(tl.float32) * tl.where(
        is_on, 1 / (1 - DROPOUT), 0.0
    )
    tl.store(x_grad + places, value, is_inside)
    tl.store(bias_grads + tile.to(tl.int64) * WIDTH + columns, tl.sum(value, 0), columns < WIDTH)
