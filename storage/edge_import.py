"""Importing the edge table: turn ids into node numbers, sort by destination, and write partitions."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from graphmill.common.errors import InputError, examples
from graphmill.common.jit import kernel
from graphmill.storage.external_sort import KEY, sort_by_key, spill
from graphmill.storage.ids import IdIndex, as_ids, integers_if_exact
from graphmill.storage.manifest import DST, SRC, Relation
from graphmill.storage.node_order import NodeOrder, ends
from graphmill.storage.partitions import PartitionWriter, describe_columns, regroup
from graphmill.storage.sources import Data
from graphmill.storage.tables import Table
from graphmill.storage.vectors import checked_batches, feature_columns


class EdgeImport:
    def __init__(self, data: Data, writer: PartitionWriter, piece: int) -> None:
        self._data, self._writer, self._piece = data, writer, piece
        source = self._source = data.edge_tables[0]
        self._ends = [source.src, source.dst]
        self._table = Table(source, "edge", self._ends)
        for role in ("src", "dst", "weight", "time"):
            if column := getattr(source, role):
                self._table.require(column, f"data.edges.{role}")
        if source.src == source.dst:
            raise InputError(f"data.edges.src and dst both name the column {source.src!r}. Name two columns.")
        reserved = [name for name in (SRC, DST, KEY) if name not in self._ends]
        self._features = feature_columns(self._table, source.features, "data.edges.features", reserved)
        self._attributes = pa.schema(field for field in self._table.schema if field.name not in self._ends)
        self.pending: list[pa.RecordBatch] = []
        self._seen = self._dropped = 0
        self._unknown: dict[object, None] = {}

    def read(self, index: IdIndex | None) -> pa.ChunkedArray:
        """Set the edges aside, by their ends' rows in the node table. Return all ids, new ones included."""
        self._index = index
        self.pending = spill(regroup(self._keyed_batches(), self._piece), self._writer.root)
        if self._index is None:
            raise InputError(f"{self._table.name} has no rows, and there is no node table.")
        return (
            integers_if_exact(self._index.ids) if index is None and self._table.is_text else self._index.ids
        )

    def write(self, order: NodeOrder) -> Relation:
        either_way = not self._data.directed and not len(self._attributes)  # both spellings must collapse

        def renumbered() -> Iterator[pa.Table]:
            while self.pending:  # the spill file goes when the last of these does
                batch = self.pending.pop(0)
                keys = _renumber(batch[KEY].to_numpy(), order.numbers, either_way)
                yield pa.table(batch.set_column(0, KEY, pa.array(keys)))

        def with_ends(table: pa.Table) -> pa.Table:
            src, dst = ends(table[KEY].to_numpy())
            order.count_cut(src, dst)
            return table.set_column(0, DST, pa.array(dst)).add_column(0, SRC, pa.array(src))

        self._writer.write(map(with_ends, sort_by_key(renumbered(), self._writer.root, self._piece)))
        count = sum(partition.rows for partition in self._writer.partitions)
        return Relation(
            **self._source.model_dump(include={"src", "dst", "weight", "time"}),
            directed=self._data.directed,
            count=count,
            collapsed=self._seen - self._dropped - count,
            dropped=self._dropped,
            columns=describe_columns(self._attributes),
            features=self._features,
            features_listed=self._source.features is not None,
            partitions=self._writer.partitions,
        )

    def _keyed_batches(self) -> Iterator[pa.RecordBatch]:
        for batch in checked_batches(self._table, self._features, self._piece // 4):
            src, dst = (self._number(batch[column], column) for column in self._ends)
            known = (src | dst) >= 0
            self._seen += len(batch)
            self._dropped += len(batch) - int(known.sum())
            attributes = batch.drop_columns(self._ends)
            self._attributes = attributes.schema
            keyed = pa.record_batch([dst << 32 | src, *attributes.columns], [KEY, *attributes.schema.names])
            yield keyed if known.all() else keyed.filter(known)
        if self._dropped and self._data.unknown_nodes != "drop":
            raise InputError(self._describe_unknown())

    def _number(self, values: pa.Array, column: str) -> np.ndarray:
        ids = as_ids(values, f"{self._table.name}: column {column!r}", self._seen)
        if self._index is None:
            self._index = IdIndex(ids[:0])
        may_add = self._data.nodes is None or self._data.unknown_nodes == "add"
        numbers = self._index.add(ids) if may_add else self._index.find(ids)
        if len(self._unknown) <= 3:
            self._unknown |= dict.fromkeys(ids.take(np.flatnonzero(numbers < 0)[:100]).to_pylist())
        return numbers

    def _describe_unknown(self) -> str:
        fault, mend = "does not fit the type of the other ids", "Save all ids as text"
        if self._data.nodes and self._data.unknown_nodes == "refuse":
            fault = "is not in the node table"
            mend = "Add those nodes, or set data.unknown_nodes (--unknown-nodes) to add or drop"
        return (
            f"{self._table.name}: {self._dropped:,} of {self._seen:,} edges have an end that {fault}, "
            f"such as {examples(self._unknown)}. {mend}."
        )


@kernel
def _renumber(keys: np.ndarray, numbers: np.ndarray, either_way: bool) -> np.ndarray:
    renumbered = np.empty_like(keys)
    for i, key in enumerate(keys):
        src, dst = np.int64(numbers[key & 0xFFFFFFFF]), np.int64(numbers[key >> 32])
        renumbered[i] = max(src, dst) << 32 | min(src, dst) if either_way else dst << 32 | src
    return renumbered
