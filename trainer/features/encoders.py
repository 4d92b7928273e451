"""An encoder for each of several node types, or for each relation that has features."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

from pydantic import BaseModel

from graphmill.storage.graph import Graph
from graphmill.storage.graph_tables import Edges, Nodes
from graphmill.trainer.features import Encoder

Table = TypeVar("Table", Nodes, Edges)


class Encoders(BaseModel):
    by_name: dict[str, Encoder]

    def of(self, tables: Sequence[Table]) -> Iterator[tuple[Table, Encoder]]:
        return ((table, self.by_name[table.name]) for table in tables if table.name in self.by_name)

    @property
    def width(self) -> int:
        return sum(encoder.width for encoder in self.by_name.values())

    @property
    def learned(self) -> tuple[int, int] | None:
        """The shape of the one table that the types with no features share."""
        shapes = [encoder.learned for encoder in self.by_name.values() if encoder.learned]
        return (sum(rows for rows, _ in shapes), shapes[0][1]) if shapes else None


def by_type(encoder: Encoder | Encoders, graph: Graph) -> list[tuple[Nodes, Encoder]]:
    return list(encoder.of(graph.types)) if isinstance(encoder, Encoders) else [(graph, encoder)]
