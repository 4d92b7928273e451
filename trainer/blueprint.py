"""All that was chosen or fitted before the first step, from which training and scoring build one network."""

from typing import Self

import numpy as np
from pydantic import BaseModel

from graphmill.storage.columns import Columns
from graphmill.storage.graph import Graph
from graphmill.trainer.facts import NO_FACTS, Facts
from graphmill.trainer.features import Encoder, Reserved, require_known
from graphmill.trainer.models import AnyArchitecture, Architecture, Network, Sides
from graphmill.trainer.models.node_table import NodeTable
from graphmill.trainer.tasks import AnyObjective, AnyTask, OnGraphs, OnNodes, Splits, Task
from graphmill.trainer.tasks.edges import OnEdges


class Blueprint(BaseModel):
    task: AnyTask
    objective: AnyObjective
    architecture: AnyArchitecture
    directed: bool
    encoder: Encoder
    edge_encoder: Encoder | None = None
    graph_encoder: Encoder | None = None
    notes: list[str] = []  # on the columns of each table that the model could read

    @classmethod
    def fit(cls, graph: Graph, task: Task, splits: Splits, model: Architecture) -> Self:
        """Fit everything on the training rows alone."""
        tables = [graph, graph.edges, *([graph.graphs] if graph.manifest.graphs else [])]
        require_known(tables, model.categories, model.ignore)
        objective, nodes = task.fit(graph, splits), task.training_nodes(graph, splits.train)
        targets, notes = objective.targets(task.table(graph)).numpy(), list[str]()

        def fit(table: Columns, rows: np.ndarray) -> Encoder | None:
            reserved = Reserved.by(task)
            if reserved.label and table is task.table(graph):
                reserved = reserved._replace(targets=targets[rows])
            elif isinstance(task, OnGraphs):  # a graph's label may have been copied to its nodes or edges
                owners = graph.graphs.of_nodes[rows if table is graph else graph.edges.ends[0][rows]]
                reserved = reserved._replace(targets=targets[owners], owners=owners)
            encoder = Encoder.fit(table, rows, reserved, categories=model.categories, ignore=model.ignore)
            notes.extend(f"{table.noun} columns, {note}" for note in encoder.notes())
            return encoder if encoder.parts else None

        encoder, edges, graphs = fit(graph, nodes) if model.reads_features else None, None, None
        # A row for each node of a collection would say nothing about a graph that training never saw.
        if not model.reads_features or not (encoder or graph.manifest.graphs):
            encoder = Encoder(learned=(graph.num_nodes, model.embedding or model.hidden or 1))
        if (
            graph.relation.columns
            and graph.num_edges
            and (model.reads_edge_features or isinstance(task, OnEdges))
        ):
            rows = splits.train if task.table(graph) is graph.edges else _edges_at(graph, nodes)
            edges = fit(graph.edges, rows)
        if graph.manifest.graphs and (isinstance(task, OnGraphs) or model.needs_whole_graphs):
            graphs = fit(
                graph.graphs,
                splits.train if isinstance(task, OnGraphs) else np.unique(graph.graphs.of_nodes[nodes]),
            )
        return cls(
            task=task,
            objective=objective,
            architecture=model.fitted(graph, nodes),
            directed=graph.relation.directed,
            encoder=encoder or Encoder(),
            edge_encoder=edges,
            graph_encoder=graphs,
            notes=notes,
        )

    def facts(self) -> Facts:
        model, has_edges = self.architecture, bool(self.edge_encoder)
        in_blocks, are_items = (
            has_edges and model.reads_edge_features,
            has_edges and isinstance(self.task, OnEdges),
        )
        return Facts(model.reads_degrees, self.edge_encoder, self.graph_encoder, in_blocks, are_items)

    @property
    def can_shard(self) -> bool:
        """Whether it reads nothing of the graph but node features, node labels and its blocks' edges."""
        model, reads_more = self.architecture, self.encoder.learned or self.facts() != NO_FACTS
        return isinstance(self.task, OnNodes) and model.is_layered and model.reads_edges and not reads_more

    @property
    def is_fused(self) -> bool:
        """Whether a GPU can sample its batches, record its step, and compute it in bfloat16."""
        return self.can_shard and self.architecture.is_fused and not getattr(self.objective, "weights", None)

    def build(self) -> Network:
        sides = Sides(
            *(encoder.width if encoder else 0 for encoder in (self.edge_encoder, self.graph_encoder))
        )
        network = self.task.network(self.architecture, self.encoder.width, self.objective, sides)
        network.table = NodeTable(*self.encoder.learned) if self.encoder.learned else None
        return network


def _edges_at(graph: Graph, nodes: np.ndarray) -> np.ndarray:
    src, dst = (np.isin(ends, nodes, kind="table") for ends in graph.edges.ends)
    return np.flatnonzero(src | dst) if (src | dst).any() else np.arange(graph.num_edges)
