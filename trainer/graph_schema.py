"""The node types and relations that a model's weights rest on."""

from typing import Self

from pydantic import BaseModel

from graphmill.common.errors import InputError, examples
from graphmill.storage.graph import Graph, Order


class _NodeType(BaseModel):
    name: str
    has_time: bool

    def __str__(self) -> str:
        return f"{self.name} nodes{' with times' * self.has_time}"


class _Relation(BaseModel):
    name: str
    src_type: str
    dst_type: str
    directed: bool
    reverse: bool  # whether messages flow back along directed edges
    has_time: bool

    def __str__(self) -> str:
        way = ("directed" if self.reverse else "directed, unreversed") if self.directed else "undirected"
        return f"{way} {self.name}{' with times' * self.has_time}, {self.src_type} to {self.dst_type}"


class GraphSchema(BaseModel):
    """Types and relations are listed in the order in which training numbered them, the task's first."""

    node_types: list[_NodeType]
    relations: list[_Relation]
    use_time: bool

    @classmethod
    def of(cls, graph: Graph) -> Self:
        return cls(
            node_types=[
                _NodeType(name=table.name, has_time=bool(table.time)) for table in graph.manifest.node_types
            ],
            relations=[
                _Relation(
                    name=table.name,
                    src_type=table.src_type,
                    dst_type=table.dst_type,
                    directed=table.directed,
                    reverse=table.directed and table.reverse,
                    has_time=bool(table.time),
                )
                for table in graph.manifest.relations
            ],
            use_time=graph.order.timed,
        )

    def adapt(self, graph: Graph) -> Graph:
        """Return a graph numbered as the training graph was, or say how it differs from that."""
        types, relations = (tuple(table.name for table in each) for each in (self.node_types, self.relations))
        graph = graph.in_order(Order(types, relations, self.use_time))
        ours, theirs = self._lines(), self.of(graph)._lines()
        if ours != theirs:
            lacked = [line for line in ours if line not in theirs]
            extra = [line for line in theirs if line not in ours]
            raise InputError(
                f"The model learned on a graph with {examples(lacked or ours)}, but {graph} has "
                f"{examples(extra or theirs)}. Import it with the same settings, or train on it."
            )
        return graph

    def _lines(self) -> list[str]:
        return [*map(str, self.node_types), *map(str, self.relations)]
