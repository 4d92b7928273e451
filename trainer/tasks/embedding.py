"""Embeddings with no labels: nodes that share short walks get similar rows, and other nodes do not."""

from typing import Annotated, ClassVar, Literal

import numpy as np
import torch
from pydantic import Field, PositiveFloat
from torch import Tensor, nn
from torch.nn import functional

from graphmill.common.errors import InputError
from graphmill.samplers import Batch, Sampler
from graphmill.samplers.groups import SHARED_NEGATIVES, Walks
from graphmill.storage.graph import Graph
from graphmill.trainer.models import Architecture, Network, Sides
from graphmill.trainer.tasks.objective import Objective
from graphmill.trainer.tasks.splits import Splits
from graphmill.trainer.tasks.task import AboutNodes, Defaults, require_given_seeds

Steps = Annotated[int, Field(ge=1, le=256)]
Odds = Annotated[float, Field(ge=0.1, le=10)]


class Embedding(AboutNodes):
    type: Literal["embedding"] = "embedding"
    length: Steps | None = None
    """Steps in a walk. Default: 20 for `deepwalk`, and otherwise 3."""
    window: Steps = 5
    """Two nodes are a pair if at most this many steps of a walk lie between them."""
    p: Odds = 1.0
    """node2vec's return parameter: a walk steps straight back with odds 1/p."""
    q: Odds = 1.0
    """node2vec's in-out parameter: a walk moves away from its last node with odds 1/q."""
    negatives: PositiveFloat = 1
    """The weight of the random pairs in the loss, where the walks' pairs have 1."""

    outputs_embeddings: ClassVar[bool] = True

    def splits(self, graph: Graph) -> Splits:
        roots = np.flatnonzero(np.diff(graph.offsets)).astype(np.int32)
        if not len(roots):
            raise InputError(f"The embedding task learns from walks along edges, and {graph} has none.")
        return Splits(roots, roots[:0], roots[:0])

    def fit(self, graph: Graph, splits: Splits) -> Objective:
        return Closeness(metric="loss", negatives=self.negatives)

    def defaults(self, graph: Graph, items: np.ndarray, model: Architecture) -> Defaults:
        is_table = not model.reads_features
        return {
            "task": {"length": 20 if is_table else 3},
            "model": {"layers": 2, "hidden": 128, "dropout": 0.0},
            "sampler": {"batch_size": 256},
            "train": {
                "epochs": 30 if is_table else 10,
                "lr": 0.02 if is_table else 0.001,
                "weight_decay": 0.0,
            },
        }

    def check(self, model: Architecture, sampler: Sampler) -> None:
        require_given_seeds(sampler)

    def sampler(self, around_nodes: Sampler) -> Sampler:
        return Walks.around(around_nodes, length=self.length, p=self.p, q=self.q)

    def network(self, model: Architecture, inputs: int, objective: Objective, sides: Sides) -> Network:
        return model.build(inputs, model.hidden, sides)

    def outputs(self, head: nn.Module, out: Tensor, batch: Batch) -> Tensor:
        """Return, for each walk, the mean cost of its own pairs and that of its nodes with the negatives."""
        assert self.length
        rows, shape = super().outputs(head, out, batch), (-1, self.length + 1)
        walks, negatives = rows[:-SHARED_NEGATIVES].unflatten(0, shape), rows[-SHARED_NEGATIVES:]
        nodes = batch.seeds[:-SHARED_NEGATIVES].unflatten(0, shape)
        is_pair = (nodes[:, :, None] != nodes[:, None]).triu(1).tril(self.window)
        near = (functional.softplus(-walks @ walks.mT) * is_pair).sum((1, 2))
        near = near / is_pair.sum((1, 2)).clamp(min=1)
        return torch.stack([near, functional.softplus(walks @ negatives.T).mean((1, 2))], dim=1)


class Closeness(Objective):
    kind: Literal["closeness"] = "closeness"
    negatives: float

    def loss(self, out: Tensor, targets: Tensor) -> Tensor:
        return out[:, 0] + self.negatives * out[:, 1]
