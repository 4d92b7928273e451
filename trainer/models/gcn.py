"""The graph convolutional network (Kipf and Welling 2017)."""

from typing import ClassVar, Literal

from torch import Tensor

from graphmill.samplers import Block
from graphmill.trainer import ops
from graphmill.trainer.models.layer import Layer, LinearLayer, Shape, glorot
from graphmill.trainer.models.stack import Framed

Normalisation = Literal["symmetric", "random_walk"]


class Gcn(Framed):
    type: Literal["gcn"] = "gcn"
    normalisation: Normalisation = "symmetric"
    """Divide a message by the root of both ends' degrees, or by the destination's degree."""

    in_dgl: ClassVar[bool] = True

    @property
    def reads_degrees(self) -> bool:
        return True

    def layer(self, shape: Shape) -> Layer:
        return GcnLayer(shape, self.normalisation)


class GcnLayer(LinearLayer):
    """`Â @ x @ weight`, where Â is the normalised adjacency with a loop added at each node."""

    def __init__(self, shape: Shape, normalisation: Normalisation) -> None:
        super().__init__(shape)
        self.normalisation, self.weight = normalisation, glorot(shape.inputs, shape.outputs)

    def pass_then_project(self, x: Tensor, block: Block) -> Tensor:
        return ops.linear(self.pass_projected([x], block), self.weight)

    def project(self, x: ops.Rows) -> list[Tensor]:
        return [ops.project(x, self.weight)]

    def pass_projected(self, projected: list[Tensor], block: Block) -> Tensor:
        return ops.aggregate(projected[0], block.with_self_loops, gcn_weights(block, self.normalisation))


def gcn_weights(block: Block, normalisation: Normalisation) -> Tensor:
    """Return Â's entries for `block.with_self_loops`. The whole graph's degrees keep a sample unbiased."""
    assert block.degrees is not None and block.source_degrees is not None
    own = 1 / (block.degrees + 1)
    scale = own[block.destinations]
    if normalisation == "symmetric":
        scale = (scale / (block.source_degrees + 1)).sqrt()
    return block.looped(block.sum_weights * scale, own)
