"""Importing the edge table: turn ids into node numbers, sort by destination, and write partitions."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from graphmill.common.errors import InputError, examples
from graphmill.storage.edge_sort import KEY, sort_edges
from graphmill.storage.ids import IdIndex, as_ids, integers_if_exact
from graphmill.storage.manifest import DST, SRC, Relation
from graphmill.storage.partitions import PartitionWriter, describe_columns, regroup
from graphmill.storage.sources import Data
from graphmill.storage.tables import Table
from graphmill.storage.vectors import checked_batches, feature_columns


class EdgeImport:
    def __init__(self, data: Data, writer: PartitionWriter, piece: int) -> None:
        self._data, self._writer, self._piece = data, writer, piece
        source = data.edges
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
        self._rows = self._dropped = 0
        self._unknown: dict[object, None] = {}

    def write(self, index: IdIndex | None) -> tuple[Relation, pa.ChunkedArray]:
        """Store the edges. Return their record and every node's id, new ones included."""
        self._index = index
        runs = regroup(self._keyed_batches(), self._piece)
        self._writer.write(map(_with_ends, sort_edges(runs, self._writer.root, self._piece)))
        if self._index is None:
            raise InputError(f"{self._table.name} has no rows, and there is no node table.")
        count = sum(partition.rows for partition in self._writer.partitions)
        relation = Relation(
            **self._data.edges.model_dump(include={"src", "dst", "weight", "time"}),
            directed=self._data.directed,
            count=count,
            collapsed=self._rows - self._dropped - count,
            dropped=self._dropped,
            columns=describe_columns(self._attributes),
            features=self._features,
            partitions=self._writer.partitions,
        )
        ids = self._index.ids
        return relation, integers_if_exact(ids) if index is None and self._table.is_text else ids

    def _keyed_batches(self) -> Iterator[pa.RecordBatch]:
        for batch in checked_batches(self._table, self._features, self._piece // 4):
            src, dst = (self._number(batch[column], column) for column in self._ends)
            known = (src | dst) >= 0
            if not self._data.directed and not len(self._attributes):  # both spellings must collapse
                src, dst = np.minimum(src, dst), np.maximum(src, dst)
            self._rows += len(batch)
            self._dropped += len(batch) - int(known.sum())
            attributes = batch.drop_columns(self._ends)
            self._attributes = attributes.schema
            keyed = pa.record_batch([dst << 32 | src, *attributes.columns], [KEY, *attributes.schema.names])
            yield keyed if known.all() else keyed.filter(known)
        if self._dropped and self._data.unknown_nodes != "drop":
            raise InputError(self._describe_unknown())

    def _number(self, values: pa.Array, column: str) -> np.ndarray:
        ids = as_ids(values, f"{self._table.name}: column {column!r}", self._rows)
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
            f"{self._table.name}: {self._dropped:,} of {self._rows:,} edges have an end that {fault}, "
            f"such as {examples(self._unknown)}. {mend}."
        )


def _with_ends(table: pa.Table) -> pa.Table:
    keys = table[KEY].to_numpy()
    attributes = {name: table[name] for name in table.column_names if name != KEY}
    return pa.table({SRC: keys & 0xFFFFFFFF, DST: keys >> 32, **attributes})
