"""A class or a number for each graph of a collection."""

from typing import Any, Literal

import numpy as np
import torch
from pydantic import PositiveFloat
from torch import Tensor, nn

from graphmill.samplers import Batch, Block, Sampler
from graphmill.samplers.kernels import pick
from graphmill.samplers.whole import Unions
from graphmill.storage.columns import Columns
from graphmill.storage.graph import Graph
from graphmill.trainer import ops
from graphmill.trainer.inference.scorer import Pass, Scorer
from graphmill.trainer.models import Architecture, Network, Sides
from graphmill.trainer.models.gin import Gin
from graphmill.trainer.tasks.labelled import Classification, Labelled, Regression
from graphmill.trainer.tasks.objective import Objective, after_ids, embedding_column
from graphmill.trainer.tasks.task import Defaults, Output, Query

_NODES_AT_ONCE = 2**13  # outside training


class OnGraphs(Labelled):
    readout: Literal["sum", "mean", "max", "attention"] | None = None
    """What makes one row of a graph's nodes. Default: `sum` for GIN, and otherwise `mean`."""
    graph_size: PositiveFloat | None = None
    """Divides a `sum` readout, which would train slowly. Default: a training graph's mean node count."""

    def table(self, graph: Graph) -> Columns:
        return graph.graphs

    def training_nodes(self, graph: Graph, items: np.ndarray) -> np.ndarray:
        return np.sort(pick(graph.graphs.offsets, items, values=graph.graphs.members)[1])

    def defaults(self, graph: Graph, items: np.ndarray, model: Architecture) -> Defaults:
        return {
            "task": {
                "readout": "sum" if isinstance(model, Gin) else "mean",
                "graph_size": float(np.diff(graph.graphs.offsets)[items].mean()) or 1.0,
            },
            "model": {"layers": 3, "hidden": 64, "dropout": 0.0},
            "sampler": {"batch_size": 64},
            "train": {"epochs": 100, "patience": 30, "lr": 0.002, "weight_decay": 0.0},
        }

    def sampler(self, around_nodes: Sampler) -> Sampler:
        return Unions(layers=around_nodes.fixed_layers, batch_size=around_nodes.batch_size)

    def network(self, model: Architecture, inputs: int, objective: Objective, sides: Sides) -> Network:
        assert self.readout and self.graph_size and model.hidden, "the defaults are chosen first"
        network = model.build(inputs, None, sides)
        network.head = _Readout(
            self.readout, network.width, sides.graphs, model.hidden, objective.outputs, self.graph_size
        )
        return network

    def outputs(self, head: nn.Module, out: Tensor, batch: Batch) -> Tensor:
        return head(out, batch.blocks[-1])

    def plan(self, scorer: Scorer, items: np.ndarray) -> Pass:
        return self._plan(scorer, items, pooled=False)

    def predict(self, scorer: Scorer, network: Network, objective: Objective, query: Query) -> Output:
        return self._of_graphs(scorer, network, query, objective.columns, pooled=False)

    def embed(self, scorer: Scorer, network: Network, query: Query) -> Output:
        return self._of_graphs(scorer, network, query, embedding_column, pooled=True)

    def _of_graphs(
        self, scorer: Scorer, network: Network, query: Query, columns: Any, pooled: bool
    ) -> Output:
        query.allow()
        graphs = scorer.graph.graphs
        for items, out in self._plan(scorer, query.share.of(np.arange(graphs.count)), pooled)(network):
            yield after_ids({graphs.id: graphs.ids.take(items).combine_chunks()}, columns(out))

    def _plan(self, scorer: Scorer, items: np.ndarray, pooled: bool) -> Pass:
        def read(network: Network, x: ops.Rows, batch: Batch) -> Tensor:
            return network.head(network(x, batch.blocks), batch.blocks[-1], pooled)

        size = 1 + _NODES_AT_ONCE * scorer.graph.graphs.count // scorer.graph.num_nodes
        return scorer.in_batches(Unions(layers=scorer.model.layers, batch_size=size), items, read)


class GraphClassification(OnGraphs, Classification):
    type: Literal["graph_classification"] = "graph_classification"


class GraphRegression(OnGraphs, Regression):
    type: Literal["graph_regression"] = "graph_regression"


class _Readout(nn.Module):
    """Pools each graph's nodes, and maps that and the graph's own features through one hidden layer."""

    def __init__(
        self, kind: str, width: int, graph_width: int, hidden: int, outputs: int, size: float
    ) -> None:
        super().__init__()
        self.size = size
        self.kind, self.gate = kind, nn.Linear(width, 1, bias=False) if kind == "attention" else None
        self.mlp = nn.Sequential(
            nn.Linear(width + graph_width, hidden), nn.ReLU(), nn.Linear(hidden, outputs)
        )

    def forward(self, x: Tensor, block: Block, pooled: bool = False) -> Tensor:
        assert block.graphs
        rows = self._pool(x, block.graphs)
        if pooled:
            return rows
        return self.mlp(
            rows if block.graph_features is None else torch.cat([rows, block.graph_features], dim=1)
        )

    def _pool(self, x: Tensor, graphs: Block) -> Tensor:
        """Node i is edge i of `graphs`."""
        if self.gate:
            return ops.attend_edges(x, self.gate(x), graphs)
        if self.kind == "max":
            return ops.max_edges(x, graphs)
        return ops.aggregate(x, graphs, x.new_full([len(x)], 1 / self.size) if self.kind == "sum" else None)
