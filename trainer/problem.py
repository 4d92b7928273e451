"""A recipe checked against a graph, with everything that is fitted before the first step."""

from dataclasses import dataclass

from graphmill.common.errors import InputError
from graphmill.samplers import Sampler
from graphmill.storage.graph import Graph
from graphmill.trainer.facts import Facts, WithFacts
from graphmill.trainer.features import Encoder
from graphmill.trainer.recipe import Recipe
from graphmill.trainer.tasks import Classes, Splits


@dataclass(frozen=True)
class Problem:
    """Small enough to send to workers: the graph travels by reference."""

    graph: Graph  # as training sees it; evaluation sees `graph.whole`
    recipe: Recipe
    splits: Splits
    task: Classes
    encoder: Encoder

    @classmethod
    def prepare(cls, graph: Graph, recipe: Recipe) -> "Problem":
        if recipe.train.precision != "float32" and not recipe.model.is_fused:
            raise InputError(
                f"train.precision is {recipe.train.precision}, which only the native GraphSAGE and GAT take. "
                "Use float32."
            )
        recipe = recipe.model_copy(update={"model": recipe.model.checked()})
        splits = recipe.task.splits(graph)
        task = recipe.task.fit(graph, splits)
        if recipe.sampler.inductive:
            graph = graph.without(recipe.task.held_out(graph))
        return cls(
            graph, recipe.resolved(graph, splits.train), splits, task, Encoder.fit(graph, splits.train)
        )

    @property
    def facts(self) -> Facts:
        return Facts.read_by(self.recipe.model)

    def sampler(self, on_gpu: bool) -> Sampler:
        """What makes the steps' batches. Only the recipe's own, unwrapped, may be sharded or padded."""
        model, sampler = self.recipe.model, self.recipe.sampler
        return (
            sampler
            if (model.is_fused if on_gpu else model.can_shard)
            else WithFacts.around(sampler, self.facts)
        )

    def notes(self) -> list[str]:
        """Say what was found and what was chosen."""
        train, val, test = map(len, self.splits)
        notes = [
            f"{self.graph.num_nodes:,} nodes, {self.graph.num_edges:,} edges, "
            f"{self.encoder.width:,} features, {self.task.outputs} classes; "
            f"{train:,} train, {val:,} val, {test:,} test"
        ]
        for name in ("model", "sampler", "train"):
            settings = getattr(self.recipe, name).model_dump(exclude={"engine", "checkpoint_seconds"})
            chosen = [f"{key}={value}" for key, value in settings.items() if value and key != "type"]
            notes.append(f"{settings.get('type', name)}: {' '.join(chosen)}")
        for column in self.encoder.columns:
            if column.missing:
                notes.append(f"{column.name}: imputed {column.missing:,} missing values in the training rows")
        return notes if val else [*notes, "There are no validation rows, so the last epoch's model is kept."]
