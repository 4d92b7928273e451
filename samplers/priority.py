"""Picking the neighbours of lowest random priority. It reads whole rows, which uniform picking need not."""

import numpy as np

from graphmill.common.jit import inline, kernel, prefetch
from graphmill.common.keys import draw, draw32, uniform
from graphmill.common.threads import in_slices
from graphmill.samplers.kernels import count_picks
from graphmill.samplers.relational import Picker
from graphmill.storage.graph import Graph
from graphmill.storage.relational import RelationalTopology

_NEVER = np.finfo(np.float32).max  # below only the priority of a weight of zero


def pick_shared(graph: Graph, nodes: np.ndarray, fanout: int, key: int) -> tuple[np.ndarray, np.ndarray]:
    """Like `pick`, but a neighbour has one priority for all nodes, so that they tend to choose the same."""
    return _pick(graph, np.empty(0, np.float32), nodes, fanout, key)


def pick_weighted(graph: Graph, nodes: np.ndarray, fanout: int, key: int) -> tuple[np.ndarray, np.ndarray]:
    """Like `pick`, with each next choice in proportion to its weight. Weight zero is never chosen."""
    return _without_gaps(*_pick(graph, graph.topology.weights, nodes, fanout, key))


def pick_in_segments(topology: RelationalTopology, key: int, weighted: bool) -> Picker:
    """Like `pick_weighted` or `pick_shared`, within each relation."""

    def pick(segments: np.ndarray, _: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        weights = topology.weights if weighted else np.empty(0, np.float32)
        picked = np.full(offsets[-1], -1, np.int64)
        arguments = topology.segments, topology.csc[1], weights, segments, key, offsets, picked, True
        in_slices(_pick_lowest, len(segments), 16 * len(picked), *arguments)
        return _without_gaps(offsets, picked)

    return pick


def _without_gaps(offsets: np.ndarray, picked: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    is_chosen = picked >= 0
    return np.concatenate([[0], np.cumsum(is_chosen)])[offsets], picked[is_chosen]


def _pick(
    graph: Graph, weights: np.ndarray, nodes: np.ndarray, fanout: int, key: int
) -> tuple[np.ndarray, np.ndarray]:
    picked_offsets = count_picks(graph.offsets, nodes, fanout)
    picked = np.full(picked_offsets[-1], -1, np.int32)
    arguments = graph.offsets, graph.neighbours, weights, nodes, key, picked_offsets, picked, False
    in_slices(_pick_lowest, len(nodes), 16 * len(picked), *arguments)
    return picked_offsets, picked


@kernel
def _pick_lowest(
    start: int,
    stop: int,
    offsets: np.ndarray,
    neighbours: np.ndarray,
    weights: np.ndarray,
    nodes: np.ndarray,
    key: int,
    picked_offsets: np.ndarray,
    picked: np.ndarray,
    as_positions: bool,
) -> None:
    """A heap would mispredict a branch at each insertion. Instead a bar leaves a few, which are ranked."""
    longest = 0
    for node in nodes[start:stop]:
        longest = max(longest, offsets[node + 1] - offsets[node])
    priorities, shortlist = np.empty(longest, np.float32), np.empty(longest + 1, np.int64)
    for i in range(start, stop):
        soon = nodes[min(i + 3, stop - 1)]
        for edge in range(offsets[soon], min(offsets[soon + 1], offsets[soon] + 256), 16):
            prefetch(neighbours, edge)
        first, end = offsets[nodes[i]], offsets[nodes[i] + 1]
        row, out = neighbours[first:end], picked[picked_offsets[i] : picked_offsets[i + 1]]
        rate = _draw_priorities(priorities, row, weights[first:end], nodes[i], key)
        bar, count = (len(out) + 2 * np.sqrt(len(out)) + 1) / rate, 0
        for limit in (min(bar, _NEVER), min(2 * bar, _NEVER), np.float64(_NEVER)):
            if count < len(out):
                count = _below(priorities[: len(row)], np.float32(limit), shortlist)
        for entry in shortlist[:count]:
            rank = 0
            for j in range(count):
                rank += shortlist[j] < entry
            if rank < len(out):
                out[rank] = first + (entry & 0xFFFFFFFF) if as_positions else row[entry & 0xFFFFFFFF]


@inline
def _draw_priorities(out: np.ndarray, row: np.ndarray, weights: np.ndarray, node: int, key: int) -> float:
    """Return the rate: about `rate * p` of the priorities lie below a small p."""
    if not len(weights):
        for j in range(len(row)):
            out[j] = np.int32(draw32(key, row[j]) >> np.uint32(1))
        return len(row) / 2.0**31
    rate, row_key = 0.0, draw(key, node)  # not by position, which differs in a shard
    for j in range(
        len(row)
    ):  # exponential clocks that run at the weights' rates (Efraimidis and Spirakis 2006)
        out[j] = -np.log1p(-uniform(draw(row_key, j))) / abs(weights[j])
        rate += weights[j]
    return rate


@inline
def _below(priorities: np.ndarray, limit: np.float32, shortlist: np.ndarray) -> int:
    """List the priorities under the limit, each above its place in one integer, so that none are equal."""
    count = np.uint64(0)
    for j in range(len(priorities)):
        shortlist[count] = j
        count += np.uint64(priorities[j] < limit)
    for n in range(np.int64(count)):
        shortlist[n] |= np.int64(np.float32(priorities[np.uint64(shortlist[n])]).view(np.int32)) << 32
    return int(np.int64(count))
