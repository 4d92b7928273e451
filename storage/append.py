"""A new graph version from a change. Only the change is written: all else is the parent's files."""

import secrets
from datetime import UTC, datetime
from typing import Any, Literal, Self

import numpy as np
import pyarrow as pa
from pydantic import model_validator

from graphmill.common.errors import InputError, examples, suggest
from graphmill.common.files import Place, remove_folder
from graphmill.common.jit import kernel
from graphmill.common.section import Section, as_input_error
from graphmill.common.threads import in_slices
from graphmill.storage.edits import deleted_nodes, edge_keys
from graphmill.storage.graph import Graph, open_graph
from graphmill.storage.ids import IdIndex, as_ids
from graphmill.storage.importer import all_or_nothing
from graphmill.storage.manifest import DST, NODE, SRC, Edit, Manifest, Partition, versions
from graphmill.storage.partitions import PartitionWriter, regroup
from graphmill.storage.sources import Source
from graphmill.storage.tables import Table
from graphmill.storage.times import require_times
from graphmill.storage.vectors import checked_batches

_PIECE_BYTES = 2**25


class Change(Section):
    """Deletions come first, so an edge or a node that is deleted and given again is replaced."""

    nodes: Source | None = None
    edges: Source | None = None
    delete_nodes: Source | None = None
    delete_edges: Source | None = None
    unknown_nodes: Literal["refuse", "add", "drop"] | None = None

    @model_validator(mode="after")
    def _need_a_table(self) -> Self:
        if not (self.nodes or self.edges or self.delete_nodes or self.delete_edges):
            raise ValueError("give nodes, edges, or those to delete.")
        return self


def append(graph: str | Place, **tables: Any) -> Graph:
    """Make the next version from `nodes`, `edges`, `delete_nodes` and `delete_edges`: paths, or tables.

    A node that the graph has takes the values of the columns given, and keeps the others.
    """
    with as_input_error("append"):
        change = Change.model_validate(tables)
    parent = open_graph(graph)
    if parent.version != versions(parent.path)[-1] and str(graph).endswith(f"@{parent.version}"):
        raise InputError(f"{parent} is not the newest version. Append to {parent.path}.")
    while True:
        folder = parent.path / "data" / secrets.token_hex(8)
        with all_or_nothing(folder):
            manifest = _Append(parent, change, folder).run()
        if manifest.commit_after(parent.path, parent.version):
            return Graph(parent.path, manifest.version)
        remove_folder(folder)  # another writer came first, and its nodes have taken these numbers
        parent = open_graph(parent.path)


