"""Kernels that move through the graph. Like messages in reverse, they go from a node to its in-neighbours."""

import heapq

import numpy as np

from graphmill.common.jit import inline, kernel, prefetch
from graphmill.common.keys import below, draw, uniform
from graphmill.common.threads import in_slices
from graphmill.storage.graph import Graph

_AHEAD = 16
_LONGEST_SCAN = 4096  # of one node's neighbours, when a level is cut


def walk(
    graph: Graph, roots: np.ndarray, length: int, key: int, restart: float = 0.0, weighted: bool = False
) -> np.ndarray:
    """Return [length + 1, roots] nodes. A step goes back to the root at a dead end, or with `restart`."""
    visited = np.empty((length + 1, len(roots)), np.int32)
    visited[0] = roots
    totals = graph.topology.running_weights if weighted else np.empty(0)
    in_slices(
        _walk, len(roots), 32 * visited.size, graph.offsets, graph.neighbours, totals, restart, key, visited
    )
    return visited


@kernel
def _walk(
    start: int,
    stop: int,
    offsets: np.ndarray,
    neighbours: np.ndarray,
    totals: np.ndarray,
    restart: float,
    key: int,
    visited: np.ndarray,
) -> None:
    """All walkers take each step together, so that their cache misses overlap."""
    edges = np.empty(stop - start, np.int64)
    for step in range(1, len(visited)):
        here, step_key = visited[step - 1], draw(key, step)
        for i in range(start, stop):
            prefetch(offsets, here[min(i + _AHEAD, stop - 1)])
            edge = _random_edge(offsets[here[i]], offsets[here[i] + 1], totals, draw(step_key, 2 * i))
            edges[i - start] = -1 if uniform(draw(step_key, 2 * i + 1)) < restart else edge
            prefetch(neighbours, edge)
        for i in range(start, stop):
            visited[step, i] = visited[0, i] if edges[i - start] < 0 else neighbours[edges[i - start]]


@inline
def _random_edge(first: int, end: int, totals: np.ndarray, bits: np.uint64) -> int:
    """Return -1 if there is none. `totals` are running sums of weights within each row, if edges have any."""
    if first == end or (len(totals) and totals[end - 1] == 0):
        return -1
    if not len(totals):
        return int(first + below(bits, end - first))
    return int(
        first + np.searchsorted(totals[first : end - 1], uniform(bits) * totals[end - 1], side="right")
    )


@kernel
def frontier_walk(
    offsets: np.ndarray, neighbours: np.ndarray, roots: np.ndarray, moves: int, key: int
) -> np.ndarray:
    """Move one walker at a time, chosen in proportion to its node's degree. Return the nodes that they reach.

    Exponential clocks that run at the degrees' rates make that choice, with no table to keep up.
    """
    visited, here = np.empty(moves, np.int32), roots.copy()
    clocks = [(_wait(offsets, root, draw(key, -1 - i)), i) for i, root in enumerate(roots)]
    heapq.heapify(clocks)
    for move in range(moves):
        if not clocks or clocks[0][0] == np.inf:  # every walker is at a dead end
            return visited[:move]
        time, i = clocks[0]
        first = offsets[here[i]]
        visited[move] = here[i] = neighbours[first + below(draw(key, 2 * move), offsets[here[i] + 1] - first)]
        heapq.heapreplace(clocks, (time + _wait(offsets, here[i], draw(key, 2 * move + 1)), i))
    return visited


@inline
def _wait(offsets: np.ndarray, node: int, bits: np.uint64) -> float:
    degree = offsets[node + 1] - offsets[node]
    return float(-np.log1p(-uniform(bits)) / degree) if degree else np.inf


def breadth_first(graph: Graph, roots: np.ndarray, depth: int, size: int, key: int) -> np.ndarray:
    """Return the nodes of each root's ball in turn, level by level. A ball holds at most `size` nodes."""
    size = min(size, graph.num_nodes)
    arguments = graph.offsets, graph.neighbours, roots, depth, size, key
    return np.concatenate(in_slices(_grow_balls, len(roots), 64 * size * len(roots), *arguments))


@kernel
def _grow_balls(
    start: int,
    stop: int,
    offsets: np.ndarray,
    neighbours: np.ndarray,
    roots: np.ndarray,
    depth: int,
    size: int,
    key: int,
) -> np.ndarray:
    balls, count = np.empty((stop - start) * size, np.int32), 0
    priorities = np.empty(size)
    for root in roots[start:stop]:
        ball, root_key = balls[count : count + size], draw(key, root)
        ball[0], level, held = root, 0, 1
        seen = {root}
        for _ in range(depth):
            if level < held < size:
                found = _next_level(
                    offsets, neighbours, ball[level:held], seen, ball[held:], priorities, root_key
                )
                level, held = held, held + found
        count += held
    return balls[:count]


@kernel
def _next_level(
    offsets: np.ndarray,
    neighbours: np.ndarray,
    level: np.ndarray,
    seen: set[int],
    out: np.ndarray,
    priorities: np.ndarray,
    key: int,
) -> int:
    """Fill `out` with the unseen neighbours of lowest priority: a uniform choice, if they do not all fit.

    Once it is full, few pass the test of priority, and the rest never touch the set.
    """
    room, found, highest = len(out), 0, 1.0
    for node in level:
        first, degree = offsets[node], offsets[node + 1] - offsets[node]
        scanned = min(degree, max(_LONGEST_SCAN, 2 * (room + len(seen))))
        skip = below(draw(key, -1 - node), degree) if scanned < degree else 0
        for i in range(scanned):  # of a hub, evenly spaced neighbours from a random start
            other = neighbours[first + (i if scanned == degree else (skip + i * degree // scanned) % degree)]
            priority = uniform(draw(key, other))
            if priority < highest and other not in seen:
                seen.add(other)
                found = min(found + 1, room)
                _keep_lowest(priorities, out, found, priority, other)
                highest = priorities[room - 1] if found == room else 1.0
    return found


@inline
def _keep_lowest(priorities: np.ndarray, items: np.ndarray, count: int, priority: float, item: int) -> None:
    """Insert into the first `count` entries, which are ascending, and let the highest fall off."""
    place = count - 1
    while place and priorities[place - 1] > priority:
        priorities[place], items[place] = priorities[place - 1], items[place - 1]
        place -= 1
    priorities[place], items[place] = priority, item
