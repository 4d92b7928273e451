"""A collection: one graph made of many small ones, with a table that has a row for each."""

from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa

from graphmill.common.errors import InputError, examples, suggest
from graphmill.storage.columns import Columns
from graphmill.storage.graph_tables import Nodes
from graphmill.storage.ids import IdIndex, as_ids
from graphmill.storage.manifest import DST, SRC, Collection, Manifest, NodeType, Relation
from graphmill.storage.node_import import number_ids
from graphmill.storage.partitions import PartitionWriter, describe_columns, read_partitions
from graphmill.storage.pieces import regroup
from graphmill.storage.sources import Data
from graphmill.storage.tables import Table
from graphmill.storage.vectors import checked_batches, feature_columns
from graphmill.storage.working_copy import map_arrays, new_arrays


class Graphs(Columns):
    """Graphs are numbered by row. Graph g's nodes are `members[offsets[g] : offsets[g + 1]]`."""

    def __init__(self, types: list[Nodes], table: Collection) -> None:
        super().__init__(types[0].path, types[0].version, table, "graph")
        self.id, self._types = table.id, types

    @cached_property
    def ids(self) -> pa.ChunkedArray:
        return self.column(self.id)

    @property
    def of_nodes(self) -> np.ndarray:
        return self._membership[0]

    @property
    def offsets(self) -> np.ndarray:
        return self._membership[1]

    @property
    def members(self) -> np.ndarray:
        return self._membership[2]

    @cached_property
    def _membership(self) -> list[np.ndarray]:
        def build(path: Path) -> None:
            index = IdIndex(self.ids)
            columns = [nodes.column(str(nodes.node_type.graph_id)).combine_chunks() for nodes in self._types]
            numbers = np.concatenate([index.find(as_ids(column, "")) for column in columns])
            by_node = np.int32, len(numbers)
            with new_arrays(
                path, graph=by_node, offsets=(np.int64, self.count + 1), members=by_node
            ) as arrays:
                arrays[0][:], arrays[2][:] = numbers, np.argsort(numbers, kind="stable")
                np.cumsum(np.bincount(numbers, minlength=self.count), out=arrays[1][1:])

        tables = [nodes.node_type for nodes in self._types]
        recipe = [(table.graph_id, [part.checksum for part in table.partitions]) for table in tables]
        return map_arrays(self.derive("membership", f"{self.id} {recipe}", build))


def import_collection(
    data: Data, writer: PartitionWriter, piece: int, manifest: Manifest
) -> Collection | None:
    """Store the table of graphs, if there is one, and check the stored nodes and edges against it."""
    if not (data.graphs and data.nodes):
        return None
    column, table = data.graphs.id, Table(data.graphs, "graph", [data.graphs.id])
    table.require(column, "data.graphs.id")
    features = feature_columns(table, data.graphs.features, "data.graphs.features", [])
    index = number_ids(table, column, "graph", piece)
    named, types = {source.type: source.graph_id for source in data.node_tables}, {}
    for nodes in manifest.node_types:
        nodes.graph_id = named.get(nodes.name, "graph_id")
        types[nodes.name] = nodes, _graph_of_nodes(writer, nodes, index, table.name)
    for edges in manifest.relations:
        _require_separate(writer, edges, [types[edges.src_type], types[edges.dst_type]])

    rows = pa.Table.from_batches(checked_batches(table, features, piece))
    rows = rows.set_column(rows.schema.get_field_index(column), column, index.ids)
    writer.write(regroup(rows.to_batches(), piece))
    columns = describe_columns(rows.schema)
    return Collection(
        id=column,
        count=len(rows),
        columns=columns,
        features=features,
        features_listed=data.graphs.features is not None,
        partitions=writer.partitions,
    )


def _stored_column(writer: PartitionWriter, nodes: NodeType, name: str) -> pa.Array:
    return pa.concat_tables(read_partitions(writer.root, nodes.partitions, [name]))[name].combine_chunks()


def _graph_of_nodes(writer: PartitionWriter, nodes: NodeType, index: IdIndex, name: str) -> np.ndarray:
    column = str(nodes.graph_id)
    if column not in nodes.columns:
        raise InputError(
            f"The nodes have no column {column!r}. {suggest(column, nodes.columns)} "
            "Name the column in data.nodes.graph_id."
        )
    values = _stored_column(writer, nodes, column)
    numbers = index.find(as_ids(values, f"The nodes' column {column!r}"))
    if (numbers < 0).any():
        unknown = values.filter(numbers < 0)
        raise InputError(
            f"{len(unknown):,} nodes have a {column} that is not in {name}, such as "
            f"{examples(unknown.unique()[:4].to_pylist())}. Add those graphs, or remove the nodes."
        )
    return numbers


def _require_separate(
    writer: PartitionWriter, edges: Relation, ends: list[tuple[NodeType, np.ndarray]]
) -> None:
    """`ends` has the type at each end of the edges, and the graph of each of its nodes."""
    for table in read_partitions(writer.root, edges.partitions, [SRC, DST]):
        if (is_crossing := ends[0][1][table[SRC].to_numpy()] != ends[1][1][table[DST].to_numpy()]).any():
            pair = [
                _stored_column(writer, nodes, nodes.id)[end[is_crossing.argmax()].as_py()].as_py()
                for (nodes, _), end in zip(ends, table.columns, strict=True)
            ]
            raise InputError(
                f"An edge joins the nodes {examples(pair)}, which are in different graphs. "
                "Node ids must be unique over the whole collection."
            )
