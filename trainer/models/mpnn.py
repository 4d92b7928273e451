"""A message passing neural network (Gilmer et al. 2017), whose messages read both ends and the edge."""

from abc import abstractmethod
from typing import Literal

import torch
from torch import Tensor, nn

from graphmill.samplers import Block
from graphmill.trainer import ops
from graphmill.trainer.models.layer import Layer, Shape, add_edge_features, edge_weight, glorot
from graphmill.trainer.models.stack import Framed


class Pairwise(Framed):
    """A stack of `PairLayer`s."""

    @property
    def reads_degrees(self) -> bool:
        return True

    @property
    def reads_edge_features(self) -> bool:
        return True


class Mpnn(Pairwise):
    type: Literal["mpnn"] = "mpnn"
    layer_norm: bool = True
    """Normalise before each layer's activation, since sums grow with the degree."""

    @property
    def ends_in_projection(self) -> bool:
        return True  # as in GIN

    def layer(self, shape: Shape) -> Layer:
        assert self.hidden
        return _MpnnLayer(shape, self.hidden)


class PairLayer(Layer):
    """`x[v] @ own + gather(x[u] @ ends[0] + x[v] @ ends[1] + edge @ edge_weight for each neighbour u)`"""

    makes_edge_rows = True

    def __init__(self, shape: Shape, width: int) -> None:
        super().__init__(shape)
        self.own, self.ends = glorot(shape.inputs, shape.outputs), glorot(2, shape.inputs, width)
        self.edge_weight = edge_weight(shape, width)

    @abstractmethod
    def gather(self, messages: Tensor, block: Block) -> Tensor: ...

    def project(self, x: ops.Rows) -> list[Tensor]:
        return [ops.project(x, weight) for weight in (self.own, *self.ends)]

    def pass_projected(self, projected: list[Tensor], block: Block) -> Tensor:
        own, receiving = (ops.take(projected[i], block.selves) for i in (0, 2))
        messages = ops.at_sources(projected[1], block).add_(ops.at_destinations(receiving, block))
        return own + self.gather(add_edge_features(messages, block.edge_features, self.edge_weight), block)


class _MpnnLayer(PairLayer):
    def __init__(self, shape: Shape, width: int) -> None:
        super().__init__(shape, width)
        self.inner_bias, self.others = nn.Parameter(torch.zeros(width)), glorot(width, shape.outputs)

    def gather(self, messages: Tensor, block: Block) -> Tensor:
        return ops.sum_edges(ops.activate(messages, self.inner_bias), block, block.sum_weights) @ self.others
