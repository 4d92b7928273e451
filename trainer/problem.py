"""A recipe checked against a graph, with everything that is fitted before the first step."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from graphmill.common.errors import InputError
from graphmill.samplers import Full, Neighbor, Sampler
from graphmill.samplers.kernels import ALL
from graphmill.samplers.whole import Edgeless, Enclosing
from graphmill.storage.graph import Graph
from graphmill.trainer.blueprint import Blueprint
from graphmill.trainer.features.encoders import by_type
from graphmill.trainer.recipe import Recipe
from graphmill.trainer.side_inputs import WithSideInputs
from graphmill.trainer.tasks import OnGraphs, Splits


@dataclass(frozen=True)
class Problem:
    """Small enough to send to workers: the graph travels by reference."""

    graph: Graph  # as training sees it; evaluation sees `graph.whole`
    recipe: Recipe
    splits: Splits
    blueprint: Blueprint
    start: dict[str, np.ndarray] | None = None  # weights to begin with

    @classmethod
    def prepare(cls, graph: Graph, recipe: Recipe) -> "Problem":
        recipe.task.check(recipe.model, recipe.sampler)
        recipe = recipe.model_copy(update={"task": recipe.task.spelled_as(graph)})
        graph = recipe.task.focus(graph)
        splits = recipe.task.splits(graph)
        recipe = _suited_to_task(recipe, graph, splits.train)
        if recipe.task.times(graph) is not None:
            (Enclosing() if recipe.model.needs_whole_graphs else recipe.sampler).require_time()
        graph = recipe.task.training_graph(graph, recipe.sampler)
        recipe = _with_whole_graphs(recipe, graph, splits.train) or recipe.resolved(graph, splits.train)
        blueprint = Blueprint.fit(graph, recipe.task, splits, recipe.model, recipe.sampler)
        if recipe.train.precision != "float32" and not blueprint.is_fused:
            raise InputError(
                f"train.precision is {recipe.train.precision}, which needs a plain native GraphSAGE or GAT, "
                "node features, unweighted node labels, and one relation with no time. Use float32."
            )
        if recipe.sampler.inductive and recipe.model.needs_whole_graphs:
            raise InputError(
                "This model pools over every node, so sampler.inductive could not hide any. Turn it off."
            )
        if recipe.sampler.inductive and by_type(blueprint.encoder, graph)[0][1].learned:
            raise InputError(
                "The nodes have no features, so those that sampler.inductive hides would learn no rows. "
                "Give them features, or turn it off."
            )
        return cls(graph, recipe.model_copy(update={"model": blueprint.architecture}), splits, blueprint)

    def sampler(self, on_gpu: bool = False) -> Sampler:
        """What makes the steps' batches. Only the recipe's own, unwrapped, may be sharded or padded."""
        model, sampler = self.recipe.model, self.recipe.sampler
        if self.blueprint.is_fused if on_gpu else self.blueprint.can_shard:
            return sampler
        if model.needs_whole_graphs or (not model.reads_edges and isinstance(sampler, Neighbor)):
            kind = Enclosing if model.needs_whole_graphs else Edgeless
            sampler = kind(layers=model.layers, batch_size=sampler.batch_size)
        return WithSideInputs.around(
            self.recipe.task.sampler(sampler), side_inputs=self.blueprint.side_inputs()
        )

    def notes(self) -> list[str]:
        """Say what was found and what was chosen."""
        train, val, test = map(len, self.splits)
        graph, types = self.graph, by_type(self.blueprint.encoder, self.graph)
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
        notes += self.blueprint.notes
        for nodes, encoder in types:
            if not encoder.parts:
                start = "each learns a row" if encoder.learned else "all start alike"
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
        if graph.relation.features and not self.blueprint.edge_encoder:
            notes.append(
                "This model does not read the edge features. Native gat, gin, pna, mpnn and graphnet do."
            )
        return notes if val else [*notes, "There are no validation rows, so the last epoch's model is kept."]


def _suited_to_task(recipe: Recipe, graph: Graph, items: np.ndarray) -> Recipe:
    """Fill in the task's own defaults, wherever the job is silent."""
    sections: dict[str, Any] = {}
    for name, defaults in recipe.task.defaults(graph, items, recipe.model).items():
        section = getattr(recipe, name)
        if name == "model":
            defaults["layers"] = section.layers or recipe.sampler.fixed_layers or defaults["layers"]
            defaults |= {"hidden": section.fitting_width(defaults["hidden"])} if "hidden" in defaults else {}
        silent = {key: value for key, value in defaults.items() if key not in section.model_fields_set}
        sections[name] = section.model_copy(update=silent).with_defaults(**defaults)
    return recipe.model_copy(update=sections)


def _with_whole_graphs(recipe: Recipe, graph: Graph, items: np.ndarray) -> Recipe | None:
    """Return the resolved recipe, if its batches must be whole graphs."""
    if not (isinstance(recipe.task, OnGraphs) or recipe.model.needs_whole_graphs):
        return None
    sampler = recipe.sampler
    is_every_neighbour = (
        isinstance(sampler, Neighbor) and set(sampler.fanout or ()) <= {ALL} and not sampler.relation_fanout
    )
    if not (is_every_neighbour or isinstance(sampler, Full)):
        reader = "task" if isinstance(recipe.task, OnGraphs) else "model"
        raise InputError(
            f"This {reader} reads whole graphs, so nothing is sampled. Set only sampler.batch_size."
        )
    recipe = recipe.resolved(graph, items)
    fanout = {"fanout": [ALL] * (recipe.model.layers or 1)} if is_every_neighbour else {}
    return recipe.model_copy(update={"sampler": recipe.sampler.model_copy(update=fanout)})
