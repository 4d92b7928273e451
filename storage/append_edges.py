"""What an append does to one relation."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from graphmill.common.errors import InputError, examples
from graphmill.common.jit import kernel
from graphmill.common.threads import in_slices
from graphmill.storage.append_nodes import NodeAppend
from graphmill.storage.append_tables import Files, read_keys, read_rows, require_features
from graphmill.storage.edge_keys import are_among, ends_of, pair_keys
from graphmill.storage.graph import Graph
from graphmill.storage.graph_tables import Edges
from graphmill.storage.manifest import DST, SRC, EdgeDeletion, Relation
from graphmill.storage.sources import Source


class _Lists(NamedTuple):
    """The sources of a relation's row v are `neighbours[firsts[v] : ends[v]] - src_start`."""

    firsts: np.ndarray
    ends: np.ndarray
    neighbours: np.ndarray
    src_start: int


class EdgeAppend:
    """Changes one relation's `table`. Its keys pair the rows that `NodeAppend` works in."""

    def __init__(
        self, graph: Graph, parent: Edges, table: Relation, types: dict[str, NodeAppend], files: Files
    ) -> None:
        self._graph, self._parent, self._table, self._files = graph, parent, table, files
        self._src, self._dst = types[table.src_type], types[table.dst_type]
        self._deleted = np.empty(0, np.int64)  # keys, ascending

    def lose_deleted_nodes(self) -> None:
        src, dst, directed = self._src.is_deleted, self._dst.is_deleted, self._table.directed
        if src.any() or dst.any():
            # A node's directed edges out are in other nodes' lists.
            rows = np.arange(len(dst)) if directed and src.any() else np.flatnonzero(dst)
            self._table.count -= _count_lost(self._lists(), rows, src, dst, directed)

    def delete(self, source: Source) -> None:
        table = self._table
        ids = read_keys(source, self._parent, [table.src, table.dst])
        src, dst = self._src.rows(ids[0]), self._dst.rows(ids[1])
        keys = np.unique(pair_keys(src, dst, table.directed)[(src | dst) >= 0])
        copies = self._copies(keys)
        self._deleted, table.count = keys[copies > 0], table.count - int(copies.sum())
        files = self._files.write(pa.table(self._stored_ends(self._deleted)), "deleted-")
        table.deletions += [EdgeDeletion(**dict(file), after=len(table.partitions)) for file in files]

    def add(self, source: Source, unknown_nodes: str | None) -> None:
        table = self._table
        given = read_rows(source, self._parent, [table.src, table.dst])
        require_features(given, self._parent)
        src, dst = self._rows_of_ends(given, unknown_nodes)
        rows = np.flatnonzero((src | dst) >= 0)
        table.dropped += len(given) - len(rows)
        keys = pair_keys(src[rows], dst[rows], directed=table.directed or bool(table.columns))
        order = np.argsort(keys, kind="stable")
        rows, keys = rows[order], keys[order]
        if not table.columns:  # a bare edge is stored once
            is_old = (self._copies(keys) > 0) & ~are_among(keys, self._deleted)
            keys = keys[~is_old & (np.diff(keys, prepend=-1) > 0)]
            table.collapsed += len(rows) - len(keys)
        columns = self._stored_ends(keys)
        for name in table.columns:
            absent = pa.nulls(len(rows), self._parent.column_type(name))
            columns[name] = given[name].take(rows) if name in given.column_names else absent
        table.partitions += self._files.write(pa.table(columns))
        table.count += len(keys)

    def _rows_of_ends(self, given: pa.Table, unknown_nodes: str | None) -> list[np.ndarray]:
        """By default, edges may add nodes only to a type that has nothing but ids."""
        ends = [(self._src, given[self._table.src]), (self._dst, given[self._table.dst])]
        may_add = [unknown_nodes == "add" if unknown_nodes else nodes.is_bare for nodes, _ in ends]
        rows = [nodes.rows(ids, may_add=adds) for (nodes, ids), adds in zip(ends, may_add, strict=True)]
        if (is_unknown := (rows[0] | rows[1]) < 0).any() and unknown_nodes != "drop":
            some = [ids.filter(own < 0)[:4].to_pylist() for (_, ids), own in zip(ends, rows, strict=True)]
            fault, mend = (
                "is not in the graph",
                "Append those nodes too, or set --unknown-nodes to add or drop",
            )
            if all(adds for adds, unknown in zip(may_add, some, strict=True) if unknown):
                fault, mend = "does not fit the type of the graph's ids", "Import the graph with text ids"
            raise InputError(
                f"{is_unknown.sum():,} of {len(given):,} appended edges have an end that {fault}, "
                f"such as {examples(dict.fromkeys(some[0] + some[1]))}. {mend}."
            )
        return rows

    def _stored_ends(self, keys: np.ndarray) -> dict[str, Any]:
        src, dst = ends_of(keys)
        return {SRC: self._src.stored(src), DST: self._dst.stored(dst)}

    def _lists(self) -> _Lists:
        firsts, ends = self._graph.topology.lists_of(self._parent)
        return _Lists(firsts, ends, self._graph.neighbours, self._parent.src.start)

    def _copies(self, keys: np.ndarray) -> np.ndarray:
        """Count the parent's edges between each of some ascending pairs. Of equal keys, the first counts."""
        counts, (sources, destinations) = np.zeros(len(keys), np.int64), ends_of(keys)
        groups = np.flatnonzero(np.diff(destinations, prepend=-1, append=-1))
        arguments = self._lists(), groups, sources, destinations, counts
        in_slices(_count_copies, max(0, len(groups) - 1), 64 * len(keys), *arguments)
        return counts


@kernel
def _count_copies(
    start: int,
    stop: int,
    lists: _Lists,
    groups: np.ndarray,
    sources: np.ndarray,
    destinations: np.ndarray,
    counts: np.ndarray,
) -> None:
    """A group of pairs shares a destination, so even a hub's list is read only once."""
    for group in range(start, stop):
        first, end = groups[group], groups[group + 1]
        wanted, dst = sources[first:end], destinations[first]
        if dst < len(lists.ends):  # or else it is a new node
            for neighbour in lists.neighbours[lists.firsts[dst] : lists.ends[dst]]:
                place = np.searchsorted(wanted, neighbour - lists.src_start)
                if place < len(wanted) and wanted[place] == neighbour - lists.src_start:
                    counts[first + place] += 1


@kernel
def _count_lost(
    lists: _Lists, rows: np.ndarray, src_deleted: np.ndarray, dst_deleted: np.ndarray, directed: bool
) -> int:
    """Count the edges with a deleted end, from the lists of `rows`. An undirected one may be in two."""
    lost = 0
    for dst in rows:
        for neighbour in lists.neighbours[lists.firsts[dst] : lists.ends[dst]]:
            src = neighbour - lists.src_start
            if directed:
                lost += src_deleted[src] or dst_deleted[dst]
            else:
                lost += not src_deleted[src] or src <= dst
    return lost
