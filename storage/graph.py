"""One version of a stored graph, mapped into memory as its parts are first used."""

from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from graphmill.common.errors import InputError, suggest
from graphmill.common.files import Place, locate
from graphmill.storage.collection import Graphs
from graphmill.storage.edits import as_edited
from graphmill.storage.graph_tables import Edges, Nodes
from graphmill.storage.manifest import Manifest, manifest_path, versions
from graphmill.storage.partitions import verified
from graphmill.storage.relational import RelationalTopology, flows_of
from graphmill.storage.times import ALWAYS, NOW
from graphmill.storage.topology import Hidden, Topology


class Order(NamedTuple):
    """The node types and relations to number first, and whether to heed time columns."""

    node_types: tuple[str, ...] = ()
    relations: tuple[str, ...] = ()
    timed: bool = True


class Graph(Nodes):
    """Nodes are numbered from 0. Node v's in-neighbours are `neighbours[offsets[v] : offsets[v + 1]]`.

    Its own columns are those of the first node type, and `edges` has those of the first relation. A task
    puts its own first, so that its rows are node or edge numbers whatever other tables follow.
    """

    def __init__(self, path: Place, version: int, order: Order = Order(), hidden: Hidden = Hidden()) -> None:  # noqa: B008
        self._stored, self._order, self._hidden = Manifest.read(manifest_path(path, version)), order, hidden
        edited, self.gaps = as_edited(path.absolute(), self._stored)
        self.manifest = manifest = _in_order(edited, order)
        super().__init__(path.absolute(), version, manifest.node_types[0], 0)
        *starts, self.num_nodes = accumulate((table.count for table in manifest.node_types), initial=0)
        self.types = [
            Nodes(self.path, version, *each) for each in zip(manifest.node_types, starts, strict=True)
        ]
        *starts, self.num_edges = accumulate((table.count for table in manifest.relations), initial=0)
        self.relations = [
            Edges(table, start, self.nodes_of(table.src_type), self.nodes_of(table.dst_type))
            for table, start in zip(manifest.relations, starts, strict=True)
        ]
        self.edges, self.relation = self.relations[0], manifest.relations[0]
        self.flows = flows_of(self.relations)
        # The first relation alone, as its table has it.
        self.links = self.topology = Topology(self.edges, self.num_nodes, hidden)
        if len(self.flows) > 1 or len(self.types) > 1 or self.edges.is_timed:
            self.topology = RelationalTopology(self.types, self.relations, hidden)

    def times_of(self, nodes: np.ndarray) -> np.ndarray:
        """Return the time of each node as a seed. One that has none sees everything."""
        times = np.full(len(nodes), NOW)
        for kind in self.types:
            if kind.times is not None:
                is_own = (nodes >= kind.start) & (nodes < kind.span.stop)
                times[is_own] = kind.times[nodes[is_own] - kind.start]
        return np.where(times == ALWAYS, NOW, times)

    def nodes_of(self, node_type: str) -> Nodes:
        return self.types[_place_of(node_type, self.types, "node type")]

    @cached_property
    def graphs(self) -> Graphs:
        """The small graphs of a collection."""
        if not self.manifest.graphs:
            raise InputError(
                f"{self} is not a collection. Give the nodes a graph_id, and name the table of graphs in "
                "data.graphs."
            )
        return Graphs(self.types, self.manifest.graphs)

    def __repr__(self) -> str:
        return f"<Graph {self}: {self.num_nodes:,} nodes, {self.num_edges:,} edges>"

    def __reduce__(self) -> tuple[Any, ...]:
        # By reference: the receiver maps its own copy.
        return Graph, (self.path, self.version, self._order, self._hidden)

    @property
    def order(self) -> Order:
        """What numbers another version of this graph in the same way."""
        types, relations = self.manifest.node_types, self.manifest.relations
        return Order(tuple(t.name for t in types), tuple(r.name for r in relations), self._order.timed)

    def in_order(self, order: Order) -> "Graph":
        """Return this graph, with nothing hidden, numbered in another order."""
        graph = self._view(order, Hidden())
        return self.stored if graph.order == self.order else graph

    def focus(self, node_type: str | None = None, relation: str | None = None) -> "Graph":
        """Return this graph with a node type first, or a relation and the type that it leaves."""
        if relation and not node_type:
            node_type = self.relations[_place_of(relation, self.relations, "relation")].src.name
        firsts = [(name,) if name else () for name in (node_type, relation)]
        return self.in_order(Order(firsts[0], firsts[1], self._order.timed))

    def without(self, nodes: np.ndarray) -> "Graph":
        """Return this graph less the edges of some nodes, which keep their numbers and columns."""
        return self._view(self._order, self._hidden._replace(nodes=np.unique(nodes)))

    def without_edges(self, is_hidden: np.ndarray) -> "Graph":
        """Return a graph in which some edges carry no messages."""
        return self._view(self._order, self._hidden._replace(edges=np.packbits(is_hidden)))

    @cached_property
    def whole(self) -> "Graph":
        """This graph with no node hidden."""
        shown = self._hidden._replace(nodes=None)
        return self if self._hidden.nodes is None else Graph(self.path, self.version, self._order, shown)

    @cached_property
    def stored(self) -> "Graph":
        """This graph with every edge."""
        return self.whole if self._hidden.edges is None else Graph(self.path, self.version, self._order)

    @cached_property
    def shown_by_time(self) -> tuple[np.ndarray, np.ndarray]:
        """The first relation's edges that carry messages, oldest first, and their times."""
        assert self.edges.times is not None
        rows = self.edges.by_time[np.isin(self.edges.by_time, self.links.rows, kind="table")]
        return rows, self.edges.times[rows]

    def keep_no_vectors(self) -> None:
        """Read vectors from the partitions, and make no working copy of them on this machine."""
        for nodes in (self, *self.types):
            nodes.keeps_vectors = False

    def _view(self, order: Order, hidden: Hidden) -> "Graph":
        graph = Graph(self.path, self.version, order, hidden)
        if not self.keeps_vectors:
            graph.keep_no_vectors()
        return graph

    @property
    def manifest_path(self) -> Place:
        return manifest_path(self.path, self.version)

    @property
    def offsets(self) -> np.ndarray:
        return self.topology.csc[0]

    @property
    def neighbours(self) -> np.ndarray:
        return self.topology.csc[1]

    def build_working_copy(self) -> None:
        """Derive now what training reads, which would otherwise wait for its first use."""
        if len(self.types) == len(self.relations) == 1:  # or else the task decides their order
            _ = self.topology.csc
        for nodes in self.types:
            for name in nodes.table.features:
                if pa.types.is_fixed_size_list(nodes.column_type(name)):
                    nodes.matrix(name)

    def to_dgl(self) -> Any:
        """Return a DGL graph whose node i is `ids[i]`, with its features, labels and masks."""
        from graphmill.storage.conversions import to_dgl  # imports torch

        return to_dgl(self)

    def verify(self) -> None:
        """Check every partition against its checksum."""
        for partition in self._stored.files:
            verified(self.path, partition, afresh=True)

    def info(self) -> dict[str, Any]:
        manifest, partitions = self.manifest, self._stored.files
        tables: dict[str, Any] = {
            "directed": self.relation.directed,
            "features": self.node_type.features,
            "node_columns": self.node_type.columns,
            "edge_columns": self.relation.columns,
        }
        if len(self.types) + len(self.relations) > 2:
            shown = {"count", "columns", "features", "time", "src_type", "dst_type", "directed"}
            tables = {
                kind: {table.name: table.model_dump(include=shown) for table in getattr(manifest, kind)}
                for kind in ("node_types", "relations")
            }
        return {
            "graph": str(self.path),
            "version": self.version,
            "nodes": self.num_nodes,
            "edges": self.num_edges,
            "graphs": manifest.graphs.count if manifest.graphs else 1,
            "collapsed_edges": sum(table.collapsed for table in manifest.relations),
            "dropped_edges": sum(table.dropped for table in manifest.relations),
            "added_nodes": sum(table.added for table in manifest.node_types),
            "clusters": manifest.clusters.count,
            "cut": manifest.clusters.cut,
            "balance": manifest.clusters.balance,
            **tables,
            "partitions": len(partitions),
            "bytes": sum(partition.bytes for partition in partitions),
        }


def _in_order(manifest: Manifest, order: Order) -> Manifest:
    def ordered(tables: list[Any], firsts: tuple[str, ...], noun: str) -> list[Any]:
        places = dict.fromkeys([*(_place_of(name, tables, noun) for name in firsts), *range(len(tables))])
        return [tables[i] if order.timed else tables[i].model_copy(update={"time": None}) for i in places]

    types = ordered(manifest.node_types, order.node_types, "node type")
    return manifest.model_copy(
        update={"node_types": types, "relations": ordered(manifest.relations, order.relations, "relation")}
    )


def _place_of(name: str, tables: list[Any], noun: str) -> int:
    if name not in (names := [table.name for table in tables]):
        raise InputError(f"The graph has no {noun} {name!r}. {suggest(name, names)}")
    return names.index(name)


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
