"""The index kernels of `samplers.kernels`, for padded tensors on a GPU."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from graphmill.common.cuda.keys import below, draw
from graphmill.common.cuda.launch import launch, rows_per_tile, span

PADDING = -1
_ITEMS = 512  # for each program of a kernel that makes one random access an item


def pick_neighbours(
    offsets: Tensor, neighbours: Tensor, nodes: Tensor, fanout: int, key: Tensor
) -> tuple[Tensor, Tensor]:
    """Choose up to `fanout` neighbours of each of some distinct nodes. Return the offsets and the choice."""
    counts = offsets.new_zeros(len(nodes) + 1)
    launch(_count_picks, triton.cdiv(len(nodes), _ITEMS), offsets, nodes, counts, len(nodes), fanout, _ITEMS)
    picked_offsets = counts.cumsum(0)
    picked = neighbours.new_full((min(len(nodes) * fanout, len(neighbours)),), PADDING)
    slots = triton.next_power_of_2(fanout)
    rows = rows_per_tile(2 * slots)
    operands = offsets, neighbours, nodes, key, picked_offsets, picked
    launch(_pick, triton.cdiv(len(nodes), rows), *operands, len(nodes), fanout, rows, slots)
    return picked_offsets, picked


def relabel(nodes: Tensor, bound: int) -> tuple[Tensor, Tensor]:
    """Return the distinct nodes in order of first appearance, and each node's place among them.

    The least position wins each node's slot, so the order does not depend on which thread came first.
    """
    count, programs = len(nodes), triton.cdiv(len(nodes), _ITEMS)
    firsts, is_first = nodes.new_full((bound,), count), torch.empty_like(nodes)
    launch(_claim, programs, nodes, firsts, count, _ITEMS)
    launch(_mark_firsts, programs, nodes, firsts, is_first, count, _ITEMS)
    distinct, places = nodes.new_full((min(count, bound),), PADDING), torch.empty_like(nodes)
    ranks = is_first.cumsum(0, dtype=torch.int32)
    launch(_number, programs, nodes, firsts, ranks, distinct, places, count, _ITEMS)
    return distinct, places


def rows_of(offsets: Tensor, edges: Tensor) -> Tensor:
    """Return the row that each of these edge positions lies in. Padding counts to the last row."""
    return torch.searchsorted(offsets[1:-1], edges, right=True)


def insert_selves(offsets: Tensor, values: Tensor, selves: Tensor) -> Tensor:
    """Return the rows of `values`, each led by its entry of `selves`."""
    edges, rows = (torch.arange(len(part), device=offsets.device) for part in (values, selves))
    merged = values.new_empty(len(values) + len(selves))
    merged.scatter_(0, edges + rows_of(offsets, edges) + 1, values)
    return merged.scatter_(0, offsets[:-1] + rows, selves)


def transpose(offsets: Tensor, sources: Tensor, num_src: int) -> tuple[Tensor, ...]:
    """Group edges by source. Return the groups' offsets, and each edge's destination and old position.

    Padding sorts to the front, before the first group.
    """
    ordered, edges = sources.sort(stable=True)
    groups = torch.arange(num_src + 1, dtype=sources.dtype, device=sources.device)
    return torch.searchsorted(ordered, groups), rows_of(offsets, edges), edges


@triton.jit
def _load_nodes(nodes: tl.tensor, count: tl.tensor, SIZE: tl.constexpr) -> tl.tensor:
    items = span(tl.program_id(0), SIZE)
    return items, tl.load(nodes + items, items < count, other=-1).to(tl.int64)


@triton.jit
def _load_extents(offsets: tl.tensor, node: tl.tensor) -> tl.tensor:
    first = tl.load(offsets + node, node >= 0, other=0)
    return first, tl.load(offsets + node + 1, node >= 0, other=0) - first


@triton.jit(do_not_specialize=["count"])
def _count_picks(
    offsets: tl.tensor,
    nodes: tl.tensor,
    counts: tl.tensor,
    count: tl.tensor,
    FANOUT: tl.constexpr,
    SIZE: tl.constexpr,
) -> None:
    items, node = _load_nodes(nodes, count, SIZE)
    _, degree = _load_extents(offsets, node)
    tl.store(counts + items + 1, tl.minimum(degree, FANOUT), items < count)


@triton.jit(do_not_specialize=["key", "count"])
def _pick(
    offsets: tl.tensor,
    neighbours: tl.tensor,
    nodes: tl.tensor,
    key: tl.tensor,
    picked_offsets: tl.tensor,
    picked: tl.tensor,
    count: tl.tensor,
    FANOUT: tl.constexpr,
    ROWS: tl.constexpr,
    SLOTS: tl.constexpr,
) -> None:
    """Floyd's algorithm, in registers. All of a tile's neighbours are then fetched at once."""
    items, node = _load_nodes(nodes, count, ROWS)
    first, degree = _load_extents(offsets, node)
    row_key, slots = draw(tl.load(key), node), tl.arange(0, SLOTS)[None, :]
    choices = tl.full((ROWS, SLOTS), -1, tl.int64)
    for n in range(FANOUT):
        last = tl.maximum(degree - FANOUT, 0) + n
        choice = below(draw(row_key, tl.full((ROWS,), n, tl.int64)), last + 1)
        is_taken = tl.max((choices == choice[:, None]).to(tl.int32), 1) > 0
        choice = tl.where(is_taken | (degree <= FANOUT), last, choice)
        choices = tl.where(slots == n, choice[:, None], choices)
    is_used = slots < tl.minimum(degree, FANOUT)[:, None]
    out = tl.load(picked_offsets + items, items < count, other=0)
    tl.store(picked + out[:, None] + slots, tl.load(neighbours + first[:, None] + choices, is_used), is_used)


@triton.jit(do_not_specialize=["count"])
def _claim(nodes: tl.tensor, firsts: tl.tensor, count: tl.tensor, SIZE: tl.constexpr) -> None:
    items, node = _load_nodes(nodes, count, SIZE)
    tl.atomic_min(firsts + node, items.to(tl.int32), node >= 0, sem="relaxed")


@triton.jit(do_not_specialize=["count"])
def _mark_firsts(
    nodes: tl.tensor, firsts: tl.tensor, is_first: tl.tensor, count: tl.tensor, SIZE: tl.constexpr
) -> None:
    items, node = _load_nodes(nodes, count, SIZE)
    first = tl.load(firsts + node, node >= 0, other=-1)
    tl.store(is_first + items, (first == items).to(tl.int32), items < count)


@triton.jit(do_not_specialize=["count"])
def _number(
    nodes: tl.tensor,
    firsts: tl.tensor,
    ranks: tl.tensor,
    distinct: tl.tensor,
    places: tl.tensor,
    count: tl.tensor,
    SIZE: tl.constexpr,
) -> None:
    items, node = _load_nodes(nodes, count, SIZE)
    first = tl.load(firsts + node, node >= 0, other=-1)
    place = tl.load(ranks + first, node >= 0, other=0) - 1
    tl.store(places + items, place, items < count)
    tl.store(distinct + place, node.to(tl.int32), first == items)
