"""The graph isomorphism network (Xu et al. 2019), with ε fixed at 0."""

from typing import ClassVar, Literal

import torch
from torch import Tensor, nn

from graphmill.samplers import Block
from graphmill.trainer import ops
from graphmill.trainer.models.stack import Layer, Shape, Stacked, glorot


class Gin(Stacked):
    type: Literal["gin"] = "gin"
    layer_norm: bool = True
    """Normalise before each layer's activation, since sums grow with the degree."""

    in_dgl: ClassVar[bool] = True

    @property
    def reads_degrees(self) -> bool:
        return True

    def layer(self, shape: Shape) -> Layer:
        return GinLayer(self, shape)


class GinLayer(Layer):
    """`relu((x[v] + sum(x[u] for each neighbour u)) @ weight + inner_bias) @ second`"""

    def __init__(self, settings: Gin, shape: Shape) -> None:
        super().__init__(settings, shape)
        assert settings.hidden
        self.weight = glorot(shape.inputs, settings.hidden)
        # Not zeros: with one constant feature, every node's row would then be a multiple of the same vector.
        self.inner_bias = nn.Parameter(torch.empty(settings.hidden).uniform_(-0.5, 0.5))
        self.second = glorot(settings.hidden, shape.outputs)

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
