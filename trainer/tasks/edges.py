"""A class or a number for each edge. Every edge carries messages, and no label does."""

from collections.abc import Callable
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from torch import Tensor, nn

from graphmill.common.errors import InputError
from graphmill.common.section import as_input_error
from graphmill.samplers import Batch, Sampler
from graphmill.samplers.groups import EdgeEnds
from graphmill.storage.columns import Columns
from graphmill.storage.graph import Graph
from graphmill.storage.sources import Source
from graphmill.storage.tables import Table
from graphmill.trainer.models import Architecture, Network, Sides
from graphmill.trainer.scoring import Pass, Scorer
from graphmill.trainer.tasks.labelled import Classification, Labelled, Regression
from graphmill.trainer.tasks.objective import Objective
from graphmill.trainer.tasks.task import Defaults, Output, Query, Task, require_given_seeds

_PAIRS_BYTES = 2**24


class OnPairs(Task):
    """What the tasks whose items are edges share."""

    outputs_embeddings: ClassVar[bool] = True

    def table(self, graph: Graph) -> Columns:
        return graph.edges

    def training_nodes(self, graph: Graph, items: np.ndarray) -> np.ndarray:
        is_end = np.zeros(graph.num_nodes, bool)
        for ends in graph.edges.ends:
            is_end[ends[items]] = True
        return np.flatnonzero(is_end)

    def check(self, model: Architecture, sampler: Sampler) -> None:
        super().check(model, sampler)
        require_given_seeds(sampler)


class OnEdges(OnPairs, Labelled):
    def training_graph(self, graph: Graph, sampler: Sampler) -> Graph:
        if getattr(sampler, "weighted", False) and graph.relation.weight == self.label:
            raise InputError(
                f"The label {self.label!r} is also the weight that edges are sampled by, which would give it "
                "away. Turn sampler.weighted off."
            )
        return super().training_graph(graph, sampler)

    def defaults(self, graph: Graph, items: np.ndarray, model: Architecture) -> Defaults:
        return {"model": {"layers": 2, "dropout": 0.2}, "train": {"weight_decay": 0.0}}

    def sampler(self, around_nodes: Sampler) -> Sampler:
        return EdgeEnds.around(around_nodes)

    def network(self, model: Architecture, inputs: int, objective: Objective, sides: Sides) -> Network:
        network = model.build(inputs, None, sides)
        network.head = PairMlp(network.width, objective.outputs, sides.edges)
        return network

    def outputs(self, head: nn.Module, out: Tensor, batch: Batch) -> Tensor:
        ends = super().outputs(head, out, batch).unflatten(0, (-1, 2))
        return head(ends[:, 0], ends[:, 1], batch.item_features)

    def plan(self, scorer: Scorer, items: np.ndarray) -> Pass:
        pairs = np.column_stack([ends[items] for ends in scorer.graph.edges.ends])
        score = self._plan_pairs(scorer, pairs, lambda rows: scorer.edge_features(items[rows]))
        return lambda network: ((items[rows], out) for rows, out in score(network))

    def predict(self, scorer: Scorer, network: Network, objective: Objective, query: Query) -> Output:
        query.allow("pairs")
        graph = scorer.graph
        if query.pairs is None:
            for edges, out in self.plan(scorer, query.share.of(np.arange(graph.num_edges)))(network):
                yield pair_ids(graph, *(ends[edges] for ends in graph.edges.ends)) | objective.columns(out)
        elif scorer.facts.edges:
            raise InputError(
                "The model reads edge features, which `pairs` lack. Import them as edges instead."
            )
        else:
            pairs = query.share.of(find_pairs(graph, query.pairs))
            for rows, out in self._plan_pairs(scorer, pairs, lambda rows: None)(network):
                yield pair_ids(graph, *pairs[rows].T) | objective.columns(out)

    def _plan_pairs(self, scorer: Scorer, pairs: np.ndarray, features: Callable[[np.ndarray], Any]) -> Pass:
        return scorer.of_groups(pairs, lambda head, rows, ends: head(ends[:, 0], ends[:, 1], features(rows)))


class EdgeClassification(OnEdges, Classification):
    type: Literal["edge_classification"] = "edge_classification"


class EdgeRegression(OnEdges, Regression):
    type: Literal["edge_regression"] = "edge_regression"


class PairMlp(nn.Module):
    """One hidden layer over both ends' rows, their product, and the edge's own features."""

    def __init__(self, width: int, outputs: int, edge_width: int = 0, *, symmetric: bool = False) -> None:
        super().__init__()
        self.source, self.product = nn.Linear(width, width, bias=False), nn.Linear(width + edge_width, width)
        self.destination = self.source if symmetric else nn.Linear(width, width, bias=False)
        self.output = nn.Linear(width, outputs)

    def forward(self, src: Tensor, dst: Tensor, features: Tensor | None = None) -> Tensor:
        joint = src * dst if features is None else torch.cat([src * dst, features], dim=1)
        return self.output((self.source(src) + self.destination(dst) + self.product(joint)).relu())


def find_pairs(graph: Graph, pairs: Any) -> np.ndarray:
    """Return [pairs, 2] node numbers. The table's columns are named as the edges' were, or src and dst."""
    named = [graph.relation.src, graph.relation.dst]
    with as_input_error("pairs"):
        table = Table(Source.model_validate(pairs), "pairs", [*named, "src", "dst"])
    columns = named if set(named) <= set(table.schema.names) else ["src", "dst"]
    if missing := [name for name in columns if name not in table.schema.names]:
        raise InputError(
            f"{table.name} has no column {missing[0]!r}. Name its columns {' and '.join(named)}."
        )
    batches = table.batches(_PAIRS_BYTES, columns)
    found = [np.column_stack([graph.find(batch[name]) for name in columns]) for batch in batches]
    return np.concatenate([np.empty((0, 2), np.int64), *found])


def pair_ids(graph: Graph, src: np.ndarray, dst: np.ndarray) -> dict[str, Any]:
    ends = {graph.relation.src: src, graph.relation.dst: dst}
    return {name: graph.ids.take(nodes).combine_chunks() for name, nodes in ends.items()}
