"""Which rows each table's encoder may learn from, and which labels its columns are checked against."""

from collections.abc import Iterator
from itertools import permutations

import numpy as np

from graphmill.common.errors import InputError
from graphmill.storage.columns import Columns
from graphmill.storage.graph import Graph
from graphmill.storage.graph_tables import Edges, Nodes
from graphmill.trainer.features import Encoder, Encoders, Reserved, require_known
from graphmill.trainer.models import Architecture
from graphmill.trainer.tasks import Objective, OnGraphs, Splits, Task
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
        held_out = np.concatenate([splits.val, splits.test])
        self._may_learn = (
            times is None or model.embedding or self._latest <= times[held_out].min(initial=np.inf)
        )
        self.training_nodes = task.training_nodes(graph, splits.train)
        self.notes: list[str] = []  # on the columns of each table that the model could read

    def encoders(self) -> Encoders:
        return Encoders(
            nodes={nodes.name: self._of_nodes(nodes) for nodes in self._graph.types},
            edges={edges.name: own for edges in self._graph.relations if (own := self._of_edges(edges))},
            graphs=self._of_graphs(),
        )

    def _of_nodes(self, nodes: Nodes) -> Encoder:
        if self._model.reads_features:
            first, stop = np.searchsorted(self.training_nodes, [nodes.start, nodes.span.stop])
            rows = self.training_nodes[first:stop] - nodes.start
            encoder = self._fit(nodes, rows if len(rows) else nodes.rows_until(self._latest))
            # A row for each node of a collection would say nothing about a graph that training never saw.
            if encoder.parts or self._graph.manifest.graphs or not self._may_learn:
                return encoder
        if not self._may_learn:
            raise InputError(
                "This model has only learned rows, and some training rows are later than held-out ones, so "
                "it would carry the future back. Set task.split to time, or task.use_time to false."
            )
        return Encoder(learned_rows=nodes.count)

    def _of_edges(self, edges: Edges) -> Encoder | None:
        is_read = self._model.reads_edge_features or (edges is self._own and isinstance(self._task, OnEdges))
        if not (is_read and edges.relation.columns and edges.count):
            return None
        encoder = self._fit(edges, self._items if edges is self._own else self._near_training(edges))
        return encoder if encoder.parts else None

    def _of_graphs(self) -> Encoder | None:
        graph, is_own = self._graph, isinstance(self._task, OnGraphs)
        if not (graph.manifest.graphs and (is_own or self._model.needs_whole_graphs)):
            return None
        rows = self._items if is_own else np.unique(graph.graphs.of_nodes[self.training_nodes])
        encoder = self._fit(graph.graphs, rows)
        return encoder if encoder.parts else None

    def _fit(self, table: Columns, rows: np.ndarray) -> Encoder:
        reserved, model = Reserved.by(self._task), self._model
        if reserved.label and table is self._own:
            reserved = reserved._replace(targets=self._targets[rows])
        elif reserved.label:
            owners = nearby_items(self._graph, self._own, self._items, table)
            reserved = reserved._replace(nearby=((self._targets[each[rows]], each[rows]) for each in owners))
        encoder = Encoder.fit(table, rows, reserved, categories=model.categories, ignore=model.ignore)
        self.notes += [f"{getattr(table, 'name', table.noun)} columns, {note}" for note in encoder.notes()]
        return encoder

    def _near_training(self, edges: Edges) -> np.ndarray:
        rows = edges.rows_until(self._latest)
        src, dst = (np.isin(ends[rows], self.training_nodes, kind="table") for ends in edges.ends)
        return rows[src | dst] if (src | dst).any() else rows


def nearby_items(graph: Graph, labelled: Columns, items: np.ndarray, table: Columns) -> Iterator[np.ndarray]:
    """Yield, for each way in which two tables touch, one of `items` for each row of `table`, or else -1.

    A label may have been copied to such rows: a customer's to its payments, or to its account. The item
    is drawn at random, since a row's first or last may follow from a column when most of its items do not.
    """
    is_item = np.zeros(labelled.count, bool)
    is_item[items] = True
    for rows, labelled_rows in _joins(graph, table, labelled):
        kept = np.random.default_rng(0).permutation(np.flatnonzero(is_item[labelled_rows]))
        owners = np.full(table.count, -1)
        owners[rows[kept]] = labelled_rows[kept]
        yield owners


def _joins(graph: Graph, first: Columns, second: Columns) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the rows of two tables that an edge, or a graph of a collection, pairs with one another."""
    if graph.manifest.graphs and second is graph.graphs:
        assert isinstance(first, Nodes | Edges)
        nodes = first.span if isinstance(first, Nodes) else first.ends[0]
        yield np.arange(first.count), graph.graphs.of_nodes[nodes]
        return
    for edges in graph.relations:
        if {first, second} <= {edges, edges.src, edges.dst}:
            sides: list[tuple[Columns, np.ndarray]] = [(edges, np.arange(edges.count))]
            sides += [
                (edges.src, edges.ends[0] - edges.src.start),
                (edges.dst, edges.ends[1] - edges.dst.start),
            ]
            for (one, rows), (other, others) in permutations(sides, 2):
                if one is first and other is second:
                    yield rows, others
