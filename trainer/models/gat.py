"""The graph attention network (Veličković et al. 2018)."""

from typing import ClassVar, Literal, Self

import torch
from pydantic import PositiveInt, model_validator
from torch import Tensor

from graphmill.common.section import Probability
from graphmill.samplers import Block
from graphmill.trainer import ops
from graphmill.trainer.models.stack import Layer, Shape, Stacked, glorot


class Gat(Stacked):
    type: Literal["gat"] = "gat"
    heads: PositiveInt = 4
    """They divide `hidden` among them. The last layer has one."""
    attention_dropout: Probability = 0.0

    in_dgl: ClassVar[bool] = True

    @model_validator(mode="after")
    def _check_heads(self) -> Self:
        if self.hidden and self.hidden % self.heads:
            raise ValueError(f"hidden ({self.hidden}) must be a multiple of heads ({self.heads}).")
        return self

    @property
    def is_fused(self) -> bool:
        return self.engine == "native"

    def layer(self, shape: Shape) -> Layer:
        return GatLayer(self, shape)


class GatLayer(Layer):
    """Each node attends to its neighbours and to itself, so an isolated node keeps its own features."""

    def __init__(self, settings: Gat, shape: Shape) -> None:
        super().__init__(settings, shape)
        self.heads, self.attention_dropout = 1 if self.last else settings.heads, settings.attention_dropout
        self.weight = glorot(self.inputs, self.outputs)
        self.attention = glorot(
            2, self.heads, self.outputs // self.heads
        )  # for sources, and for destinations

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
