"""A message passing neural network (Gilmer et al. 2017), whose messages read both ends and the edge."""

from abc import abstractmethod
from typing import Literal

import torch
from torch import Tensor, nn

from graphmill.samplers import Block
from graphmill.trainer import ops
from graphmill.trainer.models.layer import Layer, Shape, glorot
from graphmill.trainer.models.pairs import PairLayer
from graphmill.trainer.models.stack import Framed


class Pairwise(Framed):
    """A stack of `MessageLayer`s."""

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


class MessageLayer(PairLayer):
    """`x[v] @ own + reduce(x[u] @ ends[0] + x[v] @ ends[1] + edge @ edge_weight for each neighbour u)`"""

    def __init__(self, shape: Shape, width: int) -> None:
        super().__init__(shape, width)
        self.own, self.ends = glorot(shape.inputs, shape.outputs), glorot(2, shape.inputs, width)

    @abstractmethod
    def reduce(self, sent: Tensor, received: Tensor, block: Block) -> Tensor: ...

    def maps(self) -> list[Tensor]:
        return [*self.ends, self.own]

    def gather(self, sent: Tensor, block: Block, own: list[Tensor]) -> Tensor:
        return self.reduce(sent, own[0], block).add_(own[1])


class _MpnnLayer(MessageLayer):
    def __init__(self, shape: Shape, width: int) -> None:
        super().__init__(shape, width)
        self.inner_bias, self.others = nn.Parameter(torch.zeros(width)), glorot(width, shape.outputs)

    def reduce(self, sent: Tensor, received: Tensor, block: Block) -> Tensor:
        summed = ops.sum_pairs(sent, received + self.inner_bias, block, block.sum_weights)
        return ops.linear(summed, self.others)
