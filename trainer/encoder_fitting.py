"""Which rows each table's encoder may learn from."""

import numpy as np

from graphmill.common.errors import InputError
from graphmill.storage.columns import Columns
from graphmill.storage.graph import Graph
from graphmill.storage.graph_tables import Edges, Nodes
from graphmill.trainer.features import Encoder, Reserved, require_known
from graphmill.trainer.features.encoders import Encoders
from graphmill.trainer.models import Architecture
from graphmill.trainer.tasks import Objective, OnGraphs, OnNodes, Splits, Task
from graphmill.trainer.tasks.edges import OnEdges


class EncoderFitting:
    """Those are the task's training rows and, of other tables, what belongs to them or is no newer."""

    def __init__(
        self, graph: Graph, task: Task, splits: Splits, objective: Objective, model: Architecture
    ) -> None:
        tables: list[Columns] = [*graph.types, *graph.relations]
        require_known(
            [*tables, graph.graphs] if graph.manifest.graphs else tables, model.categories, model.ignore
        )
        self._graph, self._task, self._items, self._model = graph, task, splits.train, model
        self._own = graph.types[0] if task.table(graph) is graph else task.table(graph)
        self._targets, times = objective.targets(task.table(graph)).numpy(), task.times(graph)
        self._latest = np.inf if times is None else times[splits.train].max()
        # A row that learned from a later seed would carry the future to an earlier, held-out one.
        held_out = np.concatenate(splits[1:])
        self._may_learn = (
            times is None or model.embedding or self._latest <= times[held_out].min(initial=np.inf)
        )
        self.nodes, self.notes = task.training_nodes(graph, splits.train), list[str]()

    def of_nodes(self) -> Encoder | Encoders:
        found = {nodes.name: self._of_type(nodes) for nodes in self._graph.types}
        return Encoders(by_name=found) if len(found) > 1 else found[self._graph.name]

    def of_edges(self) -> Encoders | None:
        graph, found = self._graph, {}
        for edges in graph.relations:
            is_read = self._model.reads_edge_features or (
                edges is self._own and isinstance(self._task, OnEdges)
            )
            if edges.relation.columns and edges.count and is_read:
                rows = self._items if edges is self._own else self._near_training(edges)
                found[edges.name] = self._fit(edges, rows, edges.ends[0][rows])
        found = {name: encoder for name, encoder in found.items() if encoder.parts}
        return Encoders(by_name=found) if found else None

    def of_graphs(self) -> Encoder | None:
        graph, is_own = self._graph, isinstance(self._task, OnGraphs)
        if not (graph.manifest.graphs and (is_own or self._model.needs_whole_graphs)):
            return None
        encoder = self._fit(
            graph.graphs, self._items if is_own else np.unique(graph.graphs.of_nodes[self.nodes])
        )
        return encoder if encoder.parts else None

    def _of_type(self, nodes: Nodes) -> Encoder:
        if self._model.reads_features:
            rows = (
                self.nodes[slice(*np.searchsorted(self.nodes, [nodes.start, nodes.span.stop]))] - nodes.start
            )
            rows = rows if len(rows) else nodes.rows_until(self._latest)
            encoder = self._fit(nodes, rows, nodes.start + rows)
            # A row for each node of a collection would say nothing about a graph that training never saw.
            if encoder.parts or self._graph.manifest.graphs or not self._may_learn:
                return encoder
        if not self._may_learn:
            raise InputError(
                "This model has only learned rows, and some training rows are later than held-out ones, so "
                "it would carry the future back. Set task.split to time, or task.use_time to false."
            )
        return Encoder(learned=(nodes.count, self._model.row_width))

    def _fit(self, table: Columns, rows: np.ndarray, nodes: np.ndarray | None = None) -> Encoder:
        """`nodes` has a node for each row, which says what graph of a collection it is in."""
        reserved, model = Reserved.by(self._task), self._model
        if reserved.label and table is self._own:
            reserved = reserved._replace(targets=self._targets[rows])
        elif isinstance(self._task, OnGraphs):  # a graph's label may have been copied to its nodes or edges
            owners = self._graph.graphs.of_nodes[nodes]
            reserved = reserved._replace(targets=self._targets[owners], owners=owners)
        elif isinstance(self._task, OnNodes) and isinstance(table, Edges):  # and a node's to its edges
            ends = [np.where(np.isin(end[rows], self._items), end[rows], -1) for end in table.ends]
            reserved = reserved._replace(ends=[(self._targets[end], end) for end in ends])
        encoder = Encoder.fit(table, rows, reserved, categories=model.categories, ignore=model.ignore)
        self.notes += [f"{getattr(table, 'name', table.noun)} columns, {note}" for note in encoder.notes()]
        return encoder

    def _near_training(self, edges: Edges) -> np.ndarray:
        rows = edges.rows_until(self._latest)
        src, dst = (np.isin(ends[rows], self.nodes, kind="table") for ends in edges.ends)
        return rows[src | dst] if (src | dst).any() else rows
