"""Weights for each relation, as in R-GCN (Schlichtkrull et al. 2018), around any layer."""

from abc import abstractmethod
from collections.abc import Callable, Iterable

import torch
from torch import Tensor, nn

from graphmill.samplers import Block
from graphmill.samplers.flows import ByFlow
from graphmill.trainer import ops
from graphmill.trainer.models.layer import Hop, LinearLayer, Shape, glorot


class _Relational(LinearLayer):
    """`x[v] @ own`, plus a message from each relation that has edges into v.

    With times, a message also has `log(1 + edges so far) * per_count[relation]`: a mean hides how long a
    history is, and for a node that has no features, that may be all there is to know.
    """

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.own = glorot(shape.inputs, shape.outputs)
        self.per_count = glorot(shape.flows, 1, shape.outputs) if shape.is_timed else None

    @abstractmethod
    def _messages(self, x: Tensor, by_flow: ByFlow) -> Iterable[Tensor]: ...

    def projects_first(self, sources: int, destinations: int, edges: int) -> bool:
        return False  # that would take a product for every source and every relation

    def project(self, x: ops.Rows) -> list[Tensor]:
        return [ops.dense_rows(x)]

    def pass_projected(self, projected: list[Tensor], block: Block) -> Tensor:
        return self.pass_then_project(projected[0], block)

    def pass_then_project(self, x: Tensor, block: Block) -> Tensor:
        out, by_flow = ops.linear(ops.take(x, block.selves), self.own), ByFlow.of(block, self.shape.flows)
        messages = list(self._messages(x, by_flow))
        if self.per_count is not None and by_flow.groups.degrees is not None:
            counts = by_flow.groups.degrees.log1p()[:, None].split(by_flow.sizes)
            messages = list(map(torch.addcmul, messages, counts, self.per_count))
        for rows, message in zip(by_flow.destinations.split(by_flow.sizes), messages, strict=True):
            out = ops.add_at(out, rows, message)
        return out


class RelationalMean(_Relational):
    """A relation's message is `mean(x[u] for each of its neighbours u) @ weights[relation]`."""

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.weights = nn.ParameterList(glorot(shape.inputs, shape.outputs) for _ in range(shape.flows))

    def _messages(self, x: Tensor, by_flow: ByFlow) -> Iterable[Tensor]:
        return map(ops.linear, ops.split(ops.aggregate(x, by_flow.groups), by_flow.sizes), self.weights)


class PerRelation(_Relational):
    """A relation's message is the output of a layer of its own, on its edges alone."""

    def __init__(self, shape: Shape, layer: Callable[[Shape], Hop]) -> None:
        super().__init__(shape)
        part = Shape(shape.inputs, shape.outputs, shape.last, shape.edges, is_part=True)
        self.parts = nn.ModuleList(layers := [layer(part) for _ in range(shape.flows)])
        self.makes_edge_rows = layers[0].makes_edge_rows

    def _messages(self, x: Tensor, by_flow: ByFlow) -> Iterable[Tensor]:
        return (layer(x, block) for layer, block in zip(self.parts, by_flow.blocks(), strict=True))
