"""Reading a version that appends have changed: stored partitions, with the later changes applied on the way.

Stored node numbers never change. Deleted nodes leave gaps in them, which readers see closed.
"""

from collections.abc import Callable, Sequence
from functools import cached_property, partial

import numpy as np
import pyarrow as pa
import xxhash

from graphmill.common.files import Place
from graphmill.storage.edge_keys import are_among, pair_keys
from graphmill.storage.manifest import DST, NODE, SRC, Manifest, NodeType, Partition, Relation
from graphmill.storage.partitions import EditedPartition, Reader, read_partitions


def as_edited(root: Place, manifest: Manifest) -> tuple[Manifest, dict[str, np.ndarray]]:
    """Return a manifest whose partitions read as the version has them, and each node type's gaps."""
    types = {table.name: _NodeEdits(root, table) for table in manifest.node_types}
    relations = [
        _EdgeEdits(root, table, types[table.src_type], types[table.dst_type]) for table in manifest.relations
    ]
    tables = {
        "node_types": [nodes.edited() for nodes in types.values()],
        "relations": [edges.edited() for edges in relations],
    }
    return manifest.model_copy(update=tables), {name: nodes.gone for name, nodes in types.items()}


class _NodeEdits:
    def __init__(self, root: Place, table: NodeType) -> None:
        self._root, self.table = root, table
        deleted = [file[NODE].to_numpy() for file in read_partitions(root, table.deletions, [NODE])]
        self.gone = np.sort(np.concatenate([np.empty(0, np.int64), *deleted]))  # their stored numbers
        self._updates: dict[str, tuple[np.ndarray, pa.ChunkedArray]] = {}

    def edited(self) -> NodeType:
        partitions, first = [], 0
        for stored in self.table.partitions:
            span, first = range(first, first + stored.rows), first + stored.rows
            low, high = np.searchsorted(self.gone, [span.start, span.stop]).tolist()
            edits = self.table.updates, self.table.deletions
            partitions.append(_edited(stored, edits, partial(self._apply, span), rows=len(span) - high + low))
        return self.table.model_copy(update={"partitions": partitions})

    def renumbered(self, stored: np.ndarray) -> np.ndarray:
        """Return these numbers with the gaps closed, or -1 for a deleted node."""
        return self._closed[stored] if len(self.gone) else stored

    @cached_property
    def _closed(self) -> np.ndarray:
        is_live = np.ones(self.table.count + len(self.gone), bool)
        is_live[self.gone] = False
        return np.where(is_live, np.cumsum(is_live) - 1, -1)

    def _apply(self, span: range, read: Reader, columns: list[str]) -> pa.Table:
        table, changed = read(columns), {}
        kept = np.flatnonzero(self.renumbered(np.arange(span.start, span.stop)) >= 0)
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

    def _newest(self, name: str) -> tuple[np.ndarray, pa.ChunkedArray]:
        """Return the nodes whose value in a column was changed, ascending, and the last value of each."""
        if name not in self._updates:
            updates = [update for update in self.table.updates if name in update.columns]
            if not updates:
                return np.empty(0, np.int64), pa.chunked_array([], pa.null())
            table = pa.concat_tables(read_partitions(self._root, updates, [NODE, name]))
            nodes, from_end = np.unique(table[NODE].to_numpy()[::-1], return_index=True)
            self._updates[name] = nodes, table[name].take(len(table) - 1 - from_end)
        return self._updates[name]


class _EdgeEdits:
    def __init__(self, root: Place, table: Relation, src: _NodeEdits, dst: _NodeEdits) -> None:
        self._root, self._table, self._src, self._dst = root, table, src, dst

    def edited(self) -> Relation:
        partitions = []
        for number, stored in enumerate(self._table.partitions):
            later = [deletion for deletion in self._table.deletions if number < deletion.after]
            edits = later, self._src.table.deletions, self._dst.table.deletions
            apply = partial(self._apply, len(later))
            partitions.append(_edited(stored, edits, apply, stored.rows, self._table.directed))
        return self._table.model_copy(update={"partitions": partitions})

    def _apply(self, later: int, read: Reader, columns: list[str]) -> pa.Table:
        """The last `later` deletions came after this partition."""
        table = read(list(dict.fromkeys([SRC, DST, *columns])))
        src, dst = self._src.renumbered(table[SRC].to_numpy()), self._dst.renumbered(table[DST].to_numpy())
        is_kept = (src | dst) >= 0
        if later:
            is_kept &= ~are_among(self._keys(table), self._deleted_pairs[-later])
        table = table.set_column(0, SRC, pa.array(src)).set_column(1, DST, pa.array(dst))
        return table.select(columns).filter(is_kept)

    @cached_property
    def _deleted_pairs(self) -> list[np.ndarray]:
        """The sorted keys of each deletion together with all those after it."""
        keys = list(map(self._keys, read_partitions(self._root, self._table.deletions, [SRC, DST])))
        return [np.sort(np.concatenate(keys[first:])) for first in range(len(keys))]

    def _keys(self, table: pa.Table) -> np.ndarray:
        return pair_keys(table[SRC].to_numpy(), table[DST].to_numpy(), self._table.directed)


def _edited(
    stored: Partition,
    edits: Sequence[Sequence[Partition]],
    apply: Callable[[Reader, list[str]], pa.Table],
    rows: int,
    directed: bool = True,
) -> Partition:
    """The new checksum covers all that decides the rows, since it keys what is derived from them."""
    if not any(edits):
        return stored
    inputs = stored.checksum, [[file.checksum for file in files] for files in edits], directed
    fields = dict(stored) | {"rows": rows, "checksum": xxhash.xxh3_128_hexdigest(ascii(inputs).encode())}
    return EditedPartition(**fields, stored=stored, apply=apply)
