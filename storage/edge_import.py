"""Importing the edge table: turn ids into node numbers, sort by destination, and write partitions."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from graphmill.common.errors import InputError, examples
from graphmill.common.jit import kernel
from graphmill.storage.edge_keys import ends_of, pair_keys
from graphmill.storage.external_sort import KEY, merged, sorted_runs
from graphmill.storage.ids import as_ids
from graphmill.storage.manifest import DST, SRC, Relation
from graphmill.storage.node_import import NodeImport, time_column
from graphmill.storage.node_order import NodeOrder
from graphmill.storage.partitions import PartitionWriter, describe_columns
from graphmill.storage.pieces import read_ahead, spill
from graphmill.storage.sources import Data, EdgeSource
from graphmill.storage.tables import Table
from graphmill.storage.times import require_times
from graphmill.storage.vectors import checked_batches, feature_columns


class EdgeImport:
    def __init__(
        self,
        source: EdgeSource,
        data: Data,
        src: NodeImport,
        dst: NodeImport,
        writer: PartitionWriter,
        piece: int,
    ) -> None:
        self._source, self._data, self._writer, self._piece = source, data, writer, piece
        self._nodes, self.types = (src, dst), (src.name, dst.name)
        self._ends = [source.src, source.dst]
        self._table = Table(source, source.relation, self._ends)
        for role in ("src", "dst", "weight"):
            if column := getattr(source, role):
                self._table.require(column, f"data.edges.{role}")
        self.clock = time_column(self._table, source.time, "data.edges.time")
        if source.src == source.dst:
            raise InputError(f"data.edges.src and dst both name the column {source.src!r}. Name two columns.")
        reserved = [name for name in (SRC, DST, KEY) if name not in self._ends]
        self._features = feature_columns(self._table, source.features, "data.edges.features", reserved)
        self._attributes = pa.schema(field for field in self._table.schema if field.name not in self._ends)
        self._is_declared = data.directed if source.directed is None else source.directed
        self._directed = self._is_declared or src.name != dst.name
        self._either_way = not self._directed and not len(self._attributes)  # both spellings must collapse
        self._sorts_early = data.clusters == 1  # the nodes keep their rows, so one spill will do
        self.pending: list[pa.RecordBatch] = []
        self._seen = self._dropped = 0
        self._unknown: dict[object, None] = {}
        self._unknown_in: set[str] = set()  # columns

    def read(self) -> None:
        """Set the edges aside, by their ends' rows in the node tables."""
        keyed = map(self._keyed, checked_batches(self._table, self._features, self._piece // 4))
        self.pending = self._runs(keyed) if self._sorts_early else spill(read_ahead(keyed), self._writer.root)
        if self._dropped and self._data.unknown_nodes != "drop":
            raise InputError(self._describe_unknown())

    def write(self, order: NodeOrder) -> Relation:
        def with_ends(table: pa.Table) -> pa.Table:
            src, dst = ends_of(table[KEY].to_numpy())
            order.count_cut(src, dst, *self.types)
            return table.set_column(0, DST, pa.array(dst)).add_column(0, SRC, pa.array(src))

        if not self._sorts_early:
            self.pending = self._runs(self._renumbered(order) if order.is_clustered else self.pending)
        self._writer.write(map(with_ends, merged(self.pending, self._piece)))
        self.pending = []  # and the spill file goes with them
        count = sum(partition.rows for partition in self._writer.partitions)
        return Relation(
            **self._source.model_dump(include={"src", "dst", "weight", "time", "src_type", "dst_type"}),
            name=self._source.relation,
            directed=self._directed,
            reverse=self._data.reverse or not self._is_declared,
            count=count,
            collapsed=self._seen - self._dropped - count,
            dropped=self._dropped,
            columns=describe_columns(self._attributes),
            features=self._features,
            features_listed=self._source.features is not None,
            partitions=self._writer.partitions,
        )

    def _runs(self, keyed: Iterable[pa.RecordBatch]) -> list[pa.RecordBatch]:
        return sorted_runs(keyed, self._writer.root, self._piece)

    def _renumbered(self, order: NodeOrder) -> Iterator[pa.RecordBatch]:
        numbers = [order.numbers[name] for name in self.types]
        for batch in self.pending:
            keys = _renumber(batch[KEY].to_numpy(), *numbers, self._either_way)
            yield batch.set_column(0, KEY, pa.array(keys))

    def _keyed(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        src, dst = (self._number(batch, *end) for end in zip(self._ends, self._nodes, strict=True))
        if self._source.time:
            require_times(batch[self._source.time], next(iter(self.clock)), self._seen)
        self._seen += len(batch)
        attributes = batch.drop_columns(self._ends)
        self._attributes = attributes.schema
        keys = pair_keys(src, dst, directed=not self._either_way)  # negative if an end is unknown
        keyed = pa.record_batch([keys, *attributes.columns], [KEY, *attributes.schema.names])
        if keys.min() < 0:
            keyed = keyed.filter(keys >= 0)
            self._dropped += len(batch) - len(keyed)
        return keyed

    def _number(self, batch: pa.RecordBatch, column: str, nodes: NodeImport) -> np.ndarray:
        ids = as_ids(batch[column], f"{self._table.name}: column {column!r}", self._seen)
        numbers = nodes.number(ids, self._table.is_text)
        if numbers.min(initial=0) < 0:
            self._unknown_in.add(column)
            if len(self._unknown) <= 3:
                self._unknown |= dict.fromkeys(ids.take(np.flatnonzero(numbers < 0)[:100]).to_pylist())
        return numbers

    def _describe_unknown(self) -> str:
        fault, mend = "does not fit the type of the other ids", "Save all ids as text"
        if closed := dict.fromkeys(nodes.name for nodes in self._nodes if not nodes.may_grow):
            fault = f"is not in the {' or '.join(closed)} table"
            mend = "Add those nodes, or set data.unknown_nodes (--unknown-nodes) to add or drop"
            if self.types[0] == self.types[1] and len(self._unknown_in) == 1:
                (column,) = self._unknown_in
                key = "src_type" if column == self._source.src else "dst_type"
                mend += f". If {column!r} holds another kind of node, name that in data.edges.{key}"
        return (
            f"{self._table.name}: {self._dropped:,} of {self._seen:,} edges have an end that {fault}, "
            f"such as {examples(self._unknown)}. {mend}."
        )


@kernel
def _renumber(keys: np.ndarray, of_src: np.ndarray, of_dst: np.ndarray, either_way: bool) -> np.ndarray:
    renumbered = np.empty_like(keys)
    for i, key in enumerate(keys):
        src, dst = np.int64(of_src[key & 0xFFFFFFFF]), np.int64(of_dst[key >> 32])
        renumbered[i] = max(src, dst) << 32 | min(src, dst) if either_way else dst << 32 | src
    return renumbered
