"""Importing the node table: number its ids, check its features, and write it in partitions."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from graphmill.common.errors import InputError, examples
from graphmill.storage.ids import IdIndex, as_ids, integers_if_exact
from graphmill.storage.manifest import NODE, NodeType
from graphmill.storage.partitions import PartitionWriter, describe_columns, regroup
from graphmill.storage.sources import NodeSource
from graphmill.storage.tables import Table
from graphmill.storage.vectors import checked_batches, feature_columns


class NodeImport:
    def __init__(self, source: NodeSource | None, writer: PartitionWriter, piece: int) -> None:
        self.index: IdIndex | None = None  # without a table, the edges supply it
        self._writer, self._piece = writer, piece
        self._id = source.id if source else "id"
        self._table = Table(source, "node", [self._id]) if source else None
        self._features: list[str] = []
        self._schema: pa.Schema | None = None
        self._listed = 0
        if source and self._table:
            self._table.require(self._id, "data.nodes.id")
            self._features = feature_columns(self._table, source.features, "data.nodes.features", [NODE])

    def write_listed(self) -> None:
        """Number and store the nodes of the table, in its order."""
        if self._table:
            self.index = self._number_ids(self._table)
            self._writer.write(regroup(self._numbered_rows(self._table, self.index.ids), self._piece))

    def finish(self, ids: pa.ChunkedArray) -> NodeType:
        """Store the nodes that only edges named, with every other column empty."""
        schema = self._schema or pa.schema({NODE: pa.int64(), self._id: ids.type})
        others = {field.name: field.type for field in schema if field.name not in (NODE, self._id)}
        rows = max(
            1, self._piece // (16 + 4 * sum(getattr(kind, "list_size", 2) for kind in others.values()))
        )

        def added(first: int) -> pa.Table:
            some = ids[first : first + rows]
            empty = {name: pa.nulls(len(some), kind) for name, kind in others.items()}
            return pa.table({NODE: np.arange(first, first + len(some)), self._id: some, **empty}, schema)

        self._writer.write(map(added, range(self._listed, len(ids), rows)))
        return NodeType(
            id=self._id,
            count=len(ids),
            added=len(ids) - self._listed if self._table else 0,
            columns=describe_columns(schema),
            features=self._features,
            partitions=self._writer.partitions,
        )

    def _number_ids(self, table: Table) -> IdIndex:
        place = f"{table.name}: column {self._id!r}"
        chunks, count = [], 0
        for batch in table.batches(self._piece, [self._id]):
            chunks.append(as_ids(batch[self._id], place, count))
            count += len(batch)
        if not count:
            raise InputError(f"{table.name} has no rows. A graph needs at least one node.")
        ids = integers_if_exact(pa.chunked_array(chunks)) if table.is_text else pa.chunked_array(chunks)
        index = IdIndex(ids)
        if index.count < count:
            numbers = np.concatenate([index.find(chunk) for chunk in ids.chunks])
            row = int(np.argmax(numbers != np.arange(count)))
            raise InputError(
                f"{place} repeats {count - index.count:,} ids, such as {examples([ids[row].as_py()])} "
                f"in rows {numbers[row] + 1} and {row + 1}. Keep one row for each node."
            )
        return index

    def _numbered_rows(self, table: Table, ids: pa.ChunkedArray) -> Iterator[pa.RecordBatch]:
        for batch in checked_batches(table, self._features, self._piece // 4):
            first, self._listed = self._listed, self._listed + len(batch)
            own_ids = ids[first : self._listed].combine_chunks()
            batch = batch.set_column(batch.schema.get_field_index(self._id), self._id, own_ids)
            batch = batch.add_column(0, NODE, pa.array(np.arange(first, self._listed)))
            self._schema = batch.schema
            yield batch
