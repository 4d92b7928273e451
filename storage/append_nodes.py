"""What an append does to one node type."""

import numpy as np
import pyarrow as pa

from graphmill.common.errors import InputError, examples
from graphmill.storage.append_tables import Files, read_keys, read_rows, require_features
from graphmill.storage.graph_tables import Nodes
from graphmill.storage.ids import IdIndex
from graphmill.storage.manifest import NODE, NodeType, Update
from graphmill.storage.sources import Source


class NodeAppend:
    """Changes one node type's `table`. It works in the parent's rows, which new nodes continue."""

    def __init__(self, parent: Nodes, table: NodeType, gaps: np.ndarray, files: Files) -> None:
        self.parent, self._table, self._files = parent, table, files
        self._rows_before_gaps = gaps - np.arange(len(gaps))
        self.is_bare = len(table.columns) == 1  # it has only ids
        self.is_deleted = np.zeros(parent.count, bool)
        self._fresh = IdIndex(pa.array([], parent.column_type(table.id)))
        self._new_values: pa.Table = pa.table({})

    def rows(self, ids: pa.ChunkedArray, may_add: bool = False) -> np.ndarray:
        """Return each id's row, or -1. A deleted node that is given again is a new one."""
        ids = ids.combine_chunks()
        rows = self.parent.index.find(ids)
        rest = np.flatnonzero((rows < 0) | self.is_deleted[rows])
        found = (self._fresh.add if may_add else self._fresh.find)(ids.take(rest))
        rows[rest] = np.where(found < 0, -1, self.parent.count + found)
        return rows

    def stored(self, rows: np.ndarray) -> np.ndarray:
        """Return the numbers that files use, which skip those of the nodes that earlier versions deleted."""
        return rows.astype(np.int64) + np.searchsorted(self._rows_before_gaps, rows, "right")

    def delete(self, source: Source) -> None:
        rows = np.unique(self.rows(read_keys(source, self.parent, [self._table.id])[0]))
        self.is_deleted[rows := rows[rows >= 0]] = True
        self._table.count -= len(rows)
        self._table.deletions += self._files.write(pa.table({NODE: self.stored(rows)}), "deleted-")

    def add(self, source: Source) -> None:
        given = read_rows(source, self.parent, [self._table.id])
        ids, values = given[self._table.id], given.drop_columns([self._table.id])
        is_new, rows = self.rows(ids) < 0, self.rows(ids, may_add=True)
        is_first = np.zeros(len(rows), bool)
        is_first[np.unique(rows, return_index=True)[1]] = True
        if (is_bad := ~is_first | (rows < 0)).any():
            raise InputError(
                f"The appended nodes repeat an id, or have one that is no {self._fresh.type}, such as "
                f"{examples(ids.filter(is_bad)[:4].to_pylist())}. Keep one row for each node."
            )
        self._new_values = given.filter(is_new)
        require_features(self._new_values, self.parent)
        if values.num_columns:
            updated = values.add_column(0, NODE, pa.array(self.stored(rows))).filter(~is_new)
            files = self._files.write(updated, "updated-")
            self._table.updates += [Update(**dict(file), columns=values.column_names) for file in files]

    def write_new(self) -> None:
        """Those that only edges named come last, with empty columns."""
        table, count, values = self._table, self._fresh.count, self._new_values
        columns = {NODE: self.stored(self.parent.count + np.arange(count)), table.id: self._fresh.ids}
        for name in [name for name in table.columns if name != table.id]:
            given = values[name].chunks if name in values.column_names else []
            kind = self.parent.column_type(name)
            columns[name] = pa.chunked_array([*given, pa.nulls(count - sum(map(len, given)), kind)], kind)
        table.partitions += self._files.write(pa.table(columns))
        table.count += count
        table.added += 0 if self.is_bare else count - len(values)
        if not table.count:
            raise InputError(f"This would delete every {table.name} of {self.parent}.")
