"""One hop on a graph with relations or times: a choice within each relation, of what a seed may see."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch

from graphmill.common.buffers import recycled
from graphmill.common.jit import kernel, prefetch
from graphmill.common.keys import draw
from graphmill.common.threads import in_slices
from graphmill.samplers.batch import Batch, Block
from graphmill.samplers.kernels import ALL, choose, fetch, relabel, span_of
from graphmill.storage.relational import RelationalTopology

_AHEAD = 16

# Given segments, how many of each are visible, and the offsets to fill: return offsets, and positions.
Picker = Callable[[np.ndarray, np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]
TimedHop = Callable[[np.ndarray, np.ndarray], Block]  # gives the edges into some nodes, at some times


def relational_block(
    topology: RelationalTopology,
    nodes: np.ndarray,
    times: np.ndarray | None,
    fanouts: Sequence[int],
    pick: Picker,
) -> Block:
    """`fanouts` has an entry for each flow.

    A rare relation is then a larger part of the sample than of the neighbours, which the weights undo.
    """
    segments, visible = topology.segments_of(nodes), topology.visible(nodes, times)
    most = np.array([np.iinfo(np.int64).max if count == ALL else count for count in fanouts])
    flows, offsets = np.empty(visible.shape, np.int16), recycled(visible.size + 1, np.int64)
    _plan(nodes, topology.type_starts, topology.flow_of_slot, most, visible, flows, offsets)
    offsets, positions = pick(segments, visible.ravel(), offsets)
    of_edges, weights = recycled(len(positions), np.int16), recycled(len(positions), np.float32)
    in_slices(_describe, len(nodes), 2 * len(positions), offsets, visible, flows, of_edges, weights)
    block = Block.of(
        offsets[:: topology.slots].copy(),
        fetch(topology.csc[1], positions),
        nodes,
        int(topology.type_starts[-1]),
        weights if topology.slots > 1 else None,
    )
    return replace(block, flows=torch.from_numpy(of_edges), positions=positions, times=times)


def pick_visible(topology: RelationalTopology, key: int, newest: bool) -> Picker:
    """Choose uniformly, or the newest."""

    def pick(segments: np.ndarray, visible: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        positions = recycled(offsets[-1], np.int64)
        arguments = topology.segments, segments, visible, key, newest, offsets, positions
        in_slices(_pick_visible, len(segments), 8 * len(positions), *arguments)
        return offsets, positions

    return pick


def expand_in_time(seeds: np.ndarray, times: np.ndarray, bound: int, hops: Sequence[TimedHop]) -> Batch:
    """Like `expand`, but a row is a node as it was at a seed's time, so a node may have several."""
    moments, groups = np.unique(times, return_inverse=True)
    rows, seed_rows = relabel(groups * bound + seeds, len(moments) * bound)
    blocks: list[Block] = []
    for hop in hops:
        if blocks:
            last = blocks[-1]
            heard = (groups.astype(np.int64) * bound).repeat(last.counts.numpy()) + last.sources.numpy()
            rows, places = relabel(np.concatenate([rows, heard]), len(moments) * bound)
            selves, sources = torch.from_numpy(places).split([last.num_dst, last.num_edges])
            blocks[-1] = replace(last, selves=selves, sources=sources, num_src=len(rows))
        groups, nodes = np.divmod(rows, bound)
        blocks.append(hop(nodes.astype(np.int32), moments[groups]))
    return Batch(tuple(reversed(blocks)), torch.from_numpy(seeds), torch.from_numpy(seed_rows))


@kernel
def _plan(
    nodes: np.ndarray,
    type_starts: np.ndarray,
    flow_of_slot: np.ndarray,
    fanouts: np.ndarray,
    visible: np.ndarray,
    flows: np.ndarray,
    offsets: np.ndarray,
) -> None:
    slots, offsets[0] = visible.shape[1], 0
    for i, node in enumerate(nodes):
        kind = 0
        for start in type_starts[1:]:
            kind += node >= start
        for slot in range(slots):
            flows[i, slot] = flow = flow_of_slot[kind, slot]
            offsets[i * slots + slot + 1] = offsets[i * slots + slot] + min(visible[i, slot], fanouts[flow])


@kernel
def _pick_visible(
    start: int,
    stop: int,
    firsts: np.ndarray,
    segments: np.ndarray,
    visible: np.ndarray,
    key: int,
    newest: bool,
    offsets: np.ndarray,
    positions: np.ndarray,
) -> None:
    for i in range(start, stop):
        prefetch(firsts, segments[min(i + _AHEAD, stop - 1)])
        first, span, count = firsts[segments[i]], span_of(offsets, i), offsets[i + 1] - offsets[i]
        if newest:
            first += visible[i] - count
        choose(positions, span, count if newest else visible[i], draw(key, segments[i]))
        for n in range(*span):
            positions[n] += first


@kernel
def _describe(
    start: int,
    stop: int,
    offsets: np.ndarray,
    visible: np.ndarray,
    flows: np.ndarray,
    of_edges: np.ndarray,
    weights: np.ndarray,
) -> None:
    slots = visible.shape[1]
    for i in range(start, stop):
        degree = 0
        for slot in range(slots):
            degree += visible[i, slot]
        for slot in range(slots):
            first, end = span_of(offsets, i * slots + slot)
            weight = np.float32(visible[i, slot]) / np.float32(degree * np.int64(end - first))
            for edge in range(first, end):
                of_edges[edge], weights[edge] = flows[i, slot], weight
