"""Gather and aggregate in one pass, straight from the feature store or a layer's output."""

import triton
import triton.language as tl
from torch import Tensor

from graphmill.common.cuda.launch import launch, span
from graphmill.samplers import Block
from graphmill.samplers.cuda import DeviceBlock
from graphmill.samplers.cuda.kernels import transpose
from graphmill.trainer.ops.cuda.tiles import add_compensated, gather, load_extents, tile_for

_MAX_COLUMNS = 128  # of one program


def aggregate(x: Tensor, block: Block, weights: Tensor | None) -> Tensor:
    return _sum_edges(x, block.offsets, block.sources, weights)


def aggregate_backward(grad: Tensor, block: Block, weights: Tensor | None) -> Tensor:
    """Gather along the reversed edges. An atomic scatter would add in a different order each time."""
    offsets, destinations, edges = (
        block.transposed  # which it keeps, for other layers
        if isinstance(block, DeviceBlock)
        else transpose(block.offsets, block.sources, block.num_src)
    )
    if weights is None:
        return _sum_edges(
            grad, offsets, destinations, (1 / block.offsets.diff()).index_select(0, destinations)
        )
    return _sum_edges(grad, offsets, destinations, weights.index_select(0, edges))


def _sum_edges(x: Tensor, offsets: Tensor, sources: Tensor, weights: Tensor | None) -> Tensor:
    rows, width = len(offsets) - 1, x.shape[1]
    out = x.new_empty(rows, width)
    tile = tile_for(rows, len(sources), min(width, _MAX_COLUMNS))
    parts = triton.cdiv(width, tile["COLUMNS"])
    weights = None if weights is None else weights.contiguous()
    operands = x, offsets.contiguous(), sources.contiguous(), weights, out
    launch(_sum, triton.cdiv(rows, tile["ROWS"]) * parts, *operands, rows, width, parts, **tile)
    return out


@triton.jit(do_not_specialize=["count"])
def _sum(
    x: tl.tensor,
    offsets: tl.tensor,
    sources: tl.tensor,
    weights: tl.tensor,
    out: tl.tensor,
    count: tl.tensor,
    WIDTH: tl.constexpr,
    PARTS: tl.constexpr,
    ROWS: tl.constexpr,
    LANES: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """With no weights, take the mean."""
    rows, columns = span(tl.program_id(0) // PARTS, ROWS), span(tl.program_id(0) % PARTS, COLUMNS)
    first, end, remaining = load_extents(offsets, rows, count)
    edges = first[:, None] + tl.arange(0, LANES)
    total = tl.full((ROWS, LANES, COLUMNS), 0, tl.float32)
    excess = total
    while remaining > 0:
        is_edge = edges < end[:, None]
        values = gather(x, tl.load(sources + edges, is_edge, other=-1), columns, columns < WIDTH, WIDTH)
        if weights is not None:
            values *= tl.load(weights + edges, is_edge, other=0.0).to(tl.float32)[:, :, None]
        total, excess = add_compensated(total, excess, values)
        edges += LANES
        remaining -= LANES
    result = tl.sum(total, 1)
    if weights is None:
        result /= tl.maximum(end - first, 1).to(tl.float32)[:, None]
    tl.store(out + rows[:, None] * WIDTH + columns, result, (rows < count)[:, None] & (columns < WIDTH))
