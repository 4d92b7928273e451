"""A graph's edges as CSC in the working copy, built by a counting sort into a mapped file."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import DTypeLike

from graphmill.common.errors import InputError, examples
from graphmill.common.jit import inline, kernel, prefetch
from graphmill.common.threads import in_slices
from graphmill.storage.arrow_types import is_number
from graphmill.storage.edge_keys import are_among, pair_keys
from graphmill.storage.graph_tables import Edges
from graphmill.storage.pieces import pieces_in_flight
from graphmill.storage.times import ALWAYS
from graphmill.storage.working_copy import derived, map_arrays, new_arrays

_AHEAD = 32
_BLOCK = 4096
_RUN_BITS = 8
_WORK_PER_EDGE = 16
ROW, WEIGHT, TIME = "row", "weight", "time"  # what an edge can bring to a list, in place of its other end

Stream = Iterable[tuple[np.ndarray, ...]]  # sources, destinations and perhaps values, some at a time


class Hidden(NamedTuple):
    """What carries no messages."""

    nodes: np.ndarray | None = None
    edges: np.ndarray | None = None  # a packed bit for each edge of the graph


class Topology:
    """One relation's edges. An undirected edge appears at both ends, and a self-loop once."""

    slots, is_timed = 1, False  # see `RelationalTopology`

    def __init__(self, edges: Edges, nodes: int, hidden: Hidden) -> None:
        self._table, self._nodes, self._hidden = edges, nodes, hidden
        self._both_ways = not edges.relation.directed
        self._derived: dict[tuple[str, str], list[np.ndarray]] = {}

    @property
    def is_symmetric(self) -> bool:
        return self._both_ways

    @property
    def most_messages(self) -> int:
        """A bound on the length of the neighbours that needs no pass over the edges."""
        return self._table.count * (1 + self._both_ways)

    def derive(self, kind: str, recipe: str, build: Callable[[Path], None]) -> list[np.ndarray]:
        """Return cached arrays that depend only on these edges and on `recipe`."""
        if (kind, recipe) not in self._derived:
            self._derived[kind, recipe] = map_arrays(derived(kind, [recipe, *self._inputs()], build))
        return self._derived[kind, recipe]

    def into(self, nodes: range) -> "Topology":
        """Return only the edges that end in these nodes. Their lists keep their order."""
        return _EdgesInto(self, nodes)

    @cached_property
    def csc(self) -> list[np.ndarray]:
        """The offsets and the neighbours."""

        def build(path: Path) -> None:
            offsets = count_edges(self._edges(), self._nodes, self._both_ways)
            layout = {"offsets": (np.int64, len(offsets)), "neighbours": (np.int32, int(offsets[-1]))}
            with new_arrays(path, **layout) as arrays:
                arrays[0][:] = offsets
                place_edges(self._edges(), offsets, arrays[1], self._both_ways)

        return self.derive("topology", "", build)

    @property
    def segments(self) -> np.ndarray:
        return self.csc[0]

    def lists_of(self, edges: Edges) -> tuple[np.ndarray, np.ndarray]:
        """Return where a relation's sources start and end in the neighbours, for each of its `dst` nodes."""
        return self.segments[:-1][edges.dst.span], self.segments[1:][edges.dst.span]

    @property
    def rows(self) -> np.ndarray:
        """The edge behind each message, in the order of the neighbours."""
        return self._placed("rows", np.int64, ROW)

    @property
    def weights(self) -> np.ndarray:
        """Each message's weight."""
        self._require_weights()
        return self._placed("weights", np.float32, WEIGHT)

    @property
    def running_weights(self) -> np.ndarray:
        """The sum of the weights so far, within each node's neighbours."""

        def build(path: Path) -> None:
            with new_arrays(path, totals=(np.float64, len(self.weights))) as (totals,):
                _sum_within_rows(self.csc[0], self.weights, totals)

        return self.derive("running-weights", "", build)[0]

    @property
    def keys(self) -> np.ndarray:
        """The `pair_keys` of every message, ascending."""

        def build(path: Path) -> None:
            with new_arrays(path, keys=(np.int64, len(self.csc[1]))) as (keys,):
                keys[:] = self._unsorted_keys()
                keys.sort()

        return self.derive("keys", "", build)[0]

    @property
    def rows_of_keys(self) -> np.ndarray:
        """The edge behind each of `keys`."""

        def build(path: Path) -> None:
            with new_arrays(path, rows=(np.int64, len(self.csc[1]))) as (rows,):
                self._place(ROW, rows)
                rows[:] = rows[np.argsort(self._unsorted_keys(), kind="stable")]

        return self.derive("rows-of-keys", "", build)[0]

    def has_edge(self, src: np.ndarray, dst: np.ndarray) -> np.ndarray:
        return are_among(pair_keys(src, dst), self.keys)

    def messages_into(self, span: range, value: str | None, backward: bool = False) -> Stream:
        """Yield the messages that end in a range of nodes, with both of an undirected edge's spelled out."""
        for src, dst, *values in self._edges(value):
            src, dst = (dst, src) if backward else (src, dst)
            is_kept = (dst >= span.start) & (dst < span.stop)
            is_turned = (src >= span.start) & (src < span.stop) & (src != dst) & self._both_ways
            if is_kept.all() and not is_turned.any():
                yield src, dst, *values
                continue
            edges, turned = np.nonzero(np.stack([is_kept, is_turned], axis=1))
            src, dst = src[edges], dst[edges]
            yield np.where(turned, dst, src), np.where(turned, src, dst), *(each[edges] for each in values)

    def _placed(self, kind: str, dtype: DTypeLike, value: str | None) -> np.ndarray:
        def build(path: Path) -> None:
            with new_arrays(path, values=(dtype, int(self.segments[-1]))) as (values,):
                self._place(value, values)

        return self.derive(kind, "", build)[0]

    def _place(self, value: str | None, out: np.ndarray) -> None:
        place_edges(self._edges(value), self.csc[0], out, self._both_ways)

    def _require_weights(self) -> None:
        if not self._table.relation.weight:
            raise InputError("Sampling by weight needs edge weights. Name their column in data.edges.weight.")

    def _inputs(self) -> list[object]:
        edges = self._table
        hidden = [part is not None and xxhash.xxh3_128_hexdigest(part.tobytes()) for part in self._hidden]
        starts = edges.start, edges.src.start, edges.dst.start
        tables = [edges.table, *(nodes.table for nodes in (edges.src, edges.dst) if nodes.table.time)]
        checksums = [(table.time, [partition.checksum for partition in table.partitions]) for table in tables]
        return [self._nodes, starts, self._both_ways, edges.relation.weight, hidden, checksums]

    def _unsorted_keys(self) -> np.ndarray:
        return pair_keys(self.csc[1], np.repeat(np.arange(self._nodes), np.diff(self.csc[0])))

    def _edges(self, value: str | None = None) -> Iterator[tuple[np.ndarray, ...]]:
        edges, (hidden_nodes, hidden_edges) = self._table, self._hidden
        is_shown = np.ones(self._nodes, bool)
        is_shown[hidden_nodes if hidden_nodes is not None else []] = False
        weight = edges.relation.weight if value == WEIGHT else None
        for rows, src, dst, weights in edges.oldest_first(weight):
            arrays = [src, dst]
            if value == ROW:
                arrays.append(edges.start + np.r_[rows])
            elif value == TIME:
                arrays.append(np.full(len(src), ALWAYS) if edges.times is None else edges.times[rows])
            elif value:
                arrays.append(_as_weights(weights, weight) if weight else np.ones(len(src), np.float32))
            if hidden_edges is not None:
                places = edges.start + np.r_[rows]
                is_kept = (hidden_edges[places >> 3] << (places & 7)) & 0x80 == 0
                arrays = [array[is_kept] for array in arrays]
            if hidden_nodes is not None:
                is_kept = is_shown[arrays[0]] & is_shown[arrays[1]]
                arrays = [array[is_kept] for array in arrays]
            yield tuple(arrays)


