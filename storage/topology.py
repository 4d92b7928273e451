"""A graph's edges as CSC in the working copy, built by a counting sort into a mapped file."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import xxhash

from graphmill.common.errors import InputError, examples
from graphmill.common.files import Place
from graphmill.common.jit import kernel, prefetch
from graphmill.storage.manifest import DST, SRC, Relation
from graphmill.storage.partitions import read_partitions
from graphmill.storage.vectors import is_number
from graphmill.storage.working_copy import derived, map_arrays, new_arrays

_AHEAD = 16
_ROW = "_key"  # stands for row numbers, since no user's column can have this name

Edges = Iterable[tuple[np.ndarray, ...]]  # sources, destinations and perhaps values, some at a time


class Topology:
    """An undirected edge appears at both ends, and a self-loop once. `hidden` nodes have no edges.

    `hidden_edges` has a packed bit for each row of the edge table, which is set to leave the row out.
    """

    def __init__(
        self,
        root: Place,
        relation: Relation,
        nodes: int,
        hidden: np.ndarray | None = None,
        hidden_edges: np.ndarray | None = None,
    ) -> None:
        self._root, self._relation, self._nodes, self._hidden = root, relation, nodes, hidden
        self._both_ways, self._hidden_edges = not relation.directed, hidden_edges
        self._derived: dict[tuple[str, str], list[np.ndarray]] = {}

    def derive(self, kind: str, recipe: str, build: Callable[[Path], None]) -> list[np.ndarray]:
        """Return cached arrays that depend only on these edges and on `recipe`."""
        if (kind, recipe) not in self._derived:
            hidden = [
                None if part is None else xxhash.xxh3_128_hexdigest(part.tobytes())
                for part in (self._hidden, self._hidden_edges)
            ]
            checksums = [partition.checksum for partition in self._relation.partitions]
            inputs = [recipe, self._nodes, self._both_ways, self._relation.weight, hidden, *checksums]
            self._derived[kind, recipe] = map_arrays(derived(kind, inputs, build))
        return self._derived[kind, recipe]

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
    def weights(self) -> np.ndarray:
        """Each edge's weight, in the order of the neighbours."""
        if not (column := self._relation.weight):
            raise InputError("Sampling by weight needs edge weights. Name their column in data.edges.weight.")

        def build(path: Path) -> None:
            with new_arrays(path, weights=(np.float32, len(self.csc[1]))) as (weights,):
                place_edges(self._edges(column), self.csc[0], weights, self._both_ways)

        return self.derive("weights", "", build)[0]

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
        """The row of the edge table behind each of `keys`."""

        def build(path: Path) -> None:
            with new_arrays(path, rows=(np.int64, len(self.csc[1]))) as (rows,):
                place_edges(self._edges(_ROW), self.csc[0], rows, self._both_ways)
                rows[:] = rows[np.argsort(self._unsorted_keys(), kind="stable")]

        return self.derive("rows-of-keys", "", build)[0]

    def has_edge(self, src: np.ndarray, dst: np.ndarray) -> np.ndarray:
        wanted = pair_keys(src, dst)
        if not len(self.keys):
            return np.zeros(wanted.shape, bool)
        return self.keys.take(np.searchsorted(self.keys, wanted), mode="clip") == wanted

    def _unsorted_keys(self) -> np.ndarray:
        return pair_keys(self.csc[1], np.repeat(np.arange(self._nodes), np.diff(self.csc[0])))

    def _edges(self, weight: str | None = None) -> Iterator[tuple[np.ndarray, ...]]:
        is_shown = np.ones(self._nodes, bool)
        is_shown[self._hidden if self._hidden is not None else []] = False
        columns, first = [SRC, DST] + ([weight] if weight and weight != _ROW else []), 0
        for table in read_partitions(self._root, self._relation.partitions, columns):
            start, first = first, first + len(table)
            if weight == _ROW:
                table = table.append_column(_ROW, pa.array(np.arange(start, first)))
            if self._hidden_edges is not None:
                bits = np.unpackbits(self._hidden_edges[start // 8 : first // 8 + 1])[start % 8 :]
                table = table.filter(bits[: len(table)] == 0)
            if self._hidden is not None:
                table = table.filter(is_shown[table[SRC].to_numpy()] & is_shown[table[DST].to_numpy()])
            ends = table[SRC].to_numpy(), table[DST].to_numpy()
            if weight == _ROW:
                yield *ends, table[_ROW].to_numpy()
            else:
                yield (*ends, _as_weights(table[weight], weight)) if weight else ends


def pair_keys(src: np.ndarray, dst: np.ndarray) -> np.ndarray:
    """Return one integer for each pair of nodes, which sorts by destination."""
    return dst.astype(np.int64) << 32 | src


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


def count_edges(edges: Edges, nodes: int, both_ways: bool) -> np.ndarray:
    """Return the offsets of the nodes' neighbour lists."""
    offsets = np.zeros(nodes + 1, np.int64)
    for src, dst in edges:
        _count(src, dst, both_ways, offsets[1:])
    return np.cumsum(offsets, out=offsets)


def place_edges(edges: Edges, offsets: np.ndarray, out: np.ndarray, both_ways: bool) -> None:
    """Fill each node's list with its edges' values or, if they have none, with their other ends."""
    cursors = offsets.copy()
    for src, dst, *values in edges:
        _place(src, dst, *(values * 2 or (src, dst)), both_ways, cursors, out)


@kernel
def _count(src: np.ndarray, dst: np.ndarray, both_ways: bool, degrees: np.ndarray) -> None:
    for i in range(len(src)):
        degrees[dst[i]] += 1
        degrees[src[i]] += both_ways and src[i] != dst[i]


@kernel
def _place(
    src: np.ndarray,
    dst: np.ndarray,
    forward: np.ndarray,
    backward: np.ndarray,
    both_ways: bool,
    cursors: np.ndarray,
    out: np.ndarray,
) -> None:
    for i in range(len(src)):
        soon, later = min(i + _AHEAD, len(src) - 1), min(i + 2 * _AHEAD, len(src) - 1)
        for ends in (src, dst):
            prefetch(cursors, ends[later])
            prefetch(out, cursors[ends[soon]])
        out[cursors[dst[i]]] = forward[i]
        cursors[dst[i]] += 1
        if both_ways and src[i] != dst[i]:
            out[cursors[src[i]]] = backward[i]
            cursors[src[i]] += 1


@kernel
def _sum_within_rows(offsets: np.ndarray, weights: np.ndarray, totals: np.ndarray) -> None:
    for node in range(len(offsets) - 1):
        total = 0.0
        for edge in range(offsets[node], offsets[node + 1]):
            total += weights[edge]
            totals[edge] = total
