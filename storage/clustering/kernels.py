"""Kernels that weigh a node's edges by the group at their other end.

`group` gives each node's group, `load` each group's total size, and `gain` how much each node's best move
would narrow the cut.
"""

import heapq
from typing import NamedTuple

import numpy as np

from graphmill.common.jit import inline, kernel, prefetch
from graphmill.common.keys import draw32
from graphmill.storage.clustering.level import Level, Limits

_NOWHERE = -1
_HEAVIEST = 2**31 - 1


class _Tally(NamedTuple):
    """A hash table of edge weight by group. It stays in cache, where a slot for every group would not."""

    groups: np.ndarray
    weights: np.ndarray  # 0 in a free slot
    used: np.ndarray  # the slots in use, so that reading and clearing take no scan


@kernel
def _new_tally(groups: int, edges: int) -> _Tally:
    """Make room for `edges` edges. A collision costs a mispredicted branch, so be generous."""
    slots = 1
    while slots < min(groups, max(4 * edges, 8192)):
        slots *= 2
    return _Tally(np.zeros(slots, np.uint32), np.zeros(slots, np.int64), np.empty(slots + 1, np.uint32))


@kernel
def _tally_for(level: Level, nodes: np.ndarray, groups: int) -> _Tally:
    """Make room for the edges of any one of `nodes`."""
    degree = 0
    for node in nodes:
        degree = max(degree, level.offsets[node + 1] - level.offsets[node])
    return _new_tally(groups, degree)


@inline
def _weight(level: Level, edge: int) -> int:
    return level.weights[edge] if len(level.weights) else 1


@inline
def _add_edges(tally: _Tally, count: int, level: Level, node: int, group: np.ndarray) -> int:
    """Add a node's edges to a tally of `count` groups; return the new count.

    Indices are unsigned, which spares Numba's check for negative ones.
    """
    mask = np.uint32(len(tally.groups) - 1)
    for edge in range(np.uint64(level.offsets[node]), np.uint64(level.offsets[node + 1])):
        neighbour = np.uint32(level.neighbours[edge])
        if neighbour == node:
            continue
        other = np.uint32(group[neighbour])
        slot = np.uint32(other & mask)
        while min(tally.groups[slot] ^ other, np.uint64(tally.weights[slot])):  # taken by another group
            slot = np.uint32((slot + 1) & mask)
        tally.groups[slot] = other
        tally.used[np.uint32(count)] = slot
        count += tally.weights[slot] == 0
        tally.weights[slot] += _weight(level, edge)
    return count


@inline
def _fetch_ahead(level: Level, nodes: np.ndarray, i: int, group: np.ndarray) -> None:
    """Start loading what the nodes after `nodes[i]` will read, each a step further along the chain."""
    last = len(nodes) - 1
    prefetch(level.offsets, nodes[min(i + 8, last)])
    node = nodes[min(i + 4, last)]
    for line in range(4):
        prefetch(level.neighbours, level.offsets[node] + 16 * line)
    if len(group) > 250_000:  # fewer stay in cache
        node = nodes[min(i + 1, last)]
        for edge in range(np.uint64(level.offsets[node]), np.uint64(level.offsets[node + 1])):
            prefetch(group, level.neighbours[edge])


@inline
def _best_move(
    tally: _Tally, level: Level, node: int, group: np.ndarray, load: np.ndarray, most: int, key: int
) -> tuple[int, int]:
    """Return the other group with room that holds most of a node's edges, and what the cut would gain."""
    home, room = group[node], most - level.sizes[node]
    target, best, at_home = _NOWHERE, 0, 0
    for i in range(_add_edges(tally, 0, level, node, group)):
        slot = tally.used[i]
        other, weight = tally.groups[slot], tally.weights[slot]
        tally.weights[slot] = 0
        at_home = weight if other == home else at_home
        score = weight << 16 | draw32(key + node, other) >> 16  # the low bits break ties
        if score > best and other != home and load[other] <= room:
            target, best = other, score
    return target, (best >> 16) - at_home


@inline
def _move(level: Level, node: int, target: int, group: np.ndarray, load: np.ndarray) -> None:
    load[group[node]] -= level.sizes[node]
    load[target] += level.sizes[node]
    group[node] = target


@inline
def _is_allowed(
    level: Level, node: int, target: int, group: np.ndarray, load: np.ndarray, limits: Limits
) -> bool:
    size = level.sizes[node]
    return (
        (target != _NOWHERE)
        & (load[target] + size <= limits.most)
        & (load[group[node]] - size >= limits.least)
    )


@kernel
def move_in_turn(
    level: Level,
    nodes: np.ndarray,
    group: np.ndarray,
    load: np.ndarray,
    limits: Limits,
    key: int,
    gain: np.ndarray,
) -> None:
    """Make each node's best move, unless it widens the cut. Fill in `gain`."""
    tally = _tally_for(level, nodes, len(load))
    for i in range(len(nodes)):
        node = nodes[i]
        _fetch_ahead(level, nodes, i, group)
        target, gain[node] = _best_move(tally, level, node, group, load, limits.most, key)
        if gain[node] >= 0 and _is_allowed(level, node, target, group, load, limits):
            _move(level, node, target, group, load)


