"""A recipe checked against a graph, with everything that is fitted before the first step."""

from dataclasses import dataclass

from graphmill.storage.graph import Graph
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
        splits = recipe.task.splits(graph)
        task = recipe.task.fit(graph, splits)
        if recipe.sampler.inductive:
            graph = graph.without(recipe.task.held_out(graph))
        return cls(
            graph, recipe.resolved(graph, splits.train), splits, task, Encoder.fit(graph, splits.train)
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
