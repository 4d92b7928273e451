"""One version of a stored graph, mapped into memory as its parts are first used."""

from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from graphmill.common.errors import InputError, examples
from graphmill.common.files import Place, locate
from graphmill.storage.collection import Graphs
from graphmill.storage.columns import Columns, Edges
from graphmill.storage.edits import as_edited
from graphmill.storage.ids import IdIndex, as_ids
from graphmill.storage.manifest import Manifest, manifest_path, versions
from graphmill.storage.partitions import verified
from graphmill.storage.topology import Topology


class Graph(Columns):
    """Nodes are numbered from 0. Node v's in-neighbours are `neighbours[offsets[v] : offsets[v + 1]]`.

    Its own columns are the nodes'. `edges` and `graphs` have the other tables'.
    """

    def __init__(
        self,
        path: Place,
        version: int,
        hidden: np.ndarray | None = None,
        hidden_edges: np.ndarray | None = None,
    ) -> None:
        self._stored = Manifest.read(path, version)
        self.manifest = manifest = as_edited(path.absolute(), self._stored)
        super().__init__(path.absolute(), version, manifest.node_types[0], "node")
        if len(manifest.node_types) + len(manifest.relations) > 2:
            raise InputError(f"{self} has types. Upgrade graphmill to open it.")
        self.node_type, self.relation = manifest.node_types[0], manifest.relations[0]
        self.num_edges, self._hidden, self._hidden_edges = self.relation.count, hidden, hidden_edges
        self.topology = Topology(self.path, self.relation, self.num_nodes, hidden, hidden_edges)
        self.edges = Edges(self.path, version, self.relation, "edge")

    @property
    def num_nodes(self) -> int:
        return self.count

    @cached_property
    def graphs(self) -> Graphs:
        """The small graphs of a collection."""
        if not self.manifest.graphs:
            raise InputError(
                f"{self} is not a collection. Give the nodes a graph_id, and name the table of graphs in "
                "data.graphs."
            )
        return Graphs(self, self.manifest.graphs)

    def __repr__(self) -> str:
        return f"<Graph {self}: {self.num_nodes:,} nodes, {self.num_edges:,} edges>"

    def __reduce__(self) -> tuple[Any, ...]:
        # By reference: the receiver maps its own copy.
        return Graph, (self.path, self.version, self._hidden, self._hidden_edges)

    def without(self, nodes: np.ndarray) -> "Graph":
        """Return this graph less the edges of some nodes, which keep their numbers and columns."""
        return self._view(np.unique(nodes), self._hidden_edges)

    def without_edges(self, is_hidden: np.ndarray) -> "Graph":
        """Return a graph in which some rows of the edge table carry no messages."""
        return self._view(self._hidden, np.packbits(is_hidden))

    def _view(self, hidden: np.ndarray | None, hidden_edges: np.ndarray | None) -> "Graph":
        graph = Graph(self.path, self.version, hidden, hidden_edges)
        graph.keeps_vectors = self.keeps_vectors
        return graph

    @cached_property
    def whole(self) -> "Graph":
        """This graph with no node hidden."""
        return self if self._hidden is None else Graph(self.path, self.version, None, self._hidden_edges)

    @cached_property
    def stored(self) -> "Graph":
        """This graph with every edge."""
        return self.whole if self._hidden_edges is None else Graph(self.path, self.version)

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
        ids = [ids] if np.isscalar(ids) else ids
        values = ids.combine_chunks() if isinstance(ids, pa.ChunkedArray) else pa.array(ids)
        numbers = self._index.find(as_ids(values, "The list of nodes"))
        if (numbers < 0).any():
            unknown = values.filter(numbers < 0)
            raise InputError(
                f"{len(unknown):,} ids are not in {self}, such as {examples(unknown[:4].to_pylist())}."
            )
        return numbers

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
        for partition in self._stored.files:
            verified(self.path, partition, afresh=True)

    def info(self) -> dict[str, Any]:
        partitions = self._stored.files
        return {
            "graph": str(self.path),
            "version": self.version,
            "nodes": self.num_nodes,
            "edges": self.num_edges,
            "graphs": self.manifest.graphs.count if self.manifest.graphs else 1,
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

    @cached_property
    def _index(self) -> IdIndex:
        return IdIndex(self.ids)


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
