"""The encoders of all the tables that a model reads."""

from pydantic import BaseModel

from graphmill.storage.columns import Columns
from graphmill.storage.graph import Graph
from graphmill.storage.graph_tables import Edges, Nodes
from graphmill.trainer.features.encoder import Encoder


class Encoders(BaseModel):
    """One for every node type, for each relation whose columns are read, and perhaps for a collection."""

    nodes: dict[str, Encoder] = {}
    edges: dict[str, Encoder] = {}
    graphs: Encoder | None = None

    def of_nodes(self, graph: Graph) -> list[tuple[Nodes, Encoder]]:
        return [(nodes, self.nodes[nodes.name]) for nodes in graph.types]

    def of_edges(self, graph: Graph) -> list[tuple[Edges, Encoder]]:
        return [(edges, self.edges[edges.name]) for edges in graph.relations if edges.name in self.edges]

    def of_tables(self, graph: Graph) -> list[tuple[Columns, Encoder]]:
        graphs = [(graph.graphs, self.graphs)] if self.graphs else []
        return [*self.of_nodes(graph), *self.of_edges(graph), *graphs]

    @property
    def has_types(self) -> bool:
        """Whether the nodes' input rows are several matrices."""
        return len(self.nodes) > 1

    @property
    def learns_every_row(self) -> bool:
        return all(encoder.is_learned for encoder in self.nodes.values())

    @property
    def edge_width(self) -> int:
        """Each relation has columns of its own."""
        return sum(encoder.width for encoder in self.edges.values())

    @property
    def graph_width(self) -> int:
        return self.graphs.width if self.graphs else 0
