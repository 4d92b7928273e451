"""Index kernels. Random reads dominate them, so each prefetches well ahead of the item in hand."""

import numpy as np

from graphmill.common.buffers import recycled
from graphmill.common.jit import inline, kernel, prefetch
from graphmill.common.keys import below, draw
from graphmill.common.threads import in_slices

ALL = -1  # as a fanout
_AHEAD = 32
_LAG = 12


def pick(
    offsets: np.ndarray, rows: np.ndarray, fanout: int = ALL, key: int = 0, values: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Choose up to `fanout` entries from each of some rows, uniformly and without replacement.

    Return the offsets of the choice, and the chosen positions or, if given, the integer `values` there.
    A row's choice depends only on the key and the row, and not on which other rows are asked for.
    """
    values = np.empty(0, np.int64) if values is None else values
    picked_offsets = count_picks(offsets, rows, fanout)
    picked = recycled(picked_offsets[-1], values.dtype)
    in_slices(_pick, len(rows), 8 * len(picked), offsets, values, rows, key, picked_offsets, picked)
    return picked_offsets, picked


def fetch(values: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Return `values[positions]`."""
    fetched = recycled(len(positions), values.dtype)
    in_slices(_fetch, len(positions), 4 * len(positions), values, positions, fetched)
    return fetched


def count_picks(offsets: np.ndarray, rows: np.ndarray, fanout: int) -> np.ndarray:
    """Return the offsets that `pick` would."""
    picked_offsets = recycled(len(rows) + 1, np.int64)
    _count_picks(offsets, rows, fanout, picked_offsets)
    return picked_offsets


@kernel
def _count_picks(offsets: np.ndarray, rows: np.ndarray, fanout: int, picked_offsets: np.ndarray) -> None:
    picked_offsets[0] = 0
    for i, row in enumerate(rows):
        prefetch(offsets, rows[min(i + _AHEAD, len(rows) - 1)])
        degree = offsets[row + 1] - offsets[row]
        picked_offsets[i + 1] = picked_offsets[i] + (degree if fanout == ALL else min(degree, fanout))


@kernel
def _pick(
    start: int,
    stop: int,
    offsets: np.ndarray,
    values: np.ndarray,
    rows: np.ndarray,
    key: int,
    picked_offsets: np.ndarray,
    picked: np.ndarray,
) -> None:
    """A row's values are read some rows after they are chosen, so the wait for them overlaps the choosing."""
    for i in range(start, stop + _LAG):
        if i < stop:
            prefetch(offsets, rows[min(i + _AHEAD, stop - 1)])
            first, span = offsets[rows[i]], span_of(picked_offsets, i)
            choose(picked, span, offsets[rows[i] + 1] - first, draw(key, rows[i]))
            for n in range(span[0], span[1] if len(values) else span[0]):
                prefetch(values, first + picked[n])
        if i - _LAG >= start:
            first, span = offsets[rows[i - _LAG]], span_of(picked_offsets, i - _LAG)
            for n in range(*span):
                picked[n] = values[np.uint64(first + picked[n])] if len(values) else first + picked[n]


@inline
def span_of(offsets: np.ndarray, row: int) -> tuple[np.uint64, np.uint64]:
    """Unsigned, since Numba checks each signed index for being negative."""
    return np.uint64(offsets[row]), np.uint64(offsets[row + 1])


@inline
def choose(out: np.ndarray, span: tuple[np.uint64, np.uint64], degree: int, key: int) -> None:
    """Floyd's algorithm: one draw for each pick, whatever the degree."""
    count = int(np.int64(span[1] - span[0]))
    for n in range(count):
        slot, last = span[0] + np.uint64(n), degree - count + n
        out[slot] = last
        if degree > count:
            choice, earlier = below(draw(key, n), last + 1), span[0]
            while earlier < slot and out[earlier] != choice:
                earlier += np.uint64(1)
            out[slot] = choice if earlier == slot else last


@kernel
def _fetch(start: int, stop: int, values: np.ndarray, positions: np.ndarray, fetched: np.ndarray) -> None:
    for i in range(start, stop):
        prefetch(values, positions[min(i + 2 * _AHEAD, stop - 1)])
        fetched[i] = values[positions[i]]


@kernel
def count_at_most(ascending: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """Like `searchsorted` on the right, but all searches halve together, so their cache misses overlap."""
    counts, span = np.zeros(len(limits), np.int64), len(ascending) + 1
    while span > 1:
        half, span = span // 2, span - span // 2
        for i in range(len(limits)):
            counts[i] += half * (ascending[np.uint64(counts[i] + half - 1)] <= limits[i])
    return counts


def relabel(nodes: np.ndarray, bound: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct nodes in order of first appearance, and each node's place among them.

    `bound` exceeds every node.
    """
    return _numbered(nodes, bound)[:2]


def joined(*parts: np.ndarray) -> np.ndarray:
    """Concatenate lists of nodes."""
    return np.concatenate(parts, out=recycled(sum(map(len, parts)), np.int32))


def _numbered(nodes: np.ndarray, bound: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The table is indexed directly if that is small enough, else hashed: its cost follows the batch."""
    slots = bound if bound <= 32 * len(nodes) else 3 * len(nodes) + 1
    table, places = recycled(slots, np.int32), recycled(len(nodes), np.int32)
    distinct = recycled(len(nodes) + 1, nodes.dtype if bound > 2**31 else np.int32)
    table.fill(0)  # it holds a place, plus one
    return distinct[: _number(nodes, bound, table, distinct, places)], places, table


@kernel
def _number(
    nodes: np.ndarray, bound: int, table: np.ndarray, distinct: np.ndarray, places: np.ndarray
) -> int:
    count = 0
    for i, node in enumerate(nodes):
        prefetch(table, _home(table, bound, nodes[min(i + _AHEAD, len(nodes) - 1)]))
        slot = _slot(table, bound, distinct, node)
        is_new = table[slot] == 0
        distinct[count] = node  # kept only if new, which saves a branch
        count += is_new
        table[slot] += is_new * count
        places[i] = table[slot] - 1
    return count


@inline
def _home(table: np.ndarray, bound: int, node: int) -> int:
    return node if len(table) == bound else int(below(draw(0, node), len(table)))


@inline
def _slot(table: np.ndarray, bound: int, distinct: np.ndarray, node: int) -> int:
    slot = _home(table, bound, node)
    while len(table) != bound and table[slot] and distinct[table[slot] - 1] != node:
        slot = slot + 1 if slot + 1 < len(table) else 0
    return slot


def induce(offsets: np.ndarray, neighbours: np.ndarray, nodes: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the edges among some distinct nodes: offsets, sources as places in `nodes`, and positions."""
    table, sieve = _numbered(nodes, len(offsets) - 1)[2], _sieve(nodes)
    scanned = count_picks(offsets, nodes, ALL)
    arguments = offsets, neighbours, nodes, table, sieve, scanned
    parts = in_slices(_induce, len(nodes), 2 * int(scanned[-1]), *arguments)
    counts, sources, positions = map(np.concatenate, zip(*parts, strict=True))
    return np.concatenate([[0], np.cumsum(counts)]), sources, positions


@kernel
def _sieve(nodes: np.ndarray) -> np.ndarray:
    """Return a bit for each node, at its number modulo a size that stays in the cache."""
    words = 1
    while words < len(nodes):
        words *= 2
    sieve = np.zeros(words, np.int64)
    for node in nodes:
        sieve[(node >> 6) & (words - 1)] |= 1 << (node & 63)
    return sieve


@kernel
def _induce(
    start: int,
    stop: int,
    offsets: np.ndarray,
    neighbours: np.ndarray,
    nodes: np.ndarray,
    table: np.ndarray,
    sieve: np.ndarray,
    scanned: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Most neighbours are outside. The sieve drops them with no branch, and the table settles the rest."""
    room = scanned[stop] - scanned[start] + 1
    counts, sources, positions = (
        np.empty(stop - start, np.int64),
        np.empty(room, np.int32),
        np.empty(room, np.int64),
    )
    kept, mask = 0, len(sieve) - 1
    for i in range(start, stop):
        prefetch(offsets, nodes[min(i + _AHEAD, stop - 1)])
        for line in range(4):
            prefetch(neighbours, offsets[nodes[min(i + 4, stop - 1)]] + 16 * line)
        first = offsets[nodes[i]]
        row, before, sieved = neighbours[first : offsets[nodes[i] + 1]], kept, np.uint64(kept)
        for j in range(len(row)):
            positions[sieved] = j
            sieved += np.uint64((sieve[np.uint64((row[j] >> 6) & mask)] >> (row[j] & 63)) & 1)
        for j in positions[before : np.int64(sieved)]:
            place = table[_slot(table, len(offsets) - 1, nodes, row[j])]
            sources[kept], positions[kept] = place - 1, first + j
            kept += place > 0
        counts[i - start] = kept - before
    return counts, sources[:kept], positions[:kept]


@kernel
def insert_selves(offsets: np.ndarray, values: np.ndarray, selves: np.ndarray) -> np.ndarray:
    """Return the rows of `values`, each led by its entry of `selves`."""
    merged = np.empty(len(values) + len(selves), values.dtype)
    for row in range(len(selves)):
        merged[offsets[row] + row] = selves[row]
        source, target = values[offsets[row] : offsets[row + 1]], merged[offsets[row] + row + 1 :]
        for i in range(len(source)):
            target[i] = source[i]
    return merged


@kernel
def transpose(offsets: np.ndarray, sources: np.ndarray, num_src: int) -> tuple[np.ndarray, ...]:
    """Group edges by source. Return the groups' offsets, and each edge's destination and old position."""
    cursors = np.zeros(num_src + 2, np.int64)
    for source in sources:
        cursors[source + 2] += 1
    for i in range(1, len(cursors)):  # to load a kernel that calls np.cumsum, Numba imports SciPy
        cursors[i] += cursors[i - 1]
    destinations, edges = np.empty(len(sources), np.int32), np.empty(len(sources), np.int64)
    for row in range(len(offsets) - 1):
        for edge in range(offsets[row], offsets[row + 1]):
            place = cursors[sources[edge] + 1]
            destinations[place], edges[place] = row, edge
            cursors[sources[edge] + 1] += 1
    return cursors[:-1], destinations, edges
