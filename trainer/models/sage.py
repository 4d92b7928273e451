"""GraphSAGE with the mean aggregator (Hamilton et al. 2017)."""

from typing import ClassVar, Literal

from torch import Tensor

from graphmill.samplers import Block
from graphmill.trainer import ops
from graphmill.trainer.models.stack import Layer, Shape, Stacked, glorot


class Sage(Stacked):
    type: Literal["sage"] = "sage"

    in_dgl: ClassVar[bool] = True

    @property
    def is_fused(self) -> bool:
        return self.engine == "native"

    def layer(self, shape: Shape) -> Layer:
        return SageLayer(self, shape)


class SageLayer(Layer):
    """`x[v] @ weight[0] + mean(x[u] for each neighbour u) @ weight[1]`"""

    def __init__(self, settings: Sage, shape: Shape) -> None:
        super().__init__(settings, shape)
        self.weight = glorot(2, shape.inputs, shape.outputs)

    def pass_then_project(self, x: Tensor, block: Block) -> Tensor:
        own_and_mean = ops.aggregate(x, block.beside_selves).view(block.num_dst, 2 * self.inputs)
        return ops.linear(own_and_mean, self.weight.flatten(0, 1))

    def project(self, x: ops.Rows) -> list[Tensor]:
        return [ops.project(x, weight) for weight in self.weight]

    def pass_projected(self, projected: list[Tensor], block: Block) -> Tensor:
        return ops.aggregate(projected[1], block).add_(ops.take(projected[0], block.selves))