class _EdgesInto(Topology):
    def __init__(self, whole: Topology, nodes: range) -> None:
        super().__init__(whole._table, whole._nodes, whole._hidden)
        self._whole, self._span, self._both_ways = whole, nodes, False

    def derive(self, kind: str, recipe: str, build: Callable[[Path], None]) -> list[np.ndarray]:
        return super().derive(f"shard-{kind}", f"{recipe} {self._span} {self._whole._both_ways}", build)

    def _edges(self, value: str | None = None) -> Iterator[tuple[np.ndarray, ...]]:
        yield from self._whole.messages_into(self._span, value)


def _as_weights(column: pa.ChunkedArray, name: str) -> np.ndarray:
    weights = (
        column.cast(pa.float32(), safe=False).to_numpy()
        if is_number(column.type)
        else np.full(len(column), -1)
    )
    if not (is_usable := np.isfinite(weights) & (weights >= 0)).all():
        bad = examples(column.filter(~is_usable)[:4].to_pylist())
        raise InputError(
            f"The edge weight {name!r} holds {bad}. To sample by weight, all must be numbers, 0 or more."
        )
    return weights


def count_edges(edges: Stream, nodes: int, both_ways: bool) -> np.ndarray:
    """Return the offsets of the nodes' neighbour lists."""
    offsets = np.zeros(nodes + 1, np.int64)
    for src, dst in edges:
        _count(src, dst, both_ways, offsets[1:])
    return np.cumsum(offsets, out=offsets)


