"""The graph isomorphism network (Xu et al. 2019), with ε fixed at 0."""

from typing import ClassVar, Literal

import torch
from torch import Tensor, nn

from graphmill.samplers import Block
from graphmill.trainer import ops
from graphmill.trainer.models.layer import Layer, LinearLayer, Shape, add_edge_features, edge_weight, glorot
from graphmill.trainer.models.stack import Framed


class Gin(Framed):
    type: Literal["gin"] = "gin"
    layer_norm: bool = True
    """Normalise before each layer's activation, since sums grow with the degree."""

    in_dgl: ClassVar[bool] = True

    @property
    def reads_degrees(self) -> bool:
        return True

    @property
    def reads_edge_features(self) -> bool:
        return self.engine == "native"

    @property
    def ends_in_projection(self) -> bool:
        return True  # a last layer has no norm, so its sums would give hubs huge outputs

    def layer(self, shape: Shape) -> Layer:
        return _EdgeGinLayer(self, shape) if shape.edges else GinLayer(self, shape)


class GinLayer(LinearLayer):
    """`relu((x[v] + sum(x[u] for each neighbour u)) @ weight + inner_bias) @ second`"""

    def __init__(self, settings: Gin, shape: Shape) -> None:
        super().__init__(shape)
        assert settings.hidden
        self.weight = glorot(shape.inputs, settings.hidden)
        # Not zeros: with one constant feature, every node's row would then be a multiple of the same vector.
        self.inner_bias = nn.Parameter(torch.empty(settings.hidden).uniform_(-0.5, 0.5))
        self.second = glorot(settings.hidden, shape.outputs)

    def from_inputs(self, x: Tensor, block: Block) -> Tensor:
        if self.shape.residual:
            return super().from_inputs(x, block)
        inner = ops.perceptron(self._sum(x, block), self.weight, self.inner_bias)
        return ops.perceptron(inner, self.second, self.bias, self.norm, self.shape.dropout * self.training)

    def pass_then_project(self, x: Tensor, block: Block) -> Tensor:
        return self._update(ops.linear(self._sum(x, block), self.weight))

    def project(self, x: ops.Rows) -> list[Tensor]:
        return [ops.project(x, self.weight)]

    def pass_projected(self, projected: list[Tensor], block: Block) -> Tensor:
        return self._update(self._sum(projected[0], block))

    def _sum(self, x: Tensor, block: Block) -> Tensor:
        return ops.aggregate(x, block.with_self_loops, block.looped_sum_weights)

    def _update(self, summed: Tensor) -> Tensor:
        return ops.linear(ops.activate(summed, self.inner_bias), self.second)


class _EdgeGinLayer(GinLayer):
    """A neighbour sends `relu(x[u] @ weight + edge @ edge_weight)` (Hu et al. 2020)."""

    makes_edge_rows = True

    def __init__(self, settings: Gin, shape: Shape) -> None:
        super().__init__(settings, shape)
        self.edge_weight = edge_weight(shape, len(self.second))

    def projects_first(self, sources: int, destinations: int, edges: int) -> bool:
        return True

    def _sum(self, x: Tensor, block: Block) -> Tensor:
        messages = add_edge_features(ops.at_sources(x, block), block.edge_features, self.edge_weight).relu()
        return ops.sum_edges(messages, block, block.sum_weights).add_(ops.take(x, block.selves))