class _Append:
    """Works in the parent's node numbers, which new nodes continue, and stores the ones with gaps."""

    def __init__(self, parent: Graph, change: Change, folder: Place) -> None:
        if parent.manifest.graphs:
            raise InputError(
                f"{parent} is a collection of graphs, which cannot be appended to. Import it again."
            )
        if len(parent.types) + len(parent.relations) > 2:
            raise InputError(
                f"{parent} has several types or relations, so it cannot be appended to. Import it again."
            )
        self.parent, self.change, self.folder = parent, change, folder
        self.manifest = Manifest.read(parent.path, parent.version)
        self.nodes, self.edges = self.manifest.node_types[0], self.manifest.relations[0]
        gone = deleted_nodes(parent.path, self.manifest)
        self._live_before_gaps = gone - np.arange(len(gone))
        self.index, self.fresh = IdIndex(parent.ids), IdIndex(parent.ids[:0])
        self.is_deleted = np.zeros(parent.num_nodes, bool)
        self.deleted_pairs, self.new_rows = np.empty(0, np.int64), list[pa.Table]()

    def run(self) -> Manifest:
        change = self.change
        for source, step in [
            (change.delete_nodes, self.delete_nodes),
            (change.delete_edges, self.delete_edges),
            (change.nodes, self.add_nodes),
            (change.edges, self.add_edges),
        ]:
            if source:
                step(source)
        self.write_new_nodes()
        if not self.nodes.count:
            raise InputError(f"This would delete every node of {self.parent}.")
        self.manifest.source, self.manifest.created = None, datetime.now(UTC)
        return self.manifest

    def delete_nodes(self, source: Source) -> None:
        table = self.read(source, "node", [self.nodes.id], only_keys=True)
        nodes = np.unique(self.numbers(table[self.nodes.id]))
        self.is_deleted[nodes := nodes[nodes >= 0]] = True
        self.nodes.count -= len(nodes)
        self.nodes.deletions += self.edits("deleted-nodes", pa.table({NODE: self.stored(nodes)}))
        directed = self.edges.directed  # its edges out are in other nodes' lists
        rows = np.arange(self.parent.num_nodes) if directed else nodes
        self.edges.count -= _count_lost(*self.lists(), rows, self.is_deleted, directed)

    def delete_edges(self, source: Source) -> None:
        table = self.read(source, "edge", [self.edges.src, self.edges.dst], only_keys=True)
        src, dst = (self.numbers(column) for column in table.columns)
        keys = np.unique(edge_keys(src, dst, self.edges.directed)[(src | dst) >= 0])
        copies = self.copies(keys)
        self.deleted_pairs, self.edges.count = keys[copies > 0], self.edges.count - int(copies.sum())
        ends = {SRC: self.stored(self.deleted_pairs & 0xFFFFFFFF), DST: self.stored(self.deleted_pairs >> 32)}
        self.edges.deletions += self.edits("deleted-edges", pa.table(ends), after=len(self.edges.partitions))

    def add_nodes(self, source: Source) -> None:
        table = self.conformed(self.read(source, "node", [self.nodes.id]), self.parent, [self.nodes.id])
        ids = table[self.nodes.id]
        is_new = self.numbers(ids) < 0
        numbers = self.numbers(ids, may_add=True)
        if (numbers < 0).any() or len(np.unique(numbers)) < len(numbers):
            bad = np.setdiff1d(
                np.arange(len(numbers)), np.unique(numbers, return_index=True)[1][int((numbers < 0).any()) :]
            )
            raise InputError(
                f"The appended nodes repeat an id, or have one that is no {self.index.type}, such as "
                f"{examples(ids.take(bad[:4]).to_pylist())}. Keep one row for each node."
            )
        values = table.drop_columns([self.nodes.id])
        if is_new.any():
            self.require_features(values.filter(is_new), self.parent, "New nodes")
            self.new_rows.append(values.filter(is_new))
        if values.num_columns:
            updated = values.add_column(0, NODE, pa.array(self.stored(numbers))).filter(~is_new)
            self.nodes.updates += self.edits("updated-nodes", updated, columns=values.column_names)

    def add_edges(self, source: Source) -> None:
        ends, edges = [self.edges.src, self.edges.dst], self.edges
        table = self.conformed(self.read(source, "edge", ends), self.parent.edges, ends)
        self.require_features(table, self.parent.edges, "New edges")
        policy = self.change.unknown_nodes or ("add" if len(self.nodes.columns) == 1 else "refuse")
        src, dst = (self.numbers(table[name], may_add=policy == "add") for name in ends)
        if (unknown := (src | dst) < 0).any() and policy != "drop":
            ids = [
                *table[ends[0]].filter(src < 0)[:4].to_pylist(),
                *table[ends[1]].filter(dst < 0)[:4].to_pylist(),
            ]
            raise InputError(
                f"{unknown.sum():,} of {len(table):,} appended edges have an end that is not in the graph, "
                f"such as {examples(dict.fromkeys(ids))}. Append those nodes too, or set --unknown-nodes "
                "to add or drop."
            )
        edges.dropped += int(unknown.sum())
        keys = edge_keys(src, dst, directed=edges.directed or bool(edges.columns))[~unknown]
        rows = np.flatnonzero(~unknown)[order := np.argsort(keys, kind="stable")]
        keys = keys[order]
        if not edges.columns:  # a bare edge is stored once
            is_old = (self.copies(keys) > 0) & ~np.isin(keys, self.deleted_pairs)
            keys, given = keys[~is_old & (np.diff(keys, prepend=-1) > 0)], len(keys)
            edges.collapsed += given - len(keys)
        columns = {SRC: self.stored(keys & 0xFFFFFFFF), DST: self.stored(keys >> 32)}
        for name in edges.columns:
            absent = pa.nulls(len(rows), self.parent.edges.column_type(name))
            columns[name] = table[name].take(rows) if name in table.column_names else absent
        edges.partitions += self.write("edges-0", pa.table(columns))
        edges.count += len(keys)

    def write_new_nodes(self) -> None:
        """Those that only edges named come last, with empty columns."""
        count, listed = self.fresh.count, sum(map(len, self.new_rows))
        columns = {NODE: self.stored(self.parent.num_nodes + np.arange(count)), self.nodes.id: self.fresh.ids}
        for name in [name for name in self.nodes.columns if name != self.nodes.id]:
            given = [
                chunk for rows in self.new_rows if name in rows.column_names for chunk in rows[name].chunks
            ]
            kind = self.parent.column_type(name)
            columns[name] = pa.chunked_array([*given, pa.nulls(count - sum(map(len, given)), kind)], kind)
        self.nodes.partitions += self.write("nodes-0", pa.table(columns))
        self.nodes.count += count
        self.nodes.added += (count - listed) * (len(self.nodes.columns) > 1)

    def read(self, source: Source, noun: str, keys: list[str], only_keys: bool = False) -> pa.Table:
        table = Table(source, noun, keys)
        for key in keys:
            if key not in table.schema.names:
                hint = suggest(key, table.schema.names)
                raise InputError(
                    f"{table.name} has no column {key!r}, as the graph's {noun} table had. {hint}"
                )
        stored = self.nodes if noun == "node" else self.edges
        features = [] if only_keys else [name for name in stored.features if name in table.schema.names]
        batches = list(checked_batches(table, features, _PIECE_BYTES))
        rows = pa.Table.from_batches(batches) if batches else table.schema.empty_table()
        for key in keys:
            ids = as_ids(rows[key].combine_chunks(), f"{table.name}: column {key!r}")
            rows = rows.set_column(rows.schema.get_field_index(key), key, ids)
        return rows.select(keys) if only_keys else rows

    def conformed(self, table: pa.Table, stored: Any, keys: list[str]) -> pa.Table:
        """Give each column the type that the graph has for it."""
        for place, name in enumerate(table.column_names):
            try:
                if name not in keys:
                    table = table.set_column(place, name, table[name].cast(kind := stored.column_type(name)))
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError):
                raise InputError(
                    f"The appended column {name!r} holds {table[name].type} values, such as "
                    f"{examples(table[name].drop_null()[:2].to_pylist())}, but the graph's are {kind}."
                ) from None
        return table

    def require_features(self, table: pa.Table, stored: Any, subject: str) -> None:
        if time := stored.table.time:
            times = table[time] if time in table.column_names else pa.nulls(len(table))
            require_times(times, f"The appended {stored.noun}s' column {time!r}", 0)
        if absent := [name for name in stored.table.features if name not in table.column_names]:
            raise InputError(
                f"{subject} need the feature column {absent[0]!r}. Add it to the appended table."
            )

    def numbers(self, ids: pa.ChunkedArray, may_add: bool = False) -> np.ndarray:
        """Return each id's number, or -1. A deleted node that is given again is a new one."""
        ids = ids.combine_chunks()
        numbers = self.index.find(ids)
        rest = np.flatnonzero((numbers < 0) | self.is_deleted[numbers])
        found = (self.fresh.add if may_add else self.fresh.find)(ids.take(rest))
        numbers[rest] = np.where(found < 0, -1, self.parent.num_nodes + found)
        return numbers

    def stored(self, numbers: np.ndarray) -> np.ndarray:
        return numbers.astype(np.int64) + np.searchsorted(self._live_before_gaps, numbers, "right")

    def lists(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return where each node's neighbours start and end, without the reverse of directed edges."""
        segments, slots = self.parent.topology.segments, self.parent.topology.slots
        return segments[:-1:slots], segments[1::slots], self.parent.neighbours

    def copies(self, keys: np.ndarray) -> np.ndarray:
        """Count the parent's edges between each pair."""
        counts = np.zeros(len(keys), np.int64)
        arguments = *self.lists(), keys, self.edges.directed, counts
        in_slices(_count_copies, len(keys), 64 * len(keys), *arguments)
        return counts

    def write(self, name: str, table: pa.Table) -> list[Partition]:
        writer = PartitionWriter(self.parent.path, self.folder / name)
        rows = max(1, _PIECE_BYTES * len(table) // max(1, table.nbytes))
        writer.write(regroup(filter(len, table.to_batches(rows)), _PIECE_BYTES))
        return writer.partitions

    def edits(self, name: str, table: pa.Table, **fields: Any) -> list[Edit]:
        return [Edit(**dict(partition), **fields) for partition in self.write(name, table)]


@kernel
def _count_copies(
    start: int,
    stop: int,
    firsts: np.ndarray,
    ends: np.ndarray,
    neighbours: np.ndarray,
    keys: np.ndarray,
    directed: bool,
    counts: np.ndarray,
) -> None:
    for i in range(start, stop):
        src, dst = keys[i] & 0xFFFFFFFF, keys[i] >> 32
        if max(src, dst) < len(ends):
            if not directed and ends[src] - firsts[src] < ends[dst] - firsts[dst]:
                src, dst = dst, src  # the shorter list has it too
            for neighbour in neighbours[firsts[dst] : ends[dst]]:
                counts[i] += neighbour == src


@kernel
def _count_lost(
    firsts: np.ndarray,
    ends: np.ndarray,
    neighbours: np.ndarray,
    rows: np.ndarray,
    is_deleted: np.ndarray,
    directed: bool,
) -> int:
    """Count the edges with a deleted end, from the lists of `rows`. One between two such is in both."""
    lost = 0
    for node in rows:
        for other in neighbours[firsts[node] : ends[node]]:
            if directed:
                lost += is_deleted[node] or is_deleted[other]
            else:
                lost += not is_deleted[other] or other <= node
    return lost
