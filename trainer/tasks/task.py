"""What the loop, evaluation and prediction ask of a task. Items are the rows of its table."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from torch import Tensor, nn

from graphmill.common.errors import InputError, examples, suggest
from graphmill.common.section import Section
from graphmill.samplers import Batch, Cluster, Sampler, Share
from graphmill.samplers.saint import Saint
from graphmill.storage.column_names import spellings
from graphmill.storage.columns import Columns
from graphmill.storage.graph import Graph, Order
from graphmill.storage.graph_tables import Edges, Nodes
from graphmill.trainer import ops
from graphmill.trainer.inference.scorer import Pass, Scorer
from graphmill.trainer.models import Architecture, Network, Sides
from graphmill.trainer.tasks.objective import Objective, after_ids, embedding_column
from graphmill.trainer.tasks.splits import Splits

Defaults = dict[str, dict[str, Any]]  # by section
Output = Iterator[dict[str, Any]]  # columns, a chunk at a time


class Query(NamedTuple):
    """What a caller asks `predict` or `embed` for. The default is everything."""

    nodes: Any = None  # the user's ids
    pairs: Any = None  # a table, or the path of one
    top_k: int | None = None
    node_type: str | None = None  # to embed; by default the task's
    share: Share = Share()  # of the items, unless the site divides them itself

    def allow(self, *names: str) -> None:
        """Refuse any other way of choosing rows."""
        for name in ("nodes", "pairs", "top_k", "node_type"):
            if name not in names and getattr(self, name) is not None:
                offered = f" Choose rows with {' or '.join(names)}." if names else ""
                raise InputError(f"`{name}` does not apply to this model's task.{offered}")

    def node_numbers(self, kind: Nodes) -> np.ndarray:
        """Return, ascending, this worker's share of the wanted nodes of a type."""
        every = np.r_[kind.span] if self.nodes is None else np.unique(kind.find(self.nodes))
        return self.share.of(every.astype(np.int32))


class Task(Section):
    """The methods here serve a task on nodes, and others override them."""

    outputs_embeddings: ClassVar[bool] = False  # or else `embed` gives the last hidden rows

    @abstractmethod
    def splits(self, graph: Graph) -> Splits:
        """Return the items that train, validate and test."""

    @abstractmethod
    def fit(self, graph: Graph, splits: Splits) -> Objective:
        """Learn from the training items what the outputs mean, such as the classes."""

    def spelled_as(self, graph: Graph) -> Self:
        """Name columns as the graph does, which stores a header such as `Label` under its usual name."""
        named = {key: name for key in ("label", "split") if isinstance(name := getattr(self, key, None), str)}
        columns = {name for table in graph.manifest.tables for name in table.columns}
        found = spellings(list(named.values()), list(columns))
        return self.model_copy(
            update={key: found[name] for key, name in named.items() if found.get(name, name) != name}
        )

    def focus(self, graph: Graph) -> Graph:
        """Return the graph with this task's table first, and without its times unless the task heeds them."""
        return graph.in_order(Order(timed=False))

    def times(self, graph: Graph) -> np.ndarray | None:
        """Return the time of each row of the table."""
        return None

    def table(self, graph: Graph) -> Columns:
        """Return the table whose rows are the items."""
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
        """Return the model's network for input rows of a width, with this task's head."""
        return model.build(inputs, objective.outputs, sides)

    def outputs(self, head: nn.Module, out: Tensor, batch: Batch) -> Tensor:
        """Map the rows of a batch's last block to what the objective takes for its items."""
        return ops.take(out, batch.seed_rows).float()

    def plan(self, scorer: Scorer, items: np.ndarray) -> Pass:
        """Plan what the objective takes for some ascending items, outside training."""
        return scorer.of_nodes(items, self._seed_times(scorer.graph, items))

    def predict(self, scorer: Scorer, network: Network, objective: Objective, query: Query) -> Output:
        query.allow("nodes")
        return self._of_nodes(scorer, network, query, objective.columns, hidden=False)

    def embed(self, scorer: Scorer, network: Network, query: Query) -> Output:
        query.allow("nodes", "node_type")
        return self._of_nodes(scorer, network, query, embedding_column, hidden=not self.outputs_embeddings)

    def _of_nodes(self, scorer: Scorer, network: Network, query: Query, columns: Any, hidden: bool) -> Output:
        graph = scorer.graph
        kind = graph.nodes_of(query.node_type or graph.name)
        is_all = query.nodes is None and query.share.size == 1 and self.times(graph) is None
        wanted = None if is_all else query.node_numbers(kind)
        times = None if wanted is None else self._seed_times(graph, wanted)
        for nodes, out in scorer.of_nodes(wanted, times, hidden=hidden)(network):
            own = slice(*np.searchsorted(nodes, [kind.start, kind.span.stop]))
            yield after_ids({kind.node_type.id: kind.ids_of(nodes[own])}, columns(out[own]))

    def _seed_times(self, graph: Graph, nodes: np.ndarray) -> np.ndarray | None:
        return None


class Timed(Task):
    use_time: bool = True
    """Whether each row sees only what existed at its own time, if the tables have a time column."""


class AboutNodes(Task):
    node_type: str | None = None
    """With several node types, the one to predict or embed. Default: the one with the label, or the first."""

    def focus(self, graph: Graph) -> Graph:
        return super().focus(graph).focus(self.node_type)


def only_choice(tables: Sequence[Nodes | Edges], label: str | None, setting: str) -> str:
    """Return the name of the only table, or of the only one with the label."""
    names = [table.name for table in tables if len(tables) == 1 or label in table.table.columns]
    if label and not names:
        columns = list(dict.fromkeys(name for table in tables for name in table.table.columns))
        hint = suggest(label, columns)
        raise InputError(f"No {tables[0].noun} table has a column {label!r}. {hint} Name it in task.label.")
    if len(names) != 1:
        raise InputError(
            f"Say in {setting} what to predict: one of {examples([table.name for table in tables], 12)}."
        )
    return names[0]


def require_given_seeds(sampler: Sampler) -> None:
    if isinstance(sampler, Saint | Cluster):
        raise InputError(
            "This task needs a batch around given nodes, but the GraphSAINT and cluster samplers choose "
            "their own. Use neighbor, labor, neighborhood, random_walk, hybrid or bfs."
        )
