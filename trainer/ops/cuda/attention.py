"""Graph attention: scores, softmax and the weighted sum in one visit to each source row.

Every row of the block starts with its self-loop. A program serves one head, and a tile's heads are
neighbours in the grid, so that rows which they share come from the cache. All that is kept for the backward
pass is [edges + 2 * rows, heads]: each edge's score, then each row's highest score and its softmax's total.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from graphmill.common.cuda.keys import is_dropped
from graphmill.common.cuda.launch import launch, span
from graphmill.samplers import Block
from graphmill.trainer.ops.cpu import softmax
from graphmill.trainer.ops.cuda.tiles import add_compensated, gather, load_extents, tile_for

SLOPE = tl.constexpr(softmax.SLOPE)
LOWEST = tl.constexpr(-1e38)  # not infinite, so that the difference of two is a number


def attend(
    x: Tensor, block: Block, source: Tensor, destination: Tensor, dropout: float, key: Tensor
) -> tuple[Tensor, Tensor]:
    (heads, width), rows = source.shape, block.num_dst
    out = x.new_empty(rows, heads * width)
    saved = x.new_empty(block.num_edges + 2 * rows, heads, dtype=torch.float32)
    tile = tile_for(rows, block.num_edges, width)
    launch(
        _attend,
        triton.cdiv(rows, tile["ROWS"]) * heads,
        *(x, block.offsets, block.sources, source, destination, key),
        *saved.split([block.num_edges, rows, rows]),
        *(out, rows, float(dropout), heads, width, x.shape[1]),
        **tile,
    )
    return out, saved


def attend_backward(
    grad: Tensor,
    x: Tensor,
    block: Block,
    source: Tensor,
    destination: Tensor,
    saved: Tensor,
    dropout: float,
    key: Tensor,
    needs_x_grad: bool,
) -> tuple[Tensor | None, Tensor, Tensor]:
    (heads, width), rows = source.shape, block.num_dst
    tile = tile_for(rows, block.num_edges, width)
    tiles = triton.cdiv(rows, tile["ROWS"])
    vector_grads = saved.new_empty(tiles, 2, heads, width)
    by_edge = saved.new_empty(block.num_edges, heads, 3) if needs_x_grad else None
    by_row = saved.new_empty(rows, heads, 2) if needs_x_grad else None
    launch(
        _score_grads,
        tiles * heads,
        *(grad, x, block.offsets, block.sources, key),
        *saved.split([block.num_edges, rows, rows]),
        *(vector_grads, by_edge, by_row, rows, float(dropout), heads, width, x.shape[1]),
        **tile,
    )
    x_grad = torch.empty_like(x) if needs_x_grad else None
    if needs_x_grad:
        tile, groups = tile_for(len(x), block.num_edges, width), x.shape[1] // width
        launch(
            _input_grads,
            triton.cdiv(len(x), tile["ROWS"]) * groups,
            *(grad, block.offsets, *block.transposed, source, destination, by_edge, by_row),
            *(x_grad, len(x), heads, width, groups),
            **tile,
        )
    source_grad, destination_grad = vector_grads.sum(0)
    return x_grad, source_grad, destination_grad


@triton.jit
def _after_dropout(
    weight: tl.tensor, key: tl.tensor, edges: tl.tensor, head: tl.tensor, DROPOUT: tl.constexpr
) -> tl.tensor:
    if DROPOUT > 0:
        weight *= tl.where(is_dropped(key, edges, head, DROPOUT), 0.0, 1 / (1 - DROPOUT))
    return weight


@triton.jit
def _load_vector(vectors: tl.tensor, head: tl.tensor, columns: tl.tensor, WIDTH: tl.constexpr) -> tl.tensor:
    return tl.load(vectors + head * WIDTH + columns, columns < WIDTH, other=0.0).to(tl.float32)


@triton.jit(do_not_specialize=["key", "count"])
def _attend(
    x: tl.tensor,
    offsets: tl.tensor,
    sources: tl.tensor,
    source: tl.tensor,
    destination: tl.tensor,
    key: tl.tensor,
    scores: tl.tensor,
    row_peaks: tl.tensor,
    row_masses: tl.tensor,
    out: tl.tensor,
    count: tl.tensor,
    DROPOUT: tl.constexpr,
    HEADS: tl.constexpr,
    WIDTH: tl.constexpr,
    STRIDE: tl.constexpr,
    ROWS: tl.constexpr,
    LANES: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """An online softmax (Milakov and Gimelshein 2018): a lane rescales its sums when its peak rises."""
    rows, head = span(tl.program_id(0) // HEADS, ROWS), tl.program_id(0) % HEADS
    columns = tl.arange(0, COLUMNS)
    is_row, is_column = rows < count, columns < WIDTH
    if STRIDE > WIDTH:
        x += head * WIDTH
    first, end, remaining = load_extents(offsets, rows, count)
    own = gather(x, tl.load(sources + first, is_row, other=-1), columns, is_column, STRIDE)
    own_score = tl.sum(own * _load_vector(destination, head, columns, WIDTH), 1)
    source_vector = _load_vector(source, head, columns, WIDTH)

    edges = first[:, None] + tl.arange(0, LANES)
    peak, mass = tl.full((ROWS, LANES), LOWEST, tl.float32), tl.full((ROWS, LANES), 0, tl.float32)
    total = tl.full((ROWS, LANES, COLUMNS), 0, tl.float32)
    mass_excess, excess = mass, total
    while remaining > 0:
        is_edge = edges < end[:, None]
        values = gather(x, tl.load(sources + edges, is_edge, other=-1), columns, is_column, STRIDE)
        score = tl.sum(values * source_vector, 2) + own_score[:, None]
        score = tl.where(is_edge, tl.where(score < 0, score * SLOPE, score), LOWEST)
        tl.store(scores + edges * HEADS + head, score, is_edge)
        new_peak = tl.maximum(peak, score)
        fade, weight = tl.exp(peak - new_peak), tl.where(is_edge, tl.exp(score - new_peak), 0.0)
        mass, mass_excess = add_compensated(mass * fade, mass_excess * fade, weight)
        values *= _after_dropout(weight, key, edges, head, DROPOUT)[:, :, None]
        total, excess = add_compensated(total * fade[:, :, None], excess * fade[:, :, None], values)
        peak = new_peak
        edges += LANES
        remaining -= LANES

    row_peak = tl.max(peak, 1)
    lane_fade = tl.exp(peak - row_peak[:, None])
    row_mass = tl.where(is_row, tl.sum(mass * lane_fade, 1), 1.0)
    tl.store(row_peaks + rows * HEADS + head, row_peak, is_row)
    tl.store(row_masses + rows * HEADS + head, row_mass, is_row)
    result = tl.sum(total * lane_fade[:, :, None], 1) / row_mass[:, None]
    tl.store(out + (rows[:, None] * HEADS + head) * WIDTH + columns, result, is_row[:, None] & is_column)


@triton.jit(do_not_specialize=["key", "count"])
def _score_grads(
    grad: tl.tensor,
    x: tl.tensor,
    offsets: tl.tensor,
    sources: tl.tensor,
    key: tl.tensor,
    scores: tl.tensor,
    row_peaks: tl.tensor,
    row_masses: tl.tensor,
    vector_grads: tl.tensor,
    by_edge: tl.tensor,
    by_row: tl.tensor,
    count: tl.tensor,
    DROPOUT: tl.constexpr,
    HEADS: tl.constexpr,
    WIDTH: tl.constexpr,
    STRIDE: tl.constexpr,
    ROWS: tl.constexpr,
    LANES: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Write this tile's part of the gradients of the source and destination vectors.

    A score's gradient is `pull - share * mean`, where `mean` is known only after the row's last edge.
    Summing the two terms apart saves a second visit to the source rows. For `_input_grads`, `by_edge`
    gets (weight after dropout, pull, share), and `by_row` gets (mean, the sum of the scores' gradients).
    """
    tile, head = tl.program_id(0) // HEADS, tl.program_id(0) % HEADS
    rows, columns = span(tile, ROWS), tl.arange(0, COLUMNS)
    is_row, is_column = rows < count, columns < WIDTH
    if STRIDE > WIDTH:
        x += head * WIDTH
    first, end, remaining = load_extents(offsets, rows, count)
    row_grad = gather(grad + head * WIDTH, tl.where(is_row, rows, -1), columns, is_column, HEADS * WIDTH)
    peak = tl.load(row_peaks + rows * HEADS + head, is_row, other=0.0)[:, None]
    mass = tl.load(row_masses + rows * HEADS + head, is_row, other=1.0)[:, None]

    edges = first[:, None] + tl.arange(0, LANES)
    means, pulled = tl.full((ROWS, LANES), 0, tl.float32), tl.full((ROWS, LANES, COLUMNS), 0, tl.float32)
    pulls, shares, shared = means, means, pulled
    while remaining > 0:
        is_edge = edges < end[:, None]
        values = gather(x, tl.load(sources + edges, is_edge, other=-1), columns, is_column, STRIDE)
        score = tl.load(scores + edges * HEADS + head, is_edge, other=LOWEST)
        weight = tl.where(is_edge, tl.exp(score - peak) / mass, 0.0)
        kept, slope = _after_dropout(weight, key, edges, head, DROPOUT), tl.where(score < 0, SLOPE, 1.0)
        gain = kept * tl.sum(values * row_grad[:, None, :], 2)
        pull, share = slope * gain, slope * weight
        means, pulls, shares = means + gain, pulls + pull, shares + share
        pulled += pull[:, :, None] * values
        shared += share[:, :, None] * values
        if by_edge is not None:
            record = by_edge + (edges * HEADS + head) * 3
            tl.store(record, kept, is_edge)
            tl.store(record + 1, pull, is_edge)
            tl.store(record + 2, share, is_edge)
        edges += LANES
        remaining -= LANES

    mean = tl.sum(means, 1)
    own_score_grad = tl.sum(pulls - shares * mean[:, None], 1)
    if by_row is not None:
        tl.store(by_row + (rows * HEADS + head) * 2, mean, is_row)
        tl.store(by_row + (rows * HEADS + head) * 2 + 1, own_score_grad, is_row)
    own = gather(x, tl.load(sources + first, is_row, other=-1), columns, is_column, STRIDE)
    places = vector_grads + (tile.to(tl.int64) * 2 * HEADS + head) * WIDTH + columns
    tl.store(places, tl.sum(tl.sum(pulled - shared * mean[:, None, None], 1), 0), is_column)
    tl.store(places + HEADS * WIDTH, tl.sum(own * own_score_grad[:, None], 0), is_column)


