"""Multilevel partitioning by size-constrained label propagation (Meyerhenke, Sanders and Schulz 2014).

Nodes gather into groups, and the groups become the nodes of a smaller level, until none can merge. The
smallest level is split into parts, which are refined at each level on the way back.
"""

import numpy as np

from graphmill.common.jit import kernel
from graphmill.common.keys import below, derive, draw
from graphmill.common.threads import in_slices
from graphmill.storage.clustering import kernels
from graphmill.storage.clustering.level import Level, Limits, even_limits, make_level
from graphmill.storage.clustering.seeding import grow_parts

_GATHER_SWEEPS = 2
_POLISH_SWEEPS = 2
_LEAST_SHRINKAGE = 0.1  # of the nodes with edges, for another level to be worth making
_SETTLED = 0.005  # of the nodes: when fewer move, another sweep is not worth making
_PARALLEL_EDGES = 2_000_000
_BATCHES = 32
_WORK_PER_EDGE = 4  # a read at random takes the time of several in order
_OVERFLOW = 3  # times its limit: enough for a part to take in a dense core that was split


def partition(level: Level, parts: int, seed: int) -> np.ndarray:
    """Return each node's part."""
    limits = even_limits(len(level.sizes), parts)
    finer: list[tuple[Level, np.ndarray]] = []
    while True:
        group = _gather(level, limits.most, derive(seed, "gather", len(finer)))
        merges = len(group) - (group.max() + 1)
        if merges <= _LEAST_SHRINKAGE * np.count_nonzero(np.diff(level.offsets)):
            break
        finer.append((level, group))
        level = contract(level, group)
    part = grow_parts(level, parts, limits.most)
    load = np.bincount(part, level.sizes, parts).astype(np.int32)
    while True:
        _refine(level, part, load, limits, derive(seed, "refine", len(finer)))
        if not finer:
            return part
        level, group = finer.pop()
        part = part[group]


def contract(level: Level, group: np.ndarray) -> Level:
    """Return the level that has a node for each group. Groups are numbered from 0, without gaps."""
    sizes = np.bincount(group, level.sizes)
    starts, members = _sort_by(group, len(sizes))
    pieces = in_slices(kernels.merge_edges, len(sizes), len(level.neighbours), level, group, starts, members)
    degrees, neighbours, weights = map(np.concatenate, zip(*pieces, strict=True))
    return make_level(np.concatenate([[0], degrees.cumsum()]), neighbours, weights, sizes)


def _gather(level: Level, most: int, key: int) -> np.ndarray:
    """Return each node's group, numbered without gaps. No group grows beyond `most`."""
    group, load = np.arange(len(level.sizes), dtype=np.int32), level.sizes.copy()
    nodes = _low_degrees_first(level.offsets, key)
    gain = np.empty(len(nodes), np.float32)
    for sweep in range(_GATHER_SWEEPS):
        _sweep(level, nodes, group, load, Limits(0, most), derive(key, sweep), gain)
    return (np.cumsum(load > 0, dtype=np.int32) - 1)[group]


def _refine(level: Level, part: np.ndarray, load: np.ndarray, limits: Limits, key: int) -> None:
    """Narrow the cut, and bring the parts within their limits as far as the sizes of the nodes allow."""
    before, gain = part.copy(), np.empty(len(part), np.float32)
    # A full part could take no node, however well tied. So let it overflow, then evict those least tied.
    loose = Limits(limits.least // 2, limits.most * _OVERFLOW)
    _sweep(level, np.arange(len(part), dtype=np.int32), part, load, loose, key, gain)
    rebalance(level, part, load, limits, gain)
    for sweep in range(_POLISH_SWEEPS):
        moved = np.flatnonzero(part != before)
        if len(moved) <= _SETTLED * len(part):
            break
        kernels.raise_gains(level, moved, gain)
        before[:] = part
        hopeful = np.flatnonzero(gain >= 0).astype(np.int32)
        _sweep(level, hopeful, part, load, limits, derive(key, sweep), gain)


def rebalance(level: Level, part: np.ndarray, load: np.ndarray, limits: Limits, gain: np.ndarray) -> None:
    """Drain the parts that are too large, then fill those too small. Exact where all sizes are 1."""
    if load.max() > limits.most:
        kernels.level_off(level, part, load, limits.most, gain)
    if load.min() < limits.least:
        kernels.level_off(level, part, load, limits.least, gain)


def _sweep(
    level: Level,
    nodes: np.ndarray,
    group: np.ndarray,
    load: np.ndarray,
    limits: Limits,
    key: int,
    gain: np.ndarray,
) -> None:
    """Offer each of `nodes` a move to the group that it is most tied to, and note its gain."""
    edges = len(level.neighbours) * len(nodes) // len(group)
    if edges < _PARALLEL_EDGES:
        kernels.move_in_turn(level, nodes, group, load, limits, key, gain)
        return
    # A batch chooses in parallel while nothing changes, then moves in order: any thread count agrees.
    work = _WORK_PER_EDGE * edges // _BATCHES
    for batch in np.array_split(nodes, _BATCHES):
        arguments = level, batch, group, load, limits.most, key, gain
        targets = np.concatenate(in_slices(kernels.propose_moves, len(batch), work, *arguments))
        kernels.accept_moves(level, batch, targets, group, load, limits, gain)


@kernel
def _low_degrees_first(offsets: np.ndarray, key: int) -> np.ndarray:
    """Order nodes by the octave of their degree, then at random. Hubs that chose first would clump."""
    nodes = np.zeros(len(offsets) - 1, np.int32)
    for i in range(len(nodes)):
        place = below(draw(key, i), i + 1)
        nodes[i], nodes[place] = nodes[place], i
    octaves = np.empty(len(nodes), np.int32)
    for i, node in enumerate(nodes):
        octaves[i] = np.log2(np.float32(offsets[node + 1] - offsets[node] + 1))
    return nodes[_sort_by(octaves, 64)[1]]


@kernel
def _sort_by(labels: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Counting sort: return where each label starts, and the positions in order of label."""
    starts = np.zeros(count + 2, np.int64)
    for label in labels:
        starts[label + 2] += 1
    starts = np.cumsum(starts)
    order = np.empty(len(labels), np.int32)
    for position, label in enumerate(labels):
        order[starts[label + 1]] = position
        starts[label + 1] += 1
    return starts[:-1], order