def place_edges(edges: Stream, offsets: np.ndarray, out: np.ndarray, both_ways: bool) -> None:
    """Fill each node's list with its edges' values or, if they have none, with their other ends.

    Each thread fills the lists of its own nodes, so their order is the same for any number of threads.
    """
    cursors, shares = offsets.copy(), 1 << (pieces_in_flight().bit_length() - 1)
    for src, dst, *values in edges:
        arguments = shares, src, dst, *(values * 2 or (src, dst)), both_ways, cursors, out
        in_slices(_place, shares, _WORK_PER_EDGE * len(src), *arguments)


@kernel
def _count(src: np.ndarray, dst: np.ndarray, both_ways: bool, degrees: np.ndarray) -> None:
    for i in range(len(src)):
        prefetch(degrees, src[min(i + 2 * _AHEAD, len(src) - 1)])
        degrees[dst[i]] += 1
        degrees[src[i]] += both_ways and src[i] != dst[i]


@kernel
def _place(
    start: int,
    stop: int,
    shares: int,
    src: np.ndarray,
    dst: np.ndarray,
    forward: np.ndarray,
    backward: np.ndarray,
    both_ways: bool,
    cursors: np.ndarray,
    out: np.ndarray,
) -> None:
    """Place the messages into some shares of the nodes, which are picked a block at a time with no branch."""
    nodes, values = np.empty(2 * _BLOCK, np.uint64), np.empty(2 * _BLOCK, out.dtype)
    for block in range(0, len(src), _BLOCK):
        count = np.uint64(0)
        for i in range(np.uint64(block), np.uint64(min(block + _BLOCK, len(src)))):
            nodes[count], values[count] = dst[i], forward[i]
            count += np.uint64(_is_in_shares(dst[i], start, stop, shares))
            nodes[count], values[count] = src[i], backward[i]
            count += np.uint64(_is_in_shares(src[i], start, stop, shares) & (src[i] != dst[i]) & both_ways)
        _append(nodes[:count], values, cursors, out)


@inline
def _is_in_shares(node: int, start: int, stop: int, shares: int) -> bool:
    """Short runs of nodes take turns, since sorted edges reach only a narrow range at a time."""
    share = node >> _RUN_BITS & (shares - 1)
    return (start <= share) & (share < stop)


@inline
def _append(nodes: np.ndarray, values: np.ndarray, cursors: np.ndarray, out: np.ndarray) -> None:
    last = len(nodes) - 1
    for i in range(len(nodes)):
        prefetch(cursors, nodes[np.uint64(min(i + 2 * _AHEAD, last))])
        prefetch(out, cursors[nodes[np.uint64(min(i + _AHEAD, last))]])
        out[np.uint64(cursors[nodes[i]])] = values[i]
        cursors[nodes[i]] += 1


@kernel
def _sum_within_rows(offsets: np.ndarray, weights: np.ndarray, totals: np.ndarray) -> None:
    for node in range(len(offsets) - 1):
        total = 0.0
        for edge in range(offsets[node], offsets[node + 1]):
            total += weights[edge]
            totals[edge] = total