@triton.jit(do_not_specialize=["count"])
def _input_grads(
    grad: tl.tensor,
    offsets: tl.tensor,
    reverse_offsets: tl.tensor,
    destinations: tl.tensor,
    edges: tl.tensor,
    source: tl.tensor,
    destination: tl.tensor,
    by_edge: tl.tensor,
    by_row: tl.tensor,
    x_grad: tl.tensor,
    count: tl.tensor,
    HEADS: tl.constexpr,
    WIDTH: tl.constexpr,
    GROUPS: tl.constexpr,
    ROWS: tl.constexpr,
    LANES: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """An input row counts three times: as a message, in its edges' scores, and in its own row's scores.

    A program serves one group of x's columns, and every head that reads it.
    """
    rows, group = span(tl.program_id(0) // GROUPS, ROWS), tl.program_id(0) % GROUPS
    columns = tl.arange(0, COLUMNS)
    first, end, remaining = load_extents(reverse_offsets, rows, count)
    places = first[:, None] + tl.arange(0, LANES)
    total = tl.full((ROWS, LANES, COLUMNS), 0, tl.float32)
    while remaining > 0:
        is_edge = places < end[:, None]
        edge = tl.load(edges + places, is_edge, other=-1)
        target = tl.load(destinations + places, is_edge, other=-1)
        is_loop = edge == tl.load(offsets + target, is_edge, other=0)
        for reader in range(HEADS // GROUPS):
            head = group + reader
            record, row_record = by_edge + (edge * HEADS + head) * 3, by_row + (target * HEADS + head) * 2
            kept, pull = tl.load(record, is_edge, other=0.0), tl.load(record + 1, is_edge, other=0.0)
            share, mean = tl.load(record + 2, is_edge, other=0.0), tl.load(row_record, is_edge, other=0.0)
            own_score_grad = tl.load(row_record + 1, is_loop, other=0.0)
            message_grad = gather(grad + head * WIDTH, target, columns, columns < WIDTH, HEADS * WIDTH)
            total += kept[:, :, None] * message_grad
            total += (pull - share * mean)[:, :, None] * _load_vector(source, head, columns, WIDTH)
            total += own_score_grad[:, :, None] * _load_vector(destination, head, columns, WIDTH)
        places += LANES
        remaining -= LANES
    is_inside = (rows < count)[:, None] & (columns < WIDTH)
    tl.store(x_grad + (rows[:, None] * GROUPS + group) * WIDTH + columns, tl.sum(total, 1), is_inside)
