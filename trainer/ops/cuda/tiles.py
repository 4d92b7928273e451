"""How the graph kernels divide their work: a program holds [ROWS, LANES, COLUMNS] values.

Each lane of a row takes every LANES-th of its edges and keeps its own sum, so threads exchange sums only
once, after the last edge. Sampled rows are short and get one lane; a whole graph's rows get several.
"""

import triton
import triton.language as tl

from graphmill.common.cuda.launch import rows_per_tile


def tile_for(rows: int, edges: int, width: int) -> dict[str, int]:
    columns, lanes = triton.next_power_of_2(width), 1
    while 8 * lanes * rows < edges and lanes < rows_per_tile(columns):
        lanes = min(4 * lanes, rows_per_tile(columns))  # coarse steps, since each shape is compiled
    warps = min(max(4, columns // 512), 16)
    return {"ROWS": rows_per_tile(lanes * columns), "LANES": lanes, "COLUMNS": columns, "num_warps": warps}


@triton.jit
def load_extents(offsets: tl.tensor, rows: tl.tensor, count: tl.tensor) -> tl.tensor:
    """Return where each row's edges start and end, and the most edges that any of them has."""
    first = tl.load(offsets + rows, rows < count, other=0)
    end = tl.load(offsets + rows + 1, rows < count, other=0)
    return first, end, tl.max(end - first, 0)


@triton.jit
def gather(
    x: tl.tensor, rows: tl.tensor, columns: tl.tensor, is_column: tl.tensor, STRIDE: tl.constexpr
) -> tl.tensor:
    """Return `x[rows, columns]` in float32, with one more axis than `rows`. Negative rows give zeros."""
    rows = tl.expand_dims(rows, -1).to(tl.int64)
    return tl.load(x + rows * STRIDE + columns, (rows >= 0) & is_column, other=0.0).to(tl.float32)


@triton.jit
def add_compensated(total: tl.tensor, excess: tl.tensor, value: tl.tensor) -> tl.tensor:
    """Kahan's summation, without which a hub's sum would drift. It is free beside the wait for memory."""
    value -= excess
    new_total = total + value
    return new_total, (new_total - total) - value
