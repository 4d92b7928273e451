"""What the loop, evaluation and prediction ask of a task. Items are the rows of its table."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple

import numpy as np
from torch import Tensor, nn

from graphmill.common.errors import InputError
from graphmill.common.section import Section
from graphmill.samplers import Batch, Cluster, Sampler, Share
from graphmill.samplers.saint import Saint
from graphmill.storage.columns import Columns
from graphmill.storage.graph import Graph
from graphmill.trainer import ops
from graphmill.trainer.models import Architecture, Network, Sides
from graphmill.trainer.scoring import Pass, Scorer
from graphmill.trainer.tasks.objective import Objective, embedding_column
from graphmill.trainer.tasks.splits import Splits

Defaults = dict[str, dict[str, Any]]  # by section
Output = Iterator[dict[str, Any]]  # columns, a chunk at a time


class Query(NamedTuple):
    """What a caller asks `predict` or `embed` for. The default is everything."""

    nodes: Any = None  # the user's ids
    pairs: Any = None  # a table, or the path of one
    top_k: int | None = None
    share: Share = Share()  # of the items, unless the site divides them itself

    def allow(self, *names: str) -> None:
        for name in ("nodes", "pairs", "top_k"):
            if name not in names and getattr(self, name) is not None:
                offered = f" Choose rows with {' or '.join(names)}." if names else ""
                raise InputError(f"`{name}` does not apply to this model's task.{offered}")

    def node_numbers(self, graph: Graph) -> np.ndarray:
        every = np.arange(graph.num_nodes) if self.nodes is None else np.unique(graph.find(self.nodes))
        return self.share.of(every.astype(np.int32))


class Task(Section):
    """The methods here serve a task on nodes, and others override them."""

    outputs_embeddings: ClassVar[bool] = False  # or else `embed` gives the last hidden rows

    @abstractmethod
    def splits(self, graph: Graph) -> Splits: ...

    @abstractmethod
    def fit(self, graph: Graph, splits: Splits) -> Objective: ...

    def table(self, graph: Graph) -> Columns:
        return graph

    def training_nodes(self, graph: Graph, items: np.ndarray) -> np.ndarray:
        """Return, ascending, the nodes that the encoders may be fitted on."""
        return items

    def training_graph(self, graph: Graph, sampler: Sampler) -> Graph:
        """Return the graph without what training must not see."""
        if sampler.inductive:
            raise InputError("sampler.inductive hides held-out nodes, so it needs a task with node labels.")
        return graph

    def defaults(self, graph: Graph, items: np.ndarray, model: Architecture) -> Defaults:
        """Return the settings that suit this task, for those that the job leaves out."""
        return {}

    def check(self, model: Architecture, sampler: Sampler) -> None:
        """Refuse a model or a sampler that makes no sense for this task."""
        if not (model.reads_features or self.outputs_embeddings):
            raise InputError(
                "deepwalk has no weights but its nodes' rows, so it cannot learn node or graph "
                "labels. Use another model: nodes with no features get learned rows under any."
            )

    def sampler(self, around_nodes: Sampler) -> Sampler:
        """Return the sampler whose seeds are this task's items."""
        return around_nodes

    def network(self, model: Architecture, inputs: int, objective: Objective, sides: Sides) -> Network:
        return model.build(inputs, objective.outputs, sides)

    def outputs(self, head: nn.Module, out: Tensor, batch: Batch) -> Tensor:
        """Map the rows of a batch's last block to what the objective takes for its items."""
        return ops.take(out, batch.seed_rows).float()

    def plan(self, scorer: Scorer, items: np.ndarray) -> Pass:
        """Plan what the objective takes for some ascending items, outside training."""
        return scorer.of_nodes(items)

    def predict(self, scorer: Scorer, network: Network, objective: Objective, query: Query) -> Output:
        return self._of_nodes(scorer, network, query, objective.columns, hidden=False)

    def embed(self, scorer: Scorer, network: Network, query: Query) -> Output:
        return self._of_nodes(scorer, network, query, embedding_column, hidden=not self.outputs_embeddings)

    def _of_nodes(self, scorer: Scorer, network: Network, query: Query, columns: Any, hidden: bool) -> Output:
        query.allow("nodes")
        graph, ids = scorer.graph, scorer.graph.ids.combine_chunks()
        wanted = None if query.nodes is None and query.share.size == 1 else query.node_numbers(graph)
        for nodes, out in scorer.of_nodes(wanted, hidden=hidden)(network):
            yield {graph.node_type.id: ids.take(nodes), **columns(out)}


def require_given_seeds(sampler: Sampler) -> None:
    if isinstance(sampler, Saint | Cluster):
        raise InputError(
            "This task needs a batch around given nodes, but the GraphSAINT and cluster samplers choose "
            "their own. Use neighbor, labor, neighborhood, random_walk, hybrid or bfs."
        )