@kernel
def propose_moves(
    start: int,
    stop: int,
    level: Level,
    nodes: np.ndarray,
    group: np.ndarray,
    load: np.ndarray,
    most: int,
    key: int,
    gain: np.ndarray,
) -> np.ndarray:
    """Return the best target of each node in a slice, and fill in `gain`. Slices may run at once."""
    nodes = nodes[start:stop]
    tally = _tally_for(level, nodes, len(load))
    targets = np.empty(len(nodes), np.int32)
    for i in range(len(nodes)):
        _fetch_ahead(level, nodes, i, group)
        targets[i], gain[nodes[i]] = _best_move(tally, level, nodes[i], group, load, most, key)
    return targets


@kernel
def accept_moves(
    level: Level,
    nodes: np.ndarray,
    targets: np.ndarray,
    group: np.ndarray,
    load: np.ndarray,
    limits: Limits,
    gain: np.ndarray,
) -> None:
    """Make the proposed moves that do not widen the cut and still fit."""
    for i, node in enumerate(nodes):
        if gain[node] >= 0 and _is_allowed(level, node, targets[i], group, load, limits):
            _move(level, node, targets[i], group, load)


@kernel
def raise_gains(level: Level, moved: np.ndarray, gain: np.ndarray) -> None:
    """Add the most that recent moves can have added to each gain. A node left below 0 has no good move."""
    for node in moved:
        gain[node] = max(gain[node], 0)
        for edge in range(level.offsets[node], level.offsets[node + 1]):
            gain[level.neighbours[edge]] += 2 * _weight(level, edge)


@kernel
def level_off(level: Level, group: np.ndarray, load: np.ndarray, bound: int, gain: np.ndarray) -> None:
    """Move nodes from groups above `bound` to those below, cheapest first, until one kind runs out.

    `gain` is only a first guess at the order: a node is weighed again when its turn comes.
    """
    excess, room = np.maximum(load - bound, 0).sum(), np.maximum(bound - load, 0).sum()
    donors = np.flatnonzero(load[group] > bound).astype(np.int32)
    # A node with a gain has taken it, and would lose as much by going back.
    queue = [(np.float32(abs(gain[node]) / level.sizes[node]), node) for node in donors]
    heapq.heapify(queue)
    tally = _tally_for(level, donors, len(load))
    lightest_first, filled = np.argsort(load), 0
    while queue and excess > 0 and room > 0:
        guess, node = heapq.heappop(queue)
        size, surplus = level.sizes[node], load[group[node]] - bound
        if surplus <= 0:
            continue
        target, true_gain = _best_move(tally, level, node, group, load, bound, 0)
        gain[node], cost = true_gain, np.float32(-true_gain / size)
        if cost > guess:
            heapq.heappush(queue, (cost, node))
            continue
        while filled < len(load) - 1 and load[lightest_first[filled]] >= bound:
            filled += 1
        target = lightest_first[filled] if target == _NOWHERE else target
        if load[target] + size > bound:
            continue
        _queue_followers(queue, level, node, group, gain, max(cost, 0))
        _move(level, node, target, group, load)
        excess, room = excess - min(size, surplus), room - size


@kernel
def _queue_followers(
    queue: list, level: Level, leaver: int, group: np.ndarray, gain: np.ndarray, most_cost: float
) -> None:
    """Bring forward the neighbours that can now leave cheaply, so that a piece leaves whole."""
    for edge in range(level.offsets[leaver], level.offsets[leaver + 1]):
        node = level.neighbours[edge]
        if group[node] == group[leaver]:
            before = gain[node]
            gain[node] += 2 * _weight(level, edge)
            # Only as it turns cheap, or a hub that fits nowhere would be weighed again for every leaf.
            if before < -most_cost * level.sizes[node] <= gain[node]:
                heapq.heappush(queue, (np.float32(-gain[node] / level.sizes[node]), node))


@kernel
def merge_edges(
    start: int, stop: int, level: Level, group: np.ndarray, starts: np.ndarray, members: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the degrees, neighbours and weights of a slice of groups, without repeats or self-loops."""
    edges = 0
    for node in members[starts[start] : starts[stop]]:
        edges += level.offsets[node + 1] - level.offsets[node]
    tally = _new_tally(len(starts) - 1, edges)
    degrees = np.zeros(stop - start, np.int64)
    neighbours, weights, written = np.empty(edges, np.int32), np.empty(edges, np.int32), 0
    for merged in range(start, stop):
        count = 0
        for i in range(starts[merged], starts[merged + 1]):
            _fetch_ahead(level, members, i, group)
            count = _add_edges(tally, count, level, members[i], group)
        for slot in tally.used[:count]:
            if tally.groups[slot] != merged:
                neighbours[written] = tally.groups[slot]
                weights[written] = min(tally.weights[slot], _HEAVIEST)
                degrees[merged - start] += 1
                written += 1
            tally.weights[slot] = 0
    return degrees, neighbours[:written].copy(), weights[:written].copy()
