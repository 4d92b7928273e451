"""The graph attention network (Veličković et al. 2018)."""

from typing import Literal, Self

import torch
from pydantic import PositiveInt, model_validator
from torch import Tensor

from graphmill.common.section import Probability
from graphmill.samplers import Block
from graphmill.trainer import ops
from graphmill.trainer.models.stack import Architecture, Layer, glorot


class Gat(Architecture):
    type: Literal["gat"] = "gat"
    heads: PositiveInt = 4
    """They divide `hidden` among them. The last layer has one."""
    attention_dropout: Probability = 0.0
    """On each edge's attention."""

    @model_validator(mode="after")
    def _check_heads(self) -> Self:
        if self.hidden and self.hidden % self.heads:
            raise ValueError(f"hidden ({self.hidden}) must be a multiple of heads ({self.heads}).")
        return self

    def layer(self, inputs: int, outputs: int, last: bool) -> Layer:
        return GatLayer(self, inputs, outputs, last)


class GatLayer(Layer):
    """Each node attends to its neighbours and to itself, so an isolated node keeps its own features."""

    def __init__(self, settings: Gat, inputs: int, outputs: int, last: bool) -> None:
        super().__init__(settings, inputs, outputs, last)
        self.heads, self.attention_dropout = 1 if last else settings.heads, settings.attention_dropout
        self.weight = glorot(inputs, outputs)
        self.attention = glorot(2, self.heads, outputs // self.heads)  # for sources, and for destinations

    def pass_then_project(self, x: Tensor, block: Block) -> Tensor:
        # a · (x W) = (W a) · x, so the raw rows give the scores, and only destinations are projected.
        by_head = self.weight.view(self.inputs, self.heads, -1).transpose(0, 1)
        source, destination = torch.einsum("hio,sho->shi", by_head, self.attention)
        return ops.linear(self._attend(x, block, source, destination), by_head)

    def project(self, x: ops.Rows) -> list[Tensor]:
        return [ops.project(x, self.weight)]

    def pass_projected(self, projected: list[Tensor], block: Block) -> Tensor:
        return self._attend(projected[0], block, *self.attention)

    def _attend(self, x: Tensor, block: Block, source: Tensor, destination: Tensor) -> Tensor:
        return ops.attend(x, block, source, destination, self.attention_dropout if self.training else 0.0)
