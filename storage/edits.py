"""Reading a version that appends have changed: stored partitions, with the later changes applied on the way.

Stored node numbers never change. Deleted nodes leave gaps in them, which readers see closed.
"""

from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

from graphmill.common.files import Place
from graphmill.storage.manifest import DST, NODE, SRC, Edit, Manifest, Partition, StoredTable
from graphmill.storage.partitions import EditedPartition, read_partitions
from graphmill.storage.topology import pair_keys


def edge_keys(src: np.ndarray, dst: np.ndarray, directed: bool) -> np.ndarray:
    src, dst = (src, dst) if directed else (np.minimum(src, dst), np.maximum(src, dst))
    return pair_keys(src, dst)


def deleted_nodes(root: Place, manifest: Manifest) -> np.ndarray:
    """Return their stored numbers, ascending."""
    tables = read_partitions(root, manifest.node_types[0].deletions, [NODE])
    return np.sort(np.concatenate([np.empty(0, np.int64), *(table[NODE].to_numpy() for table in tables)]))


def as_edited(root: Place, manifest: Manifest) -> Manifest:
    """Return a manifest whose partitions read as the version has them."""
    nodes, edges = manifest.node_types[0], manifest.relations[0]
    if not (nodes.updates or nodes.deletions or edges.deletions):
        return manifest
    edits, first = _Edits(root, manifest), 0
    node_parts, edge_parts = [], []
    for partition in nodes.partitions:
        span, first = range(first, first + partition.rows), first + partition.rows
        rows = partition.rows - int(np.ptp(np.searchsorted(edits.gone, [span.start, span.stop])))
        applied = [*nodes.updates, *nodes.deletions]
        node_parts.append(_edited(partition, applied, edits.of_nodes, span, rows=rows))
    for number, partition in enumerate(edges.partitions):
        later = [deletion for deletion in edges.deletions if number < deletion.after]
        edge_parts.append(_edited(partition, [*later, *nodes.deletions], edits.of_edges, len(later)))
    return manifest.model_copy(
        update={"node_types": [_with(nodes, node_parts)], "relations": [_with(edges, edge_parts)]}
    )


def _with(table: StoredTable, partitions: list[Partition]) -> StoredTable:
    return table.model_copy(update={"partitions": partitions})


def _edited(stored: Partition, edits: list[Edit], apply: Any, where: Any, **changed: int) -> Partition:
    if not edits:
        return stored
    checksum = xxhash.xxh3_128_hexdigest(" ".join(part.checksum for part in [stored, *edits]).encode())
    fields = dict(stored) | changed | {"checksum": checksum}  # which keys all that is derived from it
    return EditedPartition(**fields, stored=stored, apply=lambda read, columns: apply(read, columns, where))


class _Edits:
    def __init__(self, root: Place, manifest: Manifest) -> None:
        self._root, self._nodes, self._edges = root, manifest.node_types[0], manifest.relations[0]
        self.gone = deleted_nodes(root, manifest)
        self._updates: dict[str, tuple[np.ndarray, pa.ChunkedArray]] = {}

    def of_nodes(self, read: Any, columns: list[str], span: range) -> pa.Table:
        table, changed = read(columns), {}
        kept = np.arange(len(span))
        if len(self.gone):
            kept = kept[self._closed[span.start : span.stop] >= 0]
        for name in columns:
            nodes, values = self._newest(name)
            here = slice(*np.searchsorted(nodes, [span.start, span.stop]))
            if here.start == here.stop and len(kept) == len(span):
                changed[name] = table[name]
                continue
            rows = np.arange(len(span))
            rows[nodes[here] - span.start] = len(span) + np.arange(here.stop - here.start)
            both = pa.chunked_array([*table[name].chunks, *values[here].chunks], table[name].type)
            changed[name] = both.take(rows[kept])
        return pa.table(changed)

    def of_edges(self, read: Any, columns: list[str], later: int) -> pa.Table:
        """The last `later` deletions came after this partition."""
        table = read(list(dict.fromkeys([SRC, DST, *columns])))
        src, dst = table[SRC].to_numpy(), table[DST].to_numpy()
        is_kept = np.ones(len(table), bool)
        if later:
            keys = self._deleted_pairs[-later]
            mine = edge_keys(src, dst, self._edges.directed)
            is_kept &= keys.take(np.searchsorted(keys, mine), mode="clip") != mine
        if len(self.gone):
            src, dst = self._closed[src], self._closed[dst]
            is_kept &= (src | dst) >= 0
            table = table.set_column(0, SRC, pa.array(src)).set_column(1, DST, pa.array(dst))
        return table.select(columns).filter(is_kept)

    @cached_property
    def _closed(self) -> np.ndarray:
        """Each stored number with the gaps closed, or -1."""
        is_live = np.ones(self._nodes.count + len(self.gone), bool)
        is_live[self.gone] = False
        return np.where(is_live, np.cumsum(is_live) - 1, -1)

    @cached_property
    def _deleted_pairs(self) -> list[np.ndarray]:
        """The sorted keys of each deletion together with all those after it."""
        tables = read_partitions(self._root, self._edges.deletions, [SRC, DST])
        keys = [
            edge_keys(table[SRC].to_numpy(), table[DST].to_numpy(), self._edges.directed) for table in tables
        ]
        return [np.sort(np.concatenate(keys[first:])) for first in range(len(keys))]

    def _newest(self, name: str) -> tuple[np.ndarray, pa.ChunkedArray]:
        """Return the nodes whose value in a column was changed, ascending, and the last value of each."""
        if name not in self._updates:
            updates = [update for update in self._nodes.updates if name in update.columns]
            if not updates:
                return np.empty(0, np.int64), pa.chunked_array([], pa.null())
            table = pa.concat_tables(read_partitions(self._root, updates, [NODE, name]))
            nodes, from_end = np.unique(table[NODE].to_numpy()[::-1], return_index=True)
            self._updates[name] = nodes, table[name].take(len(table) - 1 - from_end)
        return self._updates[name]
