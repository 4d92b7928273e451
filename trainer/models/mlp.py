"""The baseline that ignores the edges."""

from typing import ClassVar, Literal

from torch import Tensor

from graphmill.samplers import Block
from graphmill.trainer import ops
from graphmill.trainer.models.layer import Layer, Shape, glorot
from graphmill.trainer.models.stack import Framed


class Mlp(Framed):
    type: Literal["mlp"] = "mlp"

    reads_edges: ClassVar[bool] = False

    def layer(self, shape: Shape) -> Layer:
        return _MlpLayer(shape)


class _MlpLayer(Layer):
    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.weight = glorot(shape.inputs, shape.outputs)

    def project(self, x: ops.Rows) -> list[Tensor]:
        return [ops.project(x, self.weight)]

    def pass_projected(self, projected: list[Tensor], block: Block) -> Tensor:
        return ops.take(projected[0], block.selves)
