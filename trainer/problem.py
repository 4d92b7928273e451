"""A recipe checked against a graph, with everything that is fitted before the first step."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from graphmill.common.errors import InputError
from graphmill.samplers import Neighbor, Sampler
from graphmill.samplers.whole import Edgeless, Enclosing
from graphmill.storage.graph import Graph
from graphmill.trainer.blueprint import Blueprint
from graphmill.trainer.encoder_fitting import EncoderFitting
from graphmill.trainer.recipe import Recipe
from graphmill.trainer.side_inputs import WithSideInputs
from graphmill.trainer.tasks import Splits


@dataclass(frozen=True)
class Problem:
    """Small enough to send to workers: the graph travels by reference."""

    graph: Graph  # as training sees it; evaluation sees `graph.whole`
    recipe: Recipe
    splits: Splits
    blueprint: Blueprint
    column_notes: list[str]
    start: dict[str, np.ndarray] | None = None  # weights to begin with

    @classmethod
    def prepare(cls, graph: Graph, recipe: Recipe) -> Self:
        """Split the rows, fit on the training rows alone, choose defaults, and refuse what cannot work."""
        task, model, sampler = recipe.task.spelled_as(graph), recipe.model, recipe.sampler
        task.check(model, sampler)
        graph = task.focus(graph)
        splits = task.splits(graph)
        if task.times(graph) is not None:
            (Enclosing() if model.needs_whole_graphs else sampler).require_time()
        graph = task.training_graph(graph, sampler)

        objective = task.fit(graph, splits)
        fitting = EncoderFitting(graph, task, splits, objective, model)
        encoders = fitting.encoders()
        recipe = recipe.model_copy(update={"task": task})
        recipe = recipe.resolved(graph, splits.train, learns_rows=encoders.learns_every_row)
        recipe = recipe.model_copy(update={"model": recipe.model.fitted(graph, fitting.training_nodes)})
        problem = cls(graph, recipe, splits, Blueprint.of(graph, recipe, objective, encoders), fitting.notes)
        problem._check()
        return problem

    def _check(self) -> None:
        recipe = self.recipe
        if recipe.train.precision != "float32" and not self.blueprint.is_fused:
            raise InputError(
                f"train.precision is {recipe.train.precision}, which needs a plain native GraphSAGE or GAT, "
                "node features, unweighted node labels, and one relation with no time. Use float32."
            )
        if recipe.sampler.inductive and recipe.model.needs_whole_graphs:
            raise InputError(
                "This model pools over every node, so sampler.inductive could not hide any. Turn it off."
            )
        if recipe.sampler.inductive and self.blueprint.encoders.nodes[self.graph.name].is_learned:
            raise InputError(
                "The nodes have no features, so those that sampler.inductive hides would learn no rows. "
                "Give them features, or turn it off."
            )

    def sampler(self) -> Sampler:
        """Return what makes the steps' batches: the recipe's sampler, with what the task and model add."""
        model, sampler = self.recipe.model, self.recipe.sampler
        if self.blueprint.can_shard:  # nothing is added, and shards and GPUs know only a bare sampler
            return sampler
        if model.needs_whole_graphs or (not model.reads_edges and isinstance(sampler, Neighbor)):
            kind = Enclosing if model.needs_whole_graphs else Edgeless
            sampler = kind(layers=model.layers, batch_size=sampler.batch_size)
        sampler = self.recipe.task.sampler(sampler)
        return WithSideInputs.around(sampler, side_inputs=self.blueprint.side_inputs())

    def notes(self) -> list[str]:
        """Say what was found and what was chosen."""
        train, val, test = map(len, self.splits)
        graph, types = self.graph, self.blueprint.encoders.of_nodes(self.graph)
        width = sum(own.width for _, own in types if own.parts)
        notes = [
            f"{graph.num_nodes:,} nodes, {graph.num_edges:,} edges, "
            f"{width:,} features, {self.blueprint.objective.summary}; "
            f"{train:,} train, {val:,} val, {test:,} test"
        ]
        for name in ("model", "sampler", "train"):
            settings = getattr(self.recipe, name).model_dump(exclude={"checkpoint_seconds"})
            chosen = [
                f"{key}={value}"
                for key, value in settings.items()
                if value and value != "native" and key != "type"
            ]
            notes.append(f"{settings.get('type', name)}: {' '.join(chosen)}")
        notes += self.column_notes
        for nodes, encoder in types:
            if not encoder.parts:
                start = "each learns a row" if encoder.is_learned else "all start alike"
                notes.append(f"No {nodes.name} features: {start}.")
        if len(graph.flows) > 1:
            weights = (
                "each with its own weights"
                if self.recipe.model.reads_relations
                else "which this model treats alike"
            )
            notes.append(f"Relations, {weights}: {', '.join(flow.name for flow in graph.flows)}")
        if graph.topology.is_timed:
            notes.append(
                "Time: each row sees only what existed at its own."
                if self.blueprint.is_timed
                else "Time: the rows to predict have none, so they see every edge."
            )
        if graph.relation.features and not self.blueprint.encoders.edges:
            notes.append(
                "This model does not read the edge features. Native gat, gin, pna, mpnn and graphnet do."
            )
        return notes if val else [*notes, "There are no validation rows, so the last epoch's model is kept."]
