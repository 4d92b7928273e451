"""One version of a stored graph, mapped into memory as its parts are first used."""

from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from graphmill.common.errors import InputError, examples, suggest
from graphmill.common.files import Place, locate
from graphmill.storage.ids import IdIndex, as_ids
from graphmill.storage.manifest import Manifest, manifest_path, versions
from graphmill.storage.partitions import opened, read_partitions, verified
from graphmill.storage.topology import Topology
from graphmill.storage.working_copy import derived, map_arrays, map_table, new_arrays


class Graph:
    """Nodes are numbered from 0. Node v's in-neighbours are `neighbours[offsets[v] : offsets[v + 1]]`."""

    keeps_vectors = True  # in this machine's working copy; a cluster's driver has no use for them

    def __init__(self, path: Place, version: int, hidden: np.ndarray | None = None) -> None:
        self.path, self.version = path.absolute(), version
        self.manifest = manifest = Manifest.read(path, version)
        if len(manifest.tables) > 2 or manifest.parent is not None:
            raise InputError(
                f"{self} has types, a collection or appended changes. Upgrade graphmill to open it."
            )
        self.node_type, self.relation = manifest.node_types[0], manifest.relations[0]
        self.num_nodes, self.num_edges = self.node_type.count, self.relation.count
        self.topology, self._hidden = Topology(self.path, self.relation, self.num_nodes, hidden), hidden

    def __str__(self) -> str:
        return f"{self.path}@{self.version}"

    def __repr__(self) -> str:
        return f"<Graph {self}: {self.num_nodes:,} nodes, {self.num_edges:,} edges>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Graph, (self.path, self.version, self._hidden)  # by reference: the receiver maps its own copy

    def without(self, nodes: np.ndarray) -> "Graph":
        """Return this graph less the edges of some nodes, which keep their numbers and columns."""
        graph = Graph(self.path, self.version, np.unique(nodes))
        graph.keeps_vectors = self.keeps_vectors
        return graph

    @cached_property
    def whole(self) -> "Graph":
        """This graph with nothing hidden."""
        return self if self._hidden is None else Graph(self.path, self.version)

    @property
    def manifest_path(self) -> Place:
        return manifest_path(self.path, self.version)

    @property
    def offsets(self) -> np.ndarray:
        return self.topology.csc[0]

    @property
    def neighbours(self) -> np.ndarray:
        return self.topology.csc[1]

    @cached_property
    def ids(self) -> pa.ChunkedArray:
        """The user's id of each node."""
        return self.column(self.node_type.id)

    def find(self, ids: Any) -> np.ndarray:
        """Return the node numbers of a sequence of the user's ids."""
        values = ids.combine_chunks() if isinstance(ids, pa.ChunkedArray) else pa.array(ids)
        numbers = self._index.find(as_ids(values, "The list of nodes"))
        if (numbers < 0).any():
            unknown = values.filter(numbers < 0)
            raise InputError(
                f"{len(unknown):,} ids are not in {self}, such as {examples(unknown[:4].to_pylist())}."
            )
        return numbers

    def column_type(self, name: str) -> pa.DataType:
        if name not in self.node_type.columns:
            raise InputError(
                f"The nodes of {self} have no column {name!r}. {suggest(name, self.node_type.columns)}"
            )
        return self._schema.field(name).type

    def column(self, name: str) -> pa.ChunkedArray:
        """Return a column of the node table, in the order of node numbers."""
        schema = pa.schema({name: self.column_type(name)})

        def build(path: Path) -> None:
            with pa.ipc.new_file(path, schema) as writer:
                for table in self._read(name):
                    writer.write_table(table)

        return map_table(self.derive_from_nodes("column", name, build))[name]

    def matrix(self, name: str) -> np.ndarray:
        """Return a vector column as a read-only [nodes, width] float32 array. Added nodes have zeros."""
        width = self.column_type(name).list_size

        def build(path: Path) -> None:
            with new_arrays(path, values=(np.float32, self.num_nodes * width)) as (values,):
                first = 0
                for chunk in (chunk for table in self._read(name) for chunk in table[name].chunks):
                    _fill(values.reshape(-1, width)[first : first + len(chunk)], chunk)
                    first += len(chunk)

        return map_arrays(self.derive_from_nodes("matrix", name, build))[0].reshape(-1, width)

    def vectors(self, name: str, rows: np.ndarray) -> np.ndarray:
        """Return some rows of a vector column. Unless `keeps_vectors`, they must ascend."""
        if self.keeps_vectors:
            return self.matrix(name)[rows]
        taken, first = np.zeros((len(rows), self.column_type(name).list_size), np.float32), 0
        for table in self._read(name):
            span = slice(*np.searchsorted(rows, [first, first + len(table)]))
            _fill(taken[span], table[name].take(rows[span] - first).combine_chunks())
            first += len(table)
        return taken

    def derive_from_nodes(self, kind: str, recipe: str, build: Callable[[Path], None]) -> pa.Buffer:
        """Map a cached file that depends only on the node table and on `recipe`."""
        return derived(kind, [recipe, *(part.checksum for part in self.node_type.partitions)], build)

    def build_working_copy(self) -> None:
        """Derive now what training reads, which would otherwise wait for its first use."""
        _ = self.topology.csc
        for name in self.node_type.features:
            if pa.types.is_fixed_size_list(self.column_type(name)):
                self.matrix(name)

    def to_dgl(self) -> Any:
        """Return a DGL graph whose node i is `ids[i]`, with its features, labels and masks."""
        from graphmill.storage.conversions import to_dgl  # imports torch

        return to_dgl(self)

    def verify(self) -> None:
        """Check every partition against its checksum."""
        for table in self.manifest.tables:
            for partition in table.partitions:
                verified(self.path, partition, afresh=True)

    def info(self) -> dict[str, Any]:
        partitions = [partition for table in self.manifest.tables for partition in table.partitions]
        return {
            "graph": str(self.path),
            "version": self.version,
            "nodes": self.num_nodes,
            "edges": self.num_edges,
            "directed": self.relation.directed,
            "collapsed_edges": self.relation.collapsed,
            "dropped_edges": self.relation.dropped,
            "added_nodes": self.node_type.added,
            "clusters": self.manifest.clusters.count,
            "cut": self.manifest.clusters.cut,
            "balance": self.manifest.clusters.balance,
            "features": self.node_type.features,
            "node_columns": self.node_type.columns,
            "edge_columns": self.relation.columns,
            "partitions": len(partitions),
            "bytes": sum(partition.bytes for partition in partitions),
        }

    def _read(self, name: str) -> Iterator[pa.Table]:
        return read_partitions(self.path, self.node_type.partitions, [name])

    @cached_property
    def _schema(self) -> pa.Schema:
        with opened(self.path, self.node_type.partitions[0]) as file:
            return file.schema_arrow

    @cached_property
    def _index(self) -> IdIndex:
        return IdIndex(self.ids)


def _fill(rows: np.ndarray, vectors: pa.FixedSizeListArray) -> None:
    present = np.asarray(vectors.is_valid()) if vectors.null_count else slice(None)
    rows[present] = vectors.flatten().to_numpy().reshape(-1, rows.shape[1])


def open_graph(reference: str | Place) -> Graph:
    """Open the newest version of the graph at a path, or one version, written `path@3`."""
    reference = locate(reference)
    root, _, pinned = str(reference).rpartition("@")
    if versions(reference) or not pinned.isdecimal():
        root, pinned = str(reference), ""
    if not (available := versions(locate(root))):
        raise InputError(f"There is no graph at {root}. Create one with `graphmill import`.")
    if pinned and int(pinned) not in available:
        raise InputError(f"{root} has no version {pinned}. Its newest is {available[-1]}.")
    return Graph(locate(root), int(pinned or available[-1]))
