"""Importing the node table: number its ids, check its features, and write it in partitions."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from graphmill.common.errors import InputError, examples
from graphmill.common.files import scratch_files
from graphmill.storage.arrow_types import is_text
from graphmill.storage.columns import Columns
from graphmill.storage.external_sort import KEY, merged, sorted_runs
from graphmill.storage.ids import IdIndex, as_ids, integers_if_exact
from graphmill.storage.manifest import NODE, NodeType
from graphmill.storage.matrices import filling
from graphmill.storage.node_order import NodeOrder
from graphmill.storage.partitions import PartitionWriter, describe_columns
from graphmill.storage.pieces import regroup
from graphmill.storage.sources import Data, NodeSource
from graphmill.storage.tables import Table
from graphmill.storage.times import require_times
from graphmill.storage.vectors import checked_batches, feature_columns

_GLANCE_BYTES = 2**20


class NodeImport:
    def __init__(
        self, name: str, source: NodeSource | None, writer: PartitionWriter, piece: int, data: Data
    ) -> None:
        self.name, self._source, self._writer, self._piece = name, source, writer, piece
        self._id = source.id if source else "id"
        self._table = Table(source, name, [self._id]) if source else None
        self._features: list[str] = []
        self._columns = pa.schema([])
        self._listed = 0
        self._index: IdIndex | None = None
        self._edges_are_text = True
        self.may_grow = source is None or data.unknown_nodes == "add"
        self.clock: dict[str, pa.DataType] = {}
        if source and self._table:
            self._table.require(self._id, "data.nodes.id")
            self._features = feature_columns(self._table, source.features, "data.nodes.features", [NODE, KEY])
            self.clock = time_column(self._table, source.time, "data.nodes.time")

    def read(self) -> None:
        """Number the table's ids by row. Without a table, the edges supply them."""
        if self._table:
            self._table.parse_once(self._writer.root)
            self._index = number_ids(self._table, self._id, "node", self._piece)

    def number(self, ids: pa.Array, from_text: bool) -> np.ndarray:
        """Return the rows of some edges' ends, or -1."""
        self._index = self._index or IdIndex(ids[:0])
        self._edges_are_text &= from_text
        return self._index.add(ids) if self.may_grow else self._index.find(ids)

    def count(self) -> int:
        if self._index is None:
            raise InputError(f"The edge table has no rows, and there is no {self.name} table.")
        return self._index.count

    def write(self, order: NodeOrder, keeps_vectors: bool) -> NodeType:
        """With `keeps_vectors`, the rows fill this machine's working copy on their way."""
        assert self._index
        ids, self._index = self._index.ids, None
        ids = integers_if_exact(ids) if not self._source and self._edges_are_text else ids

        def keyed() -> Iterator[pa.RecordBatch]:
            first = 0
            for columns, count in self._other_columns(len(ids)):
                rows, first = slice(first, first + count), first + count
                numbers = order.numbers_of(self.name, rows)
                yield pa.record_batch({KEY: numbers, self._id: ids[rows].combine_chunks(), **columns})

        if order.is_clustered:
            tables = merged(sorted_runs(keyed(), self._writer.root, self._piece), self._piece)
        else:
            tables = regroup(keyed(), self._piece)
        with scratch_files(self._features if keeps_vectors else []) as drafts:
            tables = filling(tables, len(ids), drafts)
            self._writer.write(table.rename_columns({KEY: NODE}) for table in tables)
            stored = self._describe(ids)
            Columns(self._writer.root, 0, stored, "node").adopt_matrices(drafts)
        self._table = None  # and with it any rows that it had set aside
        return stored

    def _describe(self, ids: pa.ChunkedArray) -> NodeType:
        source = self._source
        return NodeType(
            name=self.name,
            id=self._id,
            count=len(ids),
            added=len(ids) - self._listed if self._table else 0,
            columns={self._id: str(ids.type), **describe_columns(self._columns)},
            features=self._features,
            features_listed=source is not None and source.features is not None,
            time=source.time if source else None,
            partitions=self._writer.partitions,
        )

    def _other_columns(self, nodes: int) -> Iterator[tuple[dict[str, pa.Array], int]]:
        """Yield the table's columns but its id, and then empty ones for the nodes that only edges named."""
        row_bytes = 16
        for batch in checked_batches(self._table, self._features, self._piece // 4) if self._table else ():
            if self._source and self._source.time:
                require_times(batch[self._source.time], next(iter(self.clock)), self._listed)
            others = batch.drop_columns([self._id])
            self._columns, row_bytes = others.schema, 16 + batch.nbytes // len(batch)
            self._listed += len(batch)
            yield dict(zip(others.column_names, others.columns, strict=True)), len(batch)
        step = 1 + self._piece // (4 * row_bytes)
        for first in range(self._listed, nodes, step):
            count = min(step, nodes - first)
            yield {field.name: pa.nulls(count, field.type) for field in self._columns}, count


def time_column(table: Table, column: str | None, setting: str) -> dict[str, pa.DataType]:
    """Return the column's type, if there is one, under its name for messages."""
    if column is None:
        return {}
    table.require(column, setting)
    kind = table.schema.field(column).type
    if is_text(kind) and not any(map(len, table.batches(_GLANCE_BYTES, [column]))):
        kind = pa.null()  # a CSV file with no rows
    return {f"{table.name}: column {column!r}": kind}


def number_ids(table: Table, column: str, noun: str, piece: int) -> IdIndex:
    place = f"{table.name}: column {column!r}"
    chunks, count = [], 0
    for batch in table.batches(piece, [column]):
        chunks.append(as_ids(batch[column], place, count))
        count += len(batch)
    if not count:
        raise InputError(f"{table.name} has no rows. It needs at least one {noun}.")
    ids = integers_if_exact(pa.chunked_array(chunks)) if table.is_text else pa.chunked_array(chunks)
    index = IdIndex(ids)
    if index.count < count:
        numbers = np.concatenate([index.find(chunk) for chunk in ids.chunks])
        row = int(np.argmax(numbers != np.arange(count)))
        raise InputError(
            f"{place} repeats {count - index.count:,} ids, such as {examples([ids[row].as_py()])} "
            f"in rows {numbers[row] + 1} and {row + 1}. Keep one row for each {noun}."
        )
    return index
